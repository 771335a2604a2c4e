"""Observables by name, as one number an event.

It is NaN where the event lacks the objects, and ∞ where a field's own value is NaN or infinite.
"""

import itertools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import awkward as ak
import numpy as np

from lhcml.evaluation.sample import Sample, Slot
from lhcml.events.kinematics import energy, wrap
from lhcml.events.record import Events
from lhcml.events.schema import LEPTONS, STANDARD, Collection, species
from lhcml.phasespace.layout import roles_of

# So many leading objects of a collection have observables of their own: for their kinematics, for
# their further fields and, outside the standard collections, for their relation to other objects.
KINEMATIC_RANKS, FIELD_RANKS, RELATED_RANKS = 8, 4, 2
# Parton-level events balance exactly, and must agree whatever their rounding errors.
DECIMALS = 4
Function: TypeAlias = Callable[[Events], Any]
Compute: TypeAlias = Callable[[Sample], Any]
Named: TypeAlias = tuple[str, "Observable"]
JET, MET = Slot("jets"), Slot("met")
_SYMBOLS = {"muons": r"\mu", "electrons": "e", "photons": r"\gamma", "jets": "j"}
_QUANTITIES = {  # each one's name, symbol and unit
    "pt": ("pt_%s", "p_{T,%s}", "GeV"),
    "eta": ("eta_%s", r"\eta_{%s}", ""),
    "phi": ("phi_%s", r"\phi_{%s}", ""),
    "mass": ("m_%s", "m_{%s}", "GeV"),
    "pair mass": ("m_%s", "m_{%s}", "GeV"),
    "total mass": ("m_%s", "m_{%s}", "GeV"),
    "rapidity": ("y_%s", "y_{%s}", ""),
    "energy": ("e_%s", "E_{%s}", "GeV"),
    "dr": ("dr_%s", r"\Delta R_{%s}", ""),
    "dphi": ("dphi_%s", r"\Delta\phi_{%s}", ""),
    "pt ratio": ("ptratio_%s", "%s", ""),
    "count": ("n_%s", r"N_\mathrm{%s}", ""),
    "pt sum": ("%s", "%s", "GeV"),
}


@dataclass(frozen=True)
class Observable:
    """How to compute a quantity, and what it is.

    Attributes:
        compute: gives a sample's values.
        symbol: in mathtext. There is none where a user's text is part of the name.
        unit: "GeV" or "".
        quantity: such as "pt" or "dr"; "field" for a further field, "function" for a user's own.
        objects: those that it describes, unless it is of a whole collection or system.
    """

    compute: Callable[[Sample], np.ndarray]
    symbol: str | None = None
    unit: str = ""
    quantity: str = "function"
    objects: tuple[Slot, ...] = ()


def _named(quantity: str, label: str, symbol: str | None, compute: Compute, *of: Slot) -> Named:
    def rounded(sample: Sample) -> np.ndarray:
        with np.errstate(all="ignore"):  # for absent objects, and an η of -999
            x, least = np.asarray(compute(sample), np.float64), 10.0**-DECIMALS
        if quantity in ("phi", "dphi"):
            x = wrap(x - least) + least  # exactly back to back is always +π
        return np.where(np.abs(x) > 1e30, np.inf, x).round(DECIMALS)

    name, form, unit = _QUANTITIES[quantity]
    return name % label, Observable(rounded, symbol and form % symbol, unit, quantity, of)


def _label(slot: Slot, collection: Collection) -> str:
    return f"{collection.species.label}_rest" if slot.rest else collection.label(slot.rank)


def _symbol(slot: Slot) -> str | None:
    if slot.collection not in _SYMBOLS:
        return r"\mathrm{miss}" if slot == MET else None
    return _SYMBOLS[slot.collection] + (r",\mathrm{rest}" if slot.rest else f" {slot.rank + 1}")


def _column(slot: Slot, field: str, sample: Sample) -> np.ndarray:
    return sample.column(slot, field)


def _dphi(a: Slot, b: Slot, sample: Sample) -> np.ndarray:
    return wrap(sample.column(a, "phi") - sample.column(b, "phi"))


def _dr(a: Slot, b: Slot, sample: Sample) -> np.ndarray:
    return np.sqrt(
        _dphi(a, b, sample) ** 2 + (sample.column(a, "eta") - sample.column(b, "eta")) ** 2
    )


def _to_nearest(slot: Slot, name: str, quantity: str, sample: Sample) -> np.ndarray:
    """An object's ΔR to the nearest one of a collection, or its pT over that one's."""
    eta, phi = (
        np.repeat(sample.column(slot, x), sample.count(name)) - sample.flat(name, x)
        for x in ("eta", "phi")
    )
    distance = np.sqrt(eta**2 + wrap(phi) ** 2)
    index = sample.least(name, distance)
    if quantity == "dr":
        return np.append(distance, np.nan)[index]
    return sample.column(slot, "pt") / sample.take(name, "pt", index).clip(10.0**-DECIMALS)


def _of_system(names: tuple[str, ...], members: Any, quantity: str, sample: Sample) -> Any:
    return getattr(sample.system(names, members), quantity)


