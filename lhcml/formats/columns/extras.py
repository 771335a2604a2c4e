"""What `collections=` and `extra=` bring along, and under which names."""

import difflib
import fnmatch
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from lhcml.events.joining import TRIGGER
from lhcml.events.record import RAW
from lhcml.events.schema import KINEMATICS
from lhcml.formats.columns import groups
from lhcml.formats.columns.groups import KINDS, Group
from lhcml.formats.columns.plan import COORDINATES, Objects, Plan, lacking
from lhcml.formats.columns.source import Source
from lhcml.messages import listed

Families = Mapping[str, Sequence[Group]]  # each collection's group, or one for each object
ONCE = ("Event", "ScalarHT")  # Delphes's lists of one, beside its missing momenta
_PLAIN = re.compile(
    r"(?!None)(\w+ \* )*\w+(\[unit=.*\])?"
)  # the type of numbers or text, however nested


def unknown(name: str, names: Collection[str], what: str = "branch") -> str:
    """The complaint about a name that the file lacks."""
    close = difflib.get_close_matches(name, names, 5, 0.5)
    if what == "branch":
        return f"it has no branch {name[:200]!r}; the nearest are {listed(close or names, 20)}"
    others = listed(dict.fromkeys([*close, *names]), 40) or "none"
    return f"it has no {what} {name[:200]!r}; it has {others}"


def matching(patterns: Sequence[str], names: Collection[str], plan: Plan) -> list[str]:
    """The names that `extra=` asks for. Another file of the list may have a missing trigger."""
    found = []
    for pattern in patterns:
        matches = [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]
        if not matches and not TRIGGER.match(pattern):
            raise ValueError(unknown(pattern, names))
        if not matches:
            plan.unmatched[pattern] = unknown(pattern, names)
        found += matches
    return list(dict.fromkeys(found))


def add_collections(
    plan: Plan, wanted: Sequence[str], families: Families, found: Sequence[Group], source: Source
) -> Families:
    """Add each one with all its flat fields. The answer has their groups beside the `families`."""
    families = dict(families)
    for name in wanted:
        family = _family(name, found, source)
        each = [_members(group, source) for group in family]
        fields = {key: [x[key] for x in each] for key in each[0] if all(key in x for x in each)}
        if not fields:
            raise ValueError(unknown(name, _collections(found, source), "collection"))
        first = next(iter(fields.values()))[0]
        read = (kind for kind, x in families.items() if x[:1] and x[0].fields == family[0].fields)
        if family[0].fields and (kind := next(read, None)):  # it is `jets` or the like
            for key, columns in fields.items():
                _carry(plan, kind, key, columns, families, named=False)
            continue
        name += RAW * (name in (*KINDS, "weight"))
        known = {x: [group.fields.get(x, "") for group in family] for x in family[0].fields}
        have = [x for x in known if known[x] in fields.values()]
        parts = {x: known[x] for x in groups.needed(None, have)}
        once = (family[0].kind == "met" and parts) or name in ONCE or not source.is_list(first)
        single = bool(once) and len(family) == 1 and source.is_single(first)
        padded = not lacking("met", parts) and (len(family) > 1 or source.has_fixed_length(first))
        parts |= groups.counter(family[0], source) if padded and len(family) == 1 else {}
        carried = {k + RAW * (k in parts): x for k, x in fields.items() if x not in parts.values()}
        plan.collections[name], families[name] = Objects(parts, carried, single, padded), family
    return families


def _family(name: str, found: Sequence[Group], source: Source) -> list[Group]:
    """The group of that name, or those of `fatjet1` and `fatjet2`, or what begins with it."""
    moving = [x for x in found if not lacking("met", x.fields)]
    if named := [x for x in moving if name in (x.label, x.name)]:
        return [max(named, key=lambda x: (len(x.fields), len(x.prefix)))]
    ranked = [x for x in moving if re.fullmatch(rf"{re.escape(name)}_?\d+", x.label)]
    ranked = [x for x in ranked if not source.is_list(groups.momentum(x))]
    return ranked or [groups.group_of(f"{name}_", "", source)]


