"""Starting Pythia, and the books of its events."""

import importlib.metadata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lhcml.events.books import Books, source
from lhcml.events.identity import digest, fingerprint
from lhcml.events.processes import Process
from lhcml.events.record import Events, weights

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


def simulated(
    events: Events,
    states: Sequence[str],
    provenance: Mapping[str, Any],
    error: float = 0.0,
    cross_section: float | None = None,
    **facts: Any,
) -> Events:
    """Events whose weights are in pb, with books that say so.

    Args:
        events: a run's.
        states: name their process.
        provenance: the settings that they were made with.
        error: the cross section's, as a share of it.
        cross_section: that before any selection, where there was one.
        **facts: as for `books.source`.
    """
    name, weight = fingerprint(events), weights(events)
    total = cross_section or float(weight.sum())
    beams = next(line for line in provenance["cards"][0] if line.startswith("Beams:eCM"))
    card = digest([provenance.get(key) for key in ("jets", "detector", "spectrum")])
    process = Process(
        total, [name], states, error * total, (), f"{float(beams.split('=')[1])}", card
    )
    size = total**2 / float(weight @ weight) * float(weight.sum()) / total
    facts |= {"events": len(events), "count": size, "effective": size, "distinct": True}
    return Books.new([source(name, total, process=process, **facts)]).onto(events)
