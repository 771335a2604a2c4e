"""Telling events apart by what they hold, to find those that a sample has twice."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import awkward as ak
import numpy as np

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.events.schema import BOOKKEEPING, STANDARD, Schema

TELLING = 3  # real-valued fields, in which two events without objects do not agree by chance
PROBE = 2000  # events
_NUMBERS = re.compile(r"((var|\d+) \* )?\??(bool|u?int\d+|float\d+)")  # one an event, or a list
_ODD = np.uint64(0x9E3779B97F4A7C15)


def digest(*parts: Any) -> str:
    """A short name for plain values and arrays."""
    state = hashlib.blake2b(digest_size=8)
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        state.update(part.tobytes() if is_array else json.dumps(part, default=str).encode())
    return state.hexdigest()


def _mixed(x: np.ndarray) -> np.ndarray:
    x = (x ^ (x >> np.uint64(32))) * _ODD
    return np.asarray(x ^ (x >> np.uint64(29)))


def _columns(values: ak.Array) -> Iterator[ak.Array]:
    for name in sorted(itertools.filterfalse(BOOKKEEPING.fullmatch, values.fields)):
        if (column := values[name]).fields:
            yield from _columns(column)
        elif _NUMBERS.fullmatch(str(column.type.content)):
            yield column


def hashes(events: Events) -> np.ndarray:
    """One uint64 an event, from all its numbers but the bookkeeping."""
    total = np.zeros(len(events), np.uint64)
    for column in _columns(events):
        flat = ak.flatten(column) if column.ndim == 2 else column
        numbers = np.asarray(ak.fill_none(flat, np.nan), np.float64) + 0.0  # -0.0 becomes 0.0
        own = _mixed(numbers.view(np.uint64) + _ODD)
        if column.ndim == 2:
            ends = np.cumsum(np.asarray(ak.fill_none(ak.num(column), 0)))
            own = np.diff(np.append(np.uint64(0), np.cumsum(own))[np.append(0, ends)])
        total = _mixed(total + own)
    return total


def originals(events: Events) -> np.ndarray:
    """For each event, the row of the first one that equals it: its own, unless it is a copy.

    Events with no objects and few real numbers agree by chance, and count as no copies.
    """
    _, first, group = np.unique(hashes(events), return_index=True, return_inverse=True)
    telling = np.zeros(len(events), np.int64)
    for column in _columns(events):
        if "float" in str(column.type) and column.ndim == 2:
            telling += TELLING * np.asarray(ak.fill_none(ak.num(column), 0))
        elif "float" in str(column.type):
            values = np.asarray(ak.fill_none(column, 0))
            if len(np.unique(values[:PROBE])) > max(len(values[:PROBE]) / 10, 1):
                telling += np.isfinite(values) & (values != np.round(values))
    return np.where(telling >= TELLING, first[group], np.arange(len(events)))


def copies(events: Events) -> int:
    """How many events repeat an earlier one."""
    return int(np.count_nonzero(originals(events) != np.arange(len(events))))


def distinct(events: Events) -> bool:
    """Whether no event comes twice, judged by the first ones."""
    return not copies(events[:PROBE])


def fingerprint(events: Events) -> str:
    """A quick name for a sample: from its size, its weights, and some momenta or features."""
    some = slice(None, None, len(events) // PROBE + 1)
    events, weight = ak.Array(events.layout)[some], record.weights(events)
    lists = Schema.of(events).lists
    momenta = [events[name]["pt"] for name in STANDARD if name in lists and lists[name].kinematics]
    flat = [np.asarray(ak.flatten(x, axis=None), np.float64) for x in momenta] or [hashes(events)]
    return digest(len(weight), f"{weight.sum():.10g}", *flat)
