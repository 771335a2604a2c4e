"""Building events from a source's columns, once it is known which holds what."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import awkward as ak
import numpy as np

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.events.schema import KINEMATICS, STANDARD, Column, species
from lhcml.formats.columns.source import Batch, Source

LEPTON_TYPE = {"muons": 13, "electrons": 11}
COORDINATES = (*KINEMATICS, "px", "py", "pz", "energy")
OBJECT_FIELDS = (*COORDINATES, "charge", "btag", "type")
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
    """The columns that make `btag`: flags or bit masks, or discriminants with their cuts."""

    branches: list[str]
    cuts: dict[int, float] = field(default_factory=dict)  # by run, in rising order

    @property
    def varies(self) -> bool:
        """Whether the cut depends on the column `run`."""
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
class Objects:
    """One collection's columns by field. Several for one field are one object each."""

    parts: dict[str, list[str]] = field(default_factory=dict)  # OBJECT_FIELDS, and a "count"
    carried: dict[str, list[str]] = field(default_factory=dict)  # read as they are
    single: bool = False  # one record an event, be it in a list of one
    padded: bool = False  # some entries may only fill a slot


@dataclass
class Plan:
    """Which columns fill what. "leptons" are split into muons and electrons by their "type"."""

    collections: dict[str, Objects] = field(default_factory=dict)
    fields: dict[str, str] = field(default_factory=dict)  # the event's, read as they are
    weight: list[str] = field(default_factory=list)  # its factors
    scale: float = 1.0  # to GeV
    # Where the momenta must tell the scale: gives it, with the help of the file's first chunk.
    find_scale: Callable[[Batch], float] | None = None
    tag: Tag = field(default_factory=lambda: Tag([]))
    flavours: tuple[str, ...] = tuple(LEPTON_TYPE)  # those to take from "leptons"
    unmatched: dict[str, str] = field(default_factory=dict)  # as in `Opened`

    def names(self) -> list[str]:
        """All columns to read."""
        own = (names for x in self.collections.values() for names in (x.parts | x.carried).values())
        run = ["run"] if self.tag.varies else []
        return list(dict.fromkeys(itertools.chain(*own, self.fields.values(), self.weight, run)))

    def single_precision(self, source: Source) -> list[str]:
        """The fields that are float64 in the events, and float32 in the source."""
        widened = {"weight": self.weight} | {
            str(Column(name, part)): objects.parts.get(part, [])
            for name, objects in self.collections.items()
            for part in KINEMATICS
        }
        return [
            key
            for key, names in widened.items()
            if len(names) == 1 and str(source.type(names[0])).endswith("float32")
        ]

    def weights(self, batch: Batch) -> np.ndarray:
        """The product of the factors. ATLAS lists the nominal weight before its variations."""
        factors = [
            _scalars(batch[name][:, :1] if name.endswith(".mcEventWeights") else batch[name], 1)
            for name in self.weight
        ]
        return np.asarray(np.prod(factors, 0, np.float64))

    def events(self, batch: Batch) -> Events:
        """Events from the columns that `names` lists, chunk by chunk from the file's start."""
        if self.find_scale:
            self.scale, self.find_scale = self.find_scale(batch), None
        fields: dict[str, Any] = {}
        for name, objects in self.collections.items():
            fields |= (self._single if objects.single else self._lists)(name, objects, batch)
        if self.weight:
            fields["weight"] = self.weights(batch)
        return record.make_events(fields | {key: batch[x] for key, x in self.fields.items()})

    def _single(self, name: str, objects: Objects, batch: Batch) -> dict[str, ak.Array]:
        """One record. Its pT is NaN where the source has a placeholder such as -999."""
        raw = {part: _scalars(batch[names[0]], 0) for part, names in objects.parts.items()}
        columns = self._kinematics(name, raw)
        if "px" in raw:
            columns["pt"][(raw["px"] == raw["py"]) & np.isin(np.abs(raw["px"]), NINES)] = np.nan
        elif "pt" in raw:
            columns["pt"][raw["pt"] < 0] = np.nan
        for key, (column,) in objects.carried.items():
            columns[key] = _scalars(batch[column], 0) if batch[column].ndim > 1 else batch[column]
        return {name: record.single(columns)}

    def _lists(self, name: str, objects: Objects, batch: Batch) -> dict[str, ak.Array]:
        """One collection or, for "leptons", one for each flavour."""
        counts, raw, others = None, dict[str, Any](), dict[str, Any]()
        for flat, own in ((raw, objects.parts), (others, objects.carried)):
            for key, names in own.items():
                if key == "count" and flat is raw:
                    continue
                lists = [batch[x] if batch[x].ndim > 1 else ak.singletons(batch[x]) for x in names]
                values = lists[0] if len(lists) == 1 else ak.concatenate(lists, axis=1)
                sizes = np.asarray(ak.num(values))
                if counts is not None and not np.array_equal(sizes, counts):
                    raise ValueError(f"{names[0]} has another length than the other {name} fields")
                counts, flat[key] = sizes, ak.flatten(values)
        assert counts is not None
        raw = {part: np.asarray(values) for part, values in raw.items()}
        if self.tag.varies and "btag" in raw:
            raw["run"] = np.repeat(np.asarray(batch["run"]), counts)
        empty = _padding(raw) if objects.padded else np.zeros(0, bool)
        for counter in objects.parts.get("count", ()):
            ends = np.cumsum(counts) - counts + np.asarray(batch[counter], np.int64)
            empty |= np.arange(len(empty)) >= np.repeat(ends, counts)
        if empty.any():
            raw, others = ({key: x[~empty] for key, x in each.items()} for each in (raw, others))
            counts = _counts_of(~empty, counts)
        columns = self._kinematics(name, raw)
        if "charge" in raw:
            if not np.isfinite(raw["charge"]).all():
                raise ValueError(f"{objects.parts['charge'][0]} is empty for some of the {name}")
            columns["charge"] = raw["charge"].astype(np.int32)
        if "btag" in raw:
            columns["btag"] = self.tag.passed(raw["btag"], raw.get("run"))
        if "type" in raw:
            return _by_flavour(columns | others, raw["type"], counts, self.flavours)
        return {name: record.collection(columns | others, counts, sort=name in STANDARD)}

    def _kinematics(self, name: str, raw: dict[str, np.ndarray]) -> dict[str, Any]:
        """As many of pT, η, φ and the mass as the columns give, in GeV."""
        x = {
            part: np.multiply(raw[part], 1 if part in ("eta", "phi") else self.scale, dtype=float)
            for part in COORDINATES
            if part in raw
        }
        if "px" in x:
            polar = record.from_cartesian(x.get("energy", 0), x["px"], x["py"], x.get("pz", 0))
            needs = {"pt": "px", "phi": "py", "eta": "pz", "mass": "energy"}
            x = {part: polar[part] for part, given in needs.items() if given in x} | x
        elif {"energy", "pt", "eta"} <= x.keys() and "mass" not in x:
            x["mass"] = np.sqrt(
                np.maximum(x["energy"] ** 2 - (x["pt"] * np.cosh(x["eta"])) ** 2, 0)
            )
        if "eta" in x and "mass" not in x and name in STANDARD:
            x["mass"] = np.full(len(x["pt"]), species(name).mass or 0.0)
        return {part: x[part] for part in KINEMATICS if part in x}


