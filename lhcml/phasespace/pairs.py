"""The steps that place a pair of leptons or photons, by its momentum, mass and decay angles."""

import torch
from torch import Tensor

from lhcml.events.schema import species
from lhcml.phasespace.cuts import Cuts
from lhcml.phasespace.decay import (
    Decay,
    daughters,
    forbidden_arc,
    mass_after_radiation,
    polar,
    seen_from_rest,
)
from lhcml.phasespace.domains import Arcs, Categories, Circle, Interval
from lhcml.phasespace.layout import ETA, MASS, PHI, PT, TAG
from lhcml.phasespace.placed import Placed, bearings, log_scale, numbered
from lhcml.phasespace.tape import Tape


def balance(tape: Tape, placed: Placed, ending: str, least: float = 0.0) -> tuple[Tensor, Tensor]:
    """The px and py that bring the summed pT to the drawn one; their size exceeds `least`."""
    context = placed.scales() | numbered("pt", log_scale(placed.leading[PT]))
    visible = torch.hypot(placed.total[1], placed.total[2])
    span = Interval((least - visible).clamp(min=0) if least else 0.0)
    pt = tape.step(f"pt{ending}", span, context | placed.light_cone())
    origin, anchors = placed.direction(), numbered("opposite", placed.leading[PHI] + torch.pi)
    context |= {"log_pt": log_scale(pt), **bearings(anchors, origin)}
    circle: Arcs | Circle = Circle(origin)
    if least:
        cosine = (pt**2 + visible**2 - least**2) / (2 * pt * visible).clamp(min=1e-12)
        context["arc"] = cosine.clamp(-1, 1).acos()
        circle = Arcs(context["arc"], torch.zeros_like(pt), origin)
    phi = tape.step(f"phi{ending}", circle, context, anchors)
    return pt * phi.cos() - placed.total[1], pt * phi.sin() - placed.total[2]


def pair(tape: Tape, placed: Placed, cuts: Cuts, peak: float, tagged: bool) -> Tensor:
    """Take the steps of a resonance's two daughters: (5, 2, events)."""
    letter, daughter_mass = species(tape.collection).label, species(tape.collection).mass or 0.0
    px, py = balance(tape, placed, "_all")
    (pt, azimuth), others = polar(px, py), placed.leading
    own, etas = {"log_pt": log_scale(pt)}, numbered("eta", others[ETA])
    facing = numbered("facing", (others[PHI] - azimuth).cos() * (others[PT] > 0))
    least_pt, (first, last) = cuts[f"pt_{letter}"][0] or 0.0, cuts[f"eta_{letter}"]
    ends = (first, last) if first and last and first < 0 < last else (None, None)
    context = own | placed.scales("ht") | placed.light_cone() | etas | facing
    rapidity = tape.step("y", Interval(*ends), context, etas)

    # An earlier object may be a photon that a daughter radiated. The pair's mass then falls
    # short of the peak by a known amount, and that daughter flies along the photon.
    masses = mass_after_radiation(others, pt, azimuth, rapidity, peak)
    low, high = cuts[f"m_{tape.label}"]
    span = Interval(max(low or 0.0, 2 * daughter_mass), high)
    own |= {"y": rapidity, "abs_y": rapidity.abs()}
    mass = tape.step("m", span, own | numbered("left", masses / peak), numbered("photon", masses))

    own |= {"log_mass": log_scale(mass), "speed": pt / torch.hypot(pt, mass + 1e-9)}
    own |= bearings({"phi": azimuth}, 0.0)
    # How far the backward and the forward daughter may stray in η, as sinh.
    room = {
        name: (sign * (end - rapidity)).clamp(min=1e-9).sinh()
        for name, sign, end in zip(("room_back", "room_front"), (-1, 1), ends, strict=True)
        if end
    }
    own |= {name: x / (1 + x**2).sqrt() for name, x in room.items()}
    cosines, angles = seen_from_rest(others, pt, azimuth, rapidity, mass)
    radiated = (masses < 0.999 * peak) / ((mass - masses).abs() / peak + 0.05) + 0.5
    context = own | numbered("radiated", radiated)
    cos_theta = tape.step("costheta", Interval(0.0, 1.0), context, numbered("photon", cosines))
    sin_theta = (1 - cos_theta**2).clamp(min=0).sqrt()
    own |= {"cos_theta": cos_theta, "sin_theta": sin_theta}
    aligned = numbered("aligned", (radiated / ((cos_theta - cosines).abs() + 0.05)).log())
    circle: Arcs | Circle = Circle()
    if least_pt or room:  # cut out the angles at which a daughter would fail its cuts
        momentum = (mass**2 / 4 - daughter_mass**2).clamp(min=1e-12).sqrt()
        least = [momentum * cos_theta / x for x in room.values()] or [torch.zeros_like(pt)] * 2
        arcs = [forbidden_arc(pt, mass, momentum * sin_theta, x.clamp(min=least_pt)) for x in least]
        circle, own = Arcs(*arcs), own | {"arc_back": arcs[0], "arc_front": arcs[1]}
    phi = tape.step("phistar", circle, own | aligned, numbered("photon", angles))

    values = pt.new_zeros(5, 2, len(pt))
    values[:MASS] = daughters(Decay(px, py, rapidity, mass, cos_theta, phi), daughter_mass)
    values[MASS] = daughter_mass
    if tagged:
        code = tape.step("charges", Categories(), own | {"forward": cos_theta * rapidity})
        values[TAG] = torch.stack([code.sign(), code - 2 * code.sign()])
    # Without pT, the daughters' are equal: a far digit of the angle then picks the first.
    swap = torch.where(pt > 0, values[PT, 0] < values[PT, 1], (cos_theta * 1e5).frac() < 0.5)
    values = torch.where(swap, values.flip(1), values)
    return torch.where(tape.present, values, 0.0)
