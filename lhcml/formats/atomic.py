"""Writing a file so that its name never holds half of it, and no other kind of file is lost."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


class Kind(NamedTuple):
    """What a file is to hold, and the test that an existing one holds the same."""

    name: str
    holds: Callable[[Path], bool]


def require_writable(path: PathLike, kind: Kind | None = None) -> Path:
    """Refuse, before any long work, a path that cannot be written, or has another kind of file."""
    target = Path(path).expanduser()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: the folder {target.parent} does not exist")
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {target}: it is a folder")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot write {target}: the folder {target.parent} is read-only")
    if kind and target.exists() and target.stat().st_size and not kind.holds(target):
        raise FileExistsError(
            f"{target} holds something other than {kind.name}. If it is an event file or one of "
            "the inputs, it would be lost: choose another name"
        )
    return target.resolve()


@contextmanager
def replacing(path: PathLike, kind: Kind | None = None) -> Iterator[Path]:
    """A scratch path beside `path`, which takes its place if the block succeeds."""
    target = require_writable(path, kind)
    scratch = target.with_name(f".lhcml-{secrets.token_hex(6)}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
