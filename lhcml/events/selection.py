"""The Z + jets selection, its cut flow, and the Z's rest frame."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import awkward as ak
import numpy as np

from lhcml.events import record
from lhcml.events.record import LEPTON_MASS, Events

if TYPE_CHECKING:
    import pandas as pd

Z_MASS = 91.1876


def select_zjets(
    events: Events,
    *,
    leptons: str | Sequence[str] = ("muons", "electrons"),
    mass: tuple[float, float] = (66.0, 116.0),
    lepton_pt: float = 20.0,
    lepton_eta: float = 2.5,
    jet_pt: float = 20.0,
    jet_eta: float = 5.0,
    overlap: float = 0.4,
    jets: int | Sequence[int] | None = None,
) -> Events:
    """Events with a Z candidate, holding only its two leptons and the jets that pass.

    The candidate is the pair of one flavour and opposite charges that lies nearest the Z mass.
    Where the events have no charges, any pair counts. `cutflow` shows what each step kept.

    Args:
        events: any events with muons or electrons.
        leptons: the flavours that may make the Z.
        mass: the window for the pair's mass, in GeV.
        lepton_pt: the leptons' lowest pT.
        lepton_eta: their highest |η|.
        jet_pt: the jets' lowest pT.
        jet_eta: their highest |η|.
        overlap: jets nearer than this in ΔR to either lepton are removed.
        jets: keep only this multiplicity, or these.
    """
    record.require_record(events)
    asked = [leptons] if isinstance(leptons, str) else list(leptons)
    flavours = [name for name in LEPTON_MASS if name in asked and name in events.fields]
    if not flavours or not set(asked) <= set(LEPTON_MASS):
        raise ValueError(
            f"select_zjets needs muons or electrons: asked for {asked}, and the events have "
            f"{events.fields}"
        )
    if not mass[0] < mass[1]:
        raise ValueError(f"the mass window must be (low, high), not {mass}")
    if len(events):
        record.require_usable(events)
    weight = record.weights(events)
    flow = list(events.attrs.get("cutflow", []))

    def note(step: str, passed: np.ndarray) -> None:
        kept = weight[passed]
        flow.append(
            {
                "step": step,
                "events": len(kept),
                "weight": float(kept.sum()),
                "variance": float(kept @ kept),
            }
        )

    good = {name: _passing(events[name], lepton_pt, lepton_eta) for name in flavours}
    found = [_best_pair(candidates, mass) for candidates in good.values()]
    distance = np.stack([each[1] for each in found])
    keep = np.isfinite(distance).any(0)
    note("all events", np.full(len(events), True))
    note(
        f"two {' or two '.join(flavours)}",
        np.any([record.count(events, name) > 1 for name in flavours], 0),
    )
    note(
        f"pT > {lepton_pt:g} GeV, |η| < {lepton_eta:g}",
        np.any([np.asarray(ak.num(x)) > 1 for x in good.values()], 0),
    )
    if any("charge" in events[name].fields for name in flavours):
        note("opposite charges", np.any([each[2] for each in found], 0))
    note(f"{mass[0]:g} < m < {mass[1]:g} GeV", keep)

    selected = events[keep]
    for name in LEPTON_MASS:
        if name in flavours:
            number = flavours.index(name)
            chosen = np.repeat((distance.argmin(0) == number)[keep], 2)
            index = ak.unflatten(found[number][0][keep].ravel()[chosen], 2 * chosen[::2])
            selected[name] = good[name][keep][index]
        elif name in events.fields:
            selected[name] = selected[name][:, :0]
    if "jets" in events.fields:
        cleaned = _passing(selected.jets, jet_pt, jet_eta)
        for name in flavours:
            jet, lepton = ak.unzip(ak.cartesian([cleaned, selected[name]], nested=True))
            cleaned = cleaned[ak.all(jet.deltaR(lepton) > overlap, axis=2)]
        selected["jets"] = cleaned
    if jets is not None:
        wanted = np.isin(record.count(selected, "jets"), jets)
        selected, keep[keep] = selected[wanted], wanted
        note(f"{' or '.join(map(str, np.atleast_1d(jets)))} jets", keep)
    before = {"sum_of_weights": float(weight.sum()), "events_read": len(events)}
    return ak.Array(
        ak.to_packed(selected).layout, attrs={**before, **events.attrs, "cutflow": flow}
    )


def _passing(objects: ak.Array, pt: float, eta: float) -> ak.Array:
    return objects[(objects["pt"] > pt) & (abs(objects["eta"]) < eta)]


def _best_pair(
    leptons: ak.Array, window: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pair's indices, its distance from the Z mass (∞ if none), and where any is neutral."""
    i, k = ak.unzip(ak.argcombinations(leptons, 2))
    if "charge" in leptons.fields:
        neutral = leptons["charge"][i] * leptons["charge"][k] < 0
        i, k = i[neutral], k[neutral]
    momenta = leptons[list(record.KINEMATICS)]
    mass = (ak.with_name(momenta[i], "Momentum4D") + ak.with_name(momenta[k], "Momentum4D")).mass
    distance = ak.where((mass > window[0]) & (mass < window[1]), abs(mass - Z_MASS), np.inf)
    best = ak.argsort(distance, stable=True)
    index = np.stack([record.padded(x[best], 1)[0] for x in (i, k)], 1).astype(np.int64)
    return index, record.padded(distance[best], 1, np.inf)[0], np.asarray(ak.num(i)) > 0


def cutflow(events: Events) -> "pd.DataFrame":
    """The events and the summed weight that each step of the selection kept."""
    import pandas as pd

    if not events.attrs.get("cutflow"):
        raise ValueError("these events have no cut flow: it comes from select_zjets")
    table = pd.DataFrame(events.attrs["cutflow"]).set_index("step")
    return table.assign(
        error=table.pop("variance") ** 0.5, efficiency=table["weight"] / table["weight"].iloc[0]
    )


def to_z_frame(events: Events) -> Events:
    """The events with every object boosted into the rest frame of their two leptons.

    Missing momentum, which has no boost along the beam, is left out.
    """
    record.require_usable(events)
    flavours = [name for name in LEPTON_MASS if name in events.fields]
    counts = sum((record.count(events, name) for name in flavours), np.zeros(len(events), np.int64))
    if (counts != 2).any():
        raise ValueError(
            f"{int((counts != 2).sum())} events do not have exactly two leptons: apply "
            "select_zjets first"
        )
    pair = ak.concatenate(
        [ak.with_name(events[name][list(record.KINEMATICS)], "Momentum4D") for name in flavours],
        axis=1,
    )
    boson = pair[:, 0] + pair[:, 1]
    fields = {name: events[name] for name in events.fields if name != "met"}
    for name in record.collections_of(events):
        boosted = events[name].boostCM_of_p4(boson)
        columns = {field: events[name][field] for field in events[name].fields}
        fields[name] = record.collection(
            {**columns, "pt": boosted.pt, "eta": boosted.eta, "phi": boosted.phi}
        )
    return record.make_events(fields, events.attrs)
