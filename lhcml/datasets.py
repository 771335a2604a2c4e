"""The shipped samples. `data/README.md` says how they were made and what they lack."""

from collections.abc import Sequence

import awkward as ak
import numpy as np

from lhcml import shipped
from lhcml.events.record import Events
from lhcml.formats.files import read

MULTIPLICITIES = range(6)


def zjets(jets: int | Sequence[int] = 3) -> Events:
    """Pythia 8 Z (→ μμ) + jets events at 13 TeV, with one number of jets from 0 to 5, or several.

    The weights of each multiplicity sum to its cross section in pb.
    """
    asked = np.unique(jets).tolist()
    if not asked or not all(isinstance(n, int) and n in MULTIPLICITIES for n in asked):
        raise ValueError(
            f"the shipped samples have 0 to 5 jets, not {jets!r}; simulate makes others"
        )
    events = read([shipped.folder("data") / f"zjets_{n}j.parquet" for n in asked])
    # No recorded sum of weights: any slice of these events is a sample in its own right.
    return ak.Array(events.layout, attrs={"provenance": events.attrs["provenance"]})
