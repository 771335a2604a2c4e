"""A study's events: one split for all its fits, and the part that each trains on."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import awkward as ak
import numpy as np

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.events.splitting import split

MOST_TEST_EVENTS = 15_000


def _rows_by_jets(events: Events, jets: Sequence[int] | None) -> dict[int, np.ndarray]:
    counts = record.count(events, "jets")
    present = np.unique(counts).tolist()
    if missing := [n for n in jets or () if n not in present]:
        raise ValueError(f"there are no events with {missing[0]} jets, only with {present}")
    return {n: np.flatnonzero(counts == n) for n in jets or present}


def equal_numbers(
    events: Events, jets: Sequence[int] | None = None, each: int | None = None, seed: int = 0
) -> Events:
    """As many random events of each multiplicity as the rarest has, or `each`.

    Weights are scaled so that each multiplicity keeps its sum, and a model its natural mix.
    """
    record.require_usable(events)
    groups, weight = _rows_by_jets(events, jets), record.weights(events).copy()
    each = min(each or len(events), *map(len, groups.values()))
    chosen = []
    for n, rows in groups.items():
        chosen.append(np.random.default_rng([seed, n]).permutation(rows)[:each])
        weight[chosen[-1]] *= weight[rows].sum() / (weight[chosen[-1]].sum() or 1)
    return ak.to_packed(ak.with_field(events, weight, "weight")[np.concatenate(chosen)])


def fingerprint(events: Events) -> str:
    """Tells these events from any others."""
    form, _, buffers = ak.to_buffers(ak.to_packed(events))
    digest = hashlib.sha256(str(form.type).encode())
    for buffer in buffers.values():
        digest.update(np.ascontiguousarray(buffer).data)
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Part:
    """Which events a fit trains on, and which multiplicity it is judged on; None means all."""

    sample: str
    jets: tuple[int, ...] | None = None
    each: int | None = None
    target: int | None = None

    @property
    def reference(self) -> str:
        """The name of its test events."""
        return self.sample if self.target is None else f"{self.sample}, {self.target} jets"


class Material:
    """Samples by name, each split into training and test events."""

    def __init__(self, samples: Mapping[str, Events]) -> None:
        self.halves = {name: split(events, test=0.3, seed=0) for name, events in samples.items()}

    def size(self, sample: str, jets: Sequence[int] | None = None) -> int:
        """How many training events there are: in all, or of the rarest of these multiplicities."""
        events = self.halves[sample][0]
        return min(map(len, _rows_by_jets(events, jets).values())) if jets else len(events)

    def training(self, part: Part) -> Events:
        """The events to train on."""
        events = self.halves[part.sample][0]
        return equal_numbers(events, part.jets, part.each) if part.jets else events

    def test(self, part: Part) -> Events:
        """The events to judge by."""
        events = self.halves[part.sample][1]
        if part.target is not None:
            events = events[_rows_by_jets(events, [part.target])[part.target]]
        return ak.to_packed(events[:MOST_TEST_EVENTS])
