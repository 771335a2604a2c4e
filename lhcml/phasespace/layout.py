"""What a model holds of events: which fields, and how many objects of each collection."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import awkward as ak
import numpy as np

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.events.schema import (
    KINEMATICS,
    LEPTONS,
    Collection,
    Column,
    Schema,
    bookkeeping,
    other_columns,
    species,
)
from lhcml.messages import listed

PT, ETA, PHI, MASS, TAG = range(5)  # an object's first rows; its other fields follow
EVENT = ""  # the event's own fields go by this name, as a record without kinematics
ROLE = Column("jets", "role")
FARTHEST_ETA = 50.0


@dataclass(frozen=True)
class Layout:
    """A schema, with a slot for each object that an event may have.

    Attributes:
        schema: the fields that are held.
        slots: the most objects of each collection.
        kinematics: for each collection, those of pt, eta, phi and mass that place its objects.
        tagged: the collections with a b tag, or a charge of ±1.
        roles: the `jets.role` of the first slots, where all events have the same.
    """

    schema: Schema
    slots: dict[str, int]
    kinematics: dict[str, list[str]]
    tagged: list[str]
    roles: list[int] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, events: Events, fields: Sequence[str] | None = None) -> "Layout":
        """The smallest layout that holds the events, or the `chosen` fields of them."""
        schema = Schema.of(events).only(chosen(events, fields))
        slots = {
            name: 1 if own.single else int(record.count(events, name).max())
            for name, own in schema.collections.items()
        } | ({EVENT: 1} if schema.fields else {})
        kinematics = {name: _kinematics(events, own) for name, own in schema.collections.items()}
        tagged = [
            name
            for name, own in schema.lists.items()
            if (tag := own.species.tag) in own.fields and kinematics[name]
            if ak.all((events[name][tag] == 1) | (events[name][tag] == -(name in LEPTONS)))
        ]
        return cls(schema, slots, {name: x for name, x in kinematics.items() if x}, tagged)

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "Layout":
        """The inverse of `dataclasses.asdict`."""
        return dataclasses.replace(cls(**state), schema=Schema.from_json(state["schema"]))

    def four_vectors(self, names: Sequence[str], tagged: Sequence[str]) -> "Layout":
        """The part that holds only some collections' kinematics and tags."""
        kinematics = {name: own for name, own in self.kinematics.items() if name in names}
        tags = [name for name in self.tagged if name in tagged]
        columns = [Column(name, field) for name, own in kinematics.items() for field in own]
        columns += [Column(name, str(species(name).tag)) for name in tags]
        slots = {name: self.slots[name] for name in kinematics}
        return Layout(self.schema.only(columns), slots, kinematics, tags)

    @cached_property
    def collections(self) -> dict[str, Collection]:
        """The schema's collections, and the event's own fields."""
        every = {**self.schema.collections, EVENT: Collection(EVENT, self.schema.fields, True)}
        return {name: every[name] for name in self.slots}

    @cached_property
    def rows(self) -> dict[str, dict[str, int]]:
        """Each field's row in its collection's tensor."""
        found = {}
        for name, own in self.collections.items():
            first = {field: KINEMATICS.index(field) for field in self.kinematics.get(name, ())}
            first |= {str(own.species.tag): TAG} if name in self.tagged else {}
            rest = [
                x for x in own.fields if x not in first and not (self.roles and (name, x) == ROLE)
            ]
            found[name] = first | {field: row for row, field in enumerate(rest, TAG + 1)}
        return found

    def further(self, name: str) -> dict[str, int]:
        """The rows of a collection's fields beyond its kinematics and tag."""
        return {field: row for field, row in self.rows[name].items() if row > TAG}

    def shape(self, name: str) -> tuple[int, int]:
        """A collection's rows and slots."""
        return TAG + 1 + len(self.further(name)), self.slots[name]

    def events_in(self, values: int, most: int) -> int:
        """How many padded events hold about so many values."""
        size = sum(rows * slots for rows, slots in map(self.shape, self.slots))
        return int(np.clip(values // max(size, 1), 256, most))

    def has(self, name: str, *fields: str) -> bool:
        """Whether some event has such an object, placed by all of these fields."""
        return bool(self.slots.get(name)) and {"pt", *fields} <= {*self.kinematics.get(name, ())}

    def follows(self, name: str, rank: int) -> bool:
        """Whether a slot's pT lies below that of the slot before."""
        roles = [*self.roles, *[0] * (rank + 1)] if name == "jets" else [0] * (rank + 1)
        return rank > 0 and roles[rank] == roles[rank - 1]

    def left_out(self, events: Events, fields: Sequence[str] | None = None) -> list[str]:
        """The events' fields that are not held, but for their weight and what `fields` omits."""
        held = self.schema.columns()
        every = [*Schema.of(events).columns(), *other_columns(events)]
        asked = every if fields is None else chosen(events, fields)
        return [str(x) for x in asked if x not in held and str(x) != "weight"]


def chosen(events: Events, fields: Sequence[str] | None) -> list[Column]:
    """The columns that `fields=` asks for; by default all numbers but the bookkeeping.

    A name is a collection, a field as in "jets.btag" or "Jet_btag", or a pattern of fields. Objects
    keep their four-vectors, tags and roles, unless some of their kinematics are named in full.
    Once those or a collection are, the collections without any chosen field are dropped.
    """
    schema, skipped, other = Schema.of(events), bookkeeping(events), other_columns(events)
    usual = [column for column in schema.columns() if column not in skipped]
    if fields is None:
        return usual

    def names(column: Column) -> list[str]:
        prefix = species(column.collection).prefix if column.collection else None
        return [str(column), f"{prefix}_{column.field}"] if prefix else [column.field]

    named: set[Column] = set()
    exact = set()
    for name in map(str, fields):
        if bad := [column for column in other if name in names(column)]:
            raise ValueError(f"'{bad[0]}' is {other[bad[0]]}, and only numbers can be generated")
        found = [x for x in schema.columns() if name in names(x) and name != "weight"]
        exact |= {x.collection for x in found if x.collection and x.field in KINEMATICS}
        whole = [k for k in schema.collections if name in (k, species(k).prefix)]
        exact.update(whole)
        found += [
            x for x in usual if x.collection in whole or any(fnmatchcase(y, name) for y in names(x))
        ]
        if not found:
            known = listed([*schema.collections, *map(str, usual)], 40)
            raise ValueError(f"unknown field {name!r}; there are {known}")
        named.update(found)
    for name, own in schema.collections.items():
        if name not in exact and (not exact or any(x.collection == name for x in named)):
            named.update(Column(name, str(x)) for x in (*own.kinematics, own.species.tag))
            named.update([ROLE] * (name == "jets"))
    return [column for column in schema.columns() if column in named]


def padding(events: Events, own: Collection) -> dict[str, ak.Array]:
    """By kinematic field, the values that no object can have."""
    found: dict[str, ak.Array] = {}
    for field in (field for field in own.kinematics if field != "mass"):
        x = events[own.name][field]
        bad = abs(x) > FARTHEST_ETA if field != "pt" else x < 0 if own.single else x <= 0
        found |= {field: ak.ravel(x[bad])} if ak.any(bad) else {}
    return found


def _kinematics(events: Events, own: Collection) -> list[str]:
    """The fields that place a collection's objects. With padding among them, none does.

    A mass with a sentinel, such as -1 or -999, is a field like any other.
    """
    fields = [x for x in own.kinematics if not own.single or x in ("pt", "phi")]
    if "mass" in fields and ak.any((mass := events[own.name]["mass"])[mass <= -1] % 1 == 0):
        fields.remove("mass")
    return [] if padding(events, own) or (own.single and "phi" not in fields) else fields


def roles_of(events: Events) -> list[int]:
    """The values of `jets.role` but 0, once for each jet, if every event has the same."""
    if "jets" not in events.fields or "role" not in events.jets.fields:
        return []
    assigned = events.jets.role[events.jets.role != 0]
    counts, flat = np.asarray(ak.num(assigned)), np.asarray(ak.flatten(ak.sort(assigned)))
    if flat.dtype.kind not in "iu" or (counts != counts[0]).any():
        return []
    table = flat.reshape(len(counts), counts[0])
    return table[0].tolist() if (table == table[0]).all() else []
