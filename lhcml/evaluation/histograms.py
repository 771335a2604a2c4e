"""The tests that look at one observable at a time: χ², tails and the Wasserstein distance."""

from typing import NamedTuple

import numpy as np

from lhcml.events.weighting import effective

CHI2_BINS, EVENTS_PER_BIN, NEIGHBOURS = 40, 25, (1, 2, 0, 2, 1)
TAIL_SHARE, NEAR_TAIL_SHARE = 1e-3, 2e-2
REPLICAS = 8
FEW_EVENTS, SENTINEL_SHARE = 20, 1e-3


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

    def without(self, values: np.ndarray) -> "Values":
        """Without the events that have one of these few values."""
        first, last = (np.searchsorted(self.x, values, side) for side in ("left", "right"))
        if (first == last).all():
            return self
        kept = ~np.isin(self.x, values)
        return Values(self.x[kept], self.weight[kept], self.rows[kept])

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The values that occur, and how often."""
        first = np.flatnonzero(np.append(len(self.x) > 0, self.x[1:] != self.x[:-1]))
        return self.x[first], np.diff(np.append(first, len(self.x)))

    def sentinels(self) -> np.ndarray:
        """Values that stand for no number: any repeated far from the others, as -999 is, and ∞."""
        values, counts = self.without(np.array([np.inf])).distinct()
        if len(values) < 5:
            return np.array([np.inf])
        low, high = values[[end := max(len(values) // 20, 1), -1 - end]]
        far = (values < 2 * low - high) | (values > 2 * high - low)
        return np.append(values[far & (counts >= max(3, SENTINEL_SHARE * len(self.x)))], np.inf)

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
        starts = np.append(0, np.searchsorted(self.x, edges, "right"))
        filled, sums = np.diff(starts, append=len(self.x)) > 0, np.zeros(len(starts))
        sums[filled] = np.add.reduceat(self.weight**power, starts[filled])
        return sums / self.weight.sum() ** power


def equal_bins(sample: Values, reference: Values, most: int) -> np.ndarray:
    """The edges of bins of equal reference weight, if both sides have the events for two.

    Point masses, sentinels and the values of a category each get a bin of their own.
    """
    bins = int(min(most, min(sample.effective(), reference.effective()) / EVENTS_PER_BIN))
    if bins < 2:
        return np.zeros(0)
    edges, points = reference.quantiles(np.arange(1, bins) / bins), reference.distinct()[0]
    if len(points) > most:
        points = edges[1:][edges[1:] == edges[:-1]]
    points = np.append(points, reference.sentinels())
    return np.unique([*edges, *points, *np.nextafter(points, -np.inf)])


def _bin_statistics(values: Values, edges: np.ndarray) -> list[np.ndarray]:
    """Each bin's events, share of Σw and of Σ|w|, variance, typical weight and its neighbours'."""
    events = np.diff([0, *np.searchsorted(values.x, edges, "right"), len(values.x)])
    share, squares = values.sums(edges), values.sums(edges, 2)
    unsigned = values._replace(weight=np.abs(values.weight))
    size = unsigned.sums(edges) * unsigned.weight.sum() / values.weight.sum()
    # The whole sample's small part serves bins whose neighbours are empty.
    near = [np.convolve(x, NEIGHBOURS)[2:-2] + 1e-6 * x.sum() for x in (squares, size)]
    variance = squares * (1 - 2 * share) + share**2 * squares.sum()
    return [events, share, size, variance, squares / size.clip(1e-300), near[0] / near[1]]


def chi2_per_bin(sample: Values, reference: Values) -> tuple[float, int]:
    """The two-sample χ² over its expectation, in `equal_bins`, and its degrees of freedom.

    A bin that happens to lack heavy events has too small a sum and too small a Σw², so dividing one
    by the other would give too much. Its neighbours' weights therefore set its scale. Where a side
    has hardly any events, the variance comes from both sides' pooled share.
    """
    edges = equal_bins(sample, reference, CHI2_BINS)
    if not len(edges):
        return np.nan, 0
    events, share, size, variance, own, near = np.stack(
        [_bin_statistics(side, edges) for side in (sample, reference)], 1
    )
    fewest = events.sum(0) * events.sum(1).min() / events.sum()  # expected of the smaller side
    typical, sparse = np.maximum(own, near), (fewest < FEW_EVENTS) | (events.min(0) < 3)
    net = share.clip(0)
    # Weights that cancel add to a side's variance, and not to the share that both have.
    pooled = (net * typical[::-1] + (size - net) * typical).sum(0).clip(typical.max(0) ** 2)
    variance, scale = (np.where(sparse, pooled, x.sum(0)) for x in (variance, size * near))
    filled = events.any(0) & (scale > 0)
    if filled.sum() < 2:
        return np.nan, 0
    squares = (share[0] - share[1]) ** 2
    observed, expected = (np.sum(x[filled] / scale[filled]) for x in (squares, variance))
    return float(observed / max(expected, 1e-12)), int(filled.sum()) - 1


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
