"""What a generator remembers of its training sample, and hands on to its events."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from lhcml.events import record
from lhcml.events.books import Books, source, training
from lhcml.events.identity import digest, fingerprint
from lhcml.events.record import Events
from lhcml.events.sums import Sums
from lhcml.events.tallies import Unknown

ASK = ": pass the sum of weights before any selection as sum_of_weights="
OLD_GENERATOR = "lhcml 0.2 did not record the efficiency of a generator's training events" + ASK
NO_YIELD = (
    "events with a given value have no yield, since that value alone has no probability: give a "
    "range instead, or pass other events as like="
)


@dataclass(frozen=True)
class Population:
    """A training sample's place in the samples that it came from.

    Attributes:
        roots: those samples' origins.
        weight: the summed weight of what the model generates, before any split.
        efficiency: its share of the sum of weights before any selection.
        offered: the same share for all events that `fit` was given.
        sum: that sum, in the unit of the files.
        unknown: why that sum is only a stand-in.
        process: the cross section that the events stated.
    """

    roots: Sequence[str]
    weight: float
    efficiency: float
    offered: float
    sum: float
    unknown: str | None = None
    process: Sequence[Any] | None = None

    @classmethod
    def unrecorded(cls, name: str, weight: float, reason: str) -> "Population":
        """A sample of which only the summed weight is known."""
        return cls([name], weight, 1.0, 1.0, weight, reason)

    @classmethod
    def of(cls, events: Events, weight: float) -> "Population":
        """For a model that learned this summed weight from these events."""
        offered, process = float(record.weights(events).sum()), None
        try:
            sums = Sums(events, Books.of(events))
            if np.ndim(total := sums.total()) or not total > 0:
                raise Unknown("their weights were not normalised")
        except Unknown as doubt:
            reason = f"the yield of the training events was not known: {doubt}"
            return cls.unrecorded(fingerprint(events), weight, reason)
        with suppress(Unknown):
            process = sums.process()
        whole = sum(x.whole for x in sums.sources) / sum(x.amount for x in sums.sources)
        unknown = next(filter(None, (x.facts.get("unknown") for x in sums.sources)), None)
        shares = (weight / float(total), offered / float(total))
        return cls(sums.roots(), whole * weight, *shares, sums.as_read(), unknown, process)

    def run(
        self,
        name: str,
        size: int,
        share: float,
        generated: np.ndarray,
        trained_on: np.ndarray,
        jets: Sequence[int] | None = None,
        given: str | None = None,
    ) -> Books:
        """The books of one call of `sample`.

        Args:
            name: tells this run from any that gives other events.
            size: the number of events, of weight 1.
            share: of all the model's events, those that meet the request; 0 for a given value.
            generated: by number of jets, how many events there would be without `given`.
            trained_on: by number of jets, the effective training events.
            jets: the numbers of jets that were asked for, unless they are all.
            given: names the other conditions.
        """
        group, total = digest(self.roots), size / (share or 1) / self.efficiency
        facts = {"roots": self.roots, "group": group, "jets": jets, "given": given, "share": share}
        facts |= {"efficiency": self.efficiency, "offered": self.offered, "process": self.process}
        facts |= {"unknown": self.unknown if share else NO_YIELD, "sum": self.sum, "distinct": True}
        return Books.new(
            [
                source(name, total, events=size, count=total, effective=total, **facts),
                training(name, group, generated, trained_on),
            ]
        )
