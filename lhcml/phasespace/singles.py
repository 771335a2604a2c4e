"""The steps that place one object: its pT, φ, η, mass and tag."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lhcml.events.kinematics import wrap
from lhcml.events.schema import species
from lhcml.phasespace.cuts import Cuts, separation_name
from lhcml.phasespace.domains import Categories, Circle, Gaps, Interval
from lhcml.phasespace.layout import ETA, MASS, PHI, PT, TAG, Layout
from lhcml.phasespace.objects import cartesian, invariant_mass
from lhcml.phasespace.placed import (
    LEADING,
    Placed,
    bearings,
    cone_sums,
    log_scale,
    numbered,
    separations,
)
from lhcml.phasespace.tape import Tape

USUAL_MASS = 0.15  # of a jet, over its pT
Context = dict[str, Tensor]


def _half_chord(radius: Tensor, apart: Tensor) -> Tensor:
    """Half the length in η of a circle, at a distance in φ from its centre."""
    return (radius**2 - apart**2).clamp(min=0).sqrt()


def _ratios(others: Tensor, log_pt: Tensor) -> Context:
    return numbered("ratio", (log_scale(others[PT]) - log_pt) * (others[PT] > 0))


def surroundings(own: Tensor, placed: Placed) -> Context:
    """The context of an object's mass, tag and other fields, given its pT, η and φ."""
    log_pt, others = log_scale(own[PT]), placed.values
    near = (others[PT] > 0) / (separations(own, others) + 0.2)
    context = {"log_pt": log_pt, "abs_eta": own[ETA].abs()}
    context |= {"log_p": log_scale(own[PT] * own[ETA].cosh()), **_ratios(placed.leading, log_pt)}
    context |= {**numbered("near", near[:LEADING]), "nearest": near.amax(0)} if len(near) else {}
    return context | {"tags": placed.tags}


