"""Which branches of a ROOT tree hold what: NanoAOD, Delphes, ATLAS Open Data and their like."""

import difflib
import fnmatch
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import awkward as ak
import numpy as np

from lhcml.events.joining import TRIGGER, listed
from lhcml.events.record import KINEMATICS
from lhcml.formats.request import Request
from lhcml.formats.root_plan import Plan

_OBJECTS = {
    "muons": "muons?|mu",
    "electrons": "electrons?|ele?",
    "photons": "photons?",
    "jets": "jets?",
    "leptons": "leptons?|lep",
}
_FIELDS = {
    "pt": "pt",
    "eta": "eta",
    "phi": "phi",
    "mass": "mass|m",
    "px": "px",
    "py": "py",
    "pz": "pz",
    "energy": "e|energy",
    "charge": "charge|q",
    "type": "type|pdgid",
}
_MET = (  # in order of preference
    {"pt": "met_pt|met_et|met|missinget.met", "phi": "met_phi|missinget.phi"},
    {"px": "met_px", "py": "met_py"},
    {"pt": "pfmet_pt", "phi": "pfmet_phi"},
    {"pt": "puppimet_pt", "phi": "puppimet_phi"},
)
_WEIGHTS = ("genweight", "mcweight", "event.weight", "event_?weight", "evt_?weight", "weight")
_ATLAS_SCALE_FACTORS = ("scalefactor_pileup", "scalefactor_ele", "scalefactor_muon")
# The first discriminant that a tree has makes `btag`, at the threshold beside it.
B_TAGGERS = {
    "Jet_btagUParTAK4B": 0.1272,  # CMS medium, 2024
    "Jet_btagPNetB": 0.245,  # CMS medium, 2022
    "Jet_btagDeepFlavB": 0.2783,  # CMS medium, 2018 legacy
    "Jet_btagDeepB": 0.4168,  # CMS medium, 2018 legacy
    "Jet_btagCSVV2": 0.8484,  # CMS medium, 2016
    "jet_MV2c10": 0.8244273,  # ATLAS 2020, 70%
    "jet_btag_quantile": 3.5,  # ATLAS 2025, 70%
}
_NOT_THE_WEIGHT = re.compile(r"\.|^Weight_size$|^WeightLHEF")
_PROBE = 100_000


def columns(tree: Any, names: Sequence[str], start: int, stop: int) -> dict[str, ak.Array]:
    """The named branches of a TTree or an RNTuple."""
    return {name: tree[name].array(entry_start=start, entry_stop=stop) for name in names}


def branch_names(tree: Any) -> list[str]:
    """A TTree's branches at any depth, as Delphes splits them, or an RNTuple's top fields."""
    return list(
        tree.keys(full_paths=False) if hasattr(tree, "branches") else tree.keys(recursive=False)
    )


def plan(tree: Any, request: Request, own: Mapping[str, str] | None) -> Plan:
    """How to read a tree. `own` is the mapping that one of our files stores."""
    names = branch_names(tree)
    if request.unit not in (None, "GeV", "MeV"):
        raise ValueError(f"unit must be 'GeV' or 'MeV', not {request.unit!r}")
    extra = [request.extra] if isinstance(request.extra, str) else request.extra
    if own:
        result = Plan({}, carried=dict(own), own=True)
        _add_extras(result, extra, names)
        return result
    given = {
        key: [value] if isinstance(value, str) else list(value)
        for key, value in (request.branches or {}).items()
    }
    for name in itertools.chain(*given.values()):
        if name not in names:
            raise ValueError(_unknown(name, names))
    mapped = {key.partition(".")[0] for key in given}
    found = {
        key: group
        for key, group in _recognise(names).items()
        if key.partition(".")[0] not in mapped
    }
    result = Plan(found | {key: group for key, group in given.items() if group})
    if not result.collections():
        raise ValueError(
            "no muons, electrons, photons or jets were recognised among its branches: "
            f"{', '.join(names[:80])}. "
            'Name them, as in read(path, branches={"muons.px": ["px1", "px2"], "muons.py": [...], '
            '"muons.pz": [...], "muons.charge": [...], "jets.pt": "my_pt", ..., "weight": "w"})'
        )
    atlas_2020 = "mcWeight" in names and bool({"lep_E", "jet_E", "met_et"} & set(names))
    result.scale = 1e-3 if request.unit == "MeV" or (atlas_2020 and not request.unit) else 1.0
    result.unit_is_known = bool(request.unit)
    if "jets" not in mapped:
        _add_tags(result, tree, names)
    if "weight" not in mapped:
        _add_weights(result, tree, names)
    _add_extras(result, extra, names)
    result.check()
    return result


