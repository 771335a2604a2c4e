"""Which values a field takes: categories, counts, or reals with bounds and point masses."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from lhcml.phasespace.channels import MOST_ATOMS, MOST_CATEGORIES
from lhcml.phasespace.cuts import STEP, lower_edge
from lhcml.phasespace.domains import EDGE, Categories, Interval
from lhcml.phasespace.objects import STAND_INS

MOST_COUNTS = 4096  # whole numbers that are listed although training lacked some
MOST_LEVELS = 256  # distinct reals that may be categories
RARE, COMMON = 0.002, 0.01  # of a field's values
MOST_COMMON_ATOMS = 24


@dataclass(frozen=True)
class Support:
    """A field's atoms, which have probabilities, and whether it is smooth between two bounds."""

    atoms: list[float]
    smooth: bool = False
    low: float | None = None
    high: float | None = None
    unit: float = field(default=1.0, compare=False)  # the values' spread
    edge: float = field(default=EDGE, compare=False)  # far below any value's distance from a bound

    @classmethod
    def of(cls, x: np.ndarray, dtype: str) -> "Support":
        """Find it in all of a field's training values."""
        values, counts = np.unique(x, return_counts=True)
        if len(values) < 2:
            return cls(values.tolist())
        novel = np.sum(counts == 1) / len(x)  # Good and Turing's chance of a new value
        whole = np.all(values == values.round())
        if whole and (counted := _counts(values, counts, dtype)) is not None:
            return cls(counted.tolist())
        if whole and (novel < 0.2 or len(values) <= MOST_CATEGORIES):
            return cls(values.tolist())
        if novel < RARE and len(values) <= MOST_LEVELS:
            return cls(values.tolist())
        atoms = _atoms(values, counts)
        rest = x[~np.isin(x, atoms)]
        if not len(rest):
            return cls(values.tolist())
        bounds: list[float | None] = []
        for sign in (1, -1):
            edge = _bound(sign * rest[:: len(rest) // 10**6 + 1], (sign * rest).min(), sign * atoms)
            if edge is not None and np.dtype(dtype).kind == "f":
                edge = float(np.dtype(dtype).type(edge))  # so that rounding stays inside
            bounds.append(None if edge is None else sign * edge + 0.0)
        distances = [abs(rest - edge) for edge in bounds if edge is not None]
        atoms = np.union1d(atoms, [rest[x.argmin()] for x in distances if x.min() == 0])
        nearest = min((x[x > 0].min(initial=1.0) for x in distances), default=1.0)
        low, high = bounds
        return cls(
            atoms.tolist(),
            True,
            low,
            high,
            float(rest.std()) or 1.0,
            min(EDGE, 1e-6 * float(nearest)),
        )

    @property
    def constant(self) -> bool:
        """Whether the field has one value only, or none."""
        return not self.smooth and len(self.atoms) < 2

    def domain(self) -> Interval:
        """The range of the field's channel."""
        return (Interval if self.smooth else Categories)(
            self.low, self.high, self.unit, None, self.atoms, self.edge
        )

    def holds(self, x: Tensor) -> Tensor:
        """Which of these values the field can take."""
        inside = torch.isin(x, x.new_tensor(self.atoms))
        if self.smooth:
            far = STAND_INS["posinf"] / 2
            inside |= x == x.clamp(
                -far if self.low is None else self.low, far if self.high is None else self.high
            )
        return inside


def _counts(values: np.ndarray, counts: np.ndarray, dtype: str) -> np.ndarray | None:
    """For a count: its sentinels, and all whole numbers to beyond its tails. Otherwise None.

    A count has no gap but among its rarest values, whereas codes and bit masks do.
    """
    counted = abs(values - values[counts.argmax()]) < MOST_COUNTS / 2
    counted &= (values >= 0) | (np.sum(values < 0) > 2)
    own, rare = values[counted], counts[counted] <= max(RARE * counts.sum(), 3)
    if len(own) <= MOST_CATEGORIES or np.sum(~counted) > 2 or not rare[-1]:
        return None
    gaps = np.diff(own) > 1
    if (gaps & ~rare[1:]).any() or counts[counted][1:][gaps].sum() > 0.05 * counts.sum():
        return None
    margin, limits = np.ptp(own) // 4 + 2, np.iinfo(dtype if np.dtype(dtype).kind in "iu" else int)
    low = max(own[0] - margin * rare[0], 0 if own[0] >= 0 else limits.min)
    return np.union1d(values, np.arange(low, min(own[-1] + margin, limits.max) + 1))


def _atoms(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """What is not finite, sentinels such as -999, and spikes among their neighbours."""
    special = abs(values) >= STAND_INS["posinf"]
    (finite,) = np.nonzero(~special)
    for _ in range(2):
        for end, inner in ((0, 1), (-1, -2)):
            if len(finite) > 10 and values[finite[end]] % 1 == 0:
                gap = abs(values[finite[end]] - values[finite[inner]])
                if gap > np.ptp(values[finite[2:-2]]):
                    special[finite[end]], finite = True, np.delete(finite, end)
    (frequent,) = np.nonzero(counts >= max(5, RARE * counts.sum() / 10))
    near = np.median(counts[(frequent[:, None] + np.arange(-30, 31)) % len(counts)], 1)
    spikes = frequent[counts[frequent] > 2 * near + 7 * np.sqrt(near)]
    spikes = spikes[np.argsort(-counts[spikes], kind="stable")]
    common = spikes[counts[spikes] > COMMON * counts.sum()][:MOST_COMMON_ATOMS]
    return np.asarray(
        values[np.unique([*np.flatnonzero(special), *spikes[:MOST_ATOMS], *common]).astype(int)]
    )


def _bound(x: np.ndarray, least: float, atoms: np.ndarray) -> float | None:
    """A lower bound: an edge in the density, or an atom, 0, ±1 or ±π just below all values."""
    near = [a for a in (*atoms, -1.0, -np.pi) if 0 <= least - a < 0.1 * np.ptp(x)]
    found = (*near, 0.0 if least >= 0 else None, lower_edge(np.append(x, least), STEP))
    return max((edge for edge in found if edge is not None), default=None)
