"""The default coordinates, in which pT order, ΔR cuts and resonance peaks hold by construction."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from lhcml.events.record import LEPTON_MASS, LETTER
from lhcml.phasespace.cuts import Bounds, Cuts, separation_name
from lhcml.phasespace.decay import (
    AT_REST,
    Decay,
    combine,
    daughters,
    forbidden_arc,
    mass_after_radiation,
    polar,
    seen_from_rest,
)
from lhcml.phasespace.domains import Arcs, Categories, Circle, Gaps, Interval
from lhcml.phasespace.objects import (
    ETA,
    FIXED_MASS,
    MASS,
    PHI,
    PT,
    TAG,
    TAGS,
    Layout,
    Objects,
    cartesian,
    wrap,
)
from lhcml.phasespace.scene import Scene, log_scale
from lhcml.phasespace.space import PhaseSpace
from lhcml.phasespace.tape import Tape

SINGLES_ORDER = ("jets", "photons", "muons", "electrons")
RING = 1.4  # a jet's neighbours are most frequent at about this many radii


def _half_chord(radius: float, apart: Tensor) -> Tensor:
    """Half the length in η of a circle, at a distance in φ from its centre."""
    return (radius**2 - apart**2).clamp(min=0).sqrt()


def _bearings(angles: list[Tensor], origin: Tensor | float) -> list[Tensor]:
    """The cosine and sine of each angle from the origin."""
    return [turn(angle - origin) for angle in angles for turn in (torch.cos, torch.sin)]


def _cones(scene: Scene, radii: list[float], apart: list[Tensor], bounds: Bounds) -> Gaps | None:
    """The η intervals that earlier objects forbid, given the distances to them in φ."""
    if not any(radii):
        return None
    centre = torch.stack([other[ETA] for other in scene.values])
    half = torch.stack(list(map(_half_chord, radii, apart))) * torch.stack(scene.present)
    ends = torch.stack([centre - half, centre + half])
    return Gaps(*(ends if bounds == (None, None) else ends.clamp(*bounds)))


class PhysicalSpace(PhaseSpace):
    """Single objects by falling pT, then resonances, then missing momentum.

    A single object has its pT between the cut and its predecessor's, its φ from the leading jet's,
    its η with the cones of earlier objects cut out, and log(m/pT). A resonance has the pT of
    everything so far, itself included, then its rapidity, mass and decay angles.
    """

    @classmethod
    def of(
        cls,
        objects: Objects,
        layout: Layout,
        cuts: Cuts,
        resonances: Sequence[Sequence[str]] | None,
    ) -> Self:
        """The space for these events. By default, leptons that only come in twos are resonances."""
        possible = {
            (f"{LETTER[name]}1", f"{LETTER[name]}2"): name
            for name in LETTER
            if name in FIXED_MASS
            and layout.slots.get(name) == 2
            and not (objects.count(name) == 1).any()
        }
        if resonances is None:
            resonances = [group for group, name in possible.items() if name in LEPTON_MASS]
        for group in resonances:
            if tuple(group) not in possible:
                raise ValueError(
                    f"unknown resonance {group!r}: a resonance is two leptons or photons of which "
                    f"every event has two or none; here that allows {list(possible) or 'none'}"
                )
        pairs = {  # each with its typical mass
            name: float(
                combine(objects.values[name][..., objects.count(name) > 0], FIXED_MASS[name])[
                    0
                ].mass.median()
            )
            for group, name in possible.items()
            if group in map(tuple, resonances)
        }
        balances = False
        if "met" in layout.slots:  # take the total pT instead of the MET where that is narrower
            total = torch.cat([cartesian(values) for values in objects.values.values()], 1).sum(1)
            balances = bool(total[1:3].norm(dim=0).median() < objects.values["met"][PT].median())
        return cls(layout, cuts, {"pairs": pairs, "met_balances": balances})

    def _singles(self) -> list[tuple[str, int]]:
        names = [name for name in SINGLES_ORDER if name not in self.settings["pairs"]]
        return [(name, rank) for name in names for rank in range(self.layout.slots.get(name, 0))]

    def coordinates(self, objects: Objects) -> tuple[dict[str, Tensor], Tensor]:
        """The value of each step of `walk`, and the log Jacobian of going there."""
        x: dict[str, Tensor] = {}
        log_jacobian = torch.zeros_like(objects.content[0], dtype=torch.float64)
        total = log_jacobian.new_zeros(2, len(objects))
        for name, rank in self._singles():
            values = objects.values[name][:, rank]
            for prefix, row in zip(("pt", "eta", "phi", "m", TAGS.get(name)), values, strict=True):
                x[f"{prefix}_{LETTER[name]}{rank + 1}"] = row
            total = total + cartesian(values)[1:3]

        def store_total(label: str) -> Tensor:
            """Store the total pT so far; return the log Jacobian from its px and py."""
            pt, x[f"phi_{label}"] = polar(total[0], total[1])
            x[f"pt_{label}"] = pt
            return torch.where(pt > 0, -pt.log(), 0.0)

        for name in self.settings["pairs"]:
            label, values = LETTER[name] * 2, objects.values[name]
            decay, swapped, to_decay = combine(values, FIXED_MASS[name])
            total = total + torch.stack([decay.px, decay.py])
            log_jacobian = log_jacobian + torch.where(
                objects.count(name) > 0, to_decay + store_total(f"all_{label}"), 0.0
            )
            x[f"y_{label}"], x[f"m_{label}"] = decay.rapidity, decay.mass
            x[f"costheta_{label}"], x[f"phistar_{label}"] = decay.cos_theta, decay.phi
            charges = torch.where(swapped, values[TAG].flip(0), values[TAG])
            x[f"charges_{label}"] = 2 * charges[0] + charges[1]
        if "met" in self.layout.slots:
            met = objects.values["met"][:, 0]
            x["pt_met"], x["phi_met"] = met[PT], met[PHI]
            if self.settings["met_balances"]:
                total = total + cartesian(met)[1:3]
                log_jacobian = log_jacobian + store_total("all") + met[PT].clamp(min=AT_REST).log()
        return x, log_jacobian

    def walk(self, tape: Tape, generator: torch.Generator | None = None) -> Objects:
        """Take every coordinate from the tape in turn, and build the events."""
        objects = Objects.empty(self.layout, tape.objects.content)
        scene = Scene(objects.content[0])
        nothing = scene.total.new_zeros(5, len(objects))
        for name, rank in self._singles():
            anywhere = tape.enter(name, rank)
            values = nothing
            if anywhere:
                values = objects.values[name][:, rank] = self._single(tape, scene, name, rank)
            scene.add(name, values, tape.present, anywhere)
        for name in self.settings["pairs"]:
            if anywhere := tape.enter(name, 1):
                objects.values[name] = self._pair(tape, scene, name)
            for rank in range(2):
                scene.add(name, objects.values[name][:, rank], tape.present, anywhere)
        if "met" in self.layout.slots and tape.enter("met", 0):
            objects.values["met"][PT, 0], objects.values["met"][PHI, 0] = self._missing(tape, scene)
        return objects

    def _pt_range(self, scene: Scene, name: str, rank: int) -> Interval:
        low, high = self.cuts[f"pt_{LETTER[name]}"]
        if rank:
            return Interval(low or 0.0, scene.values[-1][PT])
        return Interval(max(low or 0.0, self.cuts[f"pt_{LETTER[name]}1"][0] or 0.0), high)

    def _single(self, tape: Tape, scene: Scene, name: str, rank: int) -> Tensor:
        letter = LETTER[name]
        label = f"{letter}{rank + 1}"
        leading, scales = scene.leading(), scene.scales()
        pt = tape.step(f"pt_{label}", self._pt_range(scene, name, rank), scales)

        log_pt = log_scale(pt)
        ratios = [(log_scale(other[PT]) - log_pt) * has for other, has in leading]
        origin = leading[0][0][PHI] if leading else 0.0
        anchors = [other[PHI] for other, _ in leading] + (
            [scene.direction() + torch.pi] if leading else []
        )
        bearings = _bearings(anchors[1:], origin)
        phi = tape.step(
            f"phi_{label}", Circle(origin), [log_pt, *scales[:1], *ratios, *bearings], anchors
        )

        apart = [wrap(phi - other[PHI]).abs() for other in scene.values]
        radii = [self.cuts[separation_name(name, other)][0] or 0.0 for other in scene.names]
        context = [log_pt, phi.cos(), phi.sin(), *scene.light_cone(), *ratios]
        anchors = []
        for (other, has), angle, radius in zip(leading, apart, radii, strict=False):
            ring = _half_chord(RING * radius, angle) * has
            context += [other[ETA], has / (angle + 0.3), _half_chord(radius, angle) * has, ring]
            anchors += [other[ETA] - ring, other[ETA] + ring]
        bounds = self.cuts[f"eta_{letter}"]
        span = Interval(*bounds, gaps=_cones(scene, radii, apart, bounds))
        eta = tape.step(f"eta_{label}", span, context, anchors)

        closeness = [
            has / (torch.hypot(angle, eta - other[ETA]) + 0.2)
            for other, has, angle in zip(scene.values, scene.present, apart, strict=True)
        ]
        context = [
            log_pt,
            eta.abs(),
            log_scale(pt * eta.cosh()),
            *ratios,
            *closeness[: len(leading)],
        ]
        context += [torch.stack(closeness).amax(0)] if closeness else []
        if name in FIXED_MASS:
            mass = FIXED_MASS[name] * tape.present.double()
        else:
            mass = tape.step(f"m_{label}", Interval(0.0, unit=pt), context)
        tagged = name in self.layout.tagged
        tag = (
            tape.step(f"{TAGS[name]}_{label}", Categories(), context)
            if tagged
            else torch.zeros_like(pt)
        )
        return torch.stack([pt, eta, phi, mass, tag])

    def _balance(self, tape: Tape, scene: Scene, label: str) -> tuple[Tensor, Tensor]:
        """The px and py that bring the scene's total to the drawn one."""
        context = scene.scales() + [log_scale(other[PT]) for other, _ in scene.leading()]
        pt = tape.step(f"pt_{label}", Interval(0.0), context + scene.light_cone())
        origin = scene.direction()
        anchors = [other[PHI] + torch.pi for other, _ in scene.leading()]
        bearings = _bearings(anchors, origin)
        phi = tape.step(
            f"phi_{label}", Circle(origin), [log_scale(pt), *context, *bearings], anchors
        )
        return pt * phi.cos() - scene.total[1], pt * phi.sin() - scene.total[2]

    def _pair(self, tape: Tape, scene: Scene, name: str) -> Tensor:
        label, daughter_mass = LETTER[name] * 2, FIXED_MASS[name]
        px, py = self._balance(tape, scene, f"all_{label}")
        pt, azimuth = polar(px, py)
        log_pt = log_scale(pt)
        leading = scene.leading()
        others = (
            torch.stack([other for other, _ in leading], 1)
            if leading
            else pt.new_zeros(5, 0, len(pt))
        )
        facing = [(other[PHI] - azimuth).cos() * has for other, has in leading]
        context = [log_pt, *scene.scales()[1:2], *scene.light_cone(), *others[ETA], *facing]
        least_pt, (first, last) = (
            self.cuts[f"pt_{LETTER[name]}"][0] or 0.0,
            self.cuts[f"eta_{LETTER[name]}"],
        )
        ends = (first, last) if first and last and first < 0 < last else (None, None)
        rapidity = tape.step(f"y_{label}", Interval(*ends), context, list(others[ETA]))

        # An earlier object may be a photon that a daughter radiated. The pair's mass then falls
        # short of the peak by a known amount, and that daughter flies along the photon.
        peak = self.settings["pairs"][name]
        masses = mass_after_radiation(others, pt, azimuth, rapidity, peak)
        low, high = self.cuts[f"m_{label}"]
        span = Interval(max(low or 0.0, 2 * daughter_mass), high)
        own = [log_pt, rapidity, rapidity.abs()]
        mass = tape.step(f"m_{label}", span, [*own, *(masses / peak)], list(masses))

        own += [log_scale(mass), pt / torch.hypot(pt, mass + 1e-9), azimuth.cos(), azimuth.sin()]
        # How far the backward and the forward daughter may stray in η, as sinh.
        room = [
            (sign * (end - rapidity)).clamp(min=1e-9).sinh()
            for sign, end in zip((-1, 1), ends, strict=True)
            if end
        ]
        own += [x / (1 + x**2).sqrt() for x in room]
        cosines, angles = seen_from_rest(others, pt, azimuth, rapidity, mass)
        radiated = (masses < 0.999 * peak) / ((mass - masses).abs() / peak + 0.05) + 0.5
        cos_theta = tape.step(
            f"costheta_{label}", Interval(0.0, 1.0), [*own, *radiated], list(cosines)
        )
        sin_theta = (1 - cos_theta**2).clamp(min=0).sqrt()
        own += [cos_theta, sin_theta]
        aligned = radiated / ((cos_theta - cosines).abs() + 0.05)
        circle: Arcs | Circle = Circle()
        if least_pt or room:  # cut out the angles at which a daughter would fail its cuts
            momentum = (mass**2 / 4 - daughter_mass**2).clamp(min=1e-12).sqrt()
            least = [momentum * cos_theta / x for x in room] or [torch.zeros_like(pt)] * 2
            arcs = [
                forbidden_arc(pt, mass, momentum * sin_theta, x.clamp(min=least_pt)) for x in least
            ]
            circle, own = Arcs(*arcs), own + arcs
        phi = tape.step(f"phistar_{label}", circle, [*own, *aligned.log()], list(angles))

        values = pt.new_zeros(5, 2, len(pt))
        values[:MASS] = daughters(Decay(px, py, rapidity, mass, cos_theta, phi), daughter_mass)
        values[MASS] = daughter_mass
        if name in self.layout.tagged:
            code = tape.step(f"charges_{label}", Categories(), [*own, cos_theta * rapidity])
            values[TAG] = torch.stack([code.sign(), code - 2 * code.sign()])
        # Without pT, the daughters' are equal: a far digit of the angle then picks the first.
        swap = torch.where(pt > 0, values[PT, 0] < values[PT, 1], (cos_theta * 1e5).frac() < 0.5)
        values = torch.where(swap, values.flip(1), values)
        return torch.where(tape.present, values, 0.0)

    def _missing(self, tape: Tape, scene: Scene) -> tuple[Tensor, Tensor]:
        if self.settings["met_balances"]:
            px, py = self._balance(tape, scene, "all")
            return polar(px, py)
        low, high = self.cuts["pt_met"]
        pt = tape.step("pt_met", Interval(low or 0.0, high), scene.scales())
        origin = scene.direction()
        context = [log_scale(pt), *scene.scales(), origin.cos(), origin.sin()]
        return pt, tape.step(
            "phi_met", Circle(origin), context, [other[PHI] for other, _ in scene.leading()]
        )
