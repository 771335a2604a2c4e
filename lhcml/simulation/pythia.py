"""Starting Pythia."""

import importlib.metadata
from collections.abc import Sequence
from typing import Any

import numpy as np

QUIET = (
    "Print:quiet = on",
    "Check:event = off",
    "HadronLevel:all = off",  # the drivers hadronise the events that can pass
    "PartonLevel:MPI = off",
)


def start(card: Sequence[str], seed: int) -> Any:
    """An initialised generator."""
    import pythia8mc

    pythia = pythia8mc.Pythia("", False)
    for line in (*card, "Random:setSeed = on", f"Random:seed = {seed}"):
        if not pythia.readString(line):
            raise ValueError(f"Pythia does not know the setting {line!r}")
    if not pythia.init():
        raise ValueError(f"Pythia cannot start with these settings: {'; '.join(card)}")
    return pythia


def version() -> str:
    """The generator's name, for the provenance."""
    return f"pythia8mc {importlib.metadata.version('pythia8mc')}"


def job_seed(*key: int) -> int:
    """Pythia takes seeds from 1 to 900,000,000."""
    return int(np.random.default_rng(key).integers(1, 900_000_000))
