"""Parquet, which keeps every field, type and note."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import awkward as ak
import pyarrow as pa
import pyarrow.parquet as pq

from lhcml.events import record
from lhcml.events.record import KINEMATICS, Events
from lhcml.formats.request import Request, read_notes, with_notes, write_notes

NOTES = b"lhcml"


def read(path: Path, request: Request) -> Iterator[Events]:
    """Events from a file that has the fields of the event record."""
    with pq.ParquetFile(path) as file:
        metadata, total = file.metadata.metadata or {}, file.metadata.num_rows
        notes = read_notes(metadata[NOTES]) if NOTES in metadata else {"attrs": {}}
        whole = request.step is None or not total
        start = 0
        for table in [file.read()] if whole else file.iter_batches(request.step):
            columns = ak.from_arrow(table)
            yield with_notes(
                _events({name: columns[name] for name in columns.fields}), notes, start, total
            )
            start += len(columns)


def _events(fields: dict[str, ak.Array]) -> Events:
    names = [name for name in record.COLLECTIONS if name in fields]
    if not names:
        raise ValueError(
            f"it has none of the columns {', '.join(record.COLLECTIONS)}, only {', '.join(fields)}"
        )
    for name in names:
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


def write(chunks: Iterator[Events], path: Path) -> None:
    """One row group a chunk. Floats are stored byte plane by byte plane, which compresses best."""
    first = next(chunks)
    schema = ak.to_arrow_table(ak.to_packed(first[:0]), extensionarray=False).schema
    floats = [
        f"{name}.list.element.{field}"
        for name in record.collections_of(first)
        for field in KINEMATICS
    ]
    attrs = []
    with pq.ParquetWriter(
        path, schema, compression="zstd", use_dictionary=False, use_byte_stream_split=floats
    ) as writer:
        for events in itertools.chain([first], chunks):
            table: pa.Table = ak.to_arrow_table(ak.to_packed(events), extensionarray=False)
            writer.write_table(table.select(schema.names).cast(schema))
            attrs.append(dict(events.attrs))
        writer.add_key_value_metadata({NOTES: write_notes(attrs)})