def _padding(raw: dict[str, np.ndarray]) -> np.ndarray:
    """Which entries only fill a slot.

    A pT of NaN beside a real direction is damage: it stays, and is refused where it is used.
    """
    if "px" not in raw:
        pt, phi = raw["pt"], raw["phi"]
        empty = ~(pt > 0) | (pt == phi)
        if empty.any():
            directed = (np.abs(phi) < 7) & (phi != 0)
            empty &= (pt <= 0) | ~directed
        return empty
    px, py = raw["px"], raw["py"]
    empty = (px == py) | (np.isnan(px) & np.isnan(py))
    if empty.any():
        empty &= (px == 0) | np.isnan(px) | ((px == raw.get("pz", px)) & is_filler(px))
    return empty


def _counts_of(kept: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """How many objects of each event a mask over all objects keeps."""
    return np.bincount(np.repeat(np.arange(len(counts)), counts)[kept], minlength=len(counts))


def _scalars(values: ak.Array, absent: int) -> np.ndarray:
    """One number an event; Delphes stores them as lists of one."""
    if values.ndim == 1:
        return np.asarray(values)
    counts, flat = np.asarray(ak.num(values)), np.asarray(ak.flatten(values))
    if (counts > 1).any():
        raise ValueError(
            "a branch for the weight or the missing momentum holds several numbers an event"
        )
    result = np.full(len(counts), absent, flat.dtype)
    result[counts > 0] = flat
    return result


def _by_flavour(
    columns: Mapping[str, Any], kind: np.ndarray, counts: np.ndarray, flavours: Iterable[str]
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
        if "eta" in mine:
            mine["mass"] = np.full(len(mine["pt"]), species(name).mass)
        fields[name] = record.collection(mine, _counts_of(chosen, counts))
    return fields
