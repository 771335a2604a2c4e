"""Which columns hold what: NanoAOD, Delphes, ATLAS's formats, flat tables and their like."""

import warnings
from collections.abc import Mapping, Sequence

from lhcml.events.schema import Column, species
from lhcml.formats.columns import extras, groups, tags, unit, weight
from lhcml.formats.columns.extras import Families
from lhcml.formats.columns.groups import KINDS, Group
from lhcml.formats.columns.plan import LEPTON_TYPE, OBJECT_FIELDS, Objects, Plan, lacking
from lhcml.formats.columns.questions import Doubt, Questions
from lhcml.formats.columns.source import Batch, Source
from lhcml.formats.request import Request
from lhcml.messages import listed

Given = dict[str, list[str]]  # `branches=`, with a list for each key
LISTS = [kind for kind in KINDS if kind != "met"]


def plan(source: Source, request: Request, own: Mapping[Column, str] | None) -> Plan:
    """How to read a source. `own` is the mapping that one of our files stores."""
    if request.unit not in (None, "GeV", "MeV"):
        raise ValueError(f"unit must be 'GeV' or 'MeV', not {request.unit!r}")
    try:
        return _own(source, request, own) if own else _foreign(source, request)
    except ValueError:
        if source.size or not source.names:
            raise
        return Plan(weight=[source.names[0]])  # an empty skim often lacks the objects' branches


def _own(source: Source, request: Request, own: Mapping[Column, str]) -> Plan:
    """Everything, as it was written. What is asked for beyond that must be there."""
    result, names = Plan(), {}
    for (owner, field), name in own.items():
        if (owner, field) == (None, "weight"):
            result.weight = [name]
        elif owner is None:
            result.fields[field] = name
        else:
            objects = result.collections.setdefault(owner, Objects(single=True))
            objects.carried[field] = [name]
            objects.single &= not source.is_list(name)
            names[f"{species(owner).prefix}_{field}"] = name
    known = [x for name in result.collections for x in (species(name).prefix, name)]
    if missing := [name for name in request.collections if name not in known]:
        raise ValueError(extras.unknown(missing[0], list(result.collections), "collection"))
    asked = extras.matching(request.extra, [*source.names, *names], result)
    written = {*own.values(), *names, *(f"n{name}" for name in known)}
    extras.add_fields(result, [name for name in asked if name not in written])
    return result


def _foreign(source: Source, request: Request) -> Plan:
    """The plan, or one error with every question and an answer to all."""
    questions, found = Questions(_checked(request.branches or {}, source)), groups.groups(source)
    preset = _physlite(source, questions.given)
    while True:
        try:
            result = _attempt(source, request, found, preset | questions.given | questions.answers)
            break
        except Doubt as doubt:
            questions.add(doubt)
        except ValueError as error:
            raise ValueError("; ".join([*questions.asked, str(error)])) from None
    stated = request.unit or ("MeV" if preset else None)

    def find_scale(first_chunk: Batch) -> float:
        source.first_chunk = first_chunk
        answer = stated or unit.unit(result, source, questions)
        source.first_chunk = {}
        questions.ask()
        return 1e-3 if answer == "MeV" else 1.0

    if questions.asked or stated:
        result.scale = find_scale({})
    else:
        result.find_scale = find_scale
    return result


def _physlite(source: Source, given: Given) -> Given:
    """The `branches=` of DAOD_PHYSLITE, which holds only the terms of a MET, and no b tag."""
    labels = {kind: f"Analysis{kind.title()}AuxDyn" for kind in LISTS}
    preset = {kind: [label] for kind, label in labels.items() if f"{label}.pt" in source.names}
    if not preset:
        return {}
    weights = [name for name in source.names if name == "EventInfoAuxDyn.mcEventWeights"]
    preset |= {"met": [], tags.KEY: [], "weight": weights}
    return {key: names for key, names in preset.items() if not _is_spelt_out(key, given)}


def _checked(branches: Mapping[str, str | Sequence[str]], source: Source) -> Given:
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
            name = tags.split_cut(entry)[0] if key == tags.KEY else entry
            if name not in source.names:
                raise ValueError(extras.unknown(name, source.names))
    return given


def _attempt(source: Source, request: Request, found: list[Group], given: Given) -> Plan:
    """The plan, or the first `Doubt` that `given` leaves open."""
    result = Plan()
    families = _standard(result, source, found, given)
    if "jets" in result.collections:
        if tags.KEY not in given:
            tag = tags.recognised(families["jets"], found, source)
        else:
            tag = tags.given(given[tags.KEY], source) if given[tags.KEY] else None
        if tag:
            result.tag, result.collections["jets"].parts["btag"] = tag, tag.branches
    is_table = not (request.collections or result.collections.keys() - {"met"})
    if is_table and not given.keys() & LISTS:
        _require_no_objects(source, found, bool(request.extra))
    result.weight = given["weight"] if "weight" in given else weight.factors(source)
    read = result.names()
    for name in read if source.size else ():
        if not source.depth(name):
            raise ValueError(f"{name} holds {source.type(name) or 'whole objects'}, not numbers")
    families = extras.add_collections(result, request.collections, families, found, source)
    if is_table:
        left = [name for name in source.names if name not in read and not source.is_list(name)]
        extras.add_fields(result, [name for name in left if source.type(name) is not None])
        if odd := [name for name in left if source.type(name) is None]:
            warnings.warn(f"{listed(odd)} cannot be read, and are left out", stacklevel=2)
    extras.add_extras(result, request.extra, families, source)
    if not result.names():
        raise ValueError("nothing is left to read")
    return result


