"""The default coordinates, in which pT order, ΔR cuts and resonance peaks hold by construction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import ClassVar, Self

import torch
from torch import Tensor

from lhcml.events.record import Events
from lhcml.events.schema import LEPTONS, STANDARD, species
from lhcml.phasespace.cuts import Cuts, may_pair
from lhcml.phasespace.decay import AT_REST, combine, polar
from lhcml.phasespace.domains import Circle, Interval
from lhcml.phasespace.layout import ETA, EVENT, MASS, PHI, PT, ROLE, TAG, Layout, roles_of
from lhcml.phasespace.objects import Objects, cartesian, invariant_mass
from lhcml.phasespace.pairs import balance, pair
from lhcml.phasespace.placed import Placed, bearings, cone_sums, log_scale, numbered
from lhcml.phasespace.singles import Context, Single, surroundings
from lhcml.phasespace.space import PhaseSpace, Resonances
from lhcml.phasespace.tape import Coordinates, Tape

FIRST = ("jets", "photons", "muons", "electrons")  # further collections follow in their own order
RING = 1.4  # the density of jet pairs is within 10% of its peak there, in Z + jets and in tt̄
CONES = (0.4, 0.8, 1.0, 1.5)  # the radii at which an object may be made of others
PROBE = 2000  # events


@dataclass
class PhysicalSpace(PhaseSpace):
    """Single objects by falling pT, resonances, missing momentum, and what overlaps those.

    An object's other fields follow its kinematics, and the event's own come last. A pair has the
    pT of everything so far, itself included, then its rapidity, mass and decay angles. Jets with
    roles come first, and a group of them is closed by its last jet's pT.

    Attributes:
        pairs: the collections that are a resonance's two daughters, with its typical mass.
        groups: the slots of each resonance's jets, with its typical mass.
        overlapping: the collections that are made of earlier objects, with the cone that does it.
        met_balances: whether the total pT takes the place of the missing one, as it is narrower.
        least_met: a cut on the missing pT that this total then respects.
        ring: a jet's neighbours are most frequent at so many times the ΔR cut.
        least_leading: absent objects make up this number of leading ones in every context.
    """

    plain: ClassVar[bool] = False

    pairs: dict[str, float]
    groups: list[tuple[list[int], float]]
    overlapping: dict[str, float]
    met_balances: bool
    least_met: float
    ring: float = RING
    least_leading: int = 0

    @staticmethod
    def layout_for(layout: Layout, events: Events, resonances: Resonances) -> Layout:
        """The layout with the jets' roles, those of the innermost resonances first."""
        roles = roles_of(events) if ROLE in layout.schema.columns() and layout.has("jets") else []
        first = [role for group in _role_groups(resonances) for role in group]
        if unknown := [role for role in first if role not in roles]:
            raise ValueError(
                f"unknown role {unknown[0]} in resonances=: jets.role must give it to equally many "
                f"jets in every event, as it does for {sorted(set(roles)) or 'no role'}"
            )
        return replace(layout, roles=sorted(roles, key=[*first, *roles].index))

    @classmethod
    def of(cls, objects: Objects, layout: Layout, cuts: Cuts, resonances: Resonances) -> Self:
        """The space for these events. By default, leptons that only come in twos are resonances."""
        groups = _groups(objects, layout, resonances)
        declared = [x for x in resonances or () if x not in _role_groups(resonances)]
        pairs = _pairs(
            objects, layout, None if resonances is None or (groups and not declared) else declared
        )
        overlapping, balances = _overlapping(objects, layout), False
        if layout.has("met"):
            names = [x for x in layout.schema.lists if layout.has(x) and x not in overlapping]
            total = sum(cartesian(objects.values[name])[1:3].sum(1) for name in (*names, "met"))
            balances = bool(torch.hypot(*total).median() < objects.values["met"][PT].median())  # type: ignore[misc]
        return cls(layout, cuts, pairs, groups, overlapping, balances, cuts["pt_met"][0] or 0.0)

    def _singles(self) -> list[str]:
        """The collections whose objects are placed one by one, and add up to the event."""
        lists, apart = self.layout.schema.lists, {*self.pairs, *self.overlapping}
        names = dict.fromkeys([*FIRST, *lists])
        return [x for x in names if x in lists and self.layout.has(x) and x not in apart]

    def coordinates(self, objects: Objects) -> tuple[Coordinates, Tensor]:
        """The value of each step of `walk`, and the log Jacobian of going there."""
        x: Coordinates = {}
        for name, own in self.layout.collections.items():
            for field, row in self.layout.rows[name].items():
                for rank, values in enumerate(objects.values[name][row]):
                    x[_quantity(field, row), own.label(rank)] = values
        log_jacobian = torch.zeros_like(objects.content[0], dtype=torch.float64)
        total = log_jacobian.new_zeros(2, len(objects))
        for name in self._singles():
            total = total + cartesian(objects.values[name])[1:3].sum(1)

        def store_total(ending: str, label: str) -> Tensor:
            """Store the total pT so far; return the log Jacobian from its px and py."""
            pt, x[f"phi{ending}", label] = polar(total[0], total[1])
            x[f"pt{ending}", label] = pt
            return torch.where(pt > 0, -pt.log(), 0.0)

        for name in self.pairs:
            label, values = species(name).label * 2, objects.values[name]
            decay, swapped, to_decay = combine(values, species(name).mass or 0.0)
            total = total + torch.stack([decay.px, decay.py])
            log_jacobian = log_jacobian + torch.where(
                objects.count(name) > 0, to_decay + store_total("_all", label), 0.0
            )
            x["y", label], x["m", label] = decay.rapidity, decay.mass
            x["costheta", label], x["phistar", label] = decay.cos_theta, decay.phi
            charges = torch.where(swapped, values[TAG].flip(0), values[TAG])
            x["charges", label] = 2 * charges[0] + charges[1]
        if self.met_balances:
            met = objects.values["met"][:, 0]
            total = total + cartesian(met)[1:3]
            log_jacobian = log_jacobian + store_total("", "all") + met[PT].clamp(min=AT_REST).log()
        return x, log_jacobian

    def walk(self, tape: Tape, generator: torch.Generator | None = None) -> Objects:
        """Take every coordinate from the tape in turn, and build the events."""
        layout = self.layout
        objects, placed = Objects.empty(layout, tape.content), Placed(tape.content[0])
        for name in self._singles():
            self._place_each(tape, objects, placed, name)
        for name in self.pairs:
            self._place_pair(tape, objects, placed, name)
        records = [name for name in layout.kinematics if layout.collections[name].single]
        for name in records:
            self._place_missing(tape, objects, placed, name)
        for name in self.overlapping:
            self._place_each(tape, objects, placed, name)
        if rest := [name for name in layout.slots if name not in layout.kinematics]:
            context = placed.scales()
            for name in layout.kinematics:  # what a trigger would look at
                leading = objects.values[name][:, :2]
                context |= numbered(f"{name}.pt", log_scale(leading[PT]))
                context |= numbered(f"{name}.abs_eta", leading[ETA, :1].abs())
            for name in rest:
                for rank in range(layout.slots[name]):
                    if tape.enter(name, rank, layout.collections[name].label(rank)):
                        self._fields(
                            tape,
                            objects,
                            context if name == EVENT else self._seen(tape, placed).scales(),
                        )
        return objects

    def _seen(self, tape: Tape, placed: Placed) -> Placed:
        return placed.seen(tape.rows, tape.collection, self.least_leading)

    def _fields(self, tape: Tape, objects: Objects, context: Context) -> None:
        """Take the current object's fields beyond its kinematics and tag."""
        values, rows = objects.values[tape.collection], self.layout.rows[tape.collection]
        for field, support in self.supports[tape.collection].items():
            if support.constant:
                values[rows[field], tape.rank, tape.rows] = (
                    sum(support.atoms) * tape.present.double()
                )
            else:
                values[rows[field], tape.rank, tape.rows] = tape.step(
                    _quantity(field, rows[field]), support.domain(), context
                )

    def _place_each(self, tape: Tape, objects: Objects, placed: Placed, name: str) -> None:
        closing = {
            x[-1]: (x[:-1], peak) for x, peak in self.groups if name == "jets" and not self.plain
        }
        for rank in range(self.layout.slots[name]):
            variant, values = f"closing {rank}" if rank in closing else "", None
            if tape.enter(name, rank, self.layout.collections[name].label(rank), variant):
                seen = self._seen(tape, placed)
                single = Single(tape, seen, self.cuts, self.layout, self.ring)
                if name in self.overlapping:
                    values, context = single.overlapping(self.overlapping[name])
                elif rank in closing:
                    values, context = single.closing(*closing[rank])
                else:
                    values, context = single.plain() if self.plain else single.free()
                objects.values[name][: TAG + 1, rank] = values = tape.spread(values)
                self._fields(tape, objects, context)
            placed.add(name, values, name in self.overlapping)

    def _place_pair(self, tape: Tape, objects: Objects, placed: Placed, name: str) -> None:
        both: Sequence[Tensor | None] = [None, None]
        if tape.enter(name, 1, species(name).label * 2, "pair"):
            seen, tagged = self._seen(tape, placed), name in self.layout.tagged
            x = tape.spread(pair(tape, seen, self.cuts, self.pairs[name], tagged))
            objects.values[name][: TAG + 1], both = x, x.unbind(1)
        for rank, values in enumerate(both):
            if values is not None and self.supports[name]:
                tape.enter(name, rank, self.layout.collections[name].label(rank))
                x = values[:, tape.rows]
                own = {"eta": x[ETA], "tag": x[TAG], **bearings({"phi": x[PHI]}, 0.0)}
                self._fields(tape, objects, surroundings(x, self._seen(tape, placed)) | own)
            placed.add(name, values)

    def _place_missing(self, tape: Tape, objects: Objects, placed: Placed, name: str) -> None:
        """A missing momentum. Further ones, such as GenMET, have anchors at the event's own."""
        label, met = species(name).label, objects.values.get("met")
        placed = placed.seen(slice(None), name, self.least_leading)
        if name == "met" and self.met_balances:
            tape.enter(name, 0, "all")
            pt, phi = polar(*balance(tape, placed, "", self.least_met))
        else:
            tape.enter(name, 0, label)
            (low, high), origin = self.cuts[f"pt_{label}"], placed.direction()
            context, sizes, angles = placed.scales(), {}, numbered("phi", placed.leading[PHI])
            if name != "met" and met is not None:
                context["met"] = log_scale(met[PT, 0])
                sizes, angles = {"met": met[PT, 0]}, {"met": met[PHI, 0]} | angles
            pt = tape.step("pt", Interval(low or 0.0, high), context, sizes)
            context = context | {"log_pt": log_scale(pt), **bearings({"origin": origin}, 0.0)}
            phi = tape.step("phi", Circle(origin), context, angles)
        objects.values[name][PT, 0], objects.values[name][PHI, 0] = pt, phi
        if self.supports[name]:
            tape.enter(name, 0, label)
            self._fields(tape, objects, placed.scales() | {"own_pt": log_scale(pt)})


