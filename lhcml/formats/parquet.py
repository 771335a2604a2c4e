"""Parquet: any table of named columns, and our own files, which keep every field and note."""

import itertools
import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lhcml.events.books import PREFIX
from lhcml.events.joining import Joint
from lhcml.events.record import Events
from lhcml.events.schema import STANDARD, Column, Schema
from lhcml.formats import checksums, notes
from lhcml.formats.columns import opening
from lhcml.formats.columns.source import Batch, Source
from lhcml.formats.request import Opened, Request

NOTES, AWKWARD_ATTRS = b"lhcml", b"AWKWARD_ATTRS"


class _File(Source):
    """A column of records, or of lists of them, counts as one for each field: `Jet.pt`."""

    def __init__(self, path: Path, footer: Any, exact: bool) -> None:
        self.schema, self.columns = footer.schema.to_arrow_schema(), dict[str, Column]()
        for field in self.schema:
            inner = getattr(field.type, "value_field", field)
            if pa.types.is_struct(inner.type) and not (exact and _is_no_collection(field, inner)):
                self.columns |= {
                    f"{field.name}.{x.name}": Column(field.name, x.name) for x in inner.type
                }
            else:
                self.columns[field.name] = Column(None, field.name)
        super().__init__(list(self.columns), footer.num_rows)
        self.path, self.exact = path, exact

    def batches(self, names: Sequence[str], step: int | None) -> Iterator[Batch]:
        return _batches(self.path, self.columns, self.exact, names, step)

    def is_list(self, name: str) -> bool:
        outer = self.schema.field(self.columns[name].collection or name).type
        return hasattr(outer, "value_field") or super().is_list(name)

    def _type_of(self, name: str) -> Any:
        column = self.columns[name]
        empty = pa.schema([self.schema.field(column.collection or name)]).empty_table()
        return _values(_awkward(empty, False), column, self.exact).type.content


def _is_no_collection(field: pa.Field, records: pa.Field) -> bool:
    """Whether records may be missing, or come once an event and hold lists."""
    optional = (field.nullable or records.nullable) and field.name not in STANDARD
    return optional or (
        field is records and any(hasattr(x.type, "value_field") for x in field.type)
    )


def _batches(
    path: Path, columns: dict[str, Column], exact: bool, names: Sequence[str], step: int | None
) -> Iterator[Batch]:
    tops = list(dict.fromkeys(columns[name].collection or name for name in names))
    with pq.ParquetFile(path) as file:
        stepped = step and file.metadata.num_rows
        for table in file.iter_batches(step, columns=tops) if stepped else [file.read(tops)]:
            whole = _awkward(table, exact)
            yield {name: _values(whole, columns[name], exact) for name in names}


def _awkward(table: Any, exact: bool) -> ak.Array:
    """Unless it is `exact`, categories become their values."""
    fields = [
        x.with_type(x.type.value_type) if pa.types.is_dictionary(x.type) else x
        for x in table.schema
    ]
    plain = pa.schema(fields, table.schema.metadata)
    return ak.from_arrow(table if exact or plain == table.schema else table.cast(plain))


def _values(table: ak.Array, column: Column, exact: bool) -> ak.Array:
    """Unless it is `exact`, a null becomes NaN, no text or an empty list."""
    values = column.of(table)
    if exact or not any(mark in str(values.type) for mark in ("?", "option")):
        return values
    for axis in range(values.ndim):
        text = "string" in str(values.type)
        if ak.any(ak.is_none(values, axis=axis)):
            nothing: Any = [] if axis < values.ndim - 1 else "" if text else np.nan
            values = ak.fill_none(values, nothing, axis=axis)
    return ak.drop_none(values)


def read(path: Path, name: str, request: Request) -> Opened:
    """A file that holds the event record is read whole, and any other by its names."""
    footer = pq.read_metadata(path)
    metadata, stored = footer.metadata or {}, []
    if any(b"\0" in key for key in metadata):
        raise ValueError("it is damaged: its footer's keys hold no text")
    if NOTES in metadata:
        stored = [notes.parsed(metadata[NOTES])]
        if "seal" in stored[0]:
            checksums.verify(path, stored[0]["seal"])
    attrs = json.loads(metadata.get(AWKWARD_ATTRS, "{}"))  # from `ak.to_parquet`
    ours = bool(stored) or any(key.startswith(PREFIX) for key in attrs)
    source = _File(path, footer, exact=ours)
    whole = ours or any(x.collection in STANDARD.keys() - {"met"} for x in source.columns.values())
    if whole and not stored:
        stored = [{"format": notes.FORMAT_VERSION, "attrs": attrs}] if attrs else []
    own = {column: key for key, column in source.columns.items()} if whole else None
    again = partial(_batches, path, source.columns, ours)
    return opening.opened(source, again, name, request, stored, own)


def _table(events: Events) -> pa.Table:
    return ak.to_arrow_table(ak.to_packed(events.layout), extensionarray=False)


def write(chunks: Iterator[Events], path: Path, joint: Joint) -> None:
    """One row group a chunk. Floats are stored byte plane by byte plane, which compresses best."""
    first = next(chunks)
    schema = _table(first[:0]).schema
    floats = [
        f"{name}.list.element.{field}"
        for name, objects in Schema.of(first).lists.items()
        for field, kind in objects.fields.items()
        if kind in ("float32", "float64")
    ]
    with pq.ParquetWriter(
        path, schema, compression="zstd", use_dictionary=False, use_byte_stream_split=floats
    ) as writer:
        for events in itertools.chain([first], chunks):
            writer.write_table(_table(events).select(schema.names).cast(schema))
        writer.add_key_value_metadata({NOTES: notes.of_joint(joint, seal=checksums.BLANK)})
