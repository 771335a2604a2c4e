"""Cut flows: what each step of a selection kept."""

from typing import TYPE_CHECKING, Any

import awkward as ak
import numpy as np

from lhcml.events import record, tallies
from lhcml.events.books import PLACE, Books
from lhcml.events.identity import digest, fingerprint
from lhcml.events.oversampling import oversampling, ratios
from lhcml.events.record import Events
from lhcml.events.tallies import Tally, Total, Unknown, grouped

if TYPE_CHECKING:
    import pandas as pd

Rows = list[dict[str, Any]]


class CutFlow:
    """Continues the events' cut flow, starting with all of them."""

    def __init__(self, events: Events) -> None:
        self.events, self.books = events, Books.of(events)
        self.weight, self.oversampling = record.weights(events), oversampling(events)
        self.training = self.weight**2 * self.oversampling
        self.rows: Rows = []
        self.note("all events", np.full(len(events), True))

    def note(self, step: str, passed: np.ndarray) -> None:
        """Record which of the original events are left."""
        kept = self.weight[passed]
        sums = {"events": len(kept), "weight": float(kept.sum()), "variance": float(kept @ kept)}
        self.rows.append({"step": step, **sums, "training": float(self.training[passed].sum())})

    def attached(self, selected: Events) -> Events:
        """The selected events with this cut flow, and the books from before it."""
        books, attrs = self.books, self.events.attrs
        name = digest(
            fingerprint(self.events), sorted(books.only("sum").pages), attrs.get(PLACE), self.rows
        )
        stage = 1 + max((flow.facts["stage"] for flow in books.all("flow")), default=0)
        facts = {"stage": stage, "rows": self.rows, "ratios": ratios(books, unsplit=True)}
        books |= Books.new([Tally("flow", name, facts)])
        return books.onto(ak.to_packed(selected), attrs)


def rows_of(events: Events) -> Rows:
    """The steps that led to all of these events, as far back as they have them in common."""
    books, rows = Books.stored(events.attrs), Rows()
    stages = grouped(books.origins("flow").values(), lambda each: each[0].facts["stage"])
    now, needed = ratios(books, unsplit=True), len(events)
    read = books.overview().summary["events_read"] or np.inf
    for stage in sorted(stages, reverse=True):
        try:
            flows = [tallies.total(each) for each in stages[stage]]
        except Unknown:
            break
        if len({tuple(row["step"] for row in flow.facts["rows"]) for flow in flows}) > 1:
            break
        summed = [
            {
                key: x if key == "step" else sum(row[key] for row in step)
                for key, x in step[0].items()
            }
            for step in zip(*(_scaled(flow, now) for flow in flows), strict=True)
        ]
        if summed[-1]["events"] < needed or summed[0]["events"] > read:
            break
        rows, needed = summed + rows, summed[0]["events"]
    return rows


def _scaled(flow: Total, now: dict[str, list[float]]) -> Rows:
    """In today's weights. Runs from one training sample that were joined since share its error."""
    pairs = [
        (then, later)
        for group, by_jets in flow.facts["ratios"].items()
        for then, later in zip(by_jets, now.get(group, by_jets), strict=False)
        if then
    ]
    gain = sum(later for _, later in pairs) / sum(then for then, _ in pairs) if pairs else 1.0
    return [
        {
            "step": row["step"],
            "events": row["events"],
            "weight": flow.amount * row["weight"],
            "variance": flow.amount**2 * (row["variance"] + gain * row["training"]),
        }
        for row in flow.facts["rows"]
    ]


def cutflow(events: "Events | pd.DataFrame") -> "pd.DataFrame":
    """The events and the summed weight that each step of a selection kept.

    For generated events, the error includes that of the training sample.
    """
    import pandas as pd

    rows = events.attrs.get("cutflow") if isinstance(events, pd.DataFrame) else rows_of(events)
    if not rows:
        raise ValueError(
            "these events have no cut flow: it comes from select_zjets, select_lepton_jets or "
            "resonance_table, and a join keeps it where the same steps made each part"
        )
    table = pd.DataFrame(rows).set_index("step")
    return table.assign(
        error=table.pop("variance") ** 0.5, efficiency=table["weight"] / table["weight"].iloc[0]
    )
