"""`write`, for whichever format a file's name says."""

import importlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import awkward as ak
import numpy as np

from lhcml.events import record
from lhcml.events.joining import Joint, require_same_fields
from lhcml.events.record import Events
from lhcml.events.schema import Schema
from lhcml.formats import checksums, notes
from lhcml.formats.atomic import PathLike, replacing, require_writable
from lhcml.formats.paths import ENDINGS, beside, ending
from lhcml.formats.reading import MATCHED

WRITTEN = (".root", ".parquet", ".npy", ".csv")
WRITE_CHUNK = 2**18


def write(
    events: Events | Iterable[Events],
    path: PathLike,
    *,
    rntuple: bool = False,
    first_event: int = 1,
) -> None:
    """Write events, or chunks of them as they come, to a .root, .parquet, .npy or .csv file.

    The file keeps their sum of weights and cut flow, and gets a checksum. A CSV file has no room
    for those, so they go into `<name>.lhcml` beside it. An existing file is replaced only once the
    new one is complete.

    Args:
        events: events, or an iterable of them.
        path: its ending decides the format. A ROOT file gets NanoAOD's trees `Events` and `Runs`.
            A CSV file gets the DarkMachines format, or a flat table for events without objects.
        rntuple: make `Events` an RNTuple instead of a TTree.
        first_event: the first number in a ROOT or CSV file, for events that bring none.
    """
    module, target, joint = writer_for(path), require_writable(path), Joint()
    kind = ending(Path(path))
    if rntuple and kind != ".root":
        raise ValueError(f"rntuple=True needs a .root file, not {path}")
    options: dict[str, Any] = {"rntuple": True} if rntuple else {}
    options |= {"first_event": first_event} if kind in (".root", ".csv") else {}
    chunks = iter([events] if isinstance(events, ak.Array) else events)
    first = next(chunks, None)
    record.require_record(first)
    assert first is not None
    if str(target) in first.attrs.get(MATCHED, ()):
        raise ValueError(
            f"{path} matches the pattern that these events were read with, so writing would "
            "replace one of their inputs: choose a name that does not match"
        )
    with replacing(path) as scratch:
        layout = module.write(_alike(first, chunks, joint), scratch, joint, **options)
        if kind != ".csv":
            checksums.seal(scratch)
            return
        with replacing(beside(target)) as companion:
            layout |= {"events": joint.size, "checksum": checksums.of_file(scratch)}
            companion.write_text(notes.of_joint(joint, **layout), encoding="utf-8")


def writer_for(path: PathLike) -> ModuleType:
    """The module that writes this path, or an error that lists the endings."""
    if (kind := ending(Path(path))) not in WRITTEN:
        raise ValueError(f"cannot write {path}: its name must end in one of {', '.join(WRITTEN)}")
    return importlib.import_module(f"lhcml.formats.{ENDINGS[str(kind)]}")


def _alike(first: Events, others: Iterator[Events], joint: Joint) -> Iterator[Events]:
    """Chunks with equal fields, none too large for a ROOT basket. `joint` gathers their books."""
    types = Schema.of(first).columns()
    for chunk in itertools.chain([first], others):
        record.require_record(chunk)
        require_same_fields(first, chunk, ("the first chunk", "a later one"))
        for column, kind in Schema.of(chunk).columns().items() if len(chunk) else ():
            if not np.can_cast(kind, types.get(column, kind)):
                raise ValueError(
                    f"{column} is {types[column]} in the first chunk and {kind} in a later one: "
                    "give it one type"
                )
        joint.add_events(chunk)
        chunk = record.polar(chunk)
        yield from (chunk[k : k + WRITE_CHUNK] for k in range(0, max(len(chunk), 1), WRITE_CHUNK))
