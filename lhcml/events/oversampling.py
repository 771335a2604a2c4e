"""Generated events share their training sample's error, however many of them there are.

With ρ generated events for each effective training event, a sum of their weights has the variance
Σ w² (1 + ρ). No mask, and no factor on the weights, changes ρ.
"""

from itertools import zip_longest

import numpy as np

from lhcml.events import record, tallies
from lhcml.events.books import Books
from lhcml.events.record import Events
from lhcml.events.tallies import Tally, Unknown, grouped


def is_generated(events: Events) -> bool:
    """Whether any of the events come from a generator."""
    return bool(Books.of(events).all("training"))


def ratios(books: Books, unsplit: bool = False) -> dict[str, list[float]]:
    """For each training sample, ρ by number of jets. The runs from one sample add up."""

    def left(run: list[Tally]) -> float:
        try:
            return 1.0 if unsplit else tallies.total(run).fraction
        except Unknown:
            return 1.0

    found = {}
    for group, runs in grouped(books.origins("training").values(), _group).items():
        each = [left(run) * np.array(run[0].facts["oversampling"]) for run in runs]
        found[group] = [float(sum(x)) for x in zip_longest(*each, fillvalue=0.0)]
    return found


def _group(run: list[Tally]) -> str:
    return run[0].facts["group"]


def oversampling(events: Events) -> np.ndarray:
    """Each event's ρ; 0 for true events.

    In a join of unlike samples, the weights tell which event is whose. Where they do not, an event
    gets the largest ρ that it may have.
    """
    books, result = Books.of(events), np.zeros(len(events))
    for group, by_jets in ratios(books).items():
        if not (known := np.flatnonzero(by_jets)).size:
            continue
        # A selection may have removed jets, so a number that was not generated came from above.
        row = np.searchsorted(known, record.count(events, "jets")).clip(max=len(known) - 1)
        ratio = np.take(by_jets, known[row])
        spans = grouped(books.all("span"), lambda x, own=group: x.facts["group"] == own)  # type: ignore[misc]
        if len(books.overview().groups) > 1 and len(spans) == 2:
            ratio[_within(events, spans[False]) & ~_within(events, spans[True])] = 0
        result = np.maximum(result, ratio)
    return result


def _within(events: Events, spans: list[Tally]) -> np.ndarray:
    weight, found = record.weights(events), np.full(len(events), False)
    for low, high in {tuple(tally.span) for tally in spans if tally.span}:
        found |= (weight >= low - 1e-9 * abs(low)) & (weight <= high + 1e-9 * abs(high))
    return found


def share_variance(events: Events) -> float:
    """The relative variance, from training, of the share of a generator's events that is left."""
    runs = Books.of(events).origins().values()
    generated = sum(run[0].facts.get("events") or len(events) for run in runs)
    weight = record.weights(events)
    return float(
        weight**2 @ oversampling(events) / weight.sum() ** 2 * max(1 - len(events) / generated, 0)
    )


def variances(events: Events) -> np.ndarray:
    """Each event's share of the variance of a sum of weights."""
    return record.weights(events) ** 2 * (1 + oversampling(events))
