"""The steps that place a pair of leptons or photons, by its momentum, mass and decay angles."""

import torch
from torch import Tensor

from lhcml.events.record import LETTER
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
from lhcml.phasespace.objects import ETA, FIXED_MASS, MASS, PHI, PT, TAG
from lhcml.phasespace.scene import Scene, bearings, log_scale
from lhcml.phasespace.tape import Tape


def balance(tape: Tape, scene: Scene, label: str, least: float = 0.0) -> tuple[Tensor, Tensor]:
    """The px and py that bring the scene's total to the drawn one; their size exceeds `least`."""
    context = scene.scales() + [log_scale(other[PT]) for other, _ in scene.leading()]
    visible = torch.hypot(scene.total[1], scene.total[2])
    span = Interval((least - visible).clamp(min=0) if least else 0.0)
    pt = tape.step(f"pt_{label}", span, context + scene.light_cone())
    origin = scene.direction()
    anchors = [other[PHI] + torch.pi for other, _ in scene.leading()]
    context = [log_scale(pt), *context, *bearings(anchors, origin)]
    circle: Arcs | Circle = Circle(origin)
    if least:
        cosine = (pt**2 + visible**2 - least**2) / (2 * pt * visible).clamp(min=1e-12)
        circle = Arcs(cosine.clamp(-1, 1).acos(), torch.zeros_like(pt), origin)
        context.append(circle.front)
    phi = tape.step(f"phi_{label}", circle, context, anchors)
    return pt * phi.cos() - scene.total[1], pt * phi.sin() - scene.total[2]


def pair(tape: Tape, scene: Scene, cuts: Cuts, name: str, peak: float, tagged: bool) -> Tensor:
    """Take the steps of a resonance's two daughters: (5, 2, events)."""
    label, daughter_mass = LETTER[name] * 2, FIXED_MASS[name]
    px, py = balance(tape, scene, f"all_{label}")
    pt, azimuth = polar(px, py)
    log_pt = log_scale(pt)
    leading = scene.leading()
    others = (
        torch.stack([other for other, _ in leading], 1) if leading else pt.new_zeros(5, 0, len(pt))
    )
    facing = [(other[PHI] - azimuth).cos() * has for other, has in leading]
    context = [log_pt, *scene.scales()[1:2], *scene.light_cone(), *others[ETA], *facing]
    least_pt, (first, last) = (
        cuts[f"pt_{LETTER[name]}"][0] or 0.0,
        cuts[f"eta_{LETTER[name]}"],
    )
    ends = (first, last) if first and last and first < 0 < last else (None, None)
    rapidity = tape.step(f"y_{label}", Interval(*ends), context, list(others[ETA]))

    # An earlier object may be a photon that a daughter radiated. The pair's mass then falls
    # short of the peak by a known amount, and that daughter flies along the photon.
    masses = mass_after_radiation(others, pt, azimuth, rapidity, peak)
    low, high = cuts[f"m_{label}"]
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
    cos_theta = tape.step(f"costheta_{label}", Interval(0.0, 1.0), [*own, *radiated], list(cosines))
    sin_theta = (1 - cos_theta**2).clamp(min=0).sqrt()
    own += [cos_theta, sin_theta]
    aligned = radiated / ((cos_theta - cosines).abs() + 0.05)
    circle: Arcs | Circle = Circle()
    if least_pt or room:  # cut out the angles at which a daughter would fail its cuts
        momentum = (mass**2 / 4 - daughter_mass**2).clamp(min=1e-12).sqrt()
        least = [momentum * cos_theta / x for x in room] or [torch.zeros_like(pt)] * 2
        arcs = [forbidden_arc(pt, mass, momentum * sin_theta, x.clamp(min=least_pt)) for x in least]
        circle, own = Arcs(*arcs), own + arcs
    phi = tape.step(f"phistar_{label}", circle, [*own, *aligned.log()], list(angles))

    values = pt.new_zeros(5, 2, len(pt))
    values[:MASS] = daughters(Decay(px, py, rapidity, mass, cos_theta, phi), daughter_mass)
    values[MASS] = daughter_mass
    if tagged:
        code = tape.step(f"charges_{label}", Categories(), [*own, cos_theta * rapidity])
        values[TAG] = torch.stack([code.sign(), code - 2 * code.sign()])
    # Without pT, the daughters' are equal: a far digit of the angle then picks the first.
    swap = torch.where(pt > 0, values[PT, 0] < values[PT, 1], (cos_theta * 1e5).frac() < 0.5)
    values = torch.where(swap, values.flip(1), values)
    return torch.where(tape.present, values, 0.0)
