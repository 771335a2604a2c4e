"""Lepton + jets events as a table of HEPMASS's features, and scores back beside the events."""

from collections.abc import Sequence
from typing import Any

import awkward as ak
import numpy as np
import pandas as pd

from lhcml.events import record, top_pairs
from lhcml.events.books import Books
from lhcml.events.columns import FEATURES, HIGH_LEVEL, JETS, MASSES, MOMENTA
from lhcml.events.cutflow import CutFlow, rows_of
from lhcml.events.kinematics import cartesian
from lhcml.events.lepton_jets import flavours_of
from lhcml.events.oversampling import is_generated
from lhcml.events.record import Events
from lhcml.events.schema import KINEMATICS
from lhcml.events.selection import away_from

OVERSAMPLING = "oversampling"  # the column with a generated row's ρ
SAME_OBJECT = 0.1  # in ΔR; NanoAOD lists each lepton as a jet too
CHUNK = 4096  # events are reconstructed at once, which stays in the cache


def features_of(events: Events, flavours: Sequence[str]) -> dict[str, np.ndarray]:
    """The features, and the neutrino's pz, of events with a lepton and four jets."""
    leading = np.array(
        [[record.padded(events[name][f], 1)[0] for f in KINEMATICS[:3]] for name in flavours]
    )
    lepton = np.take_along_axis(leading, leading[:, :1].argmax(0)[None], 0)[0]
    met, met_phi = (np.asarray(events.met[field], np.float64) for field in ("pt", "phi"))
    sorted_jets = events.jets[ak.argsort(events.jets["pt"], ascending=False, stable=True)]
    jets = {f: record.padded(sorted_jets[f], top_pairs.CANDIDATES, np.nan) for f in KINEMATICS}
    tags = record.padded(sorted_jets["btag"], top_pairs.CANDIDATES)
    inputs = (
        cartesian(*lepton, 0.0),  # type: ignore[call-arg]
        met * np.array([np.cos(met_phi), np.sin(met_phi)]),
        cartesian(*jets.values()),
        tags,
    )
    parts = [
        top_pairs.reconstruct(*(x[..., start : start + CHUNK] for x in inputs))
        for start in range(0, max(len(events), 1), CHUNK)
    ]
    low = [*lepton, met, met_phi, record.count(events, "jets")]
    low += [x[i] for i in range(len(JETS)) for x in (jets["pt"], jets["eta"], jets["phi"], tags)]
    high = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return dict(zip(FEATURES, low, strict=False)) | high


def resonance_table(
    events: Events, masses: Sequence[float] = MASSES, seed: int = 0
) -> pd.DataFrame:
    """HEPMASS's 22 low-level and 5 high-level features in GeV, then `mass`, `label` and `weight`.

    Events need a lepton and four jets; `cutflow(table)` counts those without. The index holds each
    row's place in the events. Signal events have the fields `label` = 1 and `mass`; all others are
    background, and draw their `mass` from the signal's weighted mix, so that it separates nothing.
    Generated events add the column `oversampling`, which carries their training sample's error.

    Args:
        events: any events with muons or electrons, b-tagged jets and missing momentum.
        masses: what the background draws from where there is no signal.
        seed: of that draw.
    """
    flavours = flavours_of(events, "resonance_table")
    if "btag" not in events.jets.fields:
        raise ValueError("resonance_table needs the jets' field 'btag'")
    flow, events = CutFlow(events), ak.Array(events)
    for name in flavours:
        events["jets"] = away_from(events.jets, events[name][:, :1], SAME_OBJECT)
    keep = np.any([record.count(events, name) > 0 for name in flavours], 0)
    flow.note("a lepton", keep)
    keep &= record.count(events, "jets") >= len(JETS)
    flow.note(f"{len(JETS)} or more jets", keep)
    events = flow.attached(events[keep])
    columns = features_of(events, flavours)
    table = pd.DataFrame(
        {name: columns[name] for name in FEATURES}, np.flatnonzero(keep), dtype=float
    )
    label = np.asarray(events["label"]) if "label" in events.fields else np.zeros(len(events))
    if not np.isin(label, (0, 1)).all() or (label.any() and "mass" not in events.fields):
        raise ValueError(
            "the field 'label' must be 0 for background, or 1 for signal with a 'mass'"
        )
    signal, weight = label == 1, record.weights(events)
    mass = np.array(events["mass"] if signal.any() else label, np.float64)
    mix = (
        pd.Series(weight[signal]).groupby(mass[signal]).sum()
        if signal.any()
        else pd.Series(1.0, masses)
    )
    if not ((mix > 0).all() and (mass[signal] > 0).all()):
        raise ValueError("each signal needs a positive mass, and weights with a positive sum")
    mass[~signal] = np.random.default_rng(seed).choice(
        mix.index, (~signal).sum(), p=mix / mix.sum()
    )
    table = table.assign(mass=mass, label=label.astype(np.int32), weight=weight)
    if is_generated(events):
        table[OVERSAMPLING] = flow.oversampling[keep]
    theory = (events.attrs.get("provenance") or {}).get("cross_sections", {})
    table.attrs = {"cutflow": rows_of(events), "cross_sections": theory}
    table.attrs["share"] = Books.of(events).split_share()
    return table


def with_whole_yield(table: pd.DataFrame) -> pd.DataFrame:
    """The table of one side of a `split`, with the weights that make it stand for all events."""
    if (share := table.attrs.get("share", 1.0)) is None:
        raise ValueError(
            "the table's samples were split in different ways, so its yields are not known: "
            "normalise each before you join them"
        )
    whole = table.assign(weight=table["weight"] / share)
    whole.attrs["share"] = 1.0
    return whole


def oversampling_of(table: pd.DataFrame) -> np.ndarray:
    """Each row's generated events for one effective training event; 0 for true rows."""
    if OVERSAMPLING not in table:
        return np.zeros(len(table))
    return np.asarray(table[OVERSAMPLING].fillna(0), np.float64)


def is_normalised(table: pd.DataFrame) -> bool:
    """Whether momenta and masses are standardised, as HEPMASS's are, and so not in GeV."""
    return any((table[name] < 0).any() for name in (*MOMENTA, *HIGH_LEVEL) if name in table)


def at_mass(table: pd.DataFrame, mass: float) -> pd.DataFrame:
    """The signal of one mass and all the background, with `mass` set to that one throughout."""
    require_columns(table, ("mass", "label"))
    signal = table["label"] == 1
    if not (signal & (table["mass"] == mass)).any():
        raise ValueError(f"there is no signal at {mass:g} GeV, only at {signal_masses(table)}")
    return table[~signal | (table["mass"] == mass)].assign(mass=float(mass))


def signal_masses(table: pd.DataFrame) -> list[float]:
    """The masses that the table has signal for."""
    require_columns(table, ("mass", "label"))
    return np.unique(table.loc[table["label"] == 1, "mass"]).tolist()


def require_columns(table: pd.DataFrame, names: Sequence[str]) -> None:
    """Refuse a table that lacks any of these."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"a table from resonance_table is needed, not {type(table).__name__}")
    if missing := [name for name in names if name not in table]:
        raise ValueError(f"the table lacks the columns {', '.join(missing)}")


def with_scores(events: Events, model: Any, mass: float, name: str = "score") -> Events:
    """The events with one more field: the model's score at the tested mass.

    It is NaN in events without a lepton and four jets.
    """
    table = resonance_table(events).assign(mass=float(mass))
    score = np.full(len(events), np.nan)
    if len(table):
        score[table.index] = model.predict_proba(table)[:, 1]
    return ak.with_field(events, score, name)
