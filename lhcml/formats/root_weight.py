"""Which branches of a tree weight its events."""

import re

import numpy as np

from lhcml.formats.root_objects import squashed
from lhcml.formats.root_questions import Doubt
from lhcml.formats.root_tree import Tree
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


def factors(tree: Tree) -> list[str]:
    """The branches whose product is the event's weight; none for unweighted events."""
    alike = _alike(tree)
    single = [name for name in alike if _is_per_event(name, tree)]
    generator = [name for name in single if _GENERATOR.fullmatch(squashed(name))][:1]
    single = [name for name in single if not (generator and _rescales(name, generator[0], tree))]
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
    if not single or not any(map(np.any, tree.values(single[0]))):
        return []
    return single + list(filter(_ATLAS_FACTORS.fullmatch, tree.names)) * (single == ["mcWeight"])


def _alike(tree: Tree) -> list[str]:
    """The branches that are named like a weight, less those known to be something else."""
    return [
        name
        for name in filter(_ALIKE.search, tree.contents)
        if not _NO_WEIGHT.search(name)
        and not ("genWeight" in tree.names and _BESIDE_GENWEIGHT.match(name))
        # Delphes lists the generator's variations beside the weight.
        and not ("Event.Weight" in tree.names and re.match(r"Weight(LHEF)?\b|EventLHEF\.", name))
        and tree.depth(name)
        and not tree.is_bool(name)
    ]


def _is_list_of_weights(name: str) -> bool:
    return bool(_LIST.fullmatch(squashed(name.rpartition(".")[2])))


def _is_per_event(name: str, tree: Tree) -> bool:
    if name == "Event.Weight" or tree.depth(name) == 1:
        return True
    return _is_list_of_weights(name) and tree.is_single(name)


def _rescales(name: str, generator: str, tree: Tree) -> bool:
    """Whether a branch is named after the generator's weight, and is one constant for the file.

    Like a stored sum of weights, that belongs to the sample's normalisation, and to no event.
    """
    if name == generator or squashed(generator) not in squashed(name):
        return False
    return len(tree.distinct(name)) <= 1
