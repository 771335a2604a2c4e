"""Building events from a tree's branches, once it is known which holds what."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import awkward as ak
import numpy as np

from lhcml.events import record
from lhcml.events.record import COLLECTIONS, LEPTON_MASS, Events

KNOWN_MASS = {**LEPTON_MASS, "photons": 0.0, "leptons": 0.0}
LEPTON_TYPE = {"muons": 13, "electrons": 11}
OBJECT_FIELDS = ("pt", "eta", "phi", "mass", "px", "py", "pz", "energy", "charge", "btag", "type")
IN_GEV = ("pt", "mass", "px", "py", "pz", "energy")
NINES = (999, 9999, 99_999, 999_999, 9_999_999)


def lacking(kind: str, fields: Iterable[str]) -> list[str]:
    """The fewest further fields that would give a momentum."""
    polar, cartesian = ["pt", "phi"], ["px", "py"]
    sets = [polar, cartesian] if kind == "met" else [[*polar, "eta"], [*cartesian, "pz"]]
    have = set(fields)
    return min(([part for part in needed if part not in have] for needed in sets), key=len)


def is_filler(values: np.ndarray) -> np.ndarray:
    """Where a quantity that should be positive holds what trees write for "nothing"."""
    return ~(values > 0) | (values > 1e9) | np.isin(values, NINES)


@dataclass
class Tag:
    """The branches that make `btag`: flags or bit masks, or discriminants with their cuts."""

    branches: list[str]
    cuts: dict[int, float] = field(default_factory=dict)  # by run, in rising order

    @property
    def varies(self) -> bool:
        """Whether the cut depends on the branch `run`."""
        return len(set(self.cuts.values())) > 1

    def passed(self, values: np.ndarray, runs: np.ndarray | None) -> np.ndarray:
        """Which jets are tagged. `runs` has each jet's run, where the cut varies."""
        if not self.cuts:
            return values == 1 if values.dtype.kind in "bf" else (values > 0) & (values & 1 == 1)
        cuts = list(self.cuts.values())
        if runs is None:
            return values > cuts[0]
        return values > np.take(cuts, np.searchsorted(list(self.cuts), runs))


