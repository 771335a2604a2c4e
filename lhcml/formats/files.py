"""`read`, `iterate` and `write`, for whichever format a file's name says."""

import glob
import importlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import awkward as ak

from lhcml.events import record
from lhcml.events.joining import concatenate, require_same_fields
from lhcml.events.record import Events
from lhcml.formats.atomic import PathLike, replacing
from lhcml.formats.request import Request

Paths: TypeAlias = PathLike | Sequence[PathLike]
ENDINGS = {
    ".root": "root",
    ".parquet": "parquet",
    ".npy": "npy",
    ".csv": "darkmachines",
    ".csv.gz": "darkmachines",
    ".lhe": "lhe",
    ".lhe.gz": "lhe",
}
WRITTEN = (".root", ".parquet", ".npy", ".csv")
WRITE_CHUNK = 2**18


def read(
    paths: Paths,
    *,
    extra: str | Sequence[str] = (),
    tree: str | None = None,
    branches: Mapping[str, str | Sequence[str]] | None = None,
    unit: str | None = None,
) -> Events:
    """All events of a file, a glob or a list of them, in GeV and without any selection.

    Args:
        paths: .root, .parquet, .npy, .csv or .lhe files; the last two may be gzipped.
        extra: further ROOT branches, by name or pattern, such as `["HLT_IsoMu*", "Muon_tightId"]`.
        tree: the ROOT tree, where a file has several.
        branches: for ROOT trees with other names, a mapping such as
            `{"muons.px": ["px1", "px2"], "weight": "w", ...}`.
        unit: "GeV" or "MeV", for ROOT trees whose format does not say.
    """
    return concatenate(_chunks(paths, Request(None, extra, tree, branches, unit)))


def iterate(
    paths: Paths,
    *,
    step: int = 100_000,
    select: Callable[[Events], Events] | None = None,
    **options: Any,
) -> Iterator[Events]:
    """The events of `read`, at most `step` at a time, each chunk passed through `select`.

    Join the chunks with `lhcml.concatenate`, or hand them to `write`: both add up their sums of
    weights and cut flows. `options` are those of `read`.
    """
    if step < 1:
        raise ValueError(f"step must be at least 1, not {step}")
    chunks = _chunks(paths, Request(step, **options))
    return chunks if select is None else map(select, chunks)


def write(events: Events | Iterable[Events], path: PathLike, *, rntuple: bool = False) -> None:
    """Write events, or chunks of them as they come, to a .root, .parquet, .npy or .csv file.

    A ROOT file gets a TTree `Events` with NanoAOD's names or, with `rntuple`, an RNTuple. An
    existing file is replaced only once the new one is complete.
    """
    module = writer_for(path)
    if rntuple and _ending(Path(path)) != ".root":
        raise ValueError(f"rntuple=True needs a .root file, not {path}")
    with replacing(path) as scratch:
        chunks = iter([events] if isinstance(events, ak.Array) else events)
        first = next(chunks, None)
        record.require_record(first)
        module.write(_alike(first, chunks), scratch, **({"rntuple": True} if rntuple else {}))


def writer_for(path: PathLike) -> ModuleType:
    """The module that writes this path, or an error that lists the endings."""
    return _module(Path(path), WRITTEN, "write")


def _alike(first: Events, others: Iterator[Events]) -> Iterator[Events]:
    """Chunks with equal fields, none too large for a ROOT basket."""
    for chunk in itertools.chain([first], others):
        require_same_fields(first, chunk, ("the first chunk", "a later one"))
        for start in range(0, max(len(chunk), 1), WRITE_CHUNK):
            piece = chunk[start : start + WRITE_CHUNK]
            yield ak.Array(piece.layout) if start else piece  # the bookkeeping counts once


def _ending(path: Path) -> str | None:
    return next((ending for ending in ENDINGS if path.name.lower().endswith(ending)), None)


def _module(path: Path, endings: Iterable[str], verb: str) -> ModuleType:
    ending = _ending(path)
    if ending is None or ending not in endings:
        raise ValueError(f"cannot {verb} {path}: its name must end in one of {', '.join(endings)}")
    return importlib.import_module(f"lhcml.formats.{ENDINGS[ending]}")


def _files(paths: Paths) -> list[Path]:
    files: list[Path] = []
    for item in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(item).expanduser()
        matches = (
            [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
        )
        if not matches:
            raise FileNotFoundError(f"there is no file {path}")
        files += matches
    if not files:
        raise ValueError("no files were given")
    return files


def _chunks(paths: Paths, request: Request) -> Iterator[Events]:
    files = _files(paths)
    modules = [_module(path, ENDINGS, "read") for path in files]
    first: Events | None = None
    for path, module in zip(files, modules, strict=True):
        for chunk in _named_errors(path, module, request):
            first = chunk[:0] if first is None else first
            require_same_fields(first, chunk, (str(files[0]), str(path)))
            yield chunk


def _named_errors(path: Path, module: ModuleType, request: Request) -> Iterator[Events]:
    """A file's chunks. The libraries below raise many types on damaged input; all get its name."""
    try:
        if path.is_dir() or path.stat().st_size == 0:
            raise ValueError("it is a folder" if path.is_dir() else "the file is empty")
        if _ending(path) != ".root" and request != Request(request.step):
            raise ValueError("extra=, tree=, branches= and unit= are for ROOT files only")
        yield from module.read(path, request)
    except (MemoryError, PermissionError, Warning):
        raise
    except Exception as error:
        cause = (
            str(error)
            if type(error) is ValueError
            else f"it is truncated, damaged or of another format ({error})"
        )
        raise ValueError(f"cannot read {path}: {cause}") from error