def _leading_two(sample: Sample, name: str) -> np.ndarray:
    chosen = np.zeros(sample.count(name).sum() + 1, bool)
    chosen[[sample.index(Slot(name, rank)) for rank in range(2)]] = True
    return chosen[:-1]


def _of_pair(name: str, quantity: str, sample: Sample) -> np.ndarray:
    values = _of_system((name,), _leading_two, quantity, sample)
    return np.where(sample.count(name) > 1, values, np.nan)


def _in_roles(roles: Sequence[int], sample: Sample, name: str) -> np.ndarray:
    return np.isin(sample.flat(name, "role"), roles)


def _sum(names: Sequence[str], field: str, sample: Sample) -> Any:
    return sum(sample.sum(name, sample.flat(name, field)) for name in names)


def _balance(names: tuple[str, ...], sample: Sample) -> np.ndarray:
    total, pt, phi = sample.system(names), sample.column(MET, "pt"), sample.column(MET, "phi")
    return np.hypot(total.px + pt * np.cos(phi), total.py + pt * np.sin(phi))


def _leading_energy(sample: Sample) -> np.ndarray:
    pt, eta, mass = (sample.column(JET, field) for field in ("pt", "eta", "mass"))
    return energy(pt, pt * np.sinh(eta), mass)


def _leading_tagged(field: str, sample: Sample) -> np.ndarray:
    softness = np.where(sample.flat("jets", "btag") > 0, -sample.flat("jets", "pt"), np.inf)
    return sample.take("jets", field, sample.least("jets", softness))


class _Catalogue:
    """The observables that a reference's objects and fields allow, by kind."""

    def __init__(self, reference: Sample) -> None:
        self.reference, self.schema = reference, reference.schema
        self.most = {
            name: 1 if x.single else int(reference.count(name).max())
            for name, x in self.schema.collections.items()
        }

    def having(self, *fields: str, among: Container[str] | None = None) -> tuple[str, ...]:
        """The collections that have objects, and these fields."""
        return tuple(
            name
            for name, x in self.schema.collections.items()
            if self.most[name] and {*fields} <= {*x.fields} and (among is None or name in among)
        )

    def slots(self, names: Sequence[str], ranks: int) -> list[Slot]:
        """The leading objects of these collections."""
        return [Slot(name, rank) for name in names for rank in range(min(self.most[name], ranks))]

    def label(self, *slots: Slot) -> str:
        """Such as j1_j2."""
        return "_".join(_label(x, self.schema.collections[str(x.collection)]) for x in slots)

    def of(self, quantity: str, compute: Compute, *slots: Slot) -> Named:
        """An observable of these objects."""
        symbols = list(filter(None, map(_symbol, slots)))
        symbol = ",".join(symbols) if len(symbols) == len(slots) else None
        return _named(quantity, self.label(*slots), symbol, compute, *slots)

    def pairs(self) -> Iterator[Named]:
        """Those of the two leading leptons of a flavour."""
        for name in self.having("pt", "eta", "phi", among=LEPTONS):
            label, symbol = species(name).label * 2, " ".join([_SYMBOLS[name]] * 2)
            for quantity, own in (("pair mass", "mass"), ("pt", "pt"), ("rapidity", "rapidity")):
                if self.most[name] > 1:
                    yield _named(quantity, label, symbol, partial(_of_pair, name, own))

    def fields(self, kinematic: bool) -> Iterator[Named]:
        """Either the objects' kinematics, or all other fields."""
        ranks = KINEMATIC_RANKS if kinematic else FIELD_RANKS
        for name, collection in self.schema.collections.items():
            fields = [x for x in collection.fields if x not in collection.kinematics]
            rest = [Slot(name, ranks, True)] * (self.most[name] > ranks)
            for slot in self.slots([name], ranks) + rest:
                for field in collection.kinematics if kinematic else fields:
                    compute = partial(_column, slot, field)
                    if not kinematic:
                        observable = Observable(compute, None, "", "field", (slot,))
                        yield f"{field}_{self.label(slot)}", observable
                    elif field != "mass" or collection.species.mass is None:
                        yield self.of(field, compute, slot)
        for field in () if kinematic else self.schema.fields:
            yield field, Observable(partial(_column, Slot(None), field), quantity="field")

    def angles(self, slots: Sequence[Slot]) -> Iterator[Named]:
        """ΔR between any two of these, and Δφ from the first and from a collection's first."""
        absent = {slot: self.reference.index(slot) < 0 for slot in slots}
        for a, b in itertools.combinations(slots, 2):
            if not (absent[a] | absent[b]).all():
                if {a.collection, b.collection} <= {*self.having("eta")}:
                    yield self.of("dr", partial(_dr, a, b), a, b)
                if a.rank == 0 and a.collection in (slots[0].collection, b.collection):
                    yield self.of("dphi", partial(_dphi, a, b), a, b)

    def relations(self) -> Iterator[Named]:
        """Those of further collections, whose objects may be the standard ones over again."""
        directed = self.having("eta", "phi", among=self.schema.lists)
        partners = [name for name in directed if name in STANDARD] or directed[:1]
        for name in (name for name in self.having() if name not in STANDARD):
            slots = self.slots([name], RELATED_RANKS)
            if name in self.having("pt") and self.most[name] > 1:
                yield _named("pt sum", f"ht_{name}", None, partial(_sum, [name], "pt"))
            if name in self.having("phi"):
                yield from self.angles(slots)
                if self.having("phi", among=["met"]):
                    yield self.of("dphi", partial(_dphi, slots[0], MET), slots[0], MET)
            for slot, other in itertools.product(slots, partners):
                if name != other and name in self.having("eta", "phi"):
                    label = f"{self.label(slot)}_{species(other).label}"
                    for quantity in ["dr"] + ["pt ratio"] * ({name, other} <= {*self.having("pt")}):
                        compute = partial(_to_nearest, slot, other, quantity)
                        yield _named(quantity, label, None, compute, slot)

    def missing_momentum(self, system: tuple[str, ...]) -> Iterator[Named]:
        """Its balance with the `system`'s collections, and their scalar sums."""
        if not self.having("pt", among=["met"]):
            return
        if system and self.having("phi", among=["met"]):
            symbol = r"|\vec{p}_{T,\mathrm{all}} + \vec{p}_T^\mathrm{\,miss}|"
            yield _named("pt sum", "balance_met", symbol, partial(_balance, system))
            if "jets" in system:
                yield self.of("dphi", partial(_dphi, JET, MET), JET, MET)
        if system:
            yield _named("pt sum", "st", "S_T", partial(_sum, system, "pt"))
        if "jets" in system:
            yield _named("pt sum", "ht", "H_T", partial(_sum, ["jets"], "pt"))
            if "jets" in self.having("eta", "mass"):
                yield self.of("energy", _leading_energy, JET)

    def jets(self) -> Iterator[Named]:
        """The b-tagged ones, and groups of roles such as a W and a top."""
        if "jets" in self.having("btag"):
            yield _named("count", "btags", "b", lambda s: s.sum("jets", s.flat("jets", "btag") > 0))
            for field in ("pt", "eta"):
                if "jets" in self.having("pt", field):
                    yield _named(field, "btag1", "b 1", partial(_leading_tagged, field))
        whole = "jets" in self.having("role", "pt", "eta", "phi")
        roles = roles_of(self.reference.events) if whole else []
        for role in sorted({role for role in roles if roles.count(role) > 1}):
            for group in sorted({tuple(sorted({role, other})) for other in roles}, key=len):
                label, members = "_".join(map(str, group)), partial(_in_roles, group)
                symbol = r"\mathrm{roles}\ " + ",".join(map(str, group))
                for quantity in ("mass", "pt"):
                    compute = partial(_of_system, ("jets",), members, quantity)
                    yield _named(quantity, f"role_{label}", symbol, compute)


