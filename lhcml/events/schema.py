"""The schema: which collections and fields events have, and what is particular to each.

>>> import awkward as ak
>>> schema = Schema.of(ak.Array([{"Tau": [{"pt": 30.0, "prongs": 3}], "rho": 11.5}]))
>>> schema.collections["Tau"].fields, schema.fields
({'pt': 'float64', 'prongs': 'int64'}, {'rho': 'float64'})
"""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

KINEMATICS = ("pt", "eta", "phi", "mass")
# Identifiers, indices into other collections, weights and a sample's normalisation.
BOOKKEEPING = re.compile(
    r"(orig)?(run|event|evt|lumi(nosity)?_?(block|section)?|ls|bunch_?crossing|entry|row|index)"
    r"[_.]?(id|no|nr|num|number)?|(mc_?)?channel_?number|dsid|process(_?id)?|replica|barcode"
    r"|fUniqueID|fBits|.*(?-i:Idx|_idx|Index|_index).*|.*(weight|wgt|scale_?factor).*"
    r"|x_?sec(tion)?|cross_?section|filteff|kfac|num_events",
    re.IGNORECASE,
)


class Species(NamedTuple):
    """What is particular to the objects of one collection."""

    label: str  # in the names of channels, cuts and observables: pt_j1, dr_l_j
    prefix: str  # of its branches in a written file
    mass: float | None = None  # where all objects have the same
    tag: str | None = None  # the field that tells two sorts of them apart


STANDARD = {
    "muons": Species("l", "Muon", 0.1056583755, "charge"),
    "electrons": Species("e", "Electron", 0.00051099895, "charge"),
    "photons": Species("a", "Photon", 0.0),
    "jets": Species("j", "Jet", None, "btag"),
    "met": Species("met", "MET"),
}
LEPTONS = ("muons", "electrons")
_TAKEN = re.compile(r"([leaj])(\1|\d*)|all")  # by standard objects, their pairs and their sum


def species(name: str) -> Species:
    """A collection's row of STANDARD. Any other goes by its name, with "_" if that is taken."""
    return STANDARD.get(name) or Species(name + "_" * bool(_TAKEN.fullmatch(name)), name)


@dataclass(frozen=True)
class Collection:
    """Objects with numeric fields: a list in each event or, if `single`, one record."""

    name: str
    fields: dict[str, str]  # each with its NumPy type
    single: bool = False

    @property
    def species(self) -> Species:
        """Its label, branch prefix, mass and tag."""
        return species(self.name)

    @property
    def kinematics(self) -> tuple[str, ...]:
        """Those of pt, eta, phi and mass that it has; none without a pT."""
        return tuple(x for x in KINEMATICS if x in self.fields and "pt" in self.fields)

    def label(self, rank: int) -> str:
        """One object's name, counted from 0: "j2", "FatJet1", "AK8_1" or "met"."""
        label = self.species.label
        return label if self.single else f"{label}{'_' * label[-1].isdigit()}{rank + 1}"


class Column(NamedTuple):
    """A field of a collection's objects or, with no collection, of the event."""

    collection: str | None
    field: str

    def __str__(self) -> str:
        return self.field if self.collection is None else f"{self.collection}.{self.field}"

    def of(self, events: ak.Array) -> ak.Array:
        """Its values: one an event, or a list for each."""
        return (events if self.collection is None else events[self.collection])[self.field]


@dataclass(frozen=True)
class Schema:
    """The numeric fields of events, with their types. The standard collections come first."""

    collections: dict[str, Collection]
    fields: dict[str, str]  # one number an event, the weight included

    @classmethod
    def of(cls, events: ak.Array) -> "Schema":
        """Infer it from the events' type alone. `other_columns` lists what it cannot hold."""
        found: dict[str | None, dict[str, str]] = {}
        for column, kind in _columns(events):
            if isinstance(kind, ak.types.NumpyType) and np.dtype(kind.primitive).kind in "biuf":
                found.setdefault(column.collection, {})[column.field] = kind.primitive
        names = [x for x in dict.fromkeys([*STANDARD, *found]) if x is not None and x in found]
        return cls(
            {name: Collection(name, found[name], events[name].ndim == 1) for name in names},
            found.get(None, {}),
        )

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "Schema":
        """The inverse of `dataclasses.asdict`."""
        collections = {name: Collection(**x) for name, x in state["collections"].items()}
        return cls(collections, state["fields"])

    @property
    def lists(self) -> dict[str, Collection]:
        """The collections of which an event may have any number of objects."""
        return {name: x for name, x in self.collections.items() if not x.single}

    def columns(self) -> dict[Column, str]:
        """Every field with its type: the objects', then the event's."""
        owners = [*((name, x.fields) for name, x in self.collections.items()), (None, self.fields)]
        return {Column(k, field): x for k, own in owners for field, x in own.items()}

    def only(self, columns: Container[Column]) -> "Schema":
        """The part that holds these fields."""

        def kept(owner: str | None, fields: dict[str, str]) -> dict[str, str]:
            return {name: x for name, x in fields.items() if Column(owner, name) in columns}

        parts = (Collection(k, kept(k, x.fields), x.single) for k, x in self.collections.items())
        return Schema({x.name: x for x in parts if x.fields}, kept(None, self.fields))


def other_columns(events: ak.Array) -> dict[Column, str]:
    """The fields that are no single number for an object or event, each with what it is."""
    numeric = Schema.of(events).columns()
    return {
        column: "text" if "string" in str(kind) else "a list" if "*" in str(kind) else str(kind)
        for column, kind in _columns(events)
        if column not in numeric
    }


def bookkeeping(events: ak.Array) -> list[Column]:
    """The numeric fields that describe no physics, and that nothing learns or compares.

    They have a name as in BOOKKEEPING, or they number the events: integers that never repeat.
    """

    def numbers(column: Column, dtype: str) -> bool:
        if column.collection is not None or np.dtype(dtype).kind not in "iu" or len(events) < 20:
            return False
        some = np.asarray(ak.fill_none(column.of(events)[:5000], 0))
        return len(np.unique(some)) == len(some)

    return [
        column
        for column, dtype in Schema.of(events).columns().items()
        if BOOKKEEPING.fullmatch(column.field) or numbers(column, dtype)
    ]


def _required(kind: Any) -> Any:
    return kind.content if isinstance(kind, ak.types.OptionType) else kind


def _columns(events: ak.Array) -> Iterator[tuple[Column, Any]]:
    """Each field, and the type of one object's or event's value in it."""
    event = _required(events.type.content)
    for name, kind in zip(event.fields, map(_required, event.contents), strict=True):
        is_list = isinstance(kind, ak.types.ListType | ak.types.RegularType)
        inner = _required(kind.content) if is_list else kind
        if isinstance(inner, ak.types.RecordType) and inner.fields:
            for field, own in zip(inner.fields, inner.contents, strict=True):
                yield Column(name, field), _required(own)
        else:
            yield Column(None, name), kind
