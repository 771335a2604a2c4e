"""Parquet, which keeps every field, type and note."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import awkward as ak
import pyarrow as pa
import pyarrow.parquet as pq

from lhcml.events import identity, record
from lhcml.events.joining import Joint
from lhcml.events.record import KINEMATICS, Events
from lhcml.formats import checksums, notes
from lhcml.formats.request import Opened, Request
from lhcml.messages import listed

NOTES, AWKWARD_ATTRS = b"lhcml", b"AWKWARD_ATTRS"


def read(path: Path, name: str, request: Request) -> Opened:
    """Events from a file that has the fields of the event record."""
    footer = pq.read_metadata(path)
    stored, size = _notes(footer, path), footer.num_rows

    def chunks(step: int | None = request.step) -> Iterator[Events]:
        with pq.ParquetFile(path) as file:
            for table in file.iter_batches(step) if step and size else [file.read()]:
                columns = ak.from_arrow(table)
                yield _events({name: columns[name] for name in columns.fields})

    passes = request.twice(chunks)
    head = next(iter(chunks(identity.PROBE) if request.step else passes[0]))
    return notes.opened(stored, name, size, head, passes)


def _notes(footer: Any, path: Path) -> list[dict[str, Any]]:
    """Ours, or the attrs that `ak.to_parquet` has stored."""
    metadata = footer.metadata or {}
    if any(b"\0" in key for key in metadata):
        raise ValueError("it is damaged: its footer's keys hold no text")
    if NOTES in metadata:
        stored = notes.parsed(metadata[NOTES])
        if "seal" in stored:
            checksums.verify(path, stored["seal"])
        return [stored]
    if AWKWARD_ATTRS in metadata:
        return [{"format": notes.FORMAT_VERSION, "attrs": json.loads(metadata[AWKWARD_ATTRS])}]
    return []


def _events(fields: dict[str, ak.Array]) -> Events:
    names = [name for name in record.COLLECTIONS if name in fields]
    if not names:
        raise ValueError(
            f"it has none of the columns {', '.join(record.COLLECTIONS)}, only {listed(fields)}"
        )
    for name in [
        *names,
        *[record.OTHERS] * (record.OTHERS in fields and "pt" in fields[record.OTHERS].fields),
    ]:
        if missing := [field for field in KINEMATICS if field not in fields[name].fields]:
            raise ValueError(f"its {name} have no field '{missing[0]}'")
        fields[name] = record.collection(
            {field: fields[name][field] for field in fields[name].fields}
        )
    if "met" in fields:
        fields["met"] = record.missing_momentum(
            **{field: fields["met"][field] for field in fields["met"].fields}
        )
    return record.make_events(fields)


def _table(events: Events) -> pa.Table:
    return ak.to_arrow_table(ak.to_packed(events.layout), extensionarray=False)


def write(chunks: Iterator[Events], path: Path, joint: Joint) -> None:
    """One row group a chunk. Floats are stored byte plane by byte plane, which compresses best."""
    first = next(chunks)
    schema = _table(first[:0]).schema
    floats = [
        f"{name}.list.element.{field}"
        for name in record.collections_of(first)
        for field in KINEMATICS
    ]
    with pq.ParquetWriter(
        path, schema, compression="zstd", use_dictionary=False, use_byte_stream_split=floats
    ) as writer:
        for events in itertools.chain([first], chunks):
            writer.write_table(_table(events).select(schema.names).cast(schema))
        writer.add_key_value_metadata({NOTES: notes.of_joint(joint, seal=checksums.BLANK)})
