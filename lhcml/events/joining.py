"""Joining samples, with their books."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import awkward as ak
import numpy as np

from lhcml.events.books import PLACE, PREFIX, REJOINED, Books, plain_attrs
from lhcml.events.identity import digest
from lhcml.events.record import OTHERS, Events
from lhcml.messages import listed

TRIGGER = re.compile(r"(hlt|l1|dst)_|trig", re.IGNORECASE)


def field_names(events: Events) -> list[str]:
    """All fields, those of objects as "jets.pt"."""
    return [
        each
        for name in events.fields
        for each in [f"{name}.{field}" for field in events[name].fields] or [name]
    ]


def require_same_fields(first: Events, other: Events, names: tuple[str, str]) -> None:
    """Refuse samples that would join into a union type."""
    have = [set(field_names(events)) for events in (first, other)]
    if have[0] != have[1]:
        only = [
            f"only {name} has {listed(sorted(own - have[1 - i]), 6)}"
            for i, (name, own) in enumerate(zip(names, have, strict=True))
            if own - have[1 - i]
        ]
        raise ValueError(f"{names[0]} and {names[1]} cannot be joined: {'; '.join(only)}")


def optional_fields(parts: Iterable[Events]) -> dict[str, ak.Array]:
    """The fields that a sample may lack, without events: triggers, and LHE's other particles."""
    return {
        name: part[name][:0]
        for part in parts
        for name in part.fields
        if name == OTHERS or (TRIGGER.match(name) and str(part[name].type.content) == "bool")
    }


def completed(events: Events, optional: Mapping[str, ak.Array]) -> Events:
    """With those fields: a trigger that a sample lacks never fired, and it has no such particle."""
    missing = {name: like for name, like in optional.items() if name not in events.fields}
    if not missing:
        return events
    nothing = np.zeros(len(events), np.int64)
    fields = {name: events[name] for name in events.fields} | {
        name: ak.unflatten(ak.flatten(like), nothing) if like.ndim > 1 else nothing > 0
        for name, like in missing.items()
    }
    return ak.Array(ak.zip(fields, depth_limit=1).layout, attrs=events.attrs)


class Joint:
    """Gathers the books of one part after another, and the other attrs that they all share."""

    def __init__(self) -> None:
        self.attrs: dict[str, Any] | None = None
        self.size = 0  # of the parts that came as events
        self._pages: dict[str, Any] = {}
        self._places: set[Any] = set()
        self._origins: set[str] = set()

    @cached_property
    def books(self) -> Books:
        """Those of all parts, once the last has come."""
        return Books.new(Books(self._pages).all())

    def add(self, books: Books, attrs: Mapping[str, Any]) -> None:
        """Take one more part's."""
        attrs, place, origins = plain_attrs(attrs), attrs.get(PLACE), books.overview().origins
        apart = place is not None and self._places.isdisjoint({place, None})
        if not (apart or self._origins.isdisjoint(origins)):
            books |= Books.new([REJOINED])
        self._places.add(place)
        self._origins |= origins
        self._pages |= books.pages
        shared = attrs if self.attrs is None else self.attrs
        self.attrs = {
            key: x
            for key, x in shared.items()
            if key in attrs and (attrs[key] is x or digest(attrs[key]) == digest(x))
        }

    def add_events(self, events: Events) -> None:
        """Take the books of these events."""
        self.size += len(events)
        self.add(Books.of(events).spanning(events), events.attrs)


def end_to_end(parts: Sequence[Events]) -> Events:
    """The events of parts with equal fields, and no attrs."""
    bare = [ak.Array(part.layout) for part in parts]
    return bare[0] if len(bare) == 1 else ak.concatenate(bare)


def concatenate(parts: Iterable[Events]) -> Events:
    """Join pieces of one sample, or separate samples, with their sums of weights and cut flows.

    Each source counts once, however many pieces of it there are. A trigger that some parts lack is
    False there; any other difference in the fields is refused.
    """
    parts = list(parts)
    if not parts:
        raise ValueError("there is nothing to concatenate")
    if len(parts) == 1:
        return parts[0]
    optional, joint = optional_fields(parts), Joint()
    booked = any(k.startswith(PREFIX) or k == "sum_of_weights" for x in parts for k in x.attrs)
    filled = [completed(part, optional) for part in parts]
    first = next((k for k, part in enumerate(parts) if len(part)), 0)
    for number, part in enumerate(filled):
        if len(part):
            require_same_fields(filled[first], part, (f"part {first + 1}", f"part {number + 1}"))
        if booked:
            joint.add_events(part)
        else:
            joint.add(Books({}), part.attrs)
    events = end_to_end([part for part in filled if len(part)] or filled[:1])
    if not booked:
        return ak.Array(events, attrs=joint.attrs)
    return joint.books.onto(events, joint.attrs)
