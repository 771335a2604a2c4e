"""The thesis's (2 + n) × 4 - 3 channels for two leptons and n jets."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from lhcml.events.kinematics import wrap
from lhcml.events.schema import KINEMATICS, LEPTONS
from lhcml.phasespace.cuts import Cuts, may_pair
from lhcml.phasespace.domains import Interval
from lhcml.phasespace.layout import ETA, MASS, PHI, PT, TAG, Layout
from lhcml.phasespace.objects import Objects
from lhcml.phasespace.space import PhaseSpace
from lhcml.phasespace.tape import Coordinates, Tape

CHARGES = ((-1, -1), (-1, 1), (1, -1), (1, 1))


@dataclass
class ThesisSpace(PhaseSpace):
    """log pT for leptons, log(pT - cut) for jets, η, artanh(φ/π) and log m, all standardised.

    φ is measured from the leading lepton, whose own azimuth is taken as uniform. The leptons'
    charges follow their frequencies in training. Only the jets' pT cut is enforced.
    """

    linear = True

    leptons: str
    charges: list[float]  # how often each of CHARGES comes

    @staticmethod
    def layout_for(layout: Layout, events: object, resonances: object) -> Layout:
        """The part of a layout that these channels describe."""
        leptons = [name for name in LEPTONS if layout.slots.get(name)]
        most = {name: layout.slots[name] for name in layout.schema.lists}
        if len(leptons) != 1 or not may_pair(layout, leptons[0]):
            raise ValueError(
                "the thesis preset needs two muons, or two electrons, in every event, but the most "
                f"objects are {most}: apply select_zjets, or use the default preset"
            )
        if layout.slots.get("jets") and not layout.has("jets", *KINEMATICS):
            raise ValueError("the thesis preset needs the jets' pt, eta, phi and mass")
        return layout.four_vectors([*leptons, "jets"], leptons)

    @classmethod
    def of(cls, objects: Objects, layout: Layout, cuts: Cuts, resonances: object) -> Self:
        """The space for these events."""
        leptons = next(iter(layout.slots))
        if short := int((objects.count(leptons) != 2).sum()):
            raise ValueError(
                f"the thesis preset needs two {leptons} in every event; {short} have fewer"
            )
        shares = _charge_code(objects.values[leptons]).bincount(minlength=4) / len(objects)
        kept = {"pt_j": (cuts["pt_j"][0], None)} if cuts["pt_j"][0] else {}
        return cls(layout, Cuts(dict(kept)), leptons, shares.tolist())

    def coordinates(self, objects: Objects) -> tuple[Coordinates, Tensor]:
        """The value of each step of `walk`, and the log density of what is no channel."""
        leptons = objects.values[self.leptons]
        x = {}
        for name, values in objects.values.items():
            for rank in range(values.shape[1]):
                label = self.layout.collections[name].label(rank)
                x["pt", label], x["eta", label] = values[PT, rank], values[ETA, rank]
                x["phi", label] = wrap(values[PHI, rank] - leptons[PHI, 0])
                x["m", label] = values[MASS, rank]
        share = leptons.new_tensor(self.charges)[_charge_code(leptons)]
        return x, share.log() - math.log(math.tau)

    def walk(self, tape: Tape, generator: torch.Generator | None = None) -> Objects:
        """Take every coordinate from the tape in turn, and build the events.

        Without a generator, the leading lepton stays at φ = 0 and charges stay 0.
        """
        objects = Objects.empty(self.layout, tape.content)
        for name, values in objects.values.items():
            own, is_jet = self.layout.collections[name], name == "jets"
            for rank in range(values.shape[1]):
                if not tape.enter(name, rank, own.label(rank), variant=str(rank)):
                    continue
                low = self.cuts["pt_j"][0] if is_jet else None
                values[PT, rank, tape.rows] = tape.step("pt", Interval(low or 0.0))
                if is_jet or rank:
                    values[PHI, rank, tape.rows] = tape.step("phi", Interval(-math.pi, math.pi))
                values[ETA, rank, tape.rows] = tape.step("eta", Interval())
                values[MASS, rank, tape.rows] = own.species.mass or tape.step("m", Interval(0.0))
        if generator is not None:
            self._restore(objects, generator)
        return objects

    def _restore(self, objects: Objects, generator: torch.Generator) -> None:
        """Draw the azimuth and the charges."""
        leptons = objects.values[self.leptons]
        azimuth = torch.empty_like(leptons[PHI, 0]).uniform_(-math.pi, math.pi, generator=generator)
        for name, values in objects.values.items():
            values[PHI] = wrap(values[PHI] + azimuth) * objects.present(name)
        shares = leptons.new_tensor(self.charges)
        leptons[TAG] = leptons.new_tensor(CHARGES)[
            shares.multinomial(len(objects), True, generator=generator)
        ].T


def _charge_code(leptons: Tensor) -> Tensor:
    """An index into CHARGES."""
    return 2 * (leptons[TAG, 0] > 0) + (leptons[TAG, 1] > 0)
