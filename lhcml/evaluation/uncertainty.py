"""How far a generator can be trusted: its replicas' spread, and its amplification."""

from typing import Any

import hist
import numpy as np
import pandas as pd
from scipy import stats

from lhcml.evaluation.axes import bin_of
from lhcml.evaluation.histograms import Values, equal_bins

AMPLIFICATION_BINS, SMOOTHING = 20, (1, 2, 3, 2, 1)


def with_replica_spread(
    histogram: hist.Hist[Any],
    x: np.ndarray,
    weight: np.ndarray,
    replica: np.ndarray,
    of_total: float,
) -> hist.Hist[Any]:
    """The histogram of all replicas' events, with the variance between the replicas.

    Each replica's own statistical noise is taken out of that, and that of all events stays. The
    replicas are compared in shape, so the relative variance `of_total`, after a mask, is added.
    """
    has, axis = ~np.isnan(x), histogram.axes[0]
    number, size = np.unique(replica[has], return_inverse=True)[1], axis.extent
    index = number * size + bin_of(axis, x[has])
    length = (number.max(initial=0) + 1) * size
    sums, squares = (
        np.bincount(index, w, length).reshape(-1, size) for w in (weight[has], weight[has] ** 2)
    )
    if len(sums) < 2:
        return histogram
    totals = sums.sum(1, keepdims=True)
    shares = sums / totals
    noise = (squares / totals**2 * (1 - shares)).mean(0)
    # A few replicas give noisy variances, so each bin borrows from its neighbours.
    excess, mean = (
        np.convolve(x, SMOOTHING)[2:-2]
        for x in (shares.var(0, ddof=1) - noise, abs(shares.mean(0)))
    )
    spread = excess.clip(0) / mean.clip(1e-300) * abs(shares.mean(0)) * totals.sum() ** 2
    histogram[...] = np.stack(
        [sums.sum(0), spread + squares.sum(0) + of_total * sums.sum(0) ** 2], -1
    )
    return histogram


def amplification(
    sample: Values, reference: Values, training: np.ndarray, own_noise: bool
) -> tuple[float, float, float]:
    """The amplification factor of one observable, and the ends of its 68% interval.

    In bins of equal probability p, the sample misses the truth by Σ (q - p)² / p, once both
    samples' statistical noise is taken out. The training events miss it by their own noise, and
    the factor is the ratio of the two.

    Where the miss is within that noise, the interval has no upper end and the factor is its lower
    one: a bound. A sample that matches the reference better than their noise lets one expect gets
    no higher bound for its luck.

    `training` is the variance that the training events give each event, over its w². For those
    events themselves, `own_noise` is False, and the factor is about 1.
    """
    edges = equal_bins(sample, reference, AMPLIFICATION_BINS)
    if not len(edges) or not training[sample.rows].any():
        return np.nan, np.nan, np.nan
    p, q = reference.sums(edges), sample.sums(edges)
    filled = p > 0
    if filled.sum() < 2:
        return np.nan, np.nan, np.nan

    def total(variances: np.ndarray) -> float:
        return float(np.sum((variances * (1 - p))[filled] / p[filled]))

    index = np.searchsorted(edges, sample.x)
    squares = (sample.weight / sample.weight.sum()) ** 2
    expected = total(np.bincount(index, training[sample.rows] * squares, len(p)))
    noise = total(reference.sums(edges, 2) + own_noise * sample.sums(edges, 2))
    observed, freedom = float(np.sum((q - p)[filled] ** 2 / p[filled])), filled.sum() - 1
    lucky, unlucky = stats.chi2.ppf([0.16, 0.84], freedom) / freedom
    at_least = expected / (max(observed, noise) / lucky - noise)
    if observed / unlucky <= noise:
        return at_least, at_least, np.inf
    return expected / (observed - noise), at_least, expected / (observed / unlucky - noise)


def median_amplification(observables: pd.DataFrame) -> dict[str, float]:
    """The summary's rows, from each observable's factor and interval.

    Unresolved misses rank as the smallest. If the median is one of them, it is a bound too.
    """
    known = observables.dropna()
    ranked = known["factor"].where(np.isfinite(known["at most"]), np.inf)
    factor, at_least = (x.quantile(0.5, interpolation="lower") for x in (ranked, known["at least"]))
    return {
        "amplification": at_least if np.isinf(factor) else factor,
        "amplification at least": at_least,
        "amplification is a bound": float(np.isinf(factor)) if len(known) else np.nan,
    }
