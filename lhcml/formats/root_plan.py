"""Building events from a tree's branches, once it is known which holds what."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import awkward as ak
import numpy as np

from lhcml.events import record
from lhcml.events.record import COLLECTIONS, LEPTON_MASS, Events

KNOWN_MASS = {**LEPTON_MASS, "photons": 0.0, "leptons": 0.0}
LEPTON_TYPE = {"muons": 13, "electrons": 11}
OBJECT_FIELDS = ("pt", "eta", "phi", "mass", "px", "py", "pz", "energy", "charge", "btag", "type")
MOST_GEV = 5000  # a typical pT above this points to MeV
IN_GEV = ("pt", "mass", "px", "py", "pz", "energy")


@dataclass
class Plan:
    """Branches by the field that they fill, such as "jets.pt".

    Several branches for one field are one object each or, for "weight", factors. "leptons" are
    split into muons and electrons by their "type".
    """

    sources: dict[str, list[str]]
    carried: dict[str, str] = field(default_factory=dict)  # read as they are
    scale: float = 1.0  # to GeV
    unit_is_known: bool = False
    tag_threshold: float | None = None
    own: bool = False  # a file that we wrote: everything is carried
    unmatched: dict[str, str] = field(default_factory=dict)  # as in `Opened`

    def collections(self) -> list[str]:
        """The collections that have branches."""
        keys = [*self.sources, *(self.carried if self.own else ())]
        return [
            name
            for name in (*COLLECTIONS, "leptons", record.OTHERS)
            if any(key.startswith(f"{name}.") for key in keys)
        ]

    def names(self) -> list[str]:
        """All branches to read."""
        return list(dict.fromkeys(itertools.chain(*self.sources.values(), self.carried.values())))

    def check(self) -> None:
        """Refuse a mapping that does not make whole objects."""
        allowed = [
            f"{name}.{part}" for name in (*COLLECTIONS, "leptons", "met") for part in OBJECT_FIELDS
        ]
        if unknown := [key for key in self.sources if key not in (*allowed, "weight")]:
            raise ValueError(
                f"branches= has the unknown key {unknown[0]!r}; keys are 'weight', or one of "
                f"{', '.join(COLLECTIONS)}, leptons or met, a dot, and one of "
                f"{', '.join(OBJECT_FIELDS)}"
            )
        for name in (*self.collections(), "met"):
            have = {key.partition(".")[2] for key in self.sources if key.startswith(f"{name}.")}
            sets = (
                [{"pt", "phi"}, {"px", "py"}]
                if name == "met"
                else [{"pt", "eta", "phi"}, {"px", "py", "pz"}]
            )
            if have and not any(needed <= have for needed in sets):
                raise ValueError(
                    f"{name} need {' or '.join(map(str, map(sorted, sets)))}; found only "
                    f"{sorted(have)}: pass branches="
                )
            if name == "leptons" and "type" not in have:
                raise ValueError(
                    "its leptons have no type (11 or 13): name their flavour with branches="
                )
            if name == "jets" and not have & {"mass", "energy"}:
                raise ValueError(
                    "its jets have neither a mass nor an energy: name one with branches="
                )

    def events(self, branches: Mapping[str, ak.Array]) -> Events:
        """Events from the branches that `names` lists."""
        fields: dict[str, Any] = {}
        groups = {key: [branches[name] for name in group] for key, group in self.sources.items()}
        carried = {key: branches[name] for key, name in self.carried.items()}
        for name in self.collections():
            fields |= self._collection(name, _take(groups, name), _take(carried, name))
        if met := _take(groups, "met"):
            fields["met"] = self._met({part: _scalars(group[0]) for part, group in met.items()})
        elif self.own and (met := _take(carried, "met")):
            fields["met"] = record.missing_momentum(**met)
        if "weight" in groups:
            fields["weight"] = np.prod([_scalars(factor, 1.0) for factor in groups["weight"]], 0)
        return record.make_events(fields | carried)

    def _collection(
        self, name: str, groups: dict[str, list[ak.Array]], carried: dict[str, ak.Array]
    ) -> dict[str, ak.Array]:
        """One collection or, for "leptons", two."""
        lists = {part: _lists(group) for part, group in groups.items()}
        lists |= {part: _lists([values]) for part, values in carried.items()}
        counts = np.asarray(ak.num(next(iter(lists.values()))))
        for part, values in lists.items():
            if not np.array_equal(np.asarray(ak.num(values)), counts):
                raise ValueError(f"{name}.{part} has another length than the other {name} branches")
        raw = {part: np.asarray(ak.flatten(lists[part])) for part in groups}
        columns = self._objects(name, raw) if raw else {}
        columns |= {part: ak.flatten(lists[part]) for part in carried}
        if name == "leptons":
            return _by_flavour(columns, raw["type"], counts)
        return {name: record.collection(columns, counts)}

    def _met(self, x: dict[str, np.ndarray]) -> ak.Array:
        if "pt" in x and "phi" in x:
            return record.missing_momentum(self.scale * x["pt"], x["phi"])
        return record.missing_momentum(
            self.scale * np.hypot(x["px"], x["py"]), np.arctan2(x["py"], x["px"])
        )

    def _objects(self, name: str, raw: dict[str, np.ndarray]) -> dict[str, Any]:
        x = {
            part: np.multiply(raw[part], self.scale, dtype=np.float64)
            for part in IN_GEV
            if part in raw
        }
        columns: dict[str, Any]
        if {"pt", "eta", "phi"} <= raw.keys():
            columns = {"pt": x["pt"], "eta": np.asarray(raw["eta"], np.float64), "phi": raw["phi"]}
            if "mass" not in x and name not in KNOWN_MASS:
                columns["mass"] = np.sqrt(
                    np.maximum(x["energy"] ** 2 - (x["pt"] * np.cosh(columns["eta"])) ** 2, 0)
                )
        else:
            columns = record.from_cartesian(x.get("energy", 0.0), x["px"], x["py"], x["pz"])
        if (
            not self.unit_is_known
            and len(columns["pt"])
            and np.median(columns["pt"][:1000]) > MOST_GEV
        ):
            raise ValueError(
                f"the pT of its {name} is typically above {MOST_GEV}: pass unit='MeV', or "
                "unit='GeV' if that is so"
            )
        if "mass" in x or name in KNOWN_MASS:
            columns["mass"] = (
                x["mass"] if "mass" in x else np.full(len(columns["pt"]), KNOWN_MASS[name])
            )
        if "charge" in raw and name not in ("jets", "photons"):
            columns["charge"] = raw["charge"].astype(np.int32)
        if "btag" in raw:
            tag = raw["btag"]
            if tag.dtype.kind == "f" and self.tag_threshold is None:
                raise ValueError(
                    "jets.btag must be a flag; read a discriminant with extra=, and cut on it"
                )
            columns["btag"] = (
                tag & 1 == 1 if self.tag_threshold is None else tag > self.tag_threshold
            )
        return columns


def _take(columns: dict[str, Any], collection: str) -> dict[str, Any]:
    """Remove and return one collection's entries, by field."""
    keys = [key for key in columns if key.startswith(f"{collection}.")]
    return {key.partition(".")[2]: columns.pop(key) for key in keys}


