"""Which columns hold the leptons, photons, jets and missing momentum.

Columns whose names differ only in the quantity form a group: `mu1_pt`, `mu1_eta` and `mu1_phi`
are the group "mu1". The words of that label say what the group holds.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from lhcml.events.schema import KINEMATICS, species
from lhcml.formats.columns.plan import COORDINATES, lacking
from lhcml.formats.columns.questions import Doubt
from lhcml.formats.columns.source import Source, squashed
from lhcml.messages import listed

KINDS = {
    "muons": "muons?|mu",
    "electrons": "electrons?|el|ele|elec",
    "photons": "photons?|ph|pho|phot|gam|gamma",
    "jets": "jets?",
    "leptons": "leptons?|leps?",
    "met": "met",
}
_KIND = re.compile("|".join(f"(?P<{kind}>{words})" for kind, words in KINDS.items()))
_LETTERS = {"l": "leptons", "e": "electrons", "j": "jets", "y": "photons"}
_FIELDS = {
    "pt": ("pt",),
    "eta": ("eta",),
    "phi": ("phi",),
    "mass": ("mass", "m"),
    "px": ("px",),
    "py": ("py",),
    "pz": ("pz",),
    "energy": ("e", "energy", "en"),
    "charge": ("charge", "q", "ch"),
    "type": ("pdgid", "type", "pid", "flavour", "flavor", "flav", "id"),
}
_MET_FIELDS = {
    "pt": ("pt", "et", "met", ""),
    "phi": ("phi",),
    "px": ("px", "mpx", "x", "ex"),
    "py": ("py", "mpy", "y", "ey"),
}
_MOMENTUM = re.compile(r"(fCoordinates\.f)?p[tx]", re.IGNORECASE)
_MET_PART = re.compile(r"phi|(m?p|e)?x|pt|(?<=[_.])m?et|$", re.IGNORECASE)
_MISSING = re.compile(r"miss(ing)? ?(et|pt|energy|e)\b|(et|pt) ?miss(ing)?\b|^miss(ing)?$|^m et\b")
# Words run together, as in "tightmu" and "mup".
_JOINED = re.compile(
    r"(muon|electron|photon|lepton|jet)s?|met\b|\b(mu|el|lep)(?=([pm]|plus|minus)\b)"
    r"|(?:(?<=tight)|(?<=loose)|(?<=good)|(?<=lead)|(?<=reco))(mu|ele?|lep|pho?)\b"
)
_WHOLE_VECTOR = re.compile(
    r"(.+?)[_.]?(p4|t?lv|4vec)|(muon|electron|photon|jet|lepton)s?", re.IGNORECASE
)
# Words of a label, beside its kind: for a selection of the usual objects, for another collection,
# and for one object of several.
_USUAL = re.compile(
    r"(tight|medium|loose|good|sel(ected)?|signal|base(line)?|clean(ed)?|calib(rated)?|iso|reco?"
    r"|pf|puppi|chs|nosys|nom(inal)?|(ak|akt|antikt)4|em(topo|pflow)|tst|final)*"
)
_OTHER = re.compile(
    r"\b(gen|truth|true|mc|lhe|born|parton|fiducial|fat|large|sub|tau|fsr|soft|low pt|track|trig"
    r"|hlt|l 1|di\b|rc\b|vr\b)|(ak|kt) (8|1\d)\b"
)
_RANK = re.compile(
    r"\b((sub ?)*lead(ing)?|first|second|third|fourth|plus|minus|pos|neg|p|m)\b"
    r"|(?<!k )(?<!kt )\b\d+$|^\d+\b"
)


@dataclass
class Group:
    """The branches `prefix + quantity + suffix`."""

    prefix: str
    suffix: str
    kind: str | None
    qualifier: str  # the label's other words
    fields: dict[str, str]

    @property
    def label(self) -> str:
        """What `branches=` calls the group."""
        return "_".join(filter(None, (self.prefix.strip("_."), self.suffix.strip("_."))))

    @property
    def name(self) -> str:
        """What `collections=` calls it: the label without ATLAS's `AuxDyn` and `NOSYS`."""
        plain = _is_nominal(self.suffix)
        return re.sub(r"(Aux(Dyn)?)?[_.]*$", "", self.prefix) if plain else self.label

    @property
    def is_usual(self) -> bool:
        """Whether the label names the usual objects of its kind, or a selection of them."""
        return bool(_USUAL.fullmatch(_RANK.sub("", self.qualifier).replace(" ", "")))

    @cached_property
    def _member(self) -> re.Pattern[str]:
        stem, divided = re.subn(r"(Aux(Dyn)?)?[_.]$", "", self.prefix)
        start = re.escape(stem) + (r"(?:Aux(?:Dyn)?)?[_.]" if divided else r"(?!\d)")
        suffix = f"(?:{re.escape(self.suffix)}){'?' if _is_nominal(self.suffix) else ''}"
        return re.compile(rf"{start}(.+?)[_.]?(?<!\d(?=\d)){suffix}", re.IGNORECASE)

    def quantity(self, name: str) -> str | None:
        """What a column of this group holds: "btag" for `jet1_btag`. None for other columns."""
        found = self._member.fullmatch(name)
        return found[1] if found else None


