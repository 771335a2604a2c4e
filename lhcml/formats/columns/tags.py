"""Which column tags the b jets, and at which cut."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lhcml.formats.columns import working_points
from lhcml.formats.columns.groups import Group
from lhcml.formats.columns.plan import Tag, is_filler
from lhcml.formats.columns.questions import Doubt
from lhcml.formats.columns.source import Source, squashed
from lhcml.messages import listed

KEY = "jets.btag"
# Public datasets: the discriminant, its usual cut, and the branches that mark the dataset.
_PUBLIC = (
    ("jet_MV1", 0.7892, ()),  # ATLAS 2016, 70%
    ("jet_MV2c10", 0.8244273, ()),  # ATLAS 2020, 70%
    ("jet_btag_quantile", 3.5, ()),  # ATLAS 2025, 70%
    ("Jet_btag", 1.74, ("Jet_ID", "NPrimaryVertices", "triggerIsoMu24")),  # CMS's HEP tutorial
)
# Matched against names without case and separators.
_ALIKE = re.compile(
    r"btag|^(jets?\d*)?(b|tag)$|isb(jet)?$|(is)?bjet$|(is)?tagged|bdisc|bscore|bprob|probb$|ftag|csv|cmva|mv[12]|dl1"
    r"|gn[12]|deep(flav|jet|b)|(pnet|particlenet|upart(ak4)?)b"
)
_BARE = re.compile(r"b_?tag|is_?b|csv|dl1|mv2|deep", re.IGNORECASE)
_UNLIKE = re.compile(
    r"(?<!i)sf|weight(?!bin)|eff(?!_?\d)|scale|(tau|top|[cwzh])tag|truth|true|link"
)


def split_cut(entry: str) -> tuple[str, float | None]:
    """The branch and the cut in an entry such as "jet_DL1r > 2.2"."""
    name, above, cut = entry.partition(">")
    try:
        return name.strip(), float(cut) if above else None
    except ValueError:
        raise ValueError(f"{KEY} takes 'branch' or 'branch > number', not {entry!r}") from None


def given(entries: Sequence[str], source: Source) -> Tag:
    """The tag that `branches=` names: a flag, a known discriminant, or any with its cut."""
    names = [split_cut(entry)[0] for entry in entries]
    cuts = {split_cut(entry)[1] for entry in entries} - {None}
    if len(cuts) > 1:
        raise ValueError(f"{KEY} takes one cut for all jets")
    if (cut := next(iter(cuts), None)) is not None:
        return Tag(names, {0: cut})
    if known := _known(names, source):
        return known
    if next(source.values(names[0])).dtype.kind == "f" and not _is_flag(names, source):
        raise ValueError(f"{names[0]} is no flag; give your working point, {_with_cut(names)}")
    return Tag(names)


def recognised(jets: Sequence[Group], others: Sequence[Group], source: Source) -> Tag | None:
    """The tag of these jets, if the tree has anything like one."""
    by_quantity = defaultdict(list)
    alike = [name for name in source.contents if _is_alike(name)]
    for group in jets:
        for name in alike:
            if (quantity := group.quantity(name)) and _is_alike(quantity):
                by_quantity[quantity].append(name)
    if len(jets) == 1 and (known := _known([names[0] for names in by_quantity.values()], source)):
        return known
    whole = {
        quantity: names
        for quantity, names in by_quantity.items()
        if len(names) == len(jets) and all(map(source.depth, names))
    }
    if "BTag" in whole and next(source.values(whole["BTag"][0])).dtype.kind != "f":
        return Tag(whole["BTag"])  # Delphes's bit mask
    flags = {quantity: names for quantity, names in whole.items() if _is_flag(names, source)}
    plain = [names for quantity, names in flags.items() if squashed(quantity) == "btag"]
    if plain or len(flags) == 1:
        return Tag((plain or list(flags.values()))[0])
    if flags:
        first = [names[0] for names in flags.values()]
        raise Doubt(f"{listed(first)} may be its b tag", {KEY: next(iter(flags.values()))})
    if whole:
        raise Doubt(
            f"no working point is known for {listed(names[0] for names in whole.values())}: give "
            f"yours, {_with_cut(next(iter(whole.values())))}",
            {KEY: []},
        )
    stray = [names[0] for names in by_quantity.values()] + _elsewhere(alike, jets, others, source)
    if stray:
        raise Doubt(
            f"{listed(stray)} may mark b jets, but cannot be matched to its jets", {KEY: []}
        )
    return None


def _is_alike(name: str) -> bool:
    return bool(_ALIKE.search(squashed(name))) and not _UNLIKE.search(name.lower())


def _elsewhere(
    alike: list[str], jets: Sequence[Group], others: Sequence[Group], source: Source
) -> list[str]:
    """Tags without the jets' prefix, and collections of b jets."""
    depth = max((source.depth(name) for group in jets for name in group.fields.values()), default=2)
    bare = [name for name in alike if _BARE.match(name) and source.depth(name) == depth]
    return bare + [
        group.label
        for group in others
        if group.kind == "jets" and re.fullmatch(r"b( ?tag(ged)?)?( \d+)?", group.qualifier)
    ]


def _known(names: list[str], source: Source) -> Tag | None:
    """The best of these discriminants that has a published working point."""
    if any(name.startswith("Jet_btag") for name in names) and (
        point := working_points.medium(source, names)
    ):
        return Tag([point[0]], point[1])
    for name, cut, marks in _PUBLIC:
        if name in names and all(mark in source.names for mark in marks):
            return Tag([name], {0: cut})
    return None


def _is_flag(names: Sequence[str], source: Source) -> bool:
    """Whether the branches hold only 0 and 1, beside what pads them."""
    return all(
        source.is_bool(name)
        or all(
            np.all((x == 1) | (is_filler(x) & ~(np.floor(x) < x)))
            for x in (piece.astype(np.float64) for piece in source.values(name))
        )
        for name in names
    )


def _with_cut(names: Sequence[str]) -> str:
    entries = [f"{name} > 0.5" for name in names]
    return f"as in {KEY!r}: {entries[0] if len(entries) == 1 else entries!r}"
