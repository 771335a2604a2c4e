"""Cuts: found at the sharp edges of a sample, and checked on events."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from lhcml.events.kinematics import wrap
from lhcml.events.schema import species
from lhcml.messages import listed
from lhcml.phasespace.layout import ETA, PHI, PT, TAG, Layout
from lhcml.phasespace.objects import Objects, cartesian, invariant_mass

Bounds: TypeAlias = tuple[float | None, float | None]
CutsArgument: TypeAlias = Mapping[str, float | Sequence[float | None] | None]

# The width of a sample's outermost k values over that of the next 3k is 1/3 at a step in the
# density, about 1 where it ramps up from zero, and about 0.7 log k in a tail. Jets cluster in
# rapidity, so their cuts in η and ΔR are half ramp; ramps in pT come from mere ordering.
STEP, STEP_OR_RAMP = 0.6, 1.5
ENERGY_HEADROOM = 1.25


class Quantity(NamedTuple):
    """Something that can be cut on."""

    of: Callable[[Objects], tuple[Tensor, Tensor]]  # its values, and where they exist
    kind: str  # "pt", "dr", "eta", "mass" or "energy", which says where to look for edges
    edge: float = STEP  # how sharp a lower edge in pT or ΔR must be
    implied_by: str = ""  # the cut on all objects, which this one would only repeat


@dataclass(frozen=True)
class Cuts:
    """Lower and upper bounds, by the name of the quantity. Bounds belong to the inside."""

    bounds: dict[str, Bounds]

    @classmethod
    def infer(cls, objects: Objects, layout: Layout, given: CutsArgument | None = None) -> "Cuts":
        """Cuts at the sharp edges of `objects`; `given` sets or, with None, removes any of them.

        The visible energy is always bounded, a little above the most energetic event, so that a
        generator's far tails stay physical.
        """
        known = quantities(layout)
        given = given or {}
        if unknown := [name for name in given if name not in known]:
            raise ValueError(
                f"unknown cut {unknown[0]!r}; these events allow: {listed(list(known), 60)}"
            )
        bounds: dict[str, Bounds] = {}
        for name, quantity in known.items():
            if name in given:
                found = _given_bounds(name, quantity.kind, given[name])
            else:
                values, exists = quantity.of(objects)
                found = _edges(quantity, values[exists].numpy())
                general = bounds.get(quantity.implied_by, (None, None))[0]
                if general and found[0] and found[0] < 1.02 * general:
                    continue
            if found != (None, None):
                bounds[name] = found
        return cls(bounds)

    def __getitem__(self, name: str) -> Bounds:
        return self.bounds.get(name, (None, None))

    def __str__(self) -> str:
        def one(name: str, low: float | None, high: float | None) -> str:
            if low is None or high is None:
                return f"{name} < {high:g}" if low is None else f"{name} > {low:g}"
            return f"{low:g} < {name} < {high:g}"

        return ", ".join(one(name, *bounds) for name, bounds in self.bounds.items()) or "none"

    def passes(self, objects: Objects, layout: Layout) -> Tensor:
        """Which events are finite and inside every cut."""
        objects = objects.trimmed()
        inside = torch.stack([v.sum((0, 1)) for v in objects.values.values()]).sum(0).isfinite()
        for name, quantity in quantities(layout).items():
            if name in self.bounds:
                low, high = self.bounds[name]
                values, exists = quantity.of(objects)
                inside &= ~(exists & (values.clamp(low, high) != values)).any(0)
        return inside


def separation_name(layout: Layout, first: str, second: str) -> str:
    """The name of the ΔR cut between two collections."""
    pair = sorted([first, second], key=list(layout.slots).index)
    return "dr_" + "_".join(species(name).label for name in pair)


def quantities(layout: Layout) -> dict[str, Quantity]:
    """Everything that can be cut on in events of this layout."""
    names = [name for name in layout.schema.lists if layout.has(name)]
    found: dict[str, Quantity] = {}
    for name in names:
        own, label = layout.collections[name], species(name).label
        found[f"pt_{label}"] = Quantity(partial(_coordinate, name, PT), "pt")
        found[f"pt_{own.label(0)}"] = Quantity(
            partial(_leading_pt, name), "pt", STEP, f"pt_{label}"
        )
        if layout.has(name, "eta"):
            found[f"eta_{label}"] = Quantity(partial(_coordinate, name, ETA), "eta")
            if name == "jets" and name in layout.tagged:
                found["eta_btag"] = Quantity(_tagged_eta, "eta")
        if may_pair(layout, name):
            found[f"m_{label * 2}"] = Quantity(partial(_pair, name, True), "mass")
            found[f"pt_{label * 2}"] = Quantity(partial(_pair, name, False), "pt")
    directed = [name for name in names if layout.has(name, "eta", "phi")]
    for a, b in itertools.combinations_with_replacement(directed, 2):
        if a != b or layout.slots[a] > 1:
            edge = STEP if species(b).mass is not None else STEP_OR_RAMP
            found[separation_name(layout, a, b)] = Quantity(partial(_separations, a, b), "dr", edge)
    if layout.has("met") and layout.has("jets") and layout.slots["jets"] > 1:
        found["ht"] = Quantity(_ht, "pt", STEP, "pt_j")
    for name in (name for name in layout.kinematics if layout.collections[name].single):
        found[f"pt_{species(name).label}"] = Quantity(partial(_coordinate, name, PT), "pt")
    if names:
        found["energy"] = Quantity(partial(_energy, names), "energy")
    return found


def may_pair(layout: Layout, name: str) -> bool:
    """Whether the fullest events have two of these objects, of known mass and direction."""
    return (
        species(name).mass is not None
        and layout.has(name, "eta", "phi")
        and layout.slots[name] == 2
    )


def _coordinate(name: str, row: int, objects: Objects) -> tuple[Tensor, Tensor]:
    return objects.values[name][row], objects.present(name)


def _leading_pt(name: str, objects: Objects) -> tuple[Tensor, Tensor]:
    return objects.values[name][PT].amax(0, keepdim=True), objects.present(name)[:1]


def _tagged_eta(objects: Objects) -> tuple[Tensor, Tensor]:
    return objects.values["jets"][ETA], objects.values["jets"][TAG] > 0


def _ht(objects: Objects) -> tuple[Tensor, Tensor]:
    return objects.values["jets"][PT].sum(0, keepdim=True), objects.present("jets")[:1]


def _pair(name: str, mass: bool, objects: Objects) -> tuple[Tensor, Tensor]:
    p = cartesian(objects.values[name]).sum(1, keepdim=True)
    return invariant_mass(p) if mass else p[1:3].norm(dim=0), objects.present(name)[1:]


def _separations(first: str, second: str, objects: Objects) -> tuple[Tensor, Tensor]:
    """The smallest ΔR in each event, which alone decides the cut."""
    a, b = objects.values[first], objects.values[second]
    has_a, has_b = objects.present(first), objects.present(second)
    nearest = torch.full_like(a[PT, :1], math.inf)
    for i in range(first == second, a.shape[1]):
        others = slice(i if first == second else None)
        squared = (a[ETA, i] - b[ETA, others]) ** 2 + wrap(a[PHI, i] - b[PHI, others]) ** 2
        squared = squared.masked_fill(~(has_a[i] & has_b[others]), math.inf)
        nearest = nearest.minimum(squared.amin(0))
    return nearest.sqrt(), nearest.isfinite()


def _energy(names: list[str], objects: Objects) -> tuple[Tensor, Tensor]:
    energy = torch.cat([cartesian(objects.values[name])[0] for name in names]).sum(0, keepdim=True)
    return energy, torch.ones_like(energy, dtype=torch.bool)


def _given_bounds(name: str, kind: str, value: float | Sequence[float | None] | None) -> Bounds:
    if value is None:
        return None, None
    if not isinstance(value, Sequence):
        value = {"eta": (-value, value), "energy": (None, value)}.get(kind, (value, None))
    if len(value) != 2 or isinstance(value, str):
        raise ValueError(f"cut {name!r} must be a number, (low, high) or None, not {value!r}")
    low, high = (None if v is None or math.isinf(v) else float(v) for v in value)
    if low is not None and high is not None and not low < high:
        raise ValueError(f"cut {name!r} leaves nothing: {low:g} is not below {high:g}")
    return low, high


def _edges(quantity: Quantity, values: np.ndarray) -> Bounds:
    if quantity.kind == "energy":
        return None, float(f"{ENERGY_HEADROOM * values.max():.2g}")
    if quantity.kind in ("pt", "dr"):
        return lower_edge(values, quantity.edge, positive=True), None
    ends = [
        lower_edge(values, STEP_OR_RAMP, positive=quantity.kind == "mass"),
        lower_edge(-values, STEP_OR_RAMP),
    ]
    # Both ends together show an edge in |η| that each alone may be too thin for.
    if quantity.kind == "eta" and (both := lower_edge(-abs(values), STEP_OR_RAMP, finest=15)):
        ends = [both if end is None or end < 0.98 * both else end for end in ends]
    return ends[0], None if ends[1] is None else -ends[1]


def lower_edge(
    values: np.ndarray, limit: float, positive: bool = False, finest: int = 50
) -> float | None:
    """A round number just below the values, if their density ends in a step.

    The test runs at several scales: the coarse ones see an edge through a few stragglers, and the
    finest one an edge far out in a tail.
    """
    values = np.sort(values)
    if len(values) < 200 or values[0] == values[-1]:
        return None
    for k in np.minimum([50, finest, max(50, len(values) // 100), len(values)], len(values) // 20):
        first, near, far = values[0], values[k], values[4 * k]
        if near - first < min(limit, 0.4 * math.log(k)) * (far - near) and not (
            positive and first <= near - first
        ):
            reach = 10 * (near - first) / k
            magnitude = math.floor(math.log10(max(abs(first), 1e-9)))
            for decimals in range(1 - magnitude, 15):
                edge = math.floor(first * 10.0**decimals + 1e-9) / 10.0**decimals
                if first - edge <= reach:
                    return float(min(edge, first))
    return None
