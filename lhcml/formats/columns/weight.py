"""Which columns weight the events."""

import re

import numpy as np

from lhcml.formats.columns.questions import Doubt
from lhcml.formats.columns.source import Source, squashed
from lhcml.messages import listed

_ALIKE = re.compile(r"weight|wgh?t|_wt$|^(evt|event|mc|gen|total)?_?wt?$", re.IGNORECASE)
# These three are matched against whole names, without case and separators.
_GENERATOR = re.compile(r"(gen|mc|mcevent)weight|weightmc(nosys)?")
_PLAIN = re.compile(r"(event|evt)?weight")
_LIST = re.compile(r"(mc|gen|generator|event|evt)*weights?")
# Sums, Delphes's counters, and the factors for particular studies that every NanoAOD file has.
_NO_WEIGHT = re.compile(
    r"sum_?(of)?_?(gen|mc|event|evt)*_?w|weights?_?sum|EventsWeighted|_size$"
    r"|^(btagWeight|L1PreFiringWeight|TauSpinner_weight)_",
    re.IGNORECASE,
)
_BESIDE_GENWEIGHT = re.compile(r"Generator_weight$|LHEWeight_")
_VARIATION = re.compile(r"((?<!pile)up|down|dn)$", re.IGNORECASE)
_TOTAL = re.compile(r"total|final|full|central|nominal", re.IGNORECASE)
_CORRECTION = re.compile(r"pileup|^pu|_pu$|leptonSF$|jvt$", re.IGNORECASE)
_ATLAS_FACTORS = re.compile(r"scalefactor_(pileup|ele|muon|zvertex)", re.IGNORECASE)


def factors(source: Source) -> list[str]:
    """The branches whose product is the event's weight; none for unweighted events."""
    for name in filter(_ALIKE.search, source.contents):
        usual = _PLAIN.fullmatch(squashed(name)) or _GENERATOR.fullmatch(squashed(name))
        if usual and str(source.type(name)) == "string":
            raise Doubt(f"{name} holds text, and cannot weight the events", {"weight": []})
    alike = _alike(source)
    single = [name for name in alike if _is_per_event(name, source)]
    generator = [name for name in single if _GENERATOR.fullmatch(squashed(name))][:1]
    single = [name for name in single if not (generator and _rescales(name, generator[0], source))]
    single = [name for name in single if not _VARIATION.search(name)] or single
    plain = [name for name in single if _PLAIN.fullmatch(squashed(name))]
    lists = [name for name in alike if name not in single and _is_list_of_weights(name)]
    if lists and not generator and not plain:
        raise Doubt(
            f"{listed(lists)} holds several weights an event, which cannot be read", {"weight": []}
        )
    if single and (len(single) > 1 or not (generator or plain)):
        total = plain or list(filter(_TOTAL.search, single))
        corrected = generator and generator + list(filter(_CORRECTION.search, single))
        raise Doubt(
            f"{listed(dict.fromkeys(generator + total + single), 6)} may weight the events: "
            "list the factors to multiply",
            {"weight": total[:1] or corrected or single[:1]},
        )
    # Collision data and some Delphes files store 0 throughout, which means no weights.
    if not single or not any(map(np.any, source.values(single[0]))):
        return []
    return single + list(filter(_ATLAS_FACTORS.fullmatch, source.names)) * (single == ["mcWeight"])


def _alike(source: Source) -> list[str]:
    """The branches that are named like a weight, less those known to be something else."""
    return [
        name
        for name in filter(_ALIKE.search, source.contents)
        if not _NO_WEIGHT.search(name)
        and not ("genWeight" in source.names and _BESIDE_GENWEIGHT.match(name))
        # Delphes lists the generator's variations beside the weight.
        and not ("Event.Weight" in source.names and re.match(r"Weight(LHEF)?\b|EventLHEF\.", name))
        and source.depth(name)
        and not source.is_bool(name)
    ]


def _is_list_of_weights(name: str) -> bool:
    return bool(_LIST.fullmatch(squashed(name.rpartition(".")[2])))


def _is_per_event(name: str, source: Source) -> bool:
    if name == "Event.Weight" or source.depth(name) == 1:
        return True
    return _is_list_of_weights(name) and source.is_single(name)


def _rescales(name: str, generator: str, source: Source) -> bool:
    """Whether a branch is named after the generator's weight, and is one constant for the file.

    Like a stored sum of weights, that belongs to the sample's normalisation, and to no event.
    """
    if name == generator or squashed(generator) not in squashed(name):
        return False
    return len(source.distinct(name)) <= 1
