"""The Z + jets selection, and the Z's rest frame."""

from collections.abc import Sequence

import awkward as ak
import numpy as np
import vector

from lhcml.events import record
from lhcml.events.cutflow import CutFlow
from lhcml.events.record import Events
from lhcml.events.schema import KINEMATICS, LEPTONS, STANDARD, Schema

Z_MASS = 91.1876
DIRECTED = ("pt", "eta", "phi")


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
    flavours = [name for name in LEPTONS if name in asked and name in events.fields]
    if not flavours or not set(asked) <= set(LEPTONS):
        raise ValueError(
            f"select_zjets needs muons or electrons: asked for {asked}, and the events have "
            f"{events.fields}"
        )
    if not mass[0] < mass[1]:
        raise ValueError(f"the mass window must be (low, high), not {mass}")
    if len(events):
        events = record.usable(events, used=[*flavours, "jets"])
    flow = CutFlow(events)
    good = {name: passing(events[name], lepton_pt, lepton_eta) for name in flavours}
    found = [_best_pair(candidates, mass) for candidates in good.values()]
    distance = np.stack([each[1] for each in found])
    keep = np.isfinite(distance).any(0)
    flow.note(
        f"two {' or two '.join(flavours)}",
        np.any([record.count(events, name) > 1 for name in flavours], 0),
    )
    flow.note(
        f"pT > {lepton_pt:g} GeV, |η| < {lepton_eta:g}",
        np.any([np.asarray(ak.num(x)) > 1 for x in good.values()], 0),
    )
    if any("charge" in events[name].fields for name in flavours):
        flow.note("opposite charges", np.any([each[2] for each in found], 0))
    flow.note(f"{mass[0]:g} < m < {mass[1]:g} GeV", keep)

    selected = events[keep]
    for name in LEPTONS:
        if name in flavours:
            number = flavours.index(name)
            chosen = np.repeat((distance.argmin(0) == number)[keep], 2)
            index = ak.unflatten(found[number][0][keep].ravel()[chosen], 2 * chosen[::2])
            selected[name] = good[name][keep][index]
        elif name in events.fields:
            selected[name] = selected[name][:, :0]
    if "jets" in events.fields:
        cleaned = passing(selected.jets, jet_pt, jet_eta)
        for name in flavours:
            cleaned = away_from(cleaned, selected[name], overlap)
        selected["jets"] = cleaned
    if jets is not None:
        wanted = np.isin(record.count(selected, "jets"), jets)
        selected, keep[keep] = selected[wanted], wanted
        flow.note(f"{' or '.join(map(str, np.atleast_1d(jets)))} jets", keep)
    return flow.attached(selected)


def passing(objects: ak.Array, pt: float, eta: float) -> ak.Array:
    """The objects above a pT and within an |η|."""
    return objects[(objects["pt"] > pt) & (abs(objects["eta"]) < eta)]


def away_from(jets: ak.Array, leptons: ak.Array, distance: float) -> ak.Array:
    """The jets further than this in ΔR from every lepton."""
    jet, lepton = ak.unzip(ak.cartesian([jets, leptons], nested=True))
    return jets[ak.all(jet.deltaR(lepton) > distance, axis=2)]


def _best_pair(
    leptons: ak.Array, window: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pair's indices, its distance from the Z mass (∞ if none), and where any is neutral."""
    i, k = ak.unzip(ak.argcombinations(leptons, 2))
    if "charge" in leptons.fields:
        neutral = leptons["charge"][i] * leptons["charge"][k] < 0
        i, k = i[neutral], k[neutral]
    momenta = leptons[list(KINEMATICS)]
    mass = (ak.with_name(momenta[i], "Momentum4D") + ak.with_name(momenta[k], "Momentum4D")).mass
    distance = ak.where((mass > window[0]) & (mass < window[1]), abs(mass - Z_MASS), np.inf)
    best = ak.argsort(distance, stable=True)
    index = np.stack([record.padded(x[best], 1)[0] for x in (i, k)], 1).astype(np.int64)
    return index, record.padded(distance[best], 1, np.inf)[0], np.asarray(ak.num(i)) > 0


def to_z_frame(events: Events) -> Events:
    """The events with every object boosted into the rest frame of their two leptons.

    Objects without a mass count as massless. A collection with only some of pT, η and φ, such as
    the missing momentum, cannot be boosted and is left out. One with none of them stays as it is.
    """
    events = record.usable(events, used=STANDARD.keys() - {"met"})
    flavours = [name for name in LEPTONS if name in events.fields]
    counts = sum((record.count(events, name) for name in flavours), np.zeros(len(events), np.int64))
    if (counts != 2).any():
        raise ValueError(
            f"{int((counts != 2).sum())} events do not have exactly two leptons: apply "
            "select_zjets first"
        )
    pair = ak.concatenate(
        [ak.with_name(events[name][list(KINEMATICS)], "Momentum4D") for name in flavours],
        axis=1,
    )
    boson = pair[:, 0] + pair[:, 1]
    fields = {name: events[name] for name in events.fields}
    for name, own in Schema.of(events).collections.items():
        objects = events[name]
        if all(field in own.fields for field in DIRECTED):
            columns = {field: objects[field] for field in objects.fields}
            momenta = {field: columns.get(field, 0.0) for field in KINEMATICS}
            with np.errstate(all="ignore"):  # a particle along the beam has no η
                boosted = ak.zip(momenta, with_name="Momentum4D").boostCM_of_p4(boson)
                eta = np.arcsinh(boosted.pz / np.maximum(boosted.pt, 1e-12))  # finite at rest
                columns |= {"pt": boosted.pt, "eta": eta, "phi": boosted.phi}
            kind = objects.layout.purelist_parameter("__record__")
            fields[name] = (
                record.collection(columns)
                if name in (*STANDARD, record.OTHERS) and not own.single
                else ak.zip(columns, depth_limit=objects.ndim, with_name=kind)
            )
        elif isinstance(objects, vector.Vector4D):  # such as a sum of objects
            fields[name] = objects.boostCM_of_p4(boson)
        elif any(field in own.fields for field in DIRECTED):
            del fields[name]
    return record.make_events(fields, events.attrs)