def _is_nominal(suffix: str) -> bool:
    """Whether the suffix marks the quantities that have variations, and is left off the others."""
    return squashed(suffix) in ("", "nosys", "nom", "nominal")


def _meaning(label: str) -> tuple[str | None, str]:
    """The kind of object that a label names, and its other words."""
    text = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=\d)(?=\D)|(?<=\D)(?=\d)", " ", label).lower()
    text = _MISSING.sub(" met ", " ".join(text.split()))
    words = _JOINED.sub(r" \g<0> ", text).split()
    kinds = {word: str(found.lastgroup) for word in words if (found := _KIND.fullmatch(word))}
    if not kinds and (letter := _RANK.sub("", " ".join(words)).strip()) in _LETTERS:
        kinds = {letter: _LETTERS[letter]}
    qualifier = " ".join(word for word in words if word not in kinds)
    if not kinds and re.search(r"\b(ak|akt|anti ?kt) 4", qualifier):
        return "jets", qualifier
    return next(iter(kinds.values())) if len(set(kinds.values())) == 1 else None, qualifier


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """What may stand before and after a momentum in this name."""
    is_met = "met" in name.lower() or "miss" in name.lower()
    for pattern in (_MET_PART, _MOMENTUM) if is_met else (_MOMENTUM,):
        for found in pattern.finditer(name):
            yield name[: found.start()], name[found.end() :]


def group_of(prefix: str, suffix: str, source: Source) -> Group:
    """The group of the columns that have these around their quantity."""
    kind, qualifier = _meaning(f"{prefix} {suffix}")
    fields = {}
    start, ends = squashed(prefix), [squashed(suffix), *[""] * _is_nominal(suffix)]
    for field, aliases in (_MET_FIELDS if kind == "met" else _FIELDS).items():
        keys = (start + alias + end for end in ends for alias in aliases)
        if names := next(filter(None, map(source.spellings.get, keys)), None):
            fields[field] = max(names, key=lambda name: name.startswith(prefix))
    return Group(prefix, suffix, kind, qualifier, fields)


def groups(source: Source) -> list[Group]:
    """Every group of columns with a momentum, and the four-vectors that are stored whole."""
    splits = dict.fromkeys(chain.from_iterable(map(_splits, source.contents)))
    found = [
        group
        for group in (group_of(prefix, suffix, source) for prefix, suffix in splits)
        if group.fields.keys() & {"pt", "px"} or (group.kind == "met" and group.fields)
    ]
    for name in source.contents:
        if (whole := _WHOLE_VECTOR.fullmatch(name)) and not source.depth(name):
            label = whole[1] or name
            found.append(Group(label, "", *_meaning(label), {}))
    return found


def named(kind: str, labels: Sequence[str], found: Sequence[Group]) -> list[Group]:
    """The groups that `branches=` names for a collection."""
    known = {group.label: group for group in sorted(found, key=lambda group: len(group.fields))}
    if unknown := [label for label in labels if label not in known]:
        whole = (label for label, group in known.items() if not lacking(kind, group.fields))
        raise ValueError(
            f"no branches with a momentum are called {unknown[0]!r}; for {kind}, there are "
            f"{listed(whole, 12) or 'none'}"
        )
    return [known[label] for label in labels]


def holding(momenta: Sequence[str], found: Sequence[Group]) -> list[Group]:
    """The groups of the branches that `branches=` gives as a collection's pT or px."""
    fullest = sorted(found, key=lambda group: len(group.fields))
    known = {group.fields.get(part): group for group in fullest for part in ("pt", "px")}
    return [known[name] for name in momenta if name in known]


