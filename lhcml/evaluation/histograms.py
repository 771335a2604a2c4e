"""Weighted histograms, and the tests that look at one observable at a time."""

from typing import Any, NamedTuple

import hist
import numpy as np

from lhcml.events.weighting import effective

CHI2_BINS, EVENTS_PER_BIN, NEIGHBOURS = 40, 25, (1, 2, 0, 2, 1)
TAIL_SHARE, NEAR_TAIL_SHARE = 1e-3, 2e-2
REPLICAS = 8
BINS, MOST_BINS, CROWDED_BIN = 40, 160, 0.2
PEAK_WINDOW, BULK = 0.2, 0.96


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

    def scaled(self, factor: np.ndarray) -> "Values":
        """With each event's weight times its factor, and without those that then have none."""
        if (factor == 1).all():
            return self
        kept = factor[self.rows] != 0
        return Values(self.x[kept], (self.weight * factor[self.rows])[kept], self.rows[kept])

    def effective(self) -> float:
        """The number of unweighted events that would be as precise."""
        return effective(self.weight)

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


def _bin_variances(values: Values, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance of each bin's share: from its own weights, and from its neighbours' weights."""
    share, squares = values.sums(edges), values.sums(edges, 2)
    size = values._replace(weight=np.abs(values.weight)).sums(edges)
    # The whole sample's small part serves bins whose neighbours are empty.
    near = [np.convolve(x, NEIGHBOURS)[2:-2] + 1e-6 * x.sum() for x in (squares, size)]
    return squares * (1 - 2 * share) + share**2 * squares.sum(), size * near[0] / near[1]


def chi2_per_bin(sample: Values, reference: Values) -> float:
    """The two-sample χ² over its expectation, in bins of equal reference weight.

    A bin that happens to lack heavy events has too small a sum and too small a Σw², so dividing one
    by the other would give too much. Its neighbours' weights therefore set its scale.
    """
    bins = int(min(CHI2_BINS, min(sample.effective(), reference.effective()) / EVENTS_PER_BIN))
    if bins < 2:
        return np.nan
    edges = np.unique(reference.quantiles(np.linspace(0, 1, bins + 1)[1:-1]))
    variance, scale = np.add(_bin_variances(sample, edges), _bin_variances(reference, edges))
    filled = scale > 0
    if filled.sum() < 2:
        return np.nan
    squares = (sample.sums(edges) - reference.sums(edges)) ** 2
    observed, expected = (np.sum(x[filled] / scale[filled]) for x in (squares, variance))
    return float(observed / max(expected, 1e-12))


def _variance_per_share(values: Values, in_tail: slice, near_tail: slice) -> float:
    """The variance of a tail's share of the weight, over that share: 1/N without weights.

    Weights may depend on the observable, so they are those of the events near the tail, or of the
    few in it if these are heavier.
    """
    total, tail, near = values.weight.sum(), values.weight[in_tail], values.weight[near_tail]
    if effective(near) < 3:
        near = values.weight
    typical = max(w @ w / np.abs(w).sum() for w in (tail, near) if w.any())
    return float(typical * np.abs(near).sum() / near.sum() / total)


def tail(sample: Values, reference: Values, upper: bool) -> tuple[float, float]:
    """The share beyond the reference's 99.9% (or 0.1%) quantile over its own, and the gap in σ."""
    if min(sample.effective(), reference.effective()) * TAIL_SHARE < 3:
        return np.nan, np.nan
    ends = np.array([TAIL_SHARE, NEAR_TAIL_SHARE])
    edges, sides = reference.quantiles(1 - ends if upper else ends), []
    for values in (sample, reference):
        places = np.searchsorted(values.x, edges, "right" if upper else "left")
        beyond, near = (slice(k, None) if upper else slice(k) for k in places)
        share = values.weight[beyond].sum() / values.weight.sum()
        sides.append((share, _variance_per_share(values, beyond, near)))
    shares, scales = np.transpose(sides)
    if shares[1] <= 0:  # the quantile is a point mass at the end of the range
        return np.nan, np.nan
    pooled = np.average(np.abs(shares), weights=1 / scales)
    return float(shares[0] / shares[1]), float(
        (shares[0] - shares[1]) / np.sqrt(pooled * scales.sum())
    )


def wasserstein(sample: Values, reference: Values) -> tuple[float, float, float]:
    """The area between the two cumulative distributions, its error, and its floor.

    The floor is the area that noise alone gives for these sizes and weights. It and the error
    come from Poisson bootstraps.
    """
    if min(sample.effective(), reference.effective()) < EVENTS_PER_BIN:
        return np.nan, np.nan, np.nan
    x = np.concatenate([sample.x, reference.x])
    order = np.argsort(x, kind="stable")
    steps, random = np.diff(x[order]), np.random.default_rng(0)

    def gap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.cumsum(np.concatenate([a / a.sum(), -b / b.sum()])[order])[:-1]

    weights = (sample.weight, reference.weight)
    seen = gap(*weights)
    replicas = np.array(
        [gap(*(w * random.poisson(1, len(w)) for w in weights)) for _ in range(REPLICAS)]
    )
    return (
        float(np.abs(seen) @ steps),
        float(np.std(np.abs(replicas) @ steps, ddof=1)),
        float(np.mean(np.abs(replicas - seen) @ steps)),
    )


def _around_peak(reference: Values, low: float, high: float) -> tuple[int, float, float]:
    """Bins and limits for a pair's mass.

    Where most pairs lie in a peak, the limits close in on it as far as they still hold the bulk. A
    peak that then falls into a few bins gets more.
    """
    window = reference.quantiles(np.array([0.5])) * [1 - PEAK_WINDOW, 1 + PEAK_WINDOW]
    if reference.sums(window)[1] > 0.5:
        starts = np.linspace(0, 1 - BULK, 21)
        ends = reference.quantiles(np.array([starts, starts + BULK]))
        first, last = ends[:, np.argmin(ends[1] - ends[0])]
        low, high = max(low, min(first, window[0])), min(high, max(last, window[1]))
    bins = BINS
    while bins < MOST_BINS and reference.sums(np.linspace(low, high, bins + 1)).max() > CROWDED_BIN:
        bins *= 2
    return bins, low, high


def axis_for(
    reference: Values, bins: int | None, limits: tuple[float, float] | None, name: str
) -> hist.axis.Regular:
    """Equal bins over the reference's bulk, or one bin for each value of a count."""
    x, usual = reference.x, BINS
    if limits is None and x[-1] - x[0] <= (bins or BINS) and (x == x.round()).all():
        bins, limits = int(x[-1] - x[0]) + 1, (x[0] - 0.5, x[-1] + 0.5)
    elif limits is None:
        low, high = reference.quantiles(np.array([0.005, 0.995]))
        near = 0.1 * (high - low)
        # An end within reach is a cut or the end of a range, and stays in view.
        low, high = x[0] if low - x[0] < near else low, x[-1] if x[-1] - high < near else high
        if name.startswith("dr_") and 0 < low < 1:
            low = 0.0
        elif name in ("m_ll", "m_ee"):
            usual, low, high = _around_peak(reference, low, high)
        # A bin leaves out its upper edge, and finding a value's bin rounds.
        limits = (low, high + 1e-9 * (high - low) if high > low else low + 1)
    return hist.axis.Regular(bins or usual, *limits, name="x", label=name)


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