@dataclass
class Plan:
    """Branches by the field that they fill, such as "jets.pt".

    Several branches for one field are one object each or, for "weight", factors. "leptons" are
    split into muons and electrons by their "type". A "count" says how much of an array is filled.
    """

    sources: dict[str, list[str]]
    carried: dict[str, str] = field(default_factory=dict)  # read as they are
    scale: float = 1.0  # to GeV
    # Where the momenta must tell the scale: gives it, with the help of the file's first chunk.
    find_scale: Callable[[Mapping[str, ak.Array]], float] | None = None
    tag: Tag = field(default_factory=lambda: Tag([]))
    flavours: tuple[str, ...] = tuple(LEPTON_TYPE)  # those to take from "leptons"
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
        run = ["run"] if self.tag.varies else []
        groups = (*self.sources.values(), self.carried.values(), run)
        return list(dict.fromkeys(itertools.chain(*groups)))

    def events(self, branches: Mapping[str, ak.Array]) -> Events:
        """Events from the branches that `names` lists, chunk by chunk from the file's start."""
        if self.find_scale:
            self.scale, self.find_scale = self.find_scale(branches), None
        fields: dict[str, Any] = {}
        groups = {key: [branches[name] for name in group] for key, group in self.sources.items()}
        carried = {key: branches[name] for key, name in self.carried.items()}
        runs = np.asarray(branches["run"]) if self.tag.varies else None
        for name in self.collections():
            fields |= self._collection(name, _take(groups, name), _take(carried, name), runs)
        if met := _take(groups, "met"):
            fields["met"] = self._met({part: _scalars(group[0]) for part, group in met.items()})
        elif self.own and (met := _take(carried, "met")):
            fields["met"] = record.missing_momentum(**met)
        if "weight" in groups:
            fields["weight"] = np.prod([_scalars(factor, 1.0) for factor in groups["weight"]], 0)
        return record.make_events(fields | carried)

    def _collection(
        self,
        name: str,
        groups: dict[str, list[ak.Array]],
        carried: dict[str, ak.Array],
        runs: np.ndarray | None,
    ) -> dict[str, ak.Array]:
        """One collection or, for "leptons", one for each flavour."""
        filled = groups.pop("count", None)
        lists = {part: _lists(group) for part, group in groups.items()}
        lists |= {part: _lists([values]) for part, values in carried.items()}
        counts = np.asarray(ak.num(next(iter(lists.values()))))
        for part, values in lists.items():
            if not np.array_equal(np.asarray(ak.num(values)), counts):
                raise ValueError(f"{name}.{part} has another length than the other {name} branches")
        raw = {part: np.asarray(ak.flatten(lists[part])) for part in groups}
        others = {part: ak.flatten(lists[part]) for part in carried}
        if runs is not None and "btag" in raw:
            raw["run"] = np.repeat(runs, counts)
        empty = _padding(raw) if raw else np.zeros(0, bool)
        if filled:
            ends = np.cumsum(counts) - counts + np.asarray(filled[0], np.int64)
            empty |= np.arange(len(empty)) >= np.repeat(ends, counts)
        if empty.any():
            raw = {part: values[~empty] for part, values in raw.items()}
            others = {part: values[~empty] for part, values in others.items()}
            counts = _counts_of(~empty, counts)
        columns = (self._objects(name, raw) if raw else {}) | others
        if name == "leptons":
            return _by_flavour(columns, raw["type"], counts, self.flavours)
        return {name: record.collection(columns, counts)}

    def _met(self, x: dict[str, np.ndarray]) -> ak.Array:
        """The missing momentum; NaN where the tree has a placeholder such as -999."""
        if "pt" in x and "phi" in x:
            pt, phi, unknown = x["pt"], x["phi"], x["pt"] < 0
        else:
            pt, phi = np.hypot(x["px"], x["py"]), np.arctan2(x["py"], x["px"])
            unknown = (x["px"] == x["py"]) & np.isin(np.abs(x["px"]), NINES)
        return record.missing_momentum(np.where(unknown, np.nan, self.scale * pt), phi)

    def _objects(self, name: str, raw: dict[str, np.ndarray]) -> dict[str, Any]:
        x = {
            part: np.multiply(raw[part], self.scale, dtype=np.float64)
            for part in IN_GEV
            if part in raw
        }
        if "mass" not in x and (name in KNOWN_MASS or "energy" not in x):
            x["mass"] = np.full(len(raw["pt" if "pt" in raw else "px"]), KNOWN_MASS.get(name, 0.0))
        columns: dict[str, Any]
        if {"pt", "eta", "phi"} <= raw.keys():
            columns = {"pt": x["pt"], "eta": np.asarray(raw["eta"], np.float64), "phi": raw["phi"]}
            if "mass" not in x:
                columns["mass"] = np.sqrt(
                    np.maximum(x["energy"] ** 2 - (x["pt"] * np.cosh(columns["eta"])) ** 2, 0)
                )
        else:
            columns = record.from_cartesian(x.get("energy", 0.0), x["px"], x["py"], x["pz"])
        if "mass" in x:
            columns["mass"] = x["mass"]
        if "charge" in raw and name not in ("jets", "photons"):
            columns["charge"] = raw["charge"].astype(np.int32)
        if "btag" in raw:
            columns["btag"] = self.tag.passed(raw["btag"], raw.get("run"))
        return columns


def _padding(raw: dict[str, np.ndarray]) -> np.ndarray:
    """Which entries only fill a slot.

    A pT of NaN beside a real direction is damage: it stays, and is refused where it is used.
    """
    if {"pt", "eta", "phi"} <= raw.keys():
        pt, phi = raw["pt"], raw["phi"]
        empty = ~(pt > 0) | (pt == phi)
        if empty.any():
            directed = (np.abs(phi) < 7) & (phi != 0)
            empty &= (pt <= 0) | ~directed
        return empty
    px, py, pz = raw["px"], raw["py"], raw["pz"]
    empty = (px == py) | (np.isnan(px) & np.isnan(py))
    if empty.any():
        empty &= (px == 0) | np.isnan(px) | ((px == pz) & is_filler(px))
    return empty


def _counts_of(kept: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """How many objects of each event a mask over all objects keeps."""
    return np.bincount(np.repeat(np.arange(len(counts)), counts)[kept], minlength=len(counts))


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
    columns: dict[str, Any], kind: np.ndarray, counts: np.ndarray, flavours: Iterable[str]
) -> dict[str, ak.Array]:
    kind = np.abs(kind)
    if other := np.setdiff1d(kind, list(LEPTON_TYPE.values())).tolist():
        raise ValueError(
            f"its leptons have the type {other[0]}, which is neither 11 nor 13: name another "
            "branch as 'leptons.type', or pass branches={'leptons': []} to leave them out"
        )
    fields = {}
    for name in flavours:
        chosen = kind == LEPTON_TYPE[name]
        mine = {part: values[chosen] for part, values in columns.items()}
        mine["mass"] = np.full(len(mine["pt"]), LEPTON_MASS[name])
        fields[name] = record.collection(mine, _counts_of(chosen, counts))
    return fields
