"""A study's events: one split for all its fits, and the subset that each trains on."""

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
    events = record.usable(events)
    groups, weight = _rows_by_jets(events, jets), record.weights(events).copy()
    each = min(each or len(events), *map(len, groups.values()))
    chosen = []
    for n, rows in groups.items():
        chosen.append(np.random.default_rng([seed, n]).permutation(rows)[:each])
        weight[chosen[-1]] *= weight[rows].sum() / (weight[chosen[-1]].sum() or 1)
    return ak.to_packed(ak.with_field(events, weight, "weight")[np.concatenate(chosen)])


def checksum(events: Events) -> str:
    """SHA-256 of the events' type and every value. Study files hold it, so it must not change."""
    form, _, buffers = ak.to_buffers(ak.to_packed(events))
    digest = hashlib.sha256(str(form.type).encode())
    for buffer in buffers.values():
        digest.update(np.ascontiguousarray(buffer).data)
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Subset:
    """Which events a fit trains on, and the multiplicity that it is tested on."""

    sample: str
    jets: tuple[int, ...] | None = None  # in equal numbers; None takes all events
    each: int | None = None  # at most so many of each multiplicity
    target: int | None = None  # None tests on all events

    @property
    def reference(self) -> str:
        """The name of its test events."""
        return self.sample if self.target is None else f"{self.sample}, {self.target} jets"


class StudyData:
    """Samples by name, each split into training and test events."""

    def __init__(self, samples: Mapping[str, Events]) -> None:
        self.checksums = {name: checksum(events) for name, events in samples.items()}
        self.splits = {name: split(events, test=0.3, seed=0) for name, events in samples.items()}

    def size(self, sample: str, jets: Sequence[int] | None = None) -> int:
        """How many training events there are: in all, or of the rarest of these multiplicities."""
        train, _ = self.splits[sample]
        return min(map(len, _rows_by_jets(train, jets).values())) if jets else len(train)

    def events(self, subset: Subset) -> tuple[Events, Events]:
        """The training and the test events."""
        train, test = self.splits[subset.sample]
        if subset.jets:
            train = equal_numbers(train, subset.jets, subset.each)
        if subset.target is not None:
            test = test[_rows_by_jets(test, [subset.target])[subset.target]]
        return train, ak.to_packed(test[:MOST_TEST_EVENTS])
