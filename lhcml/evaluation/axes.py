"""Choosing a histogram's axis, and filling it."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import hist
import numpy as np

from lhcml.evaluation.histograms import Values

BINS, MOST_BINS, CROWDED_BIN = 40, 160, 0.2
PEAK_WINDOW, BULK = 0.2, 0.96
Axis: TypeAlias = hist.axis.Regular | hist.axis.StrCategory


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


def _categories(reference: Values, columns: Iterable[np.ndarray], most: int) -> list[str]:
    """The commonest whole numbers, such as particle IDs, if they are few and lie far apart."""
    values, counts = reference.distinct()
    common = np.argsort(-counts, kind="stable")[:most]
    if counts[common].sum() < max(BULK * counts.sum(), 3 * len(common)):
        return []
    values = np.sort(values[common])
    seen = np.unique([*values, *(x for column in columns for x in np.unique(column)[: most + 1])])
    seen = seen[~np.isnan(seen)]
    # Where the reference has one value only, an axis of numbers would show no other.
    sparse = 1 == len(values) < len(seen) or values[-1] >= values[0] + 2 * len(values)
    values = seen if len(seen) <= most and (seen == seen.round()).all() else values
    return [f"{x:.0f}".replace("inf", "NaN") for x in values] if sparse else []


def axis_for(
    reference: Values,
    bins: int | None,
    limits: tuple[float, float] | None,
    name: str,
    quantity: str,
    columns: Iterable[np.ndarray] = (),
) -> Axis:
    """Equal bins over the reference's bulk, sentinels aside, or a bin for each whole number.

    A field's categories include any further ones in the samples' `columns`.
    """
    if limits is not None:
        return hist.axis.Regular(bins or BINS, *limits, name="x", label=name)
    whole, usual = (reference.x == reference.x.round()).all(), BINS
    if whole and quantity == "field" and (labels := _categories(reference, columns, bins or BINS)):
        return hist.axis.StrCategory(labels, name="x", label=name)
    if quantity != "count":
        reference = reference.without(reference.sentinels())
    if not len(x := reference.x):
        return hist.axis.Regular(bins or BINS, 0, 1, name="x", label=name)
    low, high = reference.quantiles(np.array([0.005, 0.995]))
    near = 0.1 * (high - low) or np.inf
    if whole and x[-1] - x[0] <= (bins or BINS):
        near = np.inf
    # An end within reach is a cut or the end of a range, and stays in view.
    low, high = x[0] if low - x[0] < near else low, x[-1] if x[-1] - high < near else high
    if whole:
        most = bins or (MOST_BINS if high - low <= MOST_BINS else BINS)
        width = np.ceil((high - low) / most) or 1
        bins = int((high - low) // width) + 1
        return hist.axis.Regular(bins, low - 0.5, low - 0.5 + bins * width, name="x", label=name)
    if quantity == "dr" and 0 < low < 1:
        low = 0.0
    elif quantity == "pair mass":
        usual, low, high = _around_peak(reference, low, high)
    # A bin leaves out its upper edge, and finding a value's bin rounds.
    high = np.nextafter(high + 1e-9 * (high - low), np.inf) if high > low else low + 1
    return hist.axis.Regular(bins or usual, low, high, name="x", label=name)


def bin_of(axis: Any, x: np.ndarray) -> np.ndarray:
    """Each value's bin, counting the flow bins. Those outside the categories overflow."""
    if not isinstance(axis, hist.axis.StrCategory):
        return np.asarray(axis.index(x)) + 1
    values = np.nan_to_num(np.array(list(axis), float), nan=np.inf)
    index = np.searchsorted(values, x).clip(max=len(values) - 1)
    return np.where(values[index] == x, index, len(values))


def fill(axis: Axis, x: np.ndarray, weight: np.ndarray, variance: np.ndarray) -> hist.Hist[Any]:
    """A histogram with flow bins; events without the observable are not in it."""
    has = ~np.isnan(x)
    index = bin_of(axis, x[has])
    sums = [np.bincount(index, w[has], axis.extent) for w in (weight, variance)]
    return hist.Hist(axis, storage=hist.storage.Weight(), data=np.stack(sums, -1))