def _members(group: Group, source: Source) -> dict[str, str]:
    """A group's columns with one number an object, by the field's name."""
    keys = {x: key for x in source.names if (key := group.quantity(x))}
    keys |= {x: keys.get(x, part) for part, x in group.fields.items()}
    depth = max(map(source.depth, keys), default=0)
    keys = {x: key for x, key in keys.items() if source.depth(x) == depth > 0}
    times = Counter(keys.values())  # `tau_id` may stand beside `tau_id_NOSYS`
    return {key if times[key] == 1 else x[len(group.prefix) :]: x for x, key in keys.items()}


def _collections(found: Sequence[Group], source: Source) -> list[str]:
    """Those with a momentum, and then whatever else several columns begin with."""
    names = [*source.contents, *filter(TRIGGER.match, source.names)]
    starts = Counter(re.split(r"(Aux(Dyn)?)?\." if "." in x else "_", x)[0] for x in names)
    whole = [x.name for x in found if not lacking("jets", x.fields) and "." not in x.label]
    return list(dict.fromkeys(whole + [name for name, n in starts.items() if n > 1]))


def add_extras(plan: Plan, patterns: Sequence[str], families: Families, source: Source) -> None:
    """Give each column to the objects that it belongs to, and otherwise to the event.

    A pattern passes over C++ objects, and over what would only repeat something that is read.
    """
    names = matching(patterns, source.names, plan)
    left = [name for name in names if _PLAIN.fullmatch(str(source.type(name)))]
    if odd := [name for name in names if name in patterns and name not in left]:
        raise ValueError(f"its branch {odd[0]} holds whole objects, not numbers or text")
    repeated = {*plan.weight[: len(plan.weight) == 1], *(f"n{name}" for name in left)}
    for kind, objects in plan.collections.items() if left else ():
        family = families[kind]
        repeated.update(*objects.parts.values(), *(groups.counters(x, source) for x in family))
        for key, columns in ({} if objects.single else _owned(kind, family, left, source)).items():
            if len(columns) == max(len(family), 1):
                _carry(plan, kind, key, columns, families, named=columns[0] in patterns)
                left = [name for name in left if name not in columns]
        left = [name for name in left if [name] not in objects.carried.values()]
    add_fields(plan, [name for name in left if name in patterns or name not in repeated])


def _owned(
    kind: str, family: Sequence[Group], names: list[str], source: Source
) -> dict[str, list[str]]:
    """Those columns that are named after a collection's objects, by field."""
    owned: dict[str, list[str]] = {}
    for group in family:
        nested = source.is_list(groups.momentum(group)) or not group.fields
        for name in names if group.prefix.endswith(("_", ".")) or not nested else ():
            if (key := group.quantity(name)) and source.is_list(name) == nested:
                owned.setdefault(key, []).append(name)
    for name in () if family else filter(source.is_list, names):  # `branches=` has spelt them out
        if found := re.fullmatch(f"(?:{KINDS[kind]})[_.](.+)", name, re.IGNORECASE):
            owned[found[1]] = [name]
    return owned


def add_fields(plan: Plan, names: Sequence[str]) -> None:
    """Columns as fields of the event, under other names than our own."""
    taken = {*KINDS, "weight", *plan.collections} - {"leptons"}
    plan.fields |= {name + RAW * (name in taken): name for name in names}


def _carry(
    plan: Plan, kind: str, key: str, columns: list[str], families: Families, named: bool
) -> None:
    """Add a field to a collection, unless it only repeats what the objects have."""
    objects, family = plan.collections[kind], families[kind]
    repeated = {x.fields.get(part) for x in family for part in COORDINATES}
    repeated.update(*(x for part, x in objects.parts.items() if part != "btag"))
    is_flag = columns == plan.tag.branches and not plan.tag.cuts
    ours = key.lower() in KINEMATICS or key in objects.parts
    if (columns[0] in repeated and (ours or not named)) or (is_flag and key == "btag"):
        return
    if columns not in objects.carried.values():
        objects.carried[key + RAW * (key in (*KINEMATICS, *objects.parts, "btag"))] = columns