@dataclass
class Single:
    """The tape's current object, whose pT order and ΔR cuts hold by construction.

    Its pT lies between the cut and its predecessor's, its φ is measured from the leading object's,
    its η has the cones of earlier objects cut out, and its mass enters as log(m/pT). Each way to
    place it returns its first five rows, and the context for its other fields.
    """

    tape: Tape
    placed: Placed
    cuts: Cuts
    layout: Layout
    ring: float  # neighbours are most frequent at so many times the ΔR cut

    def __post_init__(self) -> None:
        self.name, self.species = self.tape.collection, species(self.tape.collection)

    def free(self) -> tuple[Tensor, Context]:
        """First pT, and then the direction."""
        pt = self._pt(self.placed.scales())
        eta, phi = self._direction(self.placed.leading, log_scale(pt))
        return self._completed(pt, eta, phi, surroundings(torch.stack([pt, eta, phi]), self.placed))

    def plain(self) -> tuple[Tensor, Context]:
        """With little context and no cones, and φ from the summed pT so far."""
        placed = self.placed
        own = {"log_pt": log_scale(pt := self._pt(placed.scales()))}
        phi = self._step("phi", Circle(placed.direction()), own | placed.scales("total_pt", "ht"))
        span = Interval(*self.cuts[f"eta_{self.species.label}"])
        eta = self._step("eta", span, own | placed.light_cone())
        return self._completed(pt, eta, phi, own | {"abs_eta": eta.abs(), "tags": placed.tags})

    def overlapping(self, radius: float) -> tuple[Tensor, Context]:
        """An object made of earlier ones, as a fat jet is of its jets.

        Its direction comes first. What lies within `radius` of that then anchors its pT and mass.
        """
        hosts = self.placed.hosts(self.name, radius)
        counted = self.placed.values[:, : self.placed.counted]

        def matches(phi: Tensor) -> tuple[Context, Context]:
            return numbered("match", (hosts[PT] > 0) / (wrap(phi - hosts[PHI]).abs() + 0.02)), {}

        more = self._position() | self.placed.scales("softest")
        eta, phi = self._direction(hosts, log_scale(hosts[PT, 0]), more, {}, matches)
        axis = torch.stack([eta, eta, phi])[:, None]
        cone, core = (cone_sums(axis, counted, r)[:, 0] for r in (radius, radius / 2))
        context = {
            "cone_offset": (separations(cone, axis[:, 0]) + 0.01).log(),
            "cone_tag": cone[TAG],
        }
        for name, part in (("cone", cone), ("core", core)):
            context |= {f"{name}_pt": log_scale(part[PT]), f"{name}_mass": log_scale(part[MASS])}
        pt = self._pt(context | more, {"cone": cone[PT], "core": core[PT]})
        context |= {"gain": (log_scale(pt) - context["cone_pt"]).mul(5).tanh()}
        context |= surroundings(torch.stack([pt, eta, phi]), self.placed)
        return self._completed(pt, eta, phi, context, {"cone": cone[MASS], "core": core[MASS]})

    def closing(self, members: list[int], peak: float) -> tuple[Tensor, Context]:
        """A resonance's last jet, given its earlier jets' slots.

        Its direction comes first. Its pT then sets the group's mass, and has anchors at the peak.
        """
        parent = cartesian(self.placed.values[:, members]).sum(1)
        size, azimuth = parent[1:3].norm(dim=0) + 1e-6, torch.atan2(parent[2], parent[1])
        mass, span = invariant_mass(parent), self._pt_range()
        across = torch.hypot(size, mass)
        rapidity, missing = (parent[3] / across).asinh(), (peak**2 - mass**2).clamp(min=1)
        low = (span.low or 0.0) + 1
        high = torch.as_tensor(1e4 if span.high is None else span.high - 1e-3).to(size)
        # Softest, usual and hardest pT, and how far from the parent each must fly for the peak:
        # m² = m₀² + 2 pT (mT₀ cosh Δy - pT₀ cos Δφ).
        hardest = high.minimum(size + peak)
        reach = torch.stack(
            [missing / (2 * pt) for pt in (low, (low * hardest).abs().sqrt(), hardest)]
        )
        opening = ((across - reach[1]) / size).clamp(-1, 1).acos()
        sides = {"left": azimuth - opening, "right": azimuth + opening}

        def rings(phi: Tensor) -> tuple[Context, Context]:
            radii = ((reach + size * (phi - azimuth).cos()) / across).clamp(min=1).acosh()
            context = numbered("reach", radii) | {k: (phi - x).cos() for k, x in sides.items()}
            ends = {"behind": rapidity - radii[1], "ahead": rapidity + radii[1]}
            return context, ends | {"parent": rapidity}

        context = {"parent_y": rapidity, "parent_mass": log_scale(mass), "opening": opening}
        context |= bearings({"parent": azimuth}, self.placed.values[PHI, 0])
        eta, phi = self._direction(self.placed.leading, log_scale(size), context, sides, rings)
        unit = cartesian(
            torch.stack([torch.ones_like(eta), eta, phi, torch.full_like(eta, USUAL_MASS)])
        )
        best = missing / (
            2 * (parent[0] * unit[0] - (parent[1:] * unit[1:]).sum(0)).clamp(min=1e-6)
        )
        context = {"parent_pt": log_scale(size), "parent_mass": log_scale(mass)}
        context |= self.placed.scales() | {
            "abs_eta": eta.abs(),
            "peak_pt": log_scale(best).clamp(max=7),
        }
        for name, pt in (("least_mass", low), ("most_mass", hardest)):
            context[name] = log_scale(invariant_mass(parent + pt * unit)).clamp(max=7)
        factors = {"peak": 1.0, "below": 0.8, "above": 1.2}
        pt = self._pt(
            context, {k: (best * x).clamp(min=low).minimum(high) for k, x in factors.items()}
        )
        context = surroundings(torch.stack([pt, eta, phi]), self.placed)
        context |= {
            "group_mass": log_scale(invariant_mass(parent + pt * unit)),
            "peak_pt": log_scale(best),
        }
        return self._completed(pt, eta, phi, context)

    def _step(
        self,
        field: str,
        domain: Interval | Circle,
        context: Context,
        anchors: Context | None = None,
    ) -> Tensor:
        """The step in φ or η; 0 where the objects have none."""
        if not self.layout.has(self.name, field):
            return torch.zeros_like(self.placed.ht)
        return self.tape.step(field, domain, context, anchors)

    def _position(self) -> Context:
        """How many objects of this collection come before, and how many after."""
        later = (self.tape.counts[self.name][self.tape.rows] - self.tape.rank).clamp(min=1).double()
        return {"before": torch.full_like(later, self.tape.rank + 1).log(), "after": later.log()}

    def _pt_range(self) -> Interval:
        low, high = self.cuts[f"pt_{self.species.label}"]
        if self.layout.follows(self.name, self.tape.rank):
            return Interval(low or 0.0, self.placed.softest)
        assigned = self.name == "jets" and self.layout.roles  # then any may be the leading one
        leading = None if assigned else self.cuts[f"pt_{self.tape.label}"][0]
        return Interval(max(low or 0.0, leading or 0.0), high)

    def _pt(self, context: Context, anchors: Context | None = None) -> Tensor:
        return self.tape.step("pt", self._pt_range(), context | self._position(), anchors)

    def _direction(
        self,
        leading: Tensor,
        log_pt: Tensor,
        more: Context | None = None,
        azimuths: Context | None = None,
        given_phi: Callable[[Tensor], tuple[Context, Context]] = lambda _: ({}, {}),
    ) -> tuple[Tensor, Tensor]:
        """η and φ, with anchors at the `leading` objects.

        `more` is context for both, `azimuths` are anchors in φ, and `given_phi` gives context and
        anchors in η.
        """
        placed, size = self.placed, leading.shape[1]
        shared = {"log_pt": log_pt, **_ratios(leading, log_pt), **(more or {})}
        origin = leading[PHI, 0] if size else 0.0
        others = numbered("phi", leading[PHI, 1:], 2)
        others |= {"recoil": placed.direction() + torch.pi} if size else {}
        context = shared | placed.scales("total_pt") | bearings(others, origin)
        anchors = (azimuths or {}) | numbered("phi", leading[PHI, :1]) | others
        phi = self._step("phi", Circle(origin), context, anchors)

        cuts = {
            x: self.cuts[separation_name(self.layout, self.name, x)][0] for x in {*placed.names}
        }
        radii = phi.new_tensor([cuts[other] or 0.0 for other in placed.names])[:, None]
        bounds, gaps = self.cuts[f"eta_{self.species.label}"], None
        if any(cuts.values()):  # cut out the η intervals that earlier objects forbid
            half = _half_chord(radii, wrap(phi - placed.values[PHI])) * (placed.values[PT] > 0)
            ends = torch.stack([placed.values[ETA] - half, placed.values[ETA] + half])
            gaps = Gaps(*(ends if bounds == (None, None) else ends.clamp(*bounds)))
        has, apart = leading[PT] > 0, wrap(phi - leading[PHI]).abs()
        ring = _half_chord(self.ring * radii[:size], apart) * has
        context, anchors = given_phi(phi)
        context |= shared | bearings({"phi": phi}, 0.0) | placed.light_cone()
        context |= numbered("eta", leading[ETA]) | numbered("beside", has / (apart + 0.3))
        context |= numbered("chord", _half_chord(radii[:size], apart) * has) | numbered(
            "ring", ring
        )
        for k in range(size):
            anchors[f"under{k + 1}"] = leading[ETA, k] - ring[k]
            anchors[f"over{k + 1}"] = leading[ETA, k] + ring[k]
        return self._step("eta", Interval(*bounds, gaps=gaps), context, anchors), phi

    def _completed(
        self, pt: Tensor, eta: Tensor, phi: Tensor, context: Context, masses: Context | None = None
    ) -> tuple[Tensor, Context]:
        tape, own = self.tape, self.species
        mass, tag = (own.mass or 0.0) * tape.present.double(), torch.zeros_like(pt)
        if own.mass is None and self.layout.has(self.name, "mass"):
            mass = tape.step("m", Interval(0.0, unit=pt), context, masses)
        if self.name in self.layout.tagged:
            tag = tape.step(str(own.tag), Categories(), context)
        return torch.stack([pt, eta, phi, mass, tag]), context
