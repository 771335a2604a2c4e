"""A smooth map from a sample's distribution to the unit Gaussian."""

import numpy as np
import torch
from torch import Tensor

from lhcml.events.weighting import effective


class QuantileMap:
    """A monotonic rational-quadratic spline (arXiv:1906.04032) with linear tails.

    `knots` are the sample's values at equally spaced Gaussian quantiles from -`reach` to `reach`,
    so the way back from the Gaussian needs no search. Two knots make a linear map.
    """

    def __init__(self, knots: list[float], reach: float) -> None:
        self.knots, self.reach = knots, reach
        self.step = 2 * reach / (len(knots) - 1)
        y = torch.tensor(knots, dtype=torch.float64, device="cpu")
        secant = y.diff() / self.step
        inner = 2 * secant[1:] * secant[:-1] / (secant[1:] + secant[:-1])
        slope = torch.cat([secant[:1], inner, secant[-1:]])
        self.table = torch.stack([y[:-1], y.diff(), slope[:-1] / secant, slope[1:] / secant])
        self.first, self.last = knots[0], knots[-1]

    def _bins(self, index: Tensor) -> list[Tensor]:
        """Each bin's start, its height, and its end slopes in units of its mean slope."""
        return [row.take(index) for row in self.table]

    def to_gaussian(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """z, and log dz/dy."""
        self.table = self.table.to(y.device)
        inner = y.clamp(self.first, self.last)
        index = torch.searchsorted(self.table[0, 1:], inner.detach().contiguous())
        start, height, left, right = self._bins(index)
        share = (inner - start) / height
        bend = left + right - 2
        b = left - share * bend
        t = 2 * share / (b + (b**2 + 4 * share * (1 - b)).clamp(min=0).sqrt())
        mix = t * (1 - t)
        slope = (right * t**2 + 2 * mix + left * (1 - t) ** 2) / (1 + bend * mix) ** 2
        z = (index + t + (y - inner) / height) * self.step - self.reach
        return z, -(slope * height / self.step).log()

    def from_gaussian(self, z: Tensor) -> Tensor:
        """The inverse of `to_gaussian`."""
        self.table = self.table.to(z.device)
        position = (z + self.reach) / self.step
        index = position.long().clamp(0, self.table.shape[1] - 1)
        start, height, left, right = self._bins(index)
        offset = position - index
        t = offset.clamp(0, 1)
        mix = t * (1 - t)
        return start + height * ((t**2 + left * mix) / (1 + (left + right - 2) * mix) + offset - t)


def fit_knots(y: np.ndarray, weight: np.ndarray, linear: bool) -> tuple[list[float], float]:
    """Knots and reach for a weighted sample: fewer, and less far out, the smaller it is."""
    size = effective(weight) if len(y) else 0
    if linear or size < 100:
        mean = np.average(y, weights=weight) if len(y) else 0.0
        spread = np.sqrt(np.average((y - mean) ** 2, weights=weight)) if size >= 5 else 1.0
        return [float(mean - max(spread, 1e-6)), float(mean + max(spread, 1e-6))], 1.0
    reach = float(-torch.special.ndtri(torch.tensor(10 / size)))
    count = np.clip(0.7 * size ** (1 / 3), np.clip(size / 100, 4, 28), 64)  # a resonance needs many
    z = torch.linspace(-reach, reach, int(count), dtype=torch.float64)
    order = np.argsort(y)
    below = (np.cumsum(weight[order]) - weight[order] / 2) / weight.sum()
    knots = np.interp(torch.special.ndtr(z).numpy(), below, y[order])
    least = 1e-6 * max(knots[-1] - knots[0], 1e-3)
    return (knots[0] + np.cumsum(np.append(0, np.diff(knots).clip(least)))).tolist(), reach
