"""What weighted events are worth, and how to take fewer of them at the least loss."""

import numpy as np

FEWEST_TO_LEARN = 20  # effective events


def weight_sums(weight: np.ndarray) -> np.ndarray:
    """The number of weights, Σw, Σw² and Σ|w|, all of which add up over chunks."""
    return np.array([len(weight), weight.sum(), weight @ weight, np.abs(weight).sum()])


def effective_size(total: float, squares: float | None) -> float:
    """The number of unweighted events that would be as precise, from Σw and Σw²; else 0."""
    return float(max(total, 0) ** 2 / squares) if squares else 0.0


def effective(weight: np.ndarray) -> float:
    """The `effective_size` of these weights."""
    return effective_size(weight.sum(), weight @ weight)


def require_spread(weight: np.ndarray, what: str) -> None:
    """Refuse to learn from events of which a handful have nearly all the weight."""
    if (worth := effective(weight)) < min(FEWEST_TO_LEARN, len(weight) / 10):
        size = np.abs(weight)
        raise ValueError(
            f"{what}: their weights leave {worth:.1f} effective events of {len(weight):,}. The "
            f"largest, {weight[size.argmax()]:g}, is {size.max() / np.median(size[size > 0]):.3g} "
            "times the median: correct it, or remove such events"
        )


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