def standard(samples: Sequence[Sample]) -> dict[str, Observable]:
    """The observables of some samples with one schema, of which the first is the reference."""
    each, lists = _Catalogue(samples[0]), samples[0].schema.lists
    # Only the standard collections are sure not to overlap, so only they add up.
    apart = lists.keys() & STANDARD.keys()
    system = each.having("pt", "phi", among=apart)
    found = [*each.pairs(), *each.fields(kinematic=True)]
    found += each.angles(each.slots(each.having("phi", among=apart), KINEMATIC_RANKS))
    for name in lists:
        if any((x.count(name) != samples[0].count(name)[0]).any() for x in samples):
            symbol = name if name in STANDARD else None
            found.append(_named("count", name, symbol, partial(Sample.count, name=name)))
    found += [*each.missing_momentum(system), *each.jets()]
    for quantity, own, needs in (("pt", "pt", "phi"), ("total mass", "mass", "eta")):
        if system and system == each.having(needs, among=system):
            compute = partial(_of_system, system, None, own)
            found.append(_named(quantity, "all", r"\mathrm{all}", compute))
    observables: dict[str, Observable] = {}
    for name, observable in (*found, *each.relations(), *each.fields(kinematic=False)):
        observables[unused(name, observables)] = observable
    return observables


def unused(name: str, taken: Container[str]) -> str:
    """The name, with as many trailing underscores as make it a new one."""
    return unused(f"{name}_", taken) if name in taken else name


def custom(name: str, function: Function) -> Observable:
    """A user's function of the events, which may give None where it does not apply."""

    def compute(sample: Sample) -> np.ndarray:
        values = ak.Array(function(sample.events))
        shaped = values.ndim == 1 and len(values) == len(sample) and not values.fields
        if not shaped or "string" in str(values.type):
            raise ValueError(
                f"the observable {name!r} must give one number an event, not {values.type}"
            )
        column = np.asarray(ak.fill_none(values, np.nan), np.float64)
        return np.where(np.isfinite(column), column, np.nan)

    return Observable(compute)


def matrix(
    sample: Sample, observables: Mapping[str, Observable], names: Sequence[str] | None = None
) -> np.ndarray:
    """(events, observables), in float32."""
    x = np.empty((len(names or observables), len(sample)), np.float32)
    for row, name in zip(x, names or observables, strict=True):
        row[:] = observables[name].compute(sample)
    return x.T