def _standard(result: Plan, source: Source, found: list[Group], given: Given) -> Families:
    """Add the leptons, photons, jets and missing momentum, and give the groups that hold them."""
    chosen = {kind: groups.named(kind, given[kind], found) for kind in given.keys() & KINDS}
    for kind in KINDS.keys() - chosen.keys():
        if momenta := given.get(f"{kind}.pt") or given.get(f"{kind}.px"):
            chosen[kind] = groups.holding(momenta, found)
    if given.get("leptons") or _is_spelt_out("leptons", given):
        chosen = {name: [] for name in LEPTON_TYPE} | chosen
    taken = {name for family in chosen.values() for g in family for name in g.fields.values()}
    free = [group for group in found if taken.isdisjoint(group.fields.values())]
    if not any("." in key for key in given) and not any(_is_object(x, source) for x in found):
        free = [x for x in free if x.kind == "met" and not lacking("met", x.fields)]  # features
    for kind in KINDS:
        if kind == "leptons":
            result.flavours = tuple(
                name
                for name in LEPTON_TYPE
                if not (chosen[name] or name in given or _is_spelt_out(name, given))
            )
            if not result.flavours:
                continue
        if kind not in chosen:
            chosen[kind] = groups.recognised(kind, free, source)
        if parts := _whole(kind, chosen[kind], given, source):
            result.collections[kind] = Objects(parts, single=kind == "met", padded=kind != "met")
    if "leptons" in result.collections and "type" not in result.collections["leptons"].parts:
        question = "its leptons have no type (11 or 13): name 'leptons.type', or their flavour"
        if _is_spelt_out("leptons", given):
            raise ValueError(question)
        labels = [group.label for group in chosen["leptons"]]
        raise Doubt(question, {result.flavours[0]: labels, "leptons": []})
    return {kind: chosen[kind] for kind in result.collections}


def _is_object(group: Group, source: Source) -> bool:
    """Whether it is more than a feature with a name like `lepton_pt`."""
    listed = source.depth(groups.momentum(group)) != 1 and group.kind != "met"
    return listed or not lacking("jets", group.fields)


def _is_spelt_out(kind: str, given: Given) -> bool:
    """Whether `branches=` gives a collection's momentum, and so all that is to be read of it."""
    return kind not in given and (f"{kind}.pt" in given or f"{kind}.px" in given)


def _whole(kind: str, family: list[Group], given: Given, source: Source) -> Given:
    """A collection's columns by field, once they make whole objects."""
    stated = {
        part: given[key]
        for part in OBJECT_FIELDS
        if (key := f"{kind}.{part}") in given and key != tags.KEY
    }
    spelt_out = _is_spelt_out(kind, given)
    fields = groups.parts(kind, family, source) if family and not spelt_out else {}
    fields = {part: names for part, names in (fields | stated).items() if names}
    if given.get(kind) == [] or not (fields or family):
        return {}
    labels, planar = [group.label for group in family], stated.get("eta") == []
    if missing := lacking("met" if planar else kind, fields):
        keys = listed(f"'{kind}.{part}'" for part in missing)
        if spelt_out or not family:
            raise ValueError(f"{kind} need {keys} in branches= too")
        short = [group.label for group in family if lacking(kind, group.fields)]
        answer = {kind: [label for label in labels if short and label not in short]}
        raise Doubt(
            f"{listed(short or labels)} may be its {kind}, but {keys} must be named",
            {f"{kind}.eta": []} if missing == ["eta"] and short == labels else answer,
        )
    if kind == "jets" and not (planar or (fields.keys() | stated.keys()) & {"mass", "energy"}):
        raise Doubt("its jets have neither a mass nor an energy", {"jets.mass": []})
    return {
        part: fields[part] for part in [*groups.needed(kind, fields), "count"] if part in fields
    }


def _require_no_objects(source: Source, found: list[Group], asked: bool) -> None:
    """Refuse to take for a table of features what holds objects under unknown names."""
    lost = "no muons, electrons, photons or jets were recognised among its branches: "
    lost += listed(source.names, 12)
    if whole := [group for group in found if group.label and not lacking("jets", group.fields)]:
        labels = list(dict.fromkeys(group.label for group in whole))
        flat = all(source.depth(groups.momentum(group)) == 1 for group in whole)
        raise Doubt(
            f"{lost}. Say which of them {listed(map(repr, labels))} are, or name these in "
            "collections=",
            {"muons" if "charge" in whole[0].fields else "jets": labels if flat else labels[:1]},
        )
    if not asked and any(map(source.is_list, source.names)):
        raise ValueError(
            f"{lost}. Pass collections=, or name them, as in "
            'branches={"muons.px": ["px1", "px2"], "muons.py": [...], "muons.pz": [...], '
            '"muons.charge": [...], "jets.pt": "my_pt", ..., "weight": "w"}'
        )
