"""Scores of a trained generator on test events, for the order search and the studies."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lhcml.evaluation.comparison import Comparison, compare
from lhcml.evaluation.observables import matrix
from lhcml.events import record
from lhcml.events.record import Events

NLL_EVENTS, FEWEST_SAMPLED = 6000, 8000
GENERATED = "Generated"  # the model's sample in a comparison
TRUE_CODES = "true codes"  # as `source`, makes a VAE resimulate its training events


@dataclass
class Scorer:
    """Scores a model. It samples once, and only if a measure needs generated events."""

    model: Any
    train: Events
    test: Events
    seed: int = 0
    jets: int | None = None  # the test events' multiplicity, if they all have the same
    options: dict[str, Any] = field(default_factory=dict)  # for `sample` and `log_prob`
    observables: str | None = None  # as `only` in `compare`

    @cached_property
    def comparison(self) -> Comparison:
        """Generated events against the test events."""
        size = max(len(self.test), min(FEWEST_SAMPLED, 4 * len(self.test)))
        if self.options.get("source") == TRUE_CODES:
            generated = self.model.resimulate(self.train[:size], seed=self.seed)
        else:
            generated = self.model.sample(size, seed=self.seed, jets=self.jets, **self.options)
        return compare(self.test, {GENERATED: generated}, only=self.observables)

    def scores(self, names: Iterable[str]) -> dict[str, float]:
        """These of the MEASURES."""
        return {name: float(MEASURES[name](self)) for name in names}

    def nll(self) -> float:
        """The mean negative log-likelihood of the test events in the support, given `jets`."""
        events = self.test[:NLL_EVENTS]
        log_prob = self.model.log_prob(events, **self.options)
        inside = np.isfinite(log_prob)
        share = 1 if self.jets is None else self.model.multiplicities[self.jets]
        return np.log(share) - np.average(log_prob[inside], weights=record.weights(events)[inside])

    def correlations(self) -> float:
        """The slope of generated against true rank correlations of the objects' pT, η and mass.

        It is 1 where they survive, and 0 for components that are drawn independently.
        """
        observables = self.comparison.observables
        names = [name for name in observables if re.fullmatch(r"(pt|eta|m)_\w\d", name)]
        pairs = np.triu_indices(len(names), 1)
        true, generated = (
            np.nan_to_num(pd.DataFrame(matrix(sample, observables, names)).rank().corr())[pairs]
            for sample in self.comparison.samples.values()
        )
        return true @ generated / (true @ true)

    def memorised(self) -> float:
        """The share of generated events that are near copies of training events."""
        samples = {"Train": self.train, GENERATED: self.comparison.samples[GENERATED].events}
        return compare(self.test, samples, only=self.observables).memorised[GENERATED][0]

    def photon_rate(self) -> float:
        """The mean number of photons, generated over true."""
        true, generated = (
            np.average(record.count(sample.events, "photons"), weights=sample.weight)
            for sample in self.comparison.samples.values()
        )
        return generated / true if true else np.nan


def _mean_chi2(observables: str) -> Callable[[Scorer], float]:
    return lambda scorer: scorer.comparison.chi2[GENERATED].filter(regex=observables).mean()


MEASURES: dict[str, Callable[[Scorer], float]] = {
    "NLL": Scorer.nll,
    "χ² ΔR": _mean_chi2(r"^dr_j\d_j\d$"),
    "χ² mass": _mean_chi2("^m_(?:ll|ee)$"),
    "χ² mean": _mean_chi2("."),
    "χ² leading jet": _mean_chi2("^(?:e|pt|eta|phi)_j1$"),
    "χ² photon": _mean_chi2("^(?:pt|eta)_a1$"),
    "outside cuts": lambda scorer: scorer.comparison.outside(GENERATED),
    "AUC": lambda scorer: scorer.comparison.classifier(GENERATED).auc[0],
    "correlations": Scorer.correlations,
    "memorised": Scorer.memorised,
    "photon rate": Scorer.photon_rate,
}
