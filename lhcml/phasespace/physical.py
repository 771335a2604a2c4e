"""The default coordinates, in which pT order, ΔR cuts and resonance peaks hold by construction."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import torch
from torch import Tensor

from lhcml.events.record import LEPTON_MASS, LETTER, Events
from lhcml.phasespace.cuts import Cuts
from lhcml.phasespace.decay import (
    AT_REST,
    combine,
    polar,
)
from lhcml.phasespace.domains import Circle, Interval
from lhcml.phasespace.objects import (
    FIXED_MASS,
    PHI,
    PT,
    TAG,
    TAGS,
    Layout,
    Objects,
    cartesian,
    invariant_mass,
    roles_of,
)
from lhcml.phasespace.pairs import balance, pair
from lhcml.phasespace.scene import Scene, log_scale
from lhcml.phasespace.singles import Single
from lhcml.phasespace.space import PhaseSpace
from lhcml.phasespace.tape import Tape

SINGLES_ORDER = ("jets", "photons", "muons", "electrons")


def _role_groups(resonances: Sequence[Sequence[Any]] | None) -> list[Sequence[int]]:
    """The resonances that are given as roles of jets, smallest first."""
    return sorted((x for x in resonances or () if all(isinstance(k, Integral) for k in x)), key=len)


class PhysicalSpace(PhaseSpace):
    """Single objects by falling pT, then resonances, then missing momentum.

    A pair has the pT of everything so far, itself included, then its rapidity, mass and decay
    angles. Jets with roles come first, and a group of them is closed by its last jet's pT.
    """

    @staticmethod
    def layout_for(
        layout: Layout, events: Events, resonances: Sequence[Sequence[Any]] | None
    ) -> Layout:
        """The layout with the jets' roles, those of the innermost resonances first."""
        roles = roles_of(events)
        first = [role for group in _role_groups(resonances) for role in group]
        if unknown := [role for role in first if role not in roles]:
            raise ValueError(
                f"unknown role {unknown[0]} in resonances=: jets.role must give it to equally many "
                f"jets in every event, as it does for {sorted(set(roles)) or 'no role'}"
            )
        return replace(layout, roles=sorted(roles, key=[*first, *roles].index))

    @classmethod
    def of(
        cls,
        objects: Objects,
        layout: Layout,
        cuts: Cuts,
        resonances: Sequence[Sequence[Any]] | None,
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
        groups: list[tuple[list[int], float]] = []
        for roles in _role_groups(resonances):
            members = [slot for slot, role in enumerate(layout.roles) if role in roles]
            if len(members) < 2 or any(members[-1] == other[-1] for other, _ in groups):
                raise ValueError(
                    f"the resonance {roles} needs two jets, and one that no smaller has"
                )
            p = cartesian(objects.values["jets"][:, members]).sum(1)
            groups.append((members, float(invariant_mass(p).median())))
        resonances = [group for group in resonances if group not in _role_groups(resonances)]
        if groups and not resonances:
            resonances = [group for group, name in possible.items() if name in LEPTON_MASS]
        for group in resonances:
            if tuple(group) not in possible:
                raise ValueError(
                    f"unknown resonance {group!r}: a resonance is two leptons or photons of which "
                    f"every event has two or none; here that allows {list(possible) or 'none'}. "
                    "Or it is the numbers of some roles in jets.role"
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
        return cls(
            layout,
            cuts,
            {
                "pairs": pairs,
                "met_balances": balances,
                "least_met": cuts["pt_met"][0] or 0.0,
                "groups": groups,
                "counts_tags": "jets" in layout.tagged,
            },
        )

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
        scene = Scene(objects.content[0], self.settings.get("counts_tags", False))
        nothing = scene.total.new_zeros(5, len(objects))
        for name, rank in self._singles():
            anywhere = tape.enter(name, rank)
            values = nothing
            if anywhere:
                values = objects.values[name][:, rank] = self._place(
                    Single(tape, self._seen(scene, name), self.cuts, self.layout, name, rank)
                )
            scene.add(name, values, tape.present, anywhere)
        for name in self.settings["pairs"]:
            if anywhere := tape.enter(name, 1):
                peak, tagged = self.settings["pairs"][name], name in self.layout.tagged
                objects.values[name] = pair(
                    tape, self._seen(scene, name), self.cuts, name, peak, tagged
                )
            for rank in range(2):
                scene.add(name, objects.values[name][:, rank], tape.present, anywhere)
        if "met" in self.layout.slots and tape.enter("met", 0):
            objects.values["met"][PT, 0], objects.values["met"][PHI, 0] = self._missing(
                tape, self._seen(scene, "jets")
            )
        return objects

    def _seen(self, scene: Scene, name: str) -> Scene:
        """The scene as the next object's steps see it."""
        return scene

    def _place(self, single: Single) -> Tensor:
        for members, peak in self.settings.get("groups", []):
            if (single.name, single.rank) == ("jets", members[-1]):
                return single.closing(members[:-1], peak)
        return single.values()

    def _missing(self, tape: Tape, scene: Scene) -> tuple[Tensor, Tensor]:
        if self.settings["met_balances"]:
            px, py = balance(tape, scene, "all", self.settings.get("least_met", 0.0))
            return polar(px, py)
        low, high = self.cuts["pt_met"]
        pt = tape.step("pt_met", Interval(low or 0.0, high), scene.scales())
        origin = scene.direction()
        context = [log_scale(pt), *scene.scales(), origin.cos(), origin.sin()]
        return pt, tape.step(
            "phi_met", Circle(origin), context, [other[PHI] for other, _ in scene.leading()]
        )
