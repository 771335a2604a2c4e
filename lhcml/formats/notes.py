"""The notes that travel with events in our own files: their books and other attrs, as JSON."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lhcml import __version__
from lhcml.events import identity, record
from lhcml.events.books import TRAINED_ON, Books, counted, outside_run, source
from lhcml.events.joining import Joint
from lhcml.events.population import OLD_GENERATOR
from lhcml.events.record import Events
from lhcml.events.tallies import Tally
from lhcml.formats.request import Opened

FORMAT_VERSION = 2


def text(attrs: Mapping[str, Any], **layout: Any) -> str:
    """The JSON for these attrs, and for whatever else a format needs."""
    kept = {key: value for key, value in attrs.items() if not key.startswith("@")}
    notes = {"format": FORMAT_VERSION, "lhcml": __version__, "attrs": kept, **layout}
    return json.dumps(
        notes, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
    )


def of_joint(joint: Joint, **layout: Any) -> str:
    """The JSON for all the chunks that were written."""
    return text(
        {**(joint.attrs or {}), **joint.books.overview().summary, **joint.books.pages}, **layout
    )


def parsed(content: str | bytes) -> dict[str, Any]:
    """The inverse of `text`."""
    notes: dict[str, Any] = json.loads(content)
    if notes["format"] > FORMAT_VERSION:
        raise ValueError(
            f"it has event format {notes['format']}, and this lhcml reads up to "
            f"{FORMAT_VERSION}: upgrade lhcml"
        )
    return notes


def opened(
    stored: Sequence[Mapping[str, Any]],
    name: str,
    size: int,
    head: Events,
    passes: tuple[Iterable[Events], Iterable[Events]],
) -> Opened:
    """A file with the books in its notes, or else those of its own events.

    Args:
        stored: its notes, if any; hadd keeps those of each input.
        name: the file's.
        size: its number of events.
        head: its first events.
        passes: its chunks, twice over. The first pass is made only where the notes lack the sums.
    """
    joint, trained_on = Joint(), None
    for notes in stored:
        attrs = dict(notes["attrs"])
        if notes["format"] == 1:
            trained_on = trained_on or attrs.get(TRAINED_ON)
            joint.add(_format_1(attrs), {k: x for k, x in attrs.items() if k != "cutflow"})
        else:
            joint.add(Books.stored(attrs), attrs)
    books = joint.books
    if trained_on:
        run = outside_run(name, trained_on, passes[0])
        summary = books.overview().summary
        gain = max(summary["events_read"] / max(size, 1), 1)  # a selection has left so few
        run.facts["oversampling"] = [gain * ratio for ratio in run.facts["oversampling"]]
        total = summary.get("sum_of_weights") or 1.0
        doubt = OLD_GENERATOR + f" (it was {total:.9g} when they were generated)" * bool(
            books.all("sum")
        )
        books = books.with_sums([source(name, total, unknown=doubt)]) | Books.new([run])
    elif not books.all("sum"):
        weights = map(record.weights, passes[0])
        books |= Books.new([counted(name, weights, distinct=identity.distinct(head))])
    return Opened(books, size, head, passes[1], joint.attrs or {}, ours=bool(stored))


def _format_1(attrs: Mapping[str, Any]) -> Books:
    """Format 1 has bare sums. Files with the very same ones are pieces of one sample."""
    if "sum_of_weights" not in attrs:
        return Books({})
    name = identity.digest(attrs)
    each = [source(name, attrs["sum_of_weights"], events=attrs.get("events_read"))]
    rows = [row | {"training": 0.0} for row in attrs.get("cutflow", [])]
    starts = [k for k, row in enumerate(rows) if row["step"] == "all events"]
    for stage, (start, stop) in enumerate(zip(starts, [*starts[1:], None], strict=False), 1):
        facts = {"stage": stage, "rows": rows[start:stop], "ratios": {}}
        each.append(Tally("flow", f"{name}{stage}", facts))
    return Books.new(each)
