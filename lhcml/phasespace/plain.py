"""The VAEs' coordinates: the default ones, with little context and no cones, and so far quicker."""

import torch
from torch import Tensor

from lhcml.events.record import LETTER
from lhcml.phasespace.domains import Categories, Circle, Interval
from lhcml.phasespace.objects import FIXED_MASS, TAGS
from lhcml.phasespace.physical import PhysicalSpace
from lhcml.phasespace.scene import Scene, log_scale
from lhcml.phasespace.tape import Tape


class PlainSpace(PhysicalSpace):
    """An object's φ is measured from the summed pT so far, which it tends to balance.

    ΔR cuts hold by rejection.
    """

    def _single(self, tape: Tape, scene: Scene, name: str, rank: int) -> Tensor:
        letter, scales = LETTER[name], scene.scales()
        label = f"{letter}{rank + 1}"
        pt = tape.step(f"pt_{label}", self._pt_range(scene, name, rank), scales)
        log_pt = log_scale(pt)
        phi = tape.step(f"phi_{label}", Circle(scene.direction()), [log_pt, *scales[:2]])
        span = Interval(*self.cuts[f"eta_{letter}"])
        eta = tape.step(f"eta_{label}", span, [log_pt, *scene.light_cone()])
        mass, tag = FIXED_MASS.get(name, 0.0) * tape.present.double(), torch.zeros_like(pt)
        if name not in FIXED_MASS:
            mass = tape.step(f"m_{label}", Interval(0.0, unit=pt), [log_pt])
        if name in self.layout.tagged:
            tag = tape.step(f"{TAGS[name]}_{label}", Categories(), [log_pt, eta.abs(), scene.tags])
        return torch.stack([pt, eta, phi, mass, tag])