def recognised(kind: str, found: Sequence[Group], source: Source) -> list[Group]:
    """The group that holds a collection, or one group for each of its objects, or none."""
    families = _families(kind, found, source)
    if not families:
        return []
    if len(families) == 1 and families[0][0].is_usual:
        return families[0]
    plain = [family for family in families if not family[0].qualifier]
    if kind == "met":  # NanoAOD has many, of which the particle-flow one is the usual
        preferred = (
            [family for family in families if family[0].qualifier == word]
            for word in ("", "pf", "puppi")
        )
        plain = next(filter(None, preferred), [])
    # A list called `Jet` holds all the jets; one number called `jet_pt` may be one of several.
    if len(plain) == 1 and (kind == "met" or source.depth(momentum(plain[0][0])) != 1):
        return plain[0]
    readable = [
        family
        for family in families
        if not any(lacking(kind, group.fields) for group in family)
        and (kind != "met" or source.is_single(momentum(family[0])))
    ]
    raise Doubt(
        f"{listed(group.label for family in families for group in family)} may be its {kind}",
        {kind: [group.label for group in readable[0]] if readable else []},
    )


def momentum(group: Group) -> str:
    """The column with its pT, or else its first."""
    return next(iter(group.fields.values()), "")


def _families(kind: str, found: Sequence[Group], source: Source) -> list[list[Group]]:
    """The candidates for a collection, the likeliest first. `jet1` and `jet2` are one candidate."""
    candidates: list[Group] = []
    alike = (group for group in found if group.kind == kind)
    for group in sorted(alike, key=lambda group: (not group.is_usual, -len(group.fields))):
        # A pT without a direction, under an unusual name, is some derived quantity.
        directed = group.fields.keys() & {"pt", "px"} and group.fields.keys() & {"eta", "phi", "py"}
        if (
            (group.is_usual or directed)
            and not _OTHER.search(re.sub(r"sub ?(?=(sub ?)*lead)", "", group.qualifier))
            and not any({*group.fields.values()} <= {*seen.fields.values()} for seen in candidates)
        ):
            candidates.append(group)
    families = defaultdict(list)
    for group in candidates:
        ranked = kind != "met" and _RANK.search(group.qualifier)
        single = ranked and source.depth(momentum(group)) == 1
        key = (_RANK.sub("", group.qualifier).strip(),) if single else group.label
        families[key].append(group)
    return sorted(
        families.values(),
        key=lambda family: (not family[0].is_usual, len(family[0].qualifier.split())),
    )


def needed(kind: str | None, have: Collection[str]) -> list[str]:
    """Those of a group's fields that make its objects. `kind` is None for further collections."""
    cartesian = lacking("jets", {*KINEMATICS}.intersection(have)) and {"px", "py"} <= {*have}
    if cartesian and "pz" not in have and {"pt", "phi"} <= {*have}:
        cartesian = False
    unneeded = {"pt", "eta", "phi"} if cartesian else {"px", "py", "pz"}
    timelike = kind in ("jets", None) and "mass" not in have and not lacking("jets", have)
    unneeded |= set() if timelike else {"energy"}
    tags = {"leptons": ("charge", "type")}.get(kind or "", (species(kind or "").tag,))
    return [part for part in have if part in (*COORDINATES, *tags) and part not in unneeded]


def parts(kind: str, family: Sequence[Group], source: Source) -> dict[str, list[str]]:
    """The columns to read for each field that all of these groups have."""
    have = [field for field in family[0].fields if all(field in group.fields for group in family)]
    result = {field: [group.fields[field] for group in family] for field in needed(kind, have)}
    fixed = kind != "met" and len(family) == 1 and source.has_fixed_length(momentum(family[0]))
    return result | (counter(family[0], source) if fixed else {})


def counters(group: Group, source: Source) -> list[str]:
    """The columns that count a group's objects, such as `nJet` or `jet_n`."""
    stem = re.escape(squashed(group.name).removesuffix("s"))
    pattern = re.compile(f"(n|num){stem}s?|{stem}s?(n|size|count)")
    return [name for name in source.names if pattern.fullmatch(squashed(name))]


def counter(group: Group, source: Source) -> dict[str, list[str]]:
    """Beyond its counter, an array of fixed length may hold what an earlier event left there."""
    return {"count": names[:1]} if (names := counters(group, source)) else {}
