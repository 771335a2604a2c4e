"""Inputs that physics derives from a table in GeV: logarithms, relative angles and pair masses."""

import itertools

import numpy as np
import pandas as pd

from lhcml.events.columns import FEATURES, HIGH_LEVEL, JETS

OBJECTS = ("lepton", *JETS)
HARD = 10  # the first inputs: logarithms that grow with the resonance's mass
AZIMUTHS = tuple(name for name in FEATURES if name.endswith("_phi"))


def derived(table: pd.DataFrame) -> np.ndarray:
    """(rows, inputs). None changes when an event is rotated about the beam or mirrored."""
    pt, eta, phi = (
        np.array([table[f"{name}_{field}"] for name in OBJECTS], np.float32)
        for field in ("pt", "eta", "phi")
    )
    met, met_phi = (table[name].to_numpy(np.float32) for name in ("met", "met_phi"))
    tags = np.array([table[f"{jet}_btag"] for jet in JETS], np.float32)
    a, b = np.array(list(itertools.combinations(range(len(OBJECTS)), 2))).T
    cosine, apart = np.cos(phi[a] - phi[b]), eta[a] - eta[b]
    squared_masses = 2 * pt[a] * pt[b] * (np.cosh(apart) - cosine)
    plus, minus = ((pt * np.exp(sign * eta)).sum(0) + 1e-3 for sign in (1, -1))
    rapidity = np.log(plus / minus) / 2
    towards_met = np.cos(phi - met_phi)
    total = np.hypot(*((pt * turn(phi)).sum(0) + met * turn(met_phi) for turn in (np.cos, np.sin)))
    visible_mass = np.sqrt(squared_masses.sum(0).clip(0))
    leptonic_w = np.sqrt((pt[0] ** 2 + met**2 + 2 * pt[0] * met * towards_met[0]).clip(0))
    masses = [table[name].to_numpy(np.float32) for name in HIGH_LEVEL]
    hard = [masses[-1], visible_mass, pt.sum(0) + met, leptonic_w, *pt, met]
    others = [*masses[:-1], total, *np.sqrt(squared_masses.clip(0))]
    others.append(np.sqrt(2 * pt[0] * met * (1 - towards_met[0]).clip(0)))
    distance = np.hypot(apart, np.arccos(cosine.clip(-1, 1)))
    return np.column_stack(
        [
            *np.log(np.array([*hard, *others]) + 10),
            *np.log(distance + 0.2),
            *cosine,
            *towards_met,
            *((eta - rapidity) * np.sign(rapidity)),
            *np.abs(eta - rapidity),
            np.abs(rapidity),
            *tags,
            table["n_jets"].to_numpy(np.float32),
        ]
    )
