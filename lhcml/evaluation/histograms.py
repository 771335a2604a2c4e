"""Weighted histograms, and the tests that look at one observable at a time."""

from typing import Any, NamedTuple

import hist
import numpy as np

from lhcml.evaluation.observables import Sample
from lhcml.events.oversampling import oversampling

CHI2_BINS, EVENTS_PER_BIN = 40, 25
TAIL_SHARE = 1e-3
REPLICAS = 8


class Values(NamedTuple):
    """An observable's values, sorted, in the events that have it."""

    x: np.ndarray
    weight: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, weight: np.ndarray) -> "Values":
        """Leave out the NaNs, and sort."""
        rows = np.flatnonzero(~np.isnan(x))
        rows = rows[np.argsort(x[rows])]
        return cls(x[rows], weight[rows], rows)

    def effective(self) -> float:
        """The number of unweighted events that would be as precise."""
        return (
            float(max(self.weight.sum(), 0) ** 2 / (self.weight @ self.weight))
            if self.weight.any()
            else 0.0
        )

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """Values below which these shares of |w| lie."""
        below = np.cumsum(np.abs(self.weight))
        return np.asarray(
            self.x[np.searchsorted(below, shares * below[-1]).clip(max=len(below) - 1)]
        )

    def sums(self, edges: np.ndarray, power: int = 1) -> np.ndarray:
        """Σ wᵖ / (Σ w)ᵖ up to the first edge, between the edges, and beyond the last."""
        below = np.append(0, np.cumsum((self.weight / self.weight.sum()) ** power))
        return np.diff(below[[0, *np.searchsorted(self.x, edges, "right"), -1]])


def chi2_per_bin(sample: Values, reference: Values) -> float:
    """The two-sample χ² per degree of freedom, in bins of equal reference weight."""
    bins = int(min(CHI2_BINS, min(sample.effective(), reference.effective()) / EVENTS_PER_BIN))
    if bins < 2:
        return np.nan
    edges = np.unique(reference.quantiles(np.linspace(0, 1, bins + 1)[1:-1]))
    variance = sample.sums(edges, 2) + reference.sums(edges, 2)
    filled = variance > 0
    pulls = (sample.sums(edges) - reference.sums(edges))[filled] ** 2 / variance[filled]
    return float(pulls.sum() / (filled.sum() - 1)) if filled.sum() > 1 else np.nan


def tail(sample: Values, reference: Values, upper: bool) -> tuple[float, float]:
    """The share beyond the reference's 99.9% (or 0.1%) quantile over its own, and the gap in σ."""
    sizes = np.array([sample.effective(), reference.effective()])
    if sizes.min() * TAIL_SHARE < 3:
        return np.nan, np.nan
    edge = reference.quantiles(np.array([1 - TAIL_SHARE if upper else TAIL_SHARE]))
    edge = edge if upper else np.nextafter(edge, -np.inf)
    shares = np.array([values.sums(edge)[int(upper)] for values in (sample, reference)])
    if shares[1] <= 0:  # the quantile is a point mass at the end of the range
        return np.nan, np.nan
    pooled = np.abs(shares) @ sizes / sizes.sum()
    return float(shares[0] / shares[1]), float(
        (shares[0] - shares[1]) / np.sqrt(pooled * (1 / sizes).sum())
    )


def wasserstein(sample: Values, reference: Values) -> tuple[float, float]:
    """The area between the two cumulative distributions, and its spread over Poisson bootstraps."""
    if min(sample.effective(), reference.effective()) < EVENTS_PER_BIN:
        return np.nan, np.nan
    x = np.concatenate([sample.x, reference.x])
    order = np.argsort(x, kind="stable")
    steps, random = np.diff(x[order]), np.random.default_rng(0)

    def distance(a: np.ndarray, b: np.ndarray) -> float:
        return float(
            np.abs(np.cumsum(np.concatenate([a / a.sum(), -b / b.sum()])[order])[:-1]) @ steps
        )

    weights = (sample.weight, reference.weight)
    replicas = [
        distance(*(w * random.poisson(1, len(w)) for w in weights)) for _ in range(REPLICAS)
    ]
    return distance(*weights), float(np.std(replicas, ddof=1))


def axis_for(
    reference: Values, bins: int, limits: tuple[float, float] | None, name: str
) -> hist.axis.Regular:
    """Equal bins over the reference's bulk, or one bin for each value of a count."""
    x = reference.x
    if limits is None and x[-1] - x[0] <= bins and (x == x.round()).all():
        bins, limits = int(x[-1] - x[0]) + 1, (x[0] - 0.5, x[-1] + 0.5)
    elif limits is None:
        low, high = reference.quantiles(np.array([0.005, 0.995]))
        near = 0.1 * (high - low)
        # An end within reach is a cut or the end of a range, and stays in view.
        low, high = x[0] if low - x[0] < near else low, x[-1] if x[-1] - high < near else high
        if name.startswith("dr_") and low < 1:
            low = 0.0
        elif name in ("m_ll", "m_ee") and (peak := reference.quantiles(np.array([0.5]))[0]):
            low, high = max(low, 0.8 * peak), min(high, 1.2 * peak)
        limits = (low, np.nextafter(high, np.inf) if high > low else low + 1)
    return hist.axis.Regular(bins, *limits, name="x", label=name)


def variances(sample: Sample) -> np.ndarray:
    """Each event's share of a histogram's variance, a generator's training events included."""
    return sample.weight**2 * (1 + oversampling(sample.events))


def fill(
    axis: hist.axis.Regular, x: np.ndarray, weight: np.ndarray, variance: np.ndarray
) -> hist.Hist[Any]:
    """A histogram with flow bins; events without the observable are not in it."""
    has = ~np.isnan(x)
    histogram = hist.Hist(axis, storage=hist.storage.Weight())
    index = np.asarray(axis.index(x[has])) + 1
    histogram[...] = np.stack(
        [np.bincount(index, w[has], axis.size + 2) for w in (weight, variance)], -1
    )
    return histogram
