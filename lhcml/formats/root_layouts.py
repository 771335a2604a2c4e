"""Which branches of a ROOT tree hold what: NanoAOD, Delphes, ATLAS Open Data and their like."""

import difflib
import fnmatch
import re
from collections.abc import Mapping, Sequence
from typing import Any

import awkward as ak

from lhcml.events.joining import TRIGGER
from lhcml.events.record import KINEMATICS
from lhcml.formats import root_objects, root_tags, root_unit, root_weight
from lhcml.formats.request import Request
from lhcml.formats.root_objects import KINDS, Group
from lhcml.formats.root_plan import LEPTON_TYPE, OBJECT_FIELDS, Plan, lacking
from lhcml.formats.root_questions import Doubt, Questions
from lhcml.formats.root_tree import Tree
from lhcml.messages import listed

_OBJECTS = {
    "muons": "muons?|mu",
    "electrons": "electrons?|ele?",
    "photons": "photons?",
    "jets": "jets?",
    "leptons": "leptons?|lep",
}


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
    extra = [request.extra] if isinstance(request.extra, str) else request.extra
    if request.unit not in (None, "GeV", "MeV"):
        raise ValueError(f"unit must be 'GeV' or 'MeV', not {request.unit!r}")
    if own:
        result = Plan({}, carried=dict(own), own=True)
        _add_extras(result, extra, names)
        return result
    foreign = Tree(tree, names)
    result, lists = _settled(foreign, request)
    _add_extras(result, extra, names)
    _place_extras(result, lists, foreign)
    return result


def _settled(tree: Tree, request: Request) -> tuple[Plan, dict[str, Group]]:
    """The plan and each list's group, or one error with every question and an answer to all."""
    questions = Questions(_checked(request.branches or {}, tree))
    found = root_objects.groups(tree)
    while True:
        try:
            result, lists = _attempt(tree, found, questions.given | questions.answers)
            break
        except Doubt as doubt:
            questions.add(doubt)
        except ValueError as error:
            raise ValueError("; ".join([*questions.asked, str(error)])) from None

    def find_scale(first_chunk: Mapping[str, ak.Array]) -> float:
        tree.first_chunk = first_chunk
        unit = request.unit or root_unit.unit(result, tree, questions)
        tree.first_chunk = {}
        questions.ask()
        return 1e-3 if unit == "MeV" else 1.0

    if questions.asked or request.unit:
        result.scale = find_scale({})
    else:
        result.find_scale = find_scale
    return result, lists


def _checked(branches: Mapping[str, str | Sequence[str]], tree: Tree) -> dict[str, list[str]]:
    """`branches=` with a list for each key, once its keys and branches are known to exist."""
    given = {
        key: [value] if isinstance(value, str) else list(value) for key, value in branches.items()
    }
    for key, entries in given.items():
        kind, dot, part = key.partition(".")
        if key != "weight" and (kind not in KINDS or (dot and part not in OBJECT_FIELDS)):
            raise ValueError(
                f"branches= has the unknown key {key!r}; keys are 'weight', or one of "
                f"{', '.join(KINDS)}, alone or with a dot and one of {', '.join(OBJECT_FIELDS)}"
            )
        for entry in entries if key not in KINDS else ():
            name = root_tags.split_cut(entry)[0] if key == root_tags.KEY else entry
            if name not in tree.names:
                raise ValueError(_unknown(name, list(tree.names)))
    return given


