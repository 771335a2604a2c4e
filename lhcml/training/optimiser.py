"""SOAP (arXiv:2409.11321): Adam in the eigenbasis of each weight matrix's gradients."""

import torch
from torch import Tensor, nn

from lhcml.training import devices
from lhcml.training.modules import declared

MOMENTUM, MEMORY = 0.9, 0.99
LONGEST_SIDE = 192  # a longer side of a matrix is not rotated: it would cost more than it gains
REFRESH_STEPS = 40  # between updates of the bases; fewer early on


class _Basis:
    """The running eigenvectors of G Gᵀ and Gᵀ G, for a stack of matrices."""

    def __init__(self, weight: Tensor) -> None:
        *stack, rows, columns = weight.shape
        sizes = {
            side: size
            for side, size in (("left", rows), ("right", columns))
            if size <= LONGEST_SIDE
        }
        self.vectors = {
            side: torch.eye(size, device=weight.device).repeat(*stack, 1, 1)
            for side, size in sizes.items()
        }
        self.moments = {side: torch.zeros_like(vectors) for side, vectors in self.vectors.items()}

    def observe(self, g: Tensor) -> None:
        for side, moment in self.moments.items():
            moment.lerp_(g @ g.mT if side == "left" else g.mT @ g, 1 - MEMORY)

    def into(self, x: Tensor) -> Tensor:
        for side, vectors in self.vectors.items():
            x = vectors.mT @ x if side == "left" else x @ vectors
        return x

    def back(self, x: Tensor) -> Tensor:
        for side, vectors in self.vectors.items():
            x = vectors @ x if side == "left" else x @ vectors.mT
        return x

    def refresh(self) -> None:
        """One round of orthogonal iteration. Cholesky QR runs batched on every device."""
        for moment, vectors in zip(self.moments.values(), self.vectors.values(), strict=True):
            size = moment.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None]
            image = (moment / (size + 1e-30)) @ vectors + 1e-5 * vectors
            image = image.to(devices.for_float64(image.device)).double()
            factor = torch.linalg.cholesky_ex(image.mT @ image, upper=True).L
            fresh = torch.linalg.solve_triangular(factor, image, upper=True, left=False)
            vectors.copy_(fresh.float())


class Soap:
    """Updates a module in place, with no step that waits for the device.

    The parameters that it declares as matrices are rotated and decayed. The others get plain Adam.
    """

    def __init__(self, module: nn.Module) -> None:
        named = dict(module.named_parameters())
        self.parameters: list[Tensor] = list(named.values())
        matrices = declared(module, "matrices")
        self.bases = [_Basis(p) if name in matrices else None for name, p in named.items()]
        self.first = [torch.zeros_like(p) for p in self.parameters]
        self.second = [torch.zeros_like(p) for p in self.parameters]
        self.rate, self.shrink = torch.zeros(2, device=self.parameters[0].device)
        self.steps, self.next_refresh = 0, 1

    def state(self) -> list[Tensor]:
        """The moments and bases."""
        bases = [x for b in self.bases if b for x in (*b.vectors.values(), *b.moments.values())]
        return [*self.first, *self.second, *bases]

    @torch.no_grad()
    def prepare(self, rate: float, decay: float) -> None:
        """Set the next step's learning rate and relative weight decay, and keep the bases fresh."""
        if self.steps >= self.next_refresh:
            self.next_refresh += min(REFRESH_STEPS, 1 + self.steps // 5)
            for basis, first, second in zip(self.bases, self.first, self.second, strict=True):
                if basis is not None:
                    momentum = basis.back(first)
                    basis.refresh()
                    first.copy_(basis.into(momentum))
                    # A rare object's weights may get no gradient now, and their momentum must not
                    # be divided by a second moment from other directions.
                    second.clamp_(min=first * first)
        self.steps += 1
        self.rate.fill_(-rate * (1 - MEMORY**self.steps) ** 0.5 / (1 - MOMENTUM**self.steps))
        self.shrink.fill_(1 - decay)

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        """One update."""
        for p, g, basis, first, second in zip(
            self.parameters, gradients, self.bases, self.first, self.second, strict=True
        ):
            if basis is not None:
                basis.observe(g)
                g = basis.into(g)
            first.lerp_(g, 1 - MOMENTUM)
            update = first / second.lerp_(g * g, 1 - MEMORY).sqrt().add_(1e-9)
            if basis is not None:
                update = basis.back(update)
                p.mul_(self.shrink)
            p.addcmul_(update, self.rate)
