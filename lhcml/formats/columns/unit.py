"""Whether a source's momenta are in GeV or MeV."""

import numpy as np

from lhcml.formats.columns.groups import KINDS
from lhcml.formats.columns.plan import Plan, is_filler
from lhcml.formats.columns.questions import Doubt, Questions
from lhcml.formats.columns.source import Source
from lhcml.messages import listed

MOST_GEV = 5000  # a typical pT above this points to MeV
LEAST_MEV = 500  # and one below this to GeV


def unit(plan: Plan, source: Source, questions: Questions) -> str:
    """The unit of the momenta. Where they look like MeV, that is added to the questions."""
    typical = _typical_momenta(plan, source)
    large = [kind for kind in typical if typical[kind] > MOST_GEV]
    small = [kind for kind in typical if 1 < typical[kind] < LEAST_MEV]
    if large and small and typical.keys() <= KINDS.keys():
        odd = small if small == ["met"] else large
        question = f"its {listed(large)} and its {listed(small)} seem to differ in their unit"
        questions.add(Doubt(question, {kind: [] for kind in odd}))
        large, small = (large, []) if odd is small else ([], small)
    if "mcWeight" in source.names and {"lep_E", "jet_E", "met_et"}.intersection(source.names):
        return "GeV" if small else "MeV"  # ATLAS Open Data until 2020, unless someone converted it
    if large:
        questions.asked.append(f"the pT of its {listed(large)} is typically above {MOST_GEV}")
        questions.in_mev = True
    return "GeV"


def _typical_momenta(plan: Plan, source: Source) -> dict[str, float]:
    """Each collection's median pT or |px| in the first events that have any objects."""
    momenta = {
        name: (part, objects.parts[part][0])
        for name, objects in plan.collections.items()
        for part in objects.parts.keys() & {"pt", "px"}
    }
    momenta = {name: x for name, x in momenta.items() if name in KINDS} or momenta
    typical = {}
    for pieces in zip(*(source.values(name) for _, name in momenta.values()), strict=True):
        for (kind, (part, _)), values in zip(momenta.items(), pieces, strict=True):
            # Padding that is not recognised as such counts once.
            sizes = np.unique(np.abs(values) if part == "px" else values)
            if len(sizes := sizes[~is_filler(sizes)]):
                typical[kind] = float(np.median(sizes))
        if typical.keys() - {"met"}:
            break
    return typical