def _attempt(
    tree: Tree, found: list[Group], given: dict[str, list[str]]
) -> tuple[Plan, dict[str, Group]]:
    """The plan and each list's group, or the first `Doubt` that `given` leaves open."""
    chosen = {kind: root_objects.named(kind, given[kind], found) for kind in given.keys() & KINDS}
    for kind in KINDS.keys() - chosen.keys():
        if momenta := given.get(f"{kind}.pt") or given.get(f"{kind}.px"):
            chosen[kind] = root_objects.holding(momenta, found)
    if given.get("leptons") or _is_spelt_out("leptons", given):
        chosen = {name: [] for name in LEPTON_TYPE} | chosen
    taken = {name for family in chosen.values() for g in family for name in g.fields.values()}
    free = [group for group in found if taken.isdisjoint(group.fields.values())]
    result = Plan({})
    for kind in KINDS:
        if kind == "leptons":
            result.flavours = tuple(
                name for name in LEPTON_TYPE if not (chosen[name] or _is_settled(name, given))
            )
            if not result.flavours:
                continue
        if kind not in chosen:
            chosen[kind] = root_objects.recognised(kind, free, tree)
        result.sources |= _whole(kind, chosen[kind], given, tree)
    if "leptons" in result.collections() and "leptons.type" not in result.sources:
        question = "its leptons have no type (11 or 13): name 'leptons.type', or their flavour"
        if _is_spelt_out("leptons", given):
            raise ValueError(question)
        labels = [group.label for group in chosen["leptons"]]
        raise Doubt(question, {result.flavours[0]: labels, "leptons": []})
    if not result.collections():
        raise ValueError(_nothing_recognised(tree, found))
    if "jets" in result.collections():
        if root_tags.KEY not in given:
            tag = root_tags.recognised(chosen["jets"], found, tree)
        else:
            tag = root_tags.given(given[root_tags.KEY], tree) if given[root_tags.KEY] else None
        if tag:
            result.tag, result.sources[root_tags.KEY] = tag, tag.branches
    if weight := given["weight"] if "weight" in given else root_weight.factors(tree):
        result.sources["weight"] = weight
    lists = {kind: chosen[kind][0] for kind in result.collections() if len(chosen[kind]) == 1}
    return result, lists


def _is_spelt_out(kind: str, given: dict[str, list[str]]) -> bool:
    """Whether `branches=` gives a collection's momentum, and so all that is to be read of it."""
    return kind not in given and (f"{kind}.pt" in given or f"{kind}.px" in given)


def _is_settled(kind: str, given: dict[str, list[str]]) -> bool:
    return kind in given or _is_spelt_out(kind, given)


def _whole(
    kind: str, family: list[Group], given: dict[str, list[str]], tree: Tree
) -> dict[str, list[str]]:
    """A collection's branches by field, once they make whole objects."""
    stated = {
        part: given[key]
        for part in OBJECT_FIELDS
        if (key := f"{kind}.{part}") in given and key != root_tags.KEY
    }
    spelt_out = _is_spelt_out(kind, given)
    fields = root_objects.sources(kind, family, tree) if family and not spelt_out else {}
    fields = {part: names for part, names in (fields | stated).items() if names}
    if given.get(kind) == [] or not (fields or family):
        return {}
    labels = [group.label for group in family]
    if missing := lacking(kind, fields):
        keys = listed(f"'{kind}.{part}'" for part in missing)
        if spelt_out or not family:
            raise ValueError(f"{kind} need {keys} in branches= too")
        short = [group.label for group in family if lacking(kind, group.fields)]
        raise Doubt(
            f"{listed(short or labels)} may be its {kind}, but {keys} must be named",
            {kind: [label for label in labels if short and label not in short]},
        )
    if kind == "jets" and not (fields.keys() | stated.keys()) & {"mass", "energy"}:
        raise Doubt("its jets have neither a mass nor an energy", {"jets.mass": []})
    return {f"{kind}.{part}": names for part, names in fields.items()}


def _nothing_recognised(tree: Tree, found: list[Group]) -> str:
    whole = dict.fromkeys(group.label for group in found if not lacking("jets", group.fields))
    return (
        "no muons, electrons, photons or jets were recognised among its branches: "
        f"{listed(tree.names, 12)}. Name them, as in "
        'branches={"muons.px": ["px1", "px2"], "muons.py": [...], "muons.pz": [...], '
        '"muons.charge": [...], "jets.pt": "my_pt", ..., "weight": "w"}'
    ) + (f", or give a collection some of the labels {listed(map(repr, whole))}" if whole else "")


def _place_extras(plan: Plan, lists: dict[str, Group], tree: Tree) -> None:
    """Give `MuonTight.D0` to the muons that were read from `MuonTight`, and keep our own names."""
    for key, name in list(plan.carried.items()):
        for kind, group in lists.items():
            if key.startswith(f"{kind}.") and not group.quantity(name):  # `Jet.X` of other jets
                plan.carried[name], key = plan.carried.pop(key), name
            quantity = group.prefix.endswith(("_", ".")) and group.quantity(name)
            if key == name and quantity and tree.depth(name) == 2:
                del plan.carried[key]
                key = f"{kind}.{quantity}"
                if name not in group.fields.values() and key not in plan.sources:
                    plan.carried[key] = name
    for key in plan.carried.keys() & {*KINDS, "weight", root_tags.KEY}:
        plan.carried[f"{key}_raw"] = plan.carried.pop(key)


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
