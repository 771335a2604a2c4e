"""Makes the shipped Z + jets samples, in about half an hour on two cores."""

from pathlib import Path

import awkward as ak
import numpy as np

import lhcml

SIZES = {0: 50_000, 1: 50_000, 2: 30_000, 3: 200_000, 4: 45_000, 5: 14_500}

events = lhcml.simulate("zjets", events=SIZES, seed=1)
for name, fields in {"muons": ["pt", "eta", "phi"], "jets": ["pt", "eta", "phi", "mass"]}.items():
    for field in fields:  # rounded to float32, the files take half the room
        events[name, field] = ak.values_astype(
            ak.values_astype(events[name, field], np.float32), np.float64
        )
for jets in SIZES:
    lhcml.write(
        events[ak.num(events.jets) == jets], Path(__file__).with_name(f"zjets_{jets}j.parquet")
    )
