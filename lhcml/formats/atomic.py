"""Writing a file so that its name never holds half of it."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def require_writable(path: PathLike) -> Path:
    """Refuse, before any long work, a path that no file can be written to."""
    target = Path(path).expanduser()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: the folder {target.parent} does not exist")
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {target}: it is a folder")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot write {target}: the folder {target.parent} is read-only")
    return target.resolve()


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch path beside `path`, which takes its place if the block succeeds."""
    target = require_writable(path)
    scratch = target.with_name(f".lhcml-{secrets.token_hex(6)}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
