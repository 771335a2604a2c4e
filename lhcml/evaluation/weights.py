"""What weighted events are worth, and how to take fewer of them at the least loss."""

import numpy as np


def effective(weight: np.ndarray) -> float:
    """The number of unweighted events that would be as precise."""
    return float(max(weight.sum(), 0) ** 2 / (weight @ weight)) if weight.any() else 0.0


def thinned(weight: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """At most so many rows in random order, and weights with which they stand for all.

    This is priority sampling: heavy events all stay, and light ones stay in proportion to their
    weight and take a common one. Events of weight 0 never stay.
    """
    # Not the stream of a plain seed, from which the events themselves may have come.
    random, rows, least = np.random.default_rng([most, len(weight)]), np.flatnonzero(weight), 0.0
    if len(rows) > most:
        priority = np.abs(weight[rows]) / (1 - random.random(len(rows)))
        order = np.argpartition(-priority, most)
        rows, least = rows[order[:most]], priority[order[most]]
    rows = random.permutation(rows)
    return rows, np.copysign(np.maximum(np.abs(weight[rows]), least), weight[rows])
