"""Joining samples, with the bookkeeping in their `attrs`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import awkward as ak

from lhcml.events.record import COLLECTIONS, Events


def field_names(events: Events) -> list[str]:
    """All fields, those of objects as "jets.pt"."""
    names = []
    for name in events.fields:
        inner = events[name].fields if name in (*COLLECTIONS, "met") else []
        names += [f"{name}.{field}" for field in inner] or [name]
    return names


def require_same_fields(first: Events, other: Events, names: tuple[str, str]) -> None:
    """Refuse samples that would join into a union type."""
    have = [set(field_names(events)) for events in (first, other)]
    if have[0] != have[1]:
        only = [
            f"only {name} has {', '.join(sorted(own - have[1 - i]))}"
            for i, (name, own) in enumerate(zip(names, have, strict=True))
            if own - have[1 - i]
        ]
        raise ValueError(f"{names[0]} and {names[1]} cannot be joined: {'; '.join(only)}")


def joined_attrs(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Sums of weights and cut flows add up; anything else stays where all parts agree."""
    attrs = {
        key: value
        for key, value in parts[0].items()
        if all(part.get(key) == value for part in parts)
    }
    for key in ("sum_of_weights", "events_read"):
        if all(key in part for part in parts):
            attrs[key] = sum(part[key] for part in parts)
    flows = [part.get("cutflow", []) for part in parts]
    if flows[0] and all(
        [row["step"] for row in flow] == [row["step"] for row in flows[0]] for flow in flows
    ):
        attrs["cutflow"] = [
            {
                key: value if key == "step" else sum(row[key] for row in rows)
                for key, value in rows[0].items()
            }
            for rows in zip(*flows, strict=True)
        ]
    return attrs


def concatenate(parts: Iterable[Events]) -> Events:
    """Join separate samples of one process, adding their sums of weights and cut flows.

    `ak.concatenate` keeps the first part's bookkeeping instead, which is right only for pieces of
    one sample.
    """
    parts = list(parts)
    if not parts:
        raise ValueError("there is nothing to concatenate")
    if len(parts) == 1:
        return parts[0]
    for number, part in enumerate(parts[1:], 2):
        require_same_fields(parts[0], part, ("part 1", f"part {number}"))
    return ak.Array(
        ak.concatenate(parts).layout, attrs=joined_attrs([part.attrs for part in parts])
    )
