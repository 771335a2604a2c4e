"""NanoAOD's name and type for each field of the events."""

import re
import warnings
from collections import Counter

import awkward as ak
import numpy as np

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.events.schema import Column, Schema, other_columns, species


def prefix(name: str) -> str:
    """What a collection's branches begin with."""
    return "Other" if name == record.OTHERS else species(name).prefix


def names(events: Events) -> dict[Column, str]:
    """The branch for each field: `jets.pt` goes to `Jet_pt`, and `SV.x_raw` back to `SV_x`."""
    schema, others, found = Schema.of(events), other_columns(events), {}
    counters = [f"n{prefix(name)}" for name in schema.lists]
    for name in events.fields:
        values = events[name]
        for column in [Column(name, x) for x in values.fields] or [Column(None, name)]:
            kind = str(column.of(events[:0]).type.content)
            flat = r"((var|\d+) \* )?(bool|u?int\d+|float\d+)" + "|string" * (not values.fields)
            if not re.fullmatch(flat, kind) or (values.fields and column in others):
                raise ValueError(
                    f"the field '{column}', of type {kind}, does not fit in a flat tree: write "
                    ".parquet"
                )
            if values.fields:
                stem = column.field.removesuffix(record.RAW)
                found[column] = (
                    f"{prefix(name)}_{stem if stem in record.RESERVED else column.field}"
                )
            else:
                found[column] = "genWeight" if name == "weight" else name
                counters += [f"n{name}"] * kind.startswith("var")
            if re.search(r"[][/:]", found[column]) or "." in (column.collection or ""):
                raise ValueError(
                    f"'{column}' is no name for a branch: rename it, or write .parquet"
                )
    if clashes := [x for x, n in Counter([*found.values(), *counters]).items() if n > 1]:
        raise ValueError(f"two fields would both be the branch {clashes[0]}: rename or remove one")
    return found


def single_precision(events: Events) -> set[Column]:
    """The fields to store in float32 again, as the file had them that the events come from.

    They are those that lose nothing by it, and all of a generator's that learned such a file.
    """
    narrow, generated = events.attrs.get(record.FLOAT32, ()), "provenance" in events.attrs
    own = (column for column in Schema.of(events).columns() if str(column) in narrow)
    return {column for column in own if generated or _fits(column.of(events))}


def narrowed(events: Events, column: Column) -> ak.Array:
    """A field in float32, which the first chunk has decided on."""
    if "provenance" not in events.attrs and not _fits(column.of(events)):
        warnings.warn(
            f"{column} is rounded to float32, in which the first chunk's values fit: remove "
            f"attrs[{record.FLOAT32!r}] from the events to write float64",
            stacklevel=2,
        )
    return ak.values_astype(column.of(events), np.float32)


def _fits(values: ak.Array) -> bool:
    flat = np.asarray(ak.flatten(values, axis=None))
    return np.array_equal(flat, flat.astype(np.float32), equal_nan=True)
