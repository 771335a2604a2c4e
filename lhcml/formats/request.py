"""What a reader is asked for, and the notes that travel with events in our own files."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lhcml import __version__
from lhcml.events.joining import joined_attrs
from lhcml.events.record import Events, weights, with_attrs

FORMAT_VERSION = 1
MOST_OBJECTS = 10_000  # in one event of a text file


@dataclass(frozen=True)
class Request:
    """The arguments of `read`, and the most events in a chunk: None leaves that to the format."""

    step: int | None
    extra: str | Sequence[str] = ()
    tree: str | None = None
    branches: Mapping[str, str | Sequence[str]] | None = None
    unit: str | None = None
    dataset_sums: set[float] = field(default_factory=set, compare=False)  # met in earlier files

    def spans(self, total: int) -> Iterator[tuple[int, int]]:
        """Each chunk's first event and the one past its last; one empty chunk for no events."""
        step = self.step or max(total, 1)
        return ((start, min(start + step, total)) for start in range(0, max(total, 1), step))


def counted(events: Events, sum_of_weights: float | None = None) -> Events:
    """Freshly read events, with their sum of weights: their own unless the file knows better."""
    total = weights(events).sum() if sum_of_weights is None else sum_of_weights
    return with_attrs(events, sum_of_weights=float(total), events_read=len(events))


def write_notes(chunk_attrs: list[dict[str, Any]], **layout: Any) -> str:
    """The JSON that our ROOT and Parquet files carry."""
    attrs = joined_attrs([attrs for attrs in chunk_attrs if attrs] or [{}])
    attrs = {
        key: value for key, value in attrs.items() if not key.startswith("@")
    }  # awkward's transient ones
    notes = {"format": FORMAT_VERSION, "lhcml": __version__, "attrs": attrs, **layout}
    return json.dumps(
        notes, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
    )


def read_notes(text: str | bytes) -> dict[str, Any]:
    """The inverse of `write_notes`."""
    notes: dict[str, Any] = json.loads(text)
    if notes["format"] > FORMAT_VERSION:
        raise ValueError(
            f"it has event format {notes['format']}, and this lhcml reads up to "
            f"{FORMAT_VERSION}: upgrade lhcml"
        )
    return notes


def with_notes(events: Events, notes: Mapping[str, Any], start: int, total: int) -> Events:
    """A chunk of one of our files, with its share of the stored bookkeeping."""
    attrs = dict(notes["attrs"])
    if len(events) < total:
        for key in attrs.keys() & {"sum_of_weights", "events_read"}:
            attrs[key] *= len(events) / total
        if "events_read" in attrs:
            attrs["events_read"] = max(len(events), round(attrs["events_read"]))
        if start and "cutflow" in attrs:
            attrs["cutflow"] = [
                {k: v if k == "step" else 0 for k, v in row.items()} for row in attrs["cutflow"]
            ]
    events = with_attrs(events, **attrs)
    return events if "sum_of_weights" in attrs else counted(events)
