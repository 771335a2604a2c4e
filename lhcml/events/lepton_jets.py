"""The lepton + jets selection for semileptonic top pairs."""

import awkward as ak
import numpy as np

from lhcml.events import record
from lhcml.events.cutflow import CutFlow
from lhcml.events.record import Events
from lhcml.events.schema import LEPTONS
from lhcml.events.selection import away_from, passing


def flavours_of(events: Events, what: str) -> list[str]:
    """The events' lepton collections; events that cannot be lepton + jets are refused."""
    record.require_record(events)
    flavours = [name for name in LEPTONS if name in events.fields]
    if not flavours or not {"jets", "met"} <= set(events.fields):
        raise ValueError(
            f"{what} needs muons or electrons, jets and met; the events have {events.fields}"
        )
    if len(events):
        record.usable(events, used=[*flavours, "jets", "met"])
    return flavours


def select_lepton_jets(
    events: Events,
    *,
    lepton_pt: float = 25.0,
    lepton_eta: float = 2.5,
    jet_pt: float = 20.0,
    jet_eta: float = 2.8,
    overlap: float = 0.3,
    met: float = 20.0,
    jets: int = 4,
    btags: int = 1,
) -> Events:
    """Events with exactly one lepton, missing momentum and jets, holding the objects that pass.

    Args:
        events: any events with muons or electrons, jets and missing momentum.
        lepton_pt: the lepton's lowest pT, in GeV.
        lepton_eta: its highest |η|.
        jet_pt: the jets' lowest pT.
        jet_eta: their highest |η|.
        overlap: jets nearer than this in ΔR to the lepton are removed.
        met: the least missing momentum.
        jets: the fewest jets.
        btags: the fewest b-tagged ones among them.
    """
    flavours = flavours_of(events, "select_lepton_jets")
    if btags and "btag" not in events.jets.fields:
        raise ValueError("the jets have no 'btag': give btags=0")
    flow, selected = CutFlow(events), ak.Array(events.layout)
    selected["jets"] = passing(events.jets, jet_pt, jet_eta)
    for name in flavours:
        selected[name] = passing(events[name], lepton_pt, lepton_eta)
        selected["jets"] = away_from(selected.jets, selected[name], overlap)
    leptons = sum(record.count(selected, name) for name in flavours)
    steps = {
        f"one lepton, pT > {lepton_pt:g} GeV, |η| < {lepton_eta:g}": leptons == 1,
        f"MET > {met:g} GeV": events.met.pt > met,
        f"{jets} or more jets": record.count(selected, "jets") >= jets,
    }
    if btags:
        steps[f"{btags} or more b tags"] = ak.sum(selected.jets.btag, axis=1) >= btags
    keep = np.full(len(events), True)
    for step, passed in steps.items():
        keep &= np.asarray(passed)
        flow.note(step, keep)
    return flow.attached(selected[keep])
