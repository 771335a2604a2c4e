"""Dense networks for two classes, several side by side."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lhcml.training.modules import Module


class Ensemble(Module):
    """Members of one shape, whose log odds are averaged. Inputs are standardised inside."""

    matrices = ("weights",)
    mean: Tensor
    scale: Tensor

    def __init__(self, inputs: int, width: int, layers: int, members: int) -> None:
        super().__init__()
        sizes = list(itertools.pairwise([inputs, *[width] * layers, 1]))
        self.weights = nn.ParameterList(torch.randn(members, a, b) * a**-0.5 for a, b in sizes)
        self.biases = nn.ParameterList(torch.zeros(members, 1, b) for _, b in sizes)
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("scale", torch.ones(inputs))

    def standardise_like(self, x: Tensor) -> None:
        """Take each input's mean and spread from these rows."""
        spread = x.std(0)
        self.mean, self.scale = x.mean(0), spread.where(spread > 1e-6 * x.abs().amax(0), 1.0)

    def each(self, x: Tensor) -> Tensor:
        """Every member's log odds: (members, rows)."""
        x = ((x - self.mean) / self.scale).clamp(-10, 10).expand(len(self.weights[0]), -1, -1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.baddbmm(bias, F.silu(x) if layer else x, weight)
        return x[..., 0]

    def forward(self, x: Tensor, signal: Tensor) -> Tensor:
        """Each row's cross-entropy: of the members in training, and of their mean otherwise."""
        log_odds = self.each(x) if self.training else self.each(x).mean(0, keepdim=True)
        return F.softplus(log_odds * (1 - 2 * signal)).mean(0)
