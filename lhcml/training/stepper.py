"""One update of a module, with a running average of its weights, and its validation."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from lhcml.training import devices, ranks
from lhcml.training.batches import MOST_VALIDATION, Batches
from lhcml.training.optimiser import Soap

NEGATIVE_HEADROOM = 3.0  # nats
EVALUATION_BATCH = 2048


class Stepper:
    """The tensors of one training, all on the module's device. A step never waits for it."""

    def __init__(self, module: nn.Module, batches: Batches) -> None:
        self.module, self.batches, self.optimiser = module, batches, Soap(module)
        self.joined = ranks.joined(module, batches.device)
        self.parameters = self.optimiser.parameters
        self.signed = bool((batches.data.weight < 0).any())
        self.rows = torch.arange(batches.size, device=batches.device)
        self.average = [p.detach().clone() for p in self.parameters]
        self.best = [p.detach().clone() for p in self.parameters]
        self.average_rate, self.loss_sum = torch.zeros(2, device=batches.device)

    def state(self) -> list[Tensor]:
        """Every tensor that a later step depends on."""
        return [*self.parameters, *self.average, *self.best, *self.optimiser.state(), self.loss_sum]

    def _weighted_losses(self, module: nn.Module, columns: Sequence[Tensor]) -> Tensor:
        losses, weight = module(*columns[:-1]), columns[-1]
        if self.signed:
            # A negative weight rewards a loss without bound. No true density makes such an event
            # far less likely than all the positive ones, so the reward ends there.
            cap = losses.detach().masked_fill(weight < 0, -math.inf).max() + NEGATIVE_HEADROOM
            losses = torch.where((weight < 0) & cap.isfinite(), losses.minimum(cap), losses)
        return losses * weight

    def gradients(self) -> list[Tensor]:
        """Of the mean loss on `self.rows`, of which each process takes a share."""
        rows = self.rows[ranks.own() :: ranks.count()]
        columns = [column.index_select(0, rows) for column in self.batches.window]
        loss = self._weighted_losses(self.joined, columns).sum() * (ranks.count() / len(self.rows))
        self.module.zero_grad()
        loss.backward()
        self.loss_sum += loss.detach()
        return [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]

    def step(self) -> None:
        """One update on `self.rows`."""
        self.optimiser.step(self.gradients())
        with torch.no_grad():
            for average, p in zip(self.average, self.parameters, strict=True):
                average.lerp_(p, self.average_rate)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The module with the averaged weights, in evaluation mode."""
        current = [p.detach().clone() for p in self.parameters]
        overwrite(self.parameters, self.average)
        self.module.eval()
        try:
            yield
        finally:
            self.module.train()
            overwrite(self.parameters, current)

    @torch.no_grad()
    def validate(self) -> float:
        """The held-out loss of the averaged weights, with the same noise each time."""
        held_out, device = self.batches.held_out, self.batches.device
        size = EVALUATION_BATCH if device.type == "cpu" else MOST_VALIDATION
        size //= self.batches.data.cost
        devices.seed_noise(device, 0)
        with self.averaged():
            parts = zip(*(column.split(size) for column in held_out), strict=True)
            total = sum(self._weighted_losses(self.module, part).sum() for part in parts)
        # A few held-out events of either sign may sum to nothing, so their mean weight has a floor.
        mean_weight = max(float(held_out[-1].mean()), 0.1)
        return ranks.agreed(float(total) / len(held_out[-1]) / mean_weight)


@torch.no_grad()
def overwrite(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    """Copy values into tensors."""
    for target, value in zip(targets, values, strict=True):
        target.copy_(value)