class PlainSpace(PhysicalSpace):
    """The VAEs' coordinates: with little context, and so far quicker. ΔR cuts hold by rejection."""

    plain = True


def _quantity(field: str, row: int) -> str:
    """A field's name in its channels. "m" is the mass, and no other field."""
    return "m" if row == MASS else field + "_" * (field == "m")


def _role_groups(resonances: Resonances) -> list[Sequence[int]]:
    """The resonances that are given as roles of jets, smallest first."""
    return sorted((x for x in resonances or () if all(isinstance(k, Integral) for k in x)), key=len)


def _groups(
    objects: Objects, layout: Layout, resonances: Resonances
) -> list[tuple[list[int], float]]:
    groups: list[tuple[list[int], float]] = []
    for roles in _role_groups(resonances):
        members = [slot for slot, role in enumerate(layout.roles) if role in roles]
        if len(members) < 2 or any(members[-1] == other[-1] for other, _ in groups):
            raise ValueError(
                f"the resonance {tuple(roles)} needs two jets, and one that no smaller has"
            )
        p = cartesian(objects.values["jets"][:, members]).sum(1)
        groups.append((members, float(invariant_mass(p).median())))
    return groups


def _pairs(objects: Objects, layout: Layout, declared: Resonances) -> dict[str, float]:
    possible = {
        (own.label(0), own.label(1)): name
        for name, own in layout.schema.lists.items()
        if may_pair(layout, name) and not (objects.count(name) == 1).any()
    }
    if declared is None:
        declared = [group for group, name in possible.items() if name in LEPTONS]
    if unknown := [tuple(group) for group in declared if tuple(group) not in possible]:
        raise ValueError(
            f"unknown resonance {unknown[0]!r}: a resonance is two leptons or photons of which "
            f"every event has two or none; here that allows {list(possible) or 'none'}. "
            "Or it is the numbers of some roles in jets.role"
        )
    names = [name for group, name in possible.items() if group in map(tuple, declared)]
    both = {name: objects.values[name][..., objects.count(name) > 0] for name in names}
    return {k: float(invariant_mass(cartesian(x).sum(1)).median()) for k, x in both.items()}


def _overlapping(objects: Objects, layout: Layout) -> dict[str, float]:
    """The further collections whose pT is mostly that of the earlier objects in some cone."""
    directed = [name for name in layout.schema.lists if layout.has(name, "eta", "phi")]
    found: dict[str, float] = {}
    for number, name in enumerate(directed):
        earlier = [x for x in directed[:number] if x not in found]
        rows = objects.count(name).nonzero()
        if name not in STANDARD and earlier and len(rows):
            some = objects[rows[:: len(rows) // PROBE + 1, 0]]
            own = some.values[name][:, :2]
            others = torch.cat([some.values[x][: TAG + 1] for x in earlier], 1)
            ratios = {r: (cone_sums(own, others, r)[PT] / own[PT])[own[PT] > 0] for r in CONES}
            if ratios[CONES[0]].median() > 0:
                found[name] = min(
                    CONES, key=lambda r: float(ratios[r].log().abs().clamp(max=1).mean())
                )
    return found
