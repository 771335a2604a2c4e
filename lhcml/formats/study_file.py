"""Study files: compressed JSON, for a single fit's result or a whole study."""

import gzip
import json
import zlib
from pathlib import Path
from typing import Any

from lhcml import __version__
from lhcml.formats.atomic import Kind, PathLike, replacing

FORMAT_VERSION = 1


def _is_study(path: Path) -> bool:
    try:
        with gzip.open(path) as file:
            return file.read(10) == b'{"format":'
    except (OSError, zlib.error, EOFError):  # a damaged one may go
        return path.name.endswith(".json.gz")


STUDY = Kind("a study", _is_study)


def write(path: PathLike, content: dict[str, Any]) -> None:
    """Store plain values."""
    text = json.dumps({"format": FORMAT_VERSION, "lhcml": __version__, "content": content})
    with replacing(path, STUDY) as scratch:
        scratch.write_bytes(gzip.compress(text.encode(), mtime=0))


def read(path: PathLike) -> dict[str, Any]:
    """The inverse of `write`."""
    try:
        stored = json.loads(gzip.decompress(Path(path).expanduser().read_bytes()))
        version, content = int(stored["format"]), dict(stored["content"])
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is truncated, damaged or no study file: {error}") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has study format {version}, and this lhcml reads up to {FORMAT_VERSION}: "
            "upgrade lhcml"
        )
    return content
