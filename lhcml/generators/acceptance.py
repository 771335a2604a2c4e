"""The share of a network's events that pass the cuts, as a function of their content."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lhcml.phasespace.counts import CountModel

EVENTS, EVENTS_A_CELL, MOST_EVENTS = 50_000, 200, 400_000
USUAL_CHANNELS = 320  # a model with more gets fewer trials
PRIOR_EVENTS = 20  # pull a count's factor towards 1


@dataclass(frozen=True)
class Acceptance:
    """A factor for each cell of a count model, times one for each collection's count."""

    model: CountModel
    cells: np.ndarray
    counts: dict[str, np.ndarray]

    @classmethod
    def measured(
        cls,
        model: CountModel,
        inside: Callable[[Tensor], Tensor],
        generator: torch.Generator,
        channels: int = 1,
    ) -> "Acceptance":
        """From trial events of each cell. `inside` draws them, and says which pass."""
        (known,) = np.nonzero(model.variances.ravel())
        tries = max(EVENTS // len(known), min(EVENTS_A_CELL, MOST_EVENTS // len(known)))
        tries = max(int(tries * min(1, USUAL_CHANNELS / channels)), 16)
        for size in (tries // 16, tries):  # the first is enough where next to nothing is rejected
            cell = np.repeat(known, size)
            content = model.within(torch.tensor(cell, device=generator.device), generator)
            passed = inside(content).cpu().numpy()
            if passed.mean() > 0.997:
                break
        # Iterative proportional fitting, in which each factor in turn takes up what is left.
        rows = dict(zip(model.names, content.cpu().numpy(), strict=True))
        cells = np.full(model.weights.size, max(passed.mean(), 1 / len(passed)))
        counts = {name: np.ones(x.shape[1]) for name, x in model.shares.items()}
        for _ in range(5):
            expected = np.prod([np.ones(len(cell)), *(x[rows[k]] for k, x in counts.items())], 0)
            cells[known] = passed.reshape(-1, size).sum(1).clip(1) / expected.reshape(-1, size).sum(
                1
            )
            expected *= cells[cell]
            for name, factors in counts.items():
                expected /= factors[rows[name]]
                a, b = (np.bincount(rows[name], x, len(factors)) for x in (passed, expected))
                factors[:] = (a + PRIOR_EVENTS) / (b + PRIOR_EVENTS)
                expected *= factors[rows[name]]
        return cls(model, cells.reshape(model.weights.shape), counts)

    def of(self, content: Tensor) -> np.ndarray:
        """For each event of a possible content."""
        rows = dict(zip(self.model.names, content.numpy(), strict=True))
        factors = [x[rows[name]] for name, x in self.counts.items()]
        return np.asarray(
            np.prod([self.cells.ravel()[self.model.cells(content)], *factors], 0).clip(max=1)
        )

    def undone(self, model: CountModel) -> CountModel:
        """The contents to propose, so that those which pass follow `model`."""
        return model.reweighted(1 / self.cells, {name: 1 / x for name, x in self.counts.items()})
