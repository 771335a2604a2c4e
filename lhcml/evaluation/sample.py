"""Events as NumPy columns, in the fields that all compared samples have."""

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import vector

from lhcml.evaluation import copies
from lhcml.events import record
from lhcml.events.kinematics import cartesian
from lhcml.events.record import Events
from lhcml.events.schema import KINEMATICS, STANDARD, Column, Schema, bookkeeping, other_columns
from lhcml.events.weighting import thinned
from lhcml.messages import listed


class Slot(NamedTuple):
    """The object of one rank in pT or, with `rest`, a random one from that rank on."""

    collection: str | None  # None for the event itself
    rank: int = 0
    rest: bool = False


class Sample:
    """Events, of which only the schema's fields are judged."""

    def __init__(self, events: Events, schema: Schema) -> None:
        self.events, self.schema, self.weight = events, schema, record.weights(events)
        self._cache: dict[tuple[Any, ...], Any] = {}

    def __len__(self) -> int:
        return len(self.weight)

    def _cached(self, compute: Callable[[], Any], *key: Any) -> Any:
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    @cached_property
    def keys(self) -> np.ndarray:
        """A number for each event that its copies share."""
        moving = [name for name, x in self.schema.lists.items() if {"pt", "phi"} <= {*x.fields}]
        if moving:
            names = [name for name in moving if name in STANDARD] or moving
            return copies.momentum_keys(self.events, [self.schema.lists[x] for x in names])
        real = [column for column, dtype in self.schema.columns().items() if "float" in dtype]
        return copies.row_keys((self.column(Slot(name), field) for name, field in real), len(self))

    def distinct(self) -> tuple["Sample", np.ndarray]:
        """The sample with an event's copies as one event, and each event's row in it."""
        events, rows = copies.merged(self.events, self.keys)
        return self if len(events) == len(self) else Sample(events, self.schema), rows

    def subset(self, most: int) -> "Sample":
        """At most this many of the events, in random order, weighted to stand for all."""
        rows, weight = thinned(self.weight, most)
        return Sample(ak.with_field(ak.to_packed(self.events[rows]), weight, "weight"), self.schema)

    def count(self, name: str) -> np.ndarray:
        """The number of a collection's objects in each event; 0 where it is not judged."""
        if name not in self.schema.lists:
            return np.zeros(len(self), np.int64)
        return self._cached(lambda: np.asarray(ak.fill_none(ak.num(self.events[name]), 0)), name)

    def flat(self, name: str | None, field: str) -> np.ndarray:
        """One field of all objects end to end, or of the events. None becomes NaN."""

        def read() -> np.ndarray:
            values = Column(name, field).of(self.events)
            x = ak.to_numpy(ak.flatten(values) if values.ndim > 1 else values)
            return np.ma.filled(x.astype(np.float64), np.nan) if np.ma.isMaskedArray(x) else x

        return self._cached(read, "flat", name, field)

    def sum(self, name: str, values: np.ndarray) -> np.ndarray:
        """Each event's sum of its objects' values."""
        return np.bincount(np.repeat(np.arange(len(self)), self.count(name)), values, len(self))

    def least(self, name: str, values: np.ndarray) -> np.ndarray:
        """The `index` of each event's object of the least value, if that is finite."""
        count = self.count(name)
        within = ak.fill_none(ak.argmin(ak.unflatten(values, count), axis=1), 0)
        index = np.cumsum(count) - count + np.asarray(within)
        return np.where((count > 0) & np.isfinite(np.append(values, 0)[index]), index, -1)

    def index(self, slot: Slot) -> np.ndarray:
        """Where each event's object lies among all of its collection, or -1 if it has none."""
        if slot.collection not in self.schema.lists:
            return np.arange(len(self))
        name, count = slot.collection, self.count(slot.collection)
        rank = slot.rank
        if slot.rest:
            rank += np.random.default_rng(len(self)).integers((count - rank).clip(1))
        order = self._cached(lambda: self._falling_pt(name), "order", name)
        return order[np.where(rank < count, np.cumsum(count) - count + rank, -1)]

    def _falling_pt(self, name: str) -> np.ndarray:
        """The objects' places in that order, then -1. Without a pT they keep their own.

        Parton-level pairs have equal pT, and files list them by charge or type. That convention is
        no physics, so the last digits of |η| break ties.
        """
        count, fields = self.count(name), self.schema.lists[name].fields
        order, event = np.arange(count.sum()), np.repeat(np.arange(len(self)), count)
        if "pt" in fields:
            pt, unsorted = self.flat(name, "pt").astype(np.float32), np.zeros(len(self), bool)
            unsorted[event[1:][(pt[1:] >= pt[:-1]) & (event[1:] == event[:-1])]] = True
            rows = np.flatnonzero(unsorted[event])
            eta = self.flat(name, "eta")[rows] if "eta" in fields else np.zeros(len(rows))
            order[rows] = rows[np.lexsort((np.abs(eta) * 997 % 1, -pt[rows], event[rows]))]
        return np.append(order, -1)

    def take(self, name: str | None, field: str, index: np.ndarray) -> np.ndarray:
        """One field of the objects at an `index`: NaN without an object, and ∞ if it is NaN."""
        flat = self.flat(name, field)
        x = flat[index] if len(flat) else np.zeros(len(self))
        if x.dtype.kind == "f":
            # A point mass must be the same number in a file of either precision.
            with np.errstate(over="ignore"):
                x = x if field in KINEMATICS else x.astype(np.float32)
            x = np.where(np.isfinite(x), x, np.inf)
        return np.where(index < 0, np.nan, x.astype(np.float64))

    def column(self, slot: Slot, field: str) -> np.ndarray:
        """One field of one object, as in `take`."""

        def gather() -> np.ndarray:
            index = self._cached(lambda: self.index(slot), "index", slot)
            return self.take(slot.collection, field, index)

        return self._cached(gather, "column", slot, field) if field in KINEMATICS else gather()

    def system(self, names: tuple[str, ...], members: "Members | None" = None) -> Any:
        """The summed four-momentum of some collections' objects: all, or the `members`.

        A coordinate that is not judged counts as 0.
        """

        def total() -> Any:
            sums = np.zeros((4, len(self)))
            for name in names:
                fields, zeros = self.schema.lists[name].fields, np.zeros(self.count(name).sum())
                p = cartesian(
                    *(self.flat(name, x) + zeros if x in fields else zeros for x in KINEMATICS)
                )
                chosen = members(self, name) if members else 1
                sums += [self.sum(name, chosen * part) for part in p]
            return vector.array(dict(zip(("E", "px", "py", "pz"), sums, strict=True)))

        return self._cached(total, "system", names, members)


