"""Fitting scikit-learn's boosted trees to weighted rows, quickly."""

from typing import Any

import numpy as np

LEVELS, QUANTILE_ROWS = 255, 100_000


def fit_boosted(model: Any, x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> Any:
    """Fit histogram gradient boosting.

    Its weighted quantiles take longer than all the trees. Each value therefore moves to the
    nearest of its column's plain quantiles first; the trees then cut midway between those, so
    they treat the original values the same.
    """
    if np.allclose(weight, weight[0]):
        return model.fit(x, y)
    snapped = np.array(x, np.float64, order="F")
    for column in snapped.T:
        some = np.sort(column[:: len(column) // QUANTILE_ROWS + 1])
        if len(some := some[~np.isnan(some)]):
            levels = np.unique(some[np.linspace(0, len(some) - 1, LEVELS).astype(int)])
            nearest = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, column)]
            column[:] = np.where(np.isnan(column), np.nan, nearest)
    return model.fit(snapped, y, sample_weight=weight)
