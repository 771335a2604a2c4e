"""Which files a request names, each of them once, and what format their names say."""

import glob
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from lhcml.formats import checksums
from lhcml.formats.atomic import PathLike

Paths: TypeAlias = PathLike | Sequence[PathLike]
ENDINGS = {
    ".root": "root",
    ".parquet": "parquet",
    ".npy": "npy",
    ".csv": "csv_file",
    ".csv.gz": "csv_file",
    ".lhe": "lhe",
    ".lhe.gz": "lhe",
}
BESIDE = ".lhcml"  # added to a CSV file's name, for the file with its notes


class Listed(NamedTuple):
    """A file, the name of its content, and whether only a pattern brought it."""

    path: Path
    name: str
    matched: bool


def ending(path: Path) -> str | None:
    """The known ending of a file's name, before any number that the grid has added."""
    name = re.sub(r"(\.\d+)+$", "", path.name.lower())
    return next((known for known in ENDINGS if name.endswith(known)), None)


def beside(path: Path) -> Path:
    """Where the notes of a CSV file are."""
    return path.with_name(path.name + BESIDE)


def expanded(paths: Paths) -> dict[Path, bool]:
    """Each file that the paths and patterns name, and whether only a pattern does."""
    found: dict[Path, bool] = {}
    for item in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(item).expanduser()
        if path.exists():
            found[path] = False
            continue
        matches = [
            x for x in sorted(glob.glob(str(path), recursive=True)) if not x.endswith(BESIDE)
        ]
        if not matches:
            raise FileNotFoundError(f"there is no file {path}")
        found |= {match: found.get(match, True) for match in map(Path, matches)}
    if not found:
        raise ValueError("no files were given")
    return found


def each_once(paths: Paths) -> list[Listed]:
    """The files, without any second name or copy of one."""
    files: dict[str, Listed] = {}
    for path, matched in expanded(paths).items():
        if path.is_dir() or path.stat().st_size == 0:
            cause = "it is a folder" if path.is_dir() else "the file is empty"
            raise ValueError(f"cannot read {path}: {cause}")
        name = checksums.name_of(path)
        if name in files and not path.samefile(first := files[name].path):
            if (whole := checksums.of_file(path)) == checksums.of_file(first):
                warnings.warn(f"{path} is a copy of {first}, and is read once", stacklevel=4)
            else:
                name = whole
        files.setdefault(name, Listed(path, name, matched))
    return list(files.values())
