"""Whether a tree's momenta are in GeV or MeV."""

import numpy as np

from lhcml.formats.root_objects import KINDS
from lhcml.formats.root_plan import Plan, is_filler
from lhcml.formats.root_questions import Doubt, Questions
from lhcml.formats.root_tree import Tree
from lhcml.messages import listed

MOST_GEV = 5000  # a typical pT above this points to MeV
LEAST_MEV = 500  # and one below this to GeV


def unit(plan: Plan, tree: Tree, questions: Questions) -> str:
    """The unit of the momenta. Where they look like MeV, that is added to the questions."""
    typical = _typical_momenta(plan, tree)
    large = [kind for kind in typical if typical[kind] > MOST_GEV]
    small = [kind for kind in typical if 1 < typical[kind] < LEAST_MEV]
    if large and small:
        odd = small if small == ["met"] else large
        question = f"its {listed(large)} and its {listed(small)} seem to differ in their unit"
        questions.add(Doubt(question, {kind: [] for kind in odd}))
        large, small = (large, []) if odd is small else ([], small)
    if "mcWeight" in tree.names and {"lep_E", "jet_E", "met_et"}.intersection(tree.names):
        return "GeV" if small else "MeV"  # ATLAS Open Data until 2020, unless someone converted it
    if large:
        questions.asked.append(f"the pT of its {listed(large)} is typically above {MOST_GEV}")
        questions.in_mev = True
    return "GeV"


def _typical_momenta(plan: Plan, tree: Tree) -> dict[str, float]:
    """Each collection's median pT or |px| in the first events that have any objects."""
    keys = {kind: f"{kind}.pt" if f"{kind}.pt" in plan.sources else f"{kind}.px" for kind in KINDS}
    keys = {kind: key for kind, key in keys.items() if key in plan.sources}
    typical = {}
    for pieces in zip(*(tree.values(plan.sources[key][0]) for key in keys.values()), strict=True):
        for (kind, key), values in zip(keys.items(), pieces, strict=True):
            # Padding that is not recognised as such counts once.
            sizes = np.unique(np.abs(values) if key.endswith("px") else values)
            if len(sizes := sizes[~is_filler(sizes)]):
                typical[kind] = float(np.median(sizes))
        if typical.keys() - {"met"}:
            break
    return typical
