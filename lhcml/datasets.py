"""The shipped samples. `data/README.md` says how they were made and what they lack."""

from collections.abc import Sequence

import numpy as np

from lhcml import shipped
from lhcml.events.record import Events
from lhcml.formats.reading import read

MULTIPLICITIES = range(6)
HADRONIC_B, W_QUARK, LEPTONIC_B = 1, 2, 3  # the roles of jets in `top_pairs`


def zjets(jets: int | Sequence[int] = 3) -> Events:
    """Pythia 8 Z (→ μμ) + jets events at 13 TeV, with one number of jets from 0 to 5, or several.

    The weights of each multiplicity sum to its cross section in pb.
    """
    asked = np.unique(jets).tolist()
    if not asked or not all(isinstance(n, int) and n in MULTIPLICITIES for n in asked):
        raise ValueError(
            f"the shipped samples have 0 to 5 jets, not {jets!r}; simulate makes others"
        )
    return _shipped(*(f"zjets_{n}j" for n in asked))


def resonances() -> Events:
    """Semileptonic Z′ → tt̄ at 500 to 1500 GeV, and Standard Model tt̄, after a detector.

    `label` is 1 for signal, and `mass` is the Z′'s, or 0. The background's weights sum to its
    selected cross section in pb, and each signal's to that for σ(Z′) B(tt̄) = 1 pb.
    """
    return _shipped("resonances")


def darkmachines(process: str = "ttbar") -> Events:
    """Whole "ttbar" or "stop" events after a detector, with the DarkMachines data's objects."""
    if process not in ("ttbar", "stop"):
        raise ValueError(f"the shipped samples are 'ttbar' and 'stop', not {process!r}")
    return _shipped(process)


def top_pairs() -> Events:
    """Semileptonic tt̄ events in which each quark has a jet, with any extra jets.

    `jets.role` is HADRONIC_B, W_QUARK (twice) or LEPTONIC_B, and 0 for the extra ones.
    """
    return _shipped("top_pairs")


def _shipped(*names: str) -> Events:
    return read([shipped.folder("data") / f"{name}.parquet" for name in names])
