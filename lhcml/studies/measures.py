"""The measures by which studies judge a model's events. Lower is better, but for correlations."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lhcml.evaluation.comparison import Comparison, compare
from lhcml.evaluation.observables import matrix
from lhcml.events import record
from lhcml.events.record import Events

NLL_EVENTS, FEWEST_SAMPLED = 6000, 8000
NAME, TRUE_CODES = "Generated", "true codes"


@dataclass
class Trial:
    """A model, one way to sample it, and the events to judge it by."""

    model: Any
    options: dict[str, Any]
    jets: int | None
    train: Events
    test: Events
    observables: str | None = None  # a pattern for the names of those that count

    def comparison(self, seed: int) -> Comparison:
        """Its events against the test events."""
        size = max(len(self.test), min(FEWEST_SAMPLED, 4 * len(self.test)))
        if self.options.get("source") == TRUE_CODES:
            generated = self.model.resimulate(self.train[:size], seed=seed)
        else:
            generated = self.model.sample(size, seed=seed, jets=self.jets, **self.options)
        return compare(self.test, {NAME: generated}, only=self.observables)


def nll(trial: Trial, _: object = None) -> float:
    """The held-out negative log-likelihood, given the number of jets, inside the support."""
    events = trial.test[:NLL_EVENTS]
    log_prob = trial.model.log_prob(events, **trial.options)
    inside = np.isfinite(log_prob)
    share = 1 if trial.jets is None else trial.model.multiplicities[trial.jets]
    return float(
        np.log(share) - np.average(log_prob[inside], weights=record.weights(events)[inside])
    )


def _chi2(pattern: str) -> Callable[[Trial, Comparison], float]:
    return lambda _, comparison: float(comparison.chi2[NAME].filter(regex=pattern).mean())


def correlations(_: Trial, comparison: Comparison) -> float:
    """The slope of generated against true rank correlations, over the objects' pT, η and mass.

    It is 1 where they survive, and 0 for components that are drawn independently.
    """
    names = [name for name in comparison.observables if re.fullmatch(r"(pt|eta|m)_\w\d", name)]
    true, generated = (
        np.nan_to_num(pd.DataFrame(matrix(sample, comparison.observables, names)).rank().corr())[
            np.triu_indices(len(names), 1)
        ]
        for sample in comparison.samples.values()
    )
    return float(true @ generated / (true @ true))


def _memorised(trial: Trial, comparison: Comparison) -> float:
    samples = {"Train": trial.train, NAME: comparison.samples[NAME].events}
    return compare(trial.test, samples, only=trial.observables).memorised[NAME][0]


def _photons(_: Trial, comparison: Comparison) -> float:
    true, generated = (
        np.average(record.count(sample.events, "photons"), weights=sample.weight)
        for sample in comparison.samples.values()
    )
    return float(generated / true) if true else np.nan


MEASURES: dict[str, Callable[[Trial, Comparison], float]] = {
    "NLL": nll,
    "χ² ΔR": _chi2(r"^dr_j\d_j\d$"),
    "χ² mass": _chi2("^m_(?:ll|ee)$"),
    "χ² mean": _chi2("."),
    "χ² leading jet": _chi2("^(?:e|pt|eta|phi)_j1$"),
    "χ² photon": _chi2("^(?:pt|eta)_a1$"),
    "outside cuts": lambda _, comparison: comparison.outside(NAME),
    "AUC": lambda _, comparison: comparison.classifier(NAME).auc[0],
    "correlations": correlations,
    "memorised": _memorised,
    "photon rate": _photons,
}
TRANSFORMER_MEASURES = ("NLL", "χ² ΔR", "χ² mass", "outside cuts", "AUC", "correlations")
