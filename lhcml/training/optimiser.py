"""SOAP (arXiv:2409.11321): Adam in the eigenbasis of each weight matrix's gradients."""

import os

import torch
from torch import Tensor, nn

MOMENTUM, MEMORY, BASIS_MEMORY = [
    float(x) for x in os.environ.get("BETAS", "0.95,0.99,0.99").split(",")
]
MUON = os.environ.get("OPT") == "muon"
ADAM = os.environ.get("OPT") == "adam"


class _Basis:
    """The running eigenvectors of G Gᵀ and Gᵀ G, for a stack of matrices."""

    def __init__(self, weight: Tensor) -> None:
        eyes = [
            torch.eye(size, device=weight.device).expand(*weight.shape[:-2], -1, -1)
            for size in weight.shape[-2:]
        ]
        self.moments = [torch.zeros(eye.shape, device=weight.device) for eye in eyes]
        self.left, self.right = (eye.clone() for eye in eyes)

    def observe(self, gradient: Tensor) -> None:
        self.moments[0].lerp_(gradient @ gradient.mT, 1 - BASIS_MEMORY)
        self.moments[1].lerp_(gradient.mT @ gradient, 1 - BASIS_MEMORY)

    def into(self, x: Tensor) -> Tensor:
        return self.left.mT @ x @ self.right

    def back(self, x: Tensor) -> Tensor:
        return self.left @ x @ self.right.mT

    def refresh(self) -> None:
        """One round of orthogonal iteration. Cholesky QR runs batched on every device."""
        for moment, vectors in zip(self.moments, (self.left, self.right), strict=True):
            size = moment.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None]
            image = ((moment / (size + 1e-30)) @ vectors + 1e-5 * vectors).double()
            factor = torch.linalg.cholesky_ex(image.mT @ image, upper=True).L
            fresh = torch.linalg.solve_triangular(factor, image, upper=True, left=False)
            vectors.copy_(fresh)


class Soap:
    """Updates a module in place, with no step that waits for the device.

    Parameters named "weight" with two or more dimensions are stacks of matrices, which are
    rotated and decayed. The others get plain Adam.
    """

    def __init__(self, module: nn.Module) -> None:
        named = dict(module.named_parameters())
        self.parameters: list[Tensor] = list(named.values())
        self.bases = [
            _Basis(p) if p.ndim > 1 and "weight" in name else None for name, p in named.items()
        ]
        self.first = [torch.zeros_like(p) for p in self.parameters]
        self.second = [torch.zeros_like(p) for p in self.parameters]
        self.rate, self.shrink = torch.zeros(2, device=self.parameters[0].device)
        self.steps = 0

    @torch.no_grad()
    def prepare(self, rate: float, decay: float) -> None:
        """Set the next step's learning rate and relative weight decay, and keep the bases fresh."""
        if (
            not MUON
            and not ADAM
            and self.steps
            and self.steps % min(int(os.environ.get("EVERY", 20)), 1 + self.steps // 10) == 0
        ):
            for basis, first in zip(self.bases, self.first, strict=True):
                if basis is not None:
                    momentum = basis.back(first)
                    basis.refresh()
                    first.copy_(basis.into(momentum))
        self.steps += 1
        self.rate.fill_(-rate * (1 - MEMORY**self.steps) ** 0.5 / (1 - MOMENTUM**self.steps))
        self.shrink.fill_(1 - decay)

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        """One update."""
        for p, g, basis, first, second in zip(
            self.parameters, gradients, self.bases, self.first, self.second, strict=True
        ):
            if basis is not None and MUON:
                x = g.lerp(first.lerp_(g, 0.05), 0.95)
                t = x.shape[-2] > x.shape[-1]
                x = x.mT if t else x
                x = x / (x.norm(dim=(-2, -1), keepdim=True) + 1e-12)
                for _ in range(5):
                    a = x @ x.mT
                    x = 3.4445 * x + (-4.775 * a + 2.0315 * a @ a) @ x
                p.mul_(self.shrink).addcmul_(
                    (x.mT if t else x) * 0.2 * max(p.shape[-2:]) ** 0.5, self.rate
                )
                continue
            if basis is not None and not ADAM:
                basis.observe(g)
                g = basis.into(g)
            first.lerp_(g, 1 - MOMENTUM)
            update = first / second.lerp_(g * g, 1 - MEMORY).sqrt().add_(1e-9)
            if basis is not None:
                update = update if ADAM else basis.back(update)
                p.mul_(self.shrink)
            p.addcmul_(update, self.rate)
