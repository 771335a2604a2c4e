"""Makes the shipped samples: those named, or all. Z + jets takes half an hour on two cores."""

import sys
from pathlib import Path

import awkward as ak
import numpy as np

import lhcml
from lhcml.events.record import KINEMATICS
from lhcml.events.schema import Schema
from lhcml.simulation.pythia import simulated

SIZES = {
    "zjets": {0: 50_000, 1: 50_000, 2: 30_000, 3: 200_000, 4: 45_000, 5: 14_500},
    # The signals' sizes follow their acceptances, so weights do not change their mix.
    "resonances": {0: 80_000, 500: 10_000, 750: 12_750, 1000: 13_800, 1250: 13_650, 1500: 12_700},
    "ttbar": 100_000,
    "stop": 20_000,
    "top_pairs": 60_000,
}


def rounded(values: ak.Array, bits: int) -> ak.Array:
    """With fewer significant bits, the files take far less room."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.rint(mantissa * 2**bits), exponent - bits)


for process in sys.argv[1:] or SIZES:
    events = lhcml.simulate(process, events=SIZES[process], seed=1)
    bits = 24 if process == "zjets" else 13  # far finer than the detector's resolution
    for name in Schema.of(events).lists:
        for field in KINEMATICS if name == "jets" else KINEMATICS[:3]:
            events[name, field] = rounded(events[name, field], bits)
    if process == "zjets":
        for jets in SIZES[process]:
            path = Path(__file__).with_name(f"zjets_{jets}j.parquet")
            own, provenance = events[ak.num(events.jets) == jets], events.attrs["provenance"]
            lhcml.write(simulated(own, [f"Z + {jets} jets"], provenance, len(own) ** -0.5), path)
        continue
    for field in events.fields:
        if field.startswith("true_"):
            events[field] = rounded(events[field], bits)
    for field in ("pt", "phi"):
        events["met", field] = rounded(events["met", field], bits)
    lhcml.write(events, Path(__file__).with_name(f"{process}.parquet"))
