"""A VAE's bottleneck, and the densities from which its codes can be drawn."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MIXTURE_COMPONENTS, COUPLINGS, COUPLING_WIDTH = 12, 4, 48


def perceptron(*sizes: int) -> nn.Sequential:
    """Linear layers of these sizes, with rectifiers between them."""
    layers = [
        x for a, b in itertools.pairwise(sizes) for x in (nn.Linear(a, b), nn.ReLU(inplace=True))
    ]
    return nn.Sequential(*layers[:-1])


class CouplingFlow(nn.Module):
    """A density of codes given a context: affine maps of each half from the other, in turn."""

    def __init__(self, size: int, context: int) -> None:
        super().__init__()
        sizes = (size // 2 + context, COUPLING_WIDTH, COUPLING_WIDTH, size)
        self.couplings = nn.ModuleList(perceptron(*sizes) for _ in range(COUPLINGS))
        for coupling in self.couplings:  # each map starts as the identity
            for parameter in list(coupling.children())[-1].parameters():
                nn.init.zeros_(parameter)

    def _map(self, coupling: nn.Module, half: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        shift, raw = coupling(torch.cat([half, context], 1)).chunk(2, 1)
        return shift, 2 * (raw / 2).tanh()

    def log_prob(self, code: Tensor, context: Tensor) -> Tensor:
        """One number an event."""
        (a, b), total = code.chunk(2, 1), code.new_zeros(())
        for coupling in self.couplings:
            shift, log_scale = self._map(coupling, a, context)
            a, b, total = (b - shift) * (-log_scale).exp(), a, total - log_scale.sum(1)
        return total - (a**2 + b**2).sum(1) / 2 - code.shape[1] * math.log(math.tau) / 2

    def from_gaussian(self, noise: Tensor, context: Tensor) -> Tensor:
        """Codes from unit Gaussian noise."""
        a, b = noise.chunk(2, 1)
        for coupling in reversed(self.couplings):
            shift, log_scale = self._map(coupling, b, context)
            a, b = b, torch.addcmul(shift, a, log_scale.exp())
        return torch.cat([a, b], 1)


class Latent(nn.Module):
    """Noise on the encoder's output: of a learned width with `beta`, or of the width `alpha`.

    With a `context` size there is a flow that learns the codes' density. An α-VAE's means are then
    bounded, since it would otherwise outgrow its noise.
    """

    shares: Tensor
    means: Tensor
    factors: Tensor

    def __init__(
        self, size: int, beta: float | None, alpha: float | None, context: int | None
    ) -> None:
        super().__init__()
        self.size, self.beta, self.alpha = size, beta, alpha
        self.flow = None if context is None else CouplingFlow(size, context)
        self.source = "gaussian" if context is None else "learned"
        self.register_buffer("shares", torch.ones(MIXTURE_COMPONENTS) / MIXTURE_COMPONENTS)
        self.register_buffer("means", torch.zeros(MIXTURE_COMPONENTS, size))
        self.register_buffer("factors", torch.eye(size).repeat(MIXTURE_COMPONENTS, 1, 1))

    def posterior(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and width of each event's code, from the encoder's (events, 2 × size)."""
        mean, raw = encoded.chunk(2, 1)
        if self.alpha is None:
            return mean, F.softplus(raw - 1) + 1e-3
        return mean if self.flow is None else 2 * (mean / 2).tanh(), torch.full_like(
            mean, self.alpha
        )

    def objective(self, reconstruction: Tensor, mean: Tensor, width: Tensor) -> Tensor:
        """(1 - β) L_rec + β L_KL; an α-VAE has L_rec alone."""
        if self.beta is None:
            return reconstruction
        divergence = ((mean**2 + width**2 - 1) / 2 - width.log()).sum(1)
        return (1 - self.beta) * reconstruction + self.beta * divergence

    def draw(self, uniform: Tensor, context: Tensor | None = None) -> Tensor:
        """Codes from the chosen source, out of uniform numbers of shape (size + 1, events)."""
        noise = gaussian(uniform[: self.size])
        if self.source == "gaussian":
            return noise
        if self.source == "learned" and self.flow is not None and context is not None:
            return self.flow.from_gaussian(noise, context)
        pick = (self.shares.cumsum(0)[:-1, None] < uniform[self.size] * self.shares.sum()).sum(0)
        return self.means[pick] + (self.factors[pick] @ noise[..., None])[..., 0]


def gaussian(uniform: Tensor) -> Tensor:
    """Unit Gaussian noise, (events, size), from uniform numbers of shape (size, events)."""
    return ((2 * uniform - 1 + 2**-24).erfinv() * math.sqrt(2)).T
