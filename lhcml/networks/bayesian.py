"""Gaussian weights, as a wrapper round any network that gives one loss an event."""

import copy
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from lhcml.training.modules import declared

Network = TypeVar("Network", bound=nn.Module)
FIRST_LOG_VARIANCE, SPEED = -9.0, 3.0  # log variances move this much faster than weights


class GaussianWeights(nn.Module, Generic[Network]):
    """A mean-field posterior of the output layers, under a unit Gaussian prior.

    The network holds the means. A replica's distance from them is multiplied by `scale`.
    """

    scale: Tensor

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.events = network, 1.0
        means = declared(network, "outputs")
        self.spreads = nn.ParameterList(map(torch.zeros_like, means.values()))
        self.names = list(means)
        self.register_buffer("scale", self.spreads[0].new_ones(()))

    def _gaussians(self) -> dict[str, tuple[Tensor, Tensor]]:
        """Each parameter's mean and log variance."""
        return {
            name: (self.network.get_parameter(name), FIRST_LOG_VARIANCE + SPEED * spread)
            for name, spread in zip(self.names, self.spreads, strict=True)
        }

    def _drawn(self, scale: Tensor | float) -> dict[str, Tensor]:
        return {
            name: mean + scale * (log / 2).exp() * torch.randn_like(mean)
            for name, (mean, log) in self._gaussians().items()
        }

    def forward(self, *columns: Tensor) -> Tensor:
        """In training: one draw's loss, with the gradient of KL / N. Else the means' loss."""
        if not self.training:
            return self.network(*columns)
        terms = ((mean**2 + log.exp() - log - 1).sum() for mean, log in self._gaussians().values())
        penalty = torch.stack(list(terms)).sum() / (2 * self.events)
        loss = torch.func.functional_call(self.network, self._drawn(1.0), columns)
        return loss + (penalty - penalty.detach())

    @torch.no_grad()
    def replica(self, scale: float | None = None) -> Network:
        """The network with one frozen draw of its weights."""
        replica = copy.deepcopy(self.network)
        for name, value in self._drawn(self.scale if scale is None else scale).items():
            replica.get_parameter(name).copy_(value)
        return replica