def _find(pattern: str, names: Sequence[str]) -> list[str]:
    matcher = re.compile(pattern, re.IGNORECASE)
    return list(filter(matcher.fullmatch, names))[:1]


def _recognise(names: list[str]) -> dict[str, list[str]]:
    sources: dict[str, list[str]] = {}
    for collection, prefix in _OBJECTS.items():
        matcher = re.compile(f"({prefix})[_.]?", re.IGNORECASE)
        own = list(filter(matcher.match, names))
        found = {
            field: _find(f"({prefix})[_.]?({pattern})", own) for field, pattern in _FIELDS.items()
        }
        if collection != "leptons":
            del found["type"]
        elif any(key.startswith(("muons", "electrons")) for key in sources):
            continue
        unneeded = ["energy"] if collection != "jets" or found["mass"] else []
        unneeded += ["px", "py", "pz"] if found["pt"] and found["eta"] and found["phi"] else []
        if found["pt"] or found["px"]:
            kept = [field for field in found if found[field] and field not in unneeded]
            sources |= {f"{collection}.{field}": found[field] for field in kept}
    for patterns in _MET:
        found = {f"met.{field}": _find(pattern, names) for field, pattern in patterns.items()}
        if all(found.values()):
            return sources | found
    return sources


def _add_tags(plan: Plan, tree: Any, names: list[str]) -> None:
    if "jets" not in plan.collections():
        return
    if tagger := next((name for name in B_TAGGERS if name in names), None):
        plan.sources["jets.btag"], plan.tag_threshold = [tagger], B_TAGGERS[tagger]
    elif flag := _find("jets?[_.]?btag", names):
        first = np.asarray(ak.flatten(columns(tree, flag, 0, 1)[flag[0]], axis=None))
        # A flag or Delphes's bit mask is a tag; an unknown discriminant has no working point.
        if first.dtype.kind in "biu":
            plan.sources["jets.btag"] = flag


def _add_weights(plan: Plan, tree: Any, names: list[str]) -> None:
    weight = next(filter(None, (_find(pattern, names) for pattern in _WEIGHTS)), None)
    if weight is None:
        # NanoAOD's collision data and Delphes have such branches that are not the event's weight.
        others = [
            name for name in names if "weight" in name.lower() and not _NOT_THE_WEIGHT.search(name)
        ]
        if others and "luminosityBlock" not in names:
            raise ValueError(
                f"it is unclear whether {', '.join(others[:8])} weight the events: pass "
                f"branches={{'weight': [{others[0]!r}]}} with the factors to multiply, or [] for "
                "none"
            )
        return
    starts = range(0, tree.num_entries, _PROBE)
    # Collision data and some Delphes files store 0 throughout, which means no weights.
    if any(
        ak.any(columns(tree, weight, start, start + _PROBE)[weight[0]] != 0) for start in starts
    ):
        factors = _ATLAS_SCALE_FACTORS if weight == ["mcWeight"] else ()
        plan.sources["weight"] = weight + [
            name for pattern in factors for name in _find(pattern, names)
        ]


def _add_extras(plan: Plan, patterns: Sequence[str], names: list[str]) -> None:
    prefixes = {name: _OBJECTS[name] for name in plan.collections() if name in _OBJECTS}
    for pattern in patterns:
        matches = [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]
        if not matches and not TRIGGER.match(pattern):
            raise ValueError(_unknown(pattern, names))
        if not matches:  # another file of the list may have it
            plan.unmatched[pattern] = _unknown(pattern, names)
        for name in matches:
            key, shadows = name, False
            for collection, prefix in prefixes.items():
                match = re.fullmatch(f"(?:{prefix})[_.](.+)", name, re.IGNORECASE)
                if match and match[1] != "n":
                    key, shadows = f"{collection}.{match[1]}", match[1].lower() in KINEMATICS
            # What is already read, or would shadow a coordinate, stays out.
            if not (shadows or key in plan.sources or name in plan.carried.values()):
                plan.carried[key] = name


def _unknown(name: str, names: list[str]) -> str:
    close = difflib.get_close_matches(name, names, 5, 0.5) or names[:20]
    return f"it has no branch {name[:200]!r}; the nearest are {listed(close)}"
