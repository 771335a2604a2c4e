"""An event's content, how many of which object, is drawn first, from a table."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lhcml.phasespace.objects import MOST_OBJECTS


def _keys(content: Tensor) -> Tensor:
    """One integer for each column of (collections, events)."""
    base = MOST_OBJECTS + 2
    return (content.clamp(max=base - 1) * base ** torch.arange(len(content))[:, None]).sum(0)


@dataclass(frozen=True)
class Contents:
    """The contents seen in training, each with its summed weight and effective number of events."""

    counts: list[list[int]]
    weights: list[float]
    effective: list[float]

    @classmethod
    def of(
        cls, content: Tensor, weight: np.ndarray, variance: np.ndarray | None = None
    ) -> "Contents":
        """Tabulate events, none of which has weight 0. Their variances are w² unless given."""
        _, first, row = np.unique(_keys(content).numpy(), return_index=True, return_inverse=True)
        total = np.bincount(row, weight)
        squares = np.bincount(row, weight**2 if variance is None else variance)
        if total.sum() <= 0:
            raise ValueError(f"the weights sum to {total.sum():g}; a density needs a positive sum")
        if (total <= 0).any():
            warnings.warn(
                f"{int((total[row] <= 0).sum())} events have object counts whose weights sum to "
                "0 or less; no such events will be generated",
                stacklevel=2,
            )
        return cls(content[:, first].T.tolist(), total.tolist(), (total**2 / squares).tolist())

    @staticmethod
    def firsts(content: Tensor) -> np.ndarray:
        """The first event of each content."""
        return np.unique(_keys(content).numpy(), return_index=True)[1]

    def draw(self, shares: Tensor, size: int, generator: torch.Generator) -> Tensor:
        """Contents, (collections, events), in proportion to one share for each row."""
        chosen = shares.to(generator.device).multinomial(max(size, 1), True, generator=generator)
        return self.table().to(generator.device)[:, chosen[:size]]

    def resampled(self, seed: int) -> "Contents":
        """This table, with weights drawn from within their statistical errors."""
        effective = np.maximum(self.effective, 1e-3)
        factors = np.random.default_rng(seed).gamma(effective, 1 / effective).clip(1e-9)
        return Contents(self.counts, (factors * self.weights).tolist(), self.effective)

    def table(self) -> Tensor:
        """All contents: (collections, rows)."""
        return torch.tensor(self.counts).T

    def rows(self, content: Tensor) -> Tensor:
        """Each event's row in the table, or -1."""
        known, keys = _keys(self.table()), _keys(content)
        row = torch.searchsorted(known, keys).clamp(max=len(known) - 1)
        return torch.where(known[row] == keys, row, -1)

    def probabilities(self) -> Tensor:
        """How often each content is sampled."""
        weights = torch.tensor(self.weights, dtype=torch.float64).clamp(min=0)
        return weights / weights.sum()

    def levelled(self, content: Tensor, weight: np.ndarray) -> Tensor:
        """Weights whose size averages 1 within each content, so that none is starved."""
        row = self.rows(content).numpy()
        mean = np.bincount(row, np.abs(weight)) / np.bincount(row).clip(1)
        return torch.from_numpy(weight / mean[row] * (np.array(self.weights) > 0)[row])