def _lists(group: list[ak.Array]) -> ak.Array:
    """One list an event, from branches that hold a list or a single object each."""
    lists = [values if values.ndim > 1 else ak.singletons(values) for values in group]
    return lists[0] if len(lists) == 1 else ak.concatenate(lists, axis=1)


def _scalars(values: ak.Array, absent: float = 0.0) -> np.ndarray:
    """One number an event; Delphes stores them as lists of one."""
    if values.ndim == 1:
        return np.asarray(values, np.float64)
    if ak.any(ak.num(values) > 1):
        raise ValueError(
            "a branch for the weight or the missing momentum holds several numbers an event"
        )
    return np.asarray(record.padded(values, 1, absent)[0])


def _by_flavour(
    columns: dict[str, Any], kind: np.ndarray, counts: np.ndarray
) -> dict[str, ak.Array]:
    kind = np.abs(kind)
    if other := np.setdiff1d(kind, list(LEPTON_TYPE.values())).tolist():
        raise ValueError(f"its leptons have the type {other[0]}, which is neither 11 nor 13")
    event = np.repeat(np.arange(len(counts)), counts)
    fields = {}
    for name, code in LEPTON_TYPE.items():
        mine = {part: values[kind == code] for part, values in columns.items()}
        mine["mass"] = np.full(len(mine["pt"]), LEPTON_MASS[name])
        fields[name] = record.collection(
            mine, np.bincount(event[kind == code], minlength=len(counts))
        )
    return fields
