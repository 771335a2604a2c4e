"""Two-body decays to equal masses, in the Collins-Soper frame.

That frame is reached by a boost along the beam to the parent's rapidity, then one along its
transverse momentum, which is also the x axis. The daughter with cos θ ≥ 0 counts as the first, so
the map is one to one with or without charges.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lhcml.events.kinematics import wrap
from lhcml.phasespace.layout import ETA, PHI, PT
from lhcml.phasespace.objects import cartesian

AT_REST = 1e-3  # GeV; a smaller pT is rounding, as in parton-level events that balance exactly


def polar(px: Tensor, py: Tensor) -> tuple[Tensor, Tensor]:
    """The size and azimuth of a transverse momentum; both are 0 where it is at rest."""
    pt = torch.hypot(px, py)
    return torch.where(pt > AT_REST, pt, 0.0), torch.where(pt > AT_REST, torch.atan2(py, px), 0.0)


class Decay(NamedTuple):
    """The parent's momentum, and the first daughter's direction in its rest frame."""

    px: Tensor
    py: Tensor
    rapidity: Tensor
    mass: Tensor
    cos_theta: Tensor
    phi: Tensor


def combine(pair: Tensor, daughter_mass: float) -> tuple[Decay, Tensor, Tensor]:
    """From daughters of shape (5, 2, events): the decay, where they swap places, and log|J|.

    J leads from both daughters' (pT, η, φ) to the decay's six numbers. It follows from
    d³p₁/E₁ d³p₂/E₂ = (β m / 2) dm dy dpx dpy dcosθ dφ.
    """
    p = cartesian(pair)
    energy, px, py, pz = p.sum(1)
    mass = (energy**2 - px**2 - py**2 - pz**2).clamp(min=4 * daughter_mass**2 + 1e-12).sqrt()
    transverse_mass = (mass**2 + px**2 + py**2).sqrt()
    rapidity = (pz / transverse_mass).asinh()
    azimuth = polar(px, py)[1]
    de, dx, dy, dz = p[:, 0] - p[:, 1]
    kx = (dx * azimuth.cos() + dy * azimuth.sin()) * mass / transverse_mass
    ky = dy * azimuth.cos() - dx * azimuth.sin()
    kz = (dz * energy - de * pz) / transverse_mass
    swapped = kz < 0
    sign = torch.where(swapped, -1.0, 1.0)
    beta_mass = (mass**2 - 4 * daughter_mass**2).sqrt()
    decay = Decay(px, py, rapidity, mass, kz.abs() / beta_mass, torch.atan2(sign * ky, sign * kx))
    measure = pair[PT] * (1 - (daughter_mass / p[0]) ** 2).sqrt()
    return decay, swapped, measure.log().sum(0) - (beta_mass / 2).log()


def daughters(decay: Decay, daughter_mass: float) -> Tensor:
    """Both daughters' (pT, η, φ), of shape (3, 2, events)."""
    pt, azimuth = polar(decay.px, decay.py)
    transverse_mass = torch.hypot(decay.mass, pt)
    momentum = (decay.mass**2 / 4 - daughter_mass**2).sqrt()
    k = torch.stack([momentum, -momentum])
    across = k * (1 - decay.cos_theta**2).sqrt()
    kx, ky = across * (decay.phi.cos() / decay.mass), across * decay.phi.sin()
    along = pt / 2 + transverse_mass * kx
    energy = transverse_mass / 2 + pt * kx
    pz = k * (decay.cos_theta * decay.rapidity.cosh()) + energy * decay.rapidity.sinh()
    daughter_pt = torch.hypot(along, ky)
    phi = wrap(torch.atan2(ky, along) + azimuth)
    return torch.stack([daughter_pt, (pz / daughter_pt).asinh(), phi])


def seen_from_rest(
    others: Tensor, pt: Tensor, azimuth: Tensor, rapidity: Tensor, mass: Tensor
) -> tuple[Tensor, Tensor]:
    """The cos θ and φ at which a daughter flies along each of `others`, (5, objects, events)."""
    apart, above = others[PHI] - azimuth, others[ETA] - rapidity
    kx = (torch.hypot(mass, pt) * apart.cos() - pt * above.cosh()) / (mass + 1e-9)
    ky, kz = apart.sin(), above.sinh()
    sign = torch.where(kz < 0, -1.0, 1.0)
    return kz.abs() / (kx**2 + ky**2 + kz**2).sqrt(), torch.atan2(sign * ky, sign * kx)


def mass_after_radiation(
    others: Tensor, pt: Tensor, azimuth: Tensor, rapidity: Tensor, peak: float
) -> Tensor:
    """The pair's mass at which it adds up to `peak` with each of `others`, taken as massless.

    Where that leaves next to nothing, it is the peak itself.
    """
    along = others[PT] * (others[ETA] - rapidity).cosh()
    across = others[PT] * pt * (others[PHI] - azimuth).cos()
    transverse_mass = (along**2 + pt**2 + 2 * across + peak**2).sqrt() - along
    squared = transverse_mass**2 - pt**2
    return torch.where(squared > (peak / 4) ** 2, squared.abs().sqrt(), peak)


def forbidden_arc(pt: Tensor, mass: Tensor, across: Tensor, least: Tensor) -> Tensor:
    """Half the arc in φ in which a daughter's pT falls below `least`.

    `across` is its momentum across the beam in the rest frame. Its pT² is a parabola in the cosine
    of its angle to the direction against the pair's flight, and falls as that cosine rises.
    """
    a, b = (across * pt / mass) ** 2, pt * across * torch.hypot(mass, pt) / mass
    c = pt**2 / 4 + across**2 - least**2
    root = 2 * c / (b + (b**2 - 4 * a * c).clamp(min=1e-18).sqrt())
    return root.nan_to_num(1.0).clamp(-1 + 1e-15, 1 - 1e-15).acos()
