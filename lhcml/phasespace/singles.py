"""The steps that place one object: its pT, φ, η, mass and tag."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lhcml.events.record import LETTER
from lhcml.phasespace.cuts import Bounds, Cuts, separation_name
from lhcml.phasespace.domains import Categories, Circle, Gaps, Interval
from lhcml.phasespace.objects import (
    ETA,
    FIXED_MASS,
    PHI,
    PT,
    TAGS,
    Layout,
    cartesian,
    invariant_mass,
    wrap,
)
from lhcml.phasespace.scene import Scene, bearings, log_scale
from lhcml.phasespace.tape import Tape

RING = 1.4  # a jet's neighbours are most frequent at about this many radii
USUAL_MASS = 0.15  # of a jet, over its pT


def _half_chord(radius: float, apart: Tensor) -> Tensor:
    """Half the length in η of a circle, at a distance in φ from its centre."""
    return (radius**2 - apart**2).clamp(min=0).sqrt()


def _cones(scene: Scene, radii: list[float], apart: list[Tensor], bounds: Bounds) -> Gaps | None:
    """The η intervals that earlier objects forbid, given the distances to them in φ."""
    if not any(radii):
        return None
    centre = torch.stack([other[ETA] for other in scene.values])
    half = torch.stack(list(map(_half_chord, radii, apart))) * torch.stack(scene.present)
    ends = torch.stack([centre - half, centre + half])
    return Gaps(*(ends if bounds == (None, None) else ends.clamp(*bounds)))


@dataclass
class Single:
    """One object, whose pT order and ΔR cuts hold by construction.

    Its pT lies between the cut and its predecessor's, its φ is measured from the leading jet's,
    its η has the cones of earlier objects cut out, and its mass enters as log(m/pT).
    """

    tape: Tape
    scene: Scene
    cuts: Cuts
    layout: Layout
    name: str
    rank: int

    @cached_property
    def label(self) -> str:
        """As in "j2"."""
        return f"{LETTER[self.name]}{self.rank + 1}"

    def values(self) -> Tensor:
        """Take all steps: (5, events)."""
        pt = self.pt(self.scene.scales())
        phi, eta, apart = self._direction(log_scale(pt), [], [], lambda _: ([], []))
        return self._completed(pt, eta, phi, self._closeness(pt, eta, apart))

    def closing(self, members: list[int], peak: float) -> Tensor:
        """Take the steps of a resonance's last jet, given its earlier jets' slots.

        Its direction comes first. Its pT then sets the group's mass, and has anchors at the peak.
        """
        parent = sum((cartesian(self.scene.values[slot]) for slot in members), torch.tensor(0.0))
        size, azimuth = parent[1:3].norm(dim=0) + 1e-6, torch.atan2(parent[2], parent[1])
        mass, span = invariant_mass(parent), self._pt_range()
        across = torch.hypot(size, mass)
        rapidity, missing = (parent[3] / across).asinh(), (peak**2 - mass**2).clamp(min=1)
        low = (span.low or 0.0) + 1
        high = torch.as_tensor(1e4 if span.high is None else span.high - 1e-3).to(size)
        # Softest, usual and hardest pT, and how far from the parent each must fly for the peak:
        # m² = m₀² + 2 pT (mT₀ cosh Δy - pT₀ cos Δφ).
        hardest = high.minimum(size + peak)
        reach = [missing / (2 * pt) for pt in (low, (low * hardest).abs().sqrt(), hardest)]
        opening = ((across - reach[1]) / size).clamp(-1, 1).acos()

        def rings(phi: Tensor) -> tuple[list[Tensor], list[Tensor]]:
            radii = [
                ((x + size * (phi - azimuth).cos()) / across).clamp(min=1).acosh() for x in reach
            ]
            return [rapidity - radii[1], rapidity + radii[1], rapidity], radii

        context = [
            rapidity,
            log_scale(mass),
            opening,
            *bearings([azimuth], self.scene.values[0][PHI]),
        ]
        phi, eta, apart = self._direction(
            log_scale(size), context, [azimuth - opening, azimuth + opening], rings
        )
        unit = cartesian(
            torch.stack([torch.ones_like(eta), eta, phi, torch.full_like(eta, USUAL_MASS)])
        )
        slope = 2 * (parent[0] * unit[0] - (parent[1:] * unit[1:]).sum(0)).clamp(min=1e-6)
        best = missing / slope
        context = [*self.scene.scales(), log_scale(size), log_scale(mass), eta.abs()]
        context += [
            log_scale(x).clamp(max=7)
            for x in (best, *(invariant_mass(parent + pt * unit) for pt in (low, hardest)))
        ]
        anchors = [(best * factor).clamp(min=low).minimum(high) for factor in (1.0, 0.8, 1.2)]
        pt = self.pt(context, anchors)
        context = [log_scale(invariant_mass(parent + pt * unit)), log_scale(best)]
        return self._completed(pt, eta, phi, self._closeness(pt, eta, apart) + context)

    def plain(self) -> Tensor:
        """Take all steps with little context and no cones, and φ from the summed pT so far."""
        scene, scales = self.scene, self.scene.scales()
        log_pt = log_scale(pt := self.pt(scales))
        phi = self.tape.step(f"phi_{self.label}", Circle(scene.direction()), [log_pt, *scales[:2]])
        span = Interval(*self.cuts[f"eta_{LETTER[self.name]}"])
        eta = self.tape.step(f"eta_{self.label}", span, [log_pt, *scene.light_cone()])
        return self._completed(pt, eta, phi, [log_pt, eta.abs(), scene.tags])

    def _pt_range(self) -> Interval:
        low, high = self.cuts[f"pt_{LETTER[self.name]}"]
        if self.layout.follows(self.name, self.rank):
            return Interval(low or 0.0, self.scene.softest)
        assigned = self.name == "jets" and self.layout.roles  # then any may be the leading one
        leading = None if assigned else self.cuts[f"pt_{LETTER[self.name]}1"][0]
        return Interval(max(low or 0.0, leading or 0.0), high)

    def pt(self, context: list[Tensor], anchors: list[Tensor] | None = None) -> Tensor:
        """Take the step in pT."""
        return self.tape.step(f"pt_{self.label}", self._pt_range(), context, anchors or [])

    def _ratios(self, log_pt: Tensor) -> list[Tensor]:
        return [(log_scale(other[PT]) - log_pt) * has for other, has in self.scene.leading()]

    def _direction(
        self,
        log_pt: Tensor,
        more: list[Tensor],
        azimuths: list[Tensor],
        rings: Callable[[Tensor], tuple[list[Tensor], list[Tensor]]],
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """φ, η, and the distances in φ to earlier objects.

        `more` is context for both, `azimuths` are anchors in φ, and `rings` gives anchors and
        context in η.
        """
        scene, leading, ratios = self.scene, self.scene.leading(), self._ratios(log_pt)
        origin = leading[0][0][PHI] if leading else 0.0
        anchors = [other[PHI] for other, _ in leading]
        anchors += [scene.direction() + torch.pi] if leading else []
        context = [log_pt, *scene.scales()[:1], *ratios, *bearings(anchors[1:], origin), *more]
        phi = self.tape.step(f"phi_{self.label}", Circle(origin), context, azimuths + anchors)

        apart = [wrap(phi - other[PHI]).abs() for other in scene.values]
        radii = [self.cuts[separation_name(self.name, other)][0] or 0.0 for other in scene.names]
        anchors, widths = rings(phi)
        context = [log_pt, phi.cos(), phi.sin(), *scene.light_cone(), *ratios, *widths]
        for (other, has), angle, radius in zip(leading, apart, radii, strict=False):
            ring = _half_chord(RING * radius, angle) * has
            context += [other[ETA], has / (angle + 0.3), _half_chord(radius, angle) * has, ring]
            anchors += [other[ETA] - ring, other[ETA] + ring]
        context += [*more, *((phi - azimuth).cos() for azimuth in azimuths)]
        bounds = self.cuts[f"eta_{LETTER[self.name]}"]
        span = Interval(*bounds, gaps=_cones(scene, radii, apart, bounds))
        return phi, self.tape.step(f"eta_{self.label}", span, context, anchors), apart

    def _closeness(self, pt: Tensor, eta: Tensor, apart: list[Tensor]) -> list[Tensor]:
        """The context of the mass and the tag."""
        scene, log_pt = self.scene, log_scale(pt)
        near = [
            has / (torch.hypot(angle, eta - other[ETA]) + 0.2)
            for other, has, angle in zip(scene.values, scene.present, apart, strict=True)
        ]
        context = [log_pt, eta.abs(), log_scale(pt * eta.cosh()), *self._ratios(log_pt)]
        context += [*near[: len(scene.leading())], torch.stack(near).amax(0)] if near else []
        return context + [scene.tags] * scene.counts_tags

    def _completed(self, pt: Tensor, eta: Tensor, phi: Tensor, context: list[Tensor]) -> Tensor:
        tape, name = self.tape, self.name
        mass, tag = FIXED_MASS.get(name, 0.0) * tape.present.double(), torch.zeros_like(pt)
        if name not in FIXED_MASS:
            mass = tape.step(f"m_{self.label}", Interval(0.0, unit=pt), context)
        if name in self.layout.tagged:
            tag = tape.step(f"{TAGS[name]}_{self.label}", Categories(), context)
        return torch.stack([pt, eta, phi, mass, tag])