Members = Callable[[Sample, str], np.ndarray]  # a mask over a collection's objects


def common(
    events: Mapping[str, Events], warn: bool = True
) -> tuple[dict[str, Sample], dict[Column, str]]:
    """The samples, in the numeric fields that all have, and why each other field is left out.

    The first is the reference. A warning names those of its fields that another sample lacks.
    """
    events = {name: record.usable(each, name) for name, each in events.items()}
    own = {name: Sample(each, Schema.of(each)) for name, each in events.items()}
    first, *others = own.values()
    shapes = {  # a list in one sample and a record in another are not the same collection
        name: {column: column.collection in x.schema.lists for column in x.schema.columns()}
        for name, x in own.items()
    }
    is_list = {column: x for shape in reversed(shapes.values()) for column, x in shape.items()}
    known, lacking = first.schema.columns(), []
    books = [x for sample in others for x in bookkeeping(sample.events) if x not in known]
    reasons = dict.fromkeys(bookkeeping(first.events) + books, "it is bookkeeping")
    reasons |= {k: f"it is {x}" for each in events.values() for k, x in other_columns(each).items()}
    for column in [x for x in known | is_list if x not in reasons]:
        if without := [name for name in own if shapes[name].get(column) != is_list[column]]:
            reasons[column] = f"it is not in {without[0]}"
            if column in known and len(first.flat(*column)):
                lacking.append(str(column))
        elif not (is_list[column] and column.field in KINEMATICS):
            values = [x for sample in own.values() if len(x := sample.flat(*column))]
            if all((x == values[0][0]).all() for x in values):
                reasons[column] = "it never varies"
    if lacking and warn:
        warnings.warn(
            f"not judged, as not every sample has them: {listed(lacking, 12)}", stacklevel=3
        )
    schema = first.schema.only(is_list.keys() - reasons.keys())
    reasons.pop(Column(None, "weight"), None)
    return {name: Sample(each, schema) for name, each in events.items()}, reasons
