"""Z + jets: the Pythia cards, and the slices that fill each multiplicity."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from lhcml.events.joining import concatenate
from lhcml.events.record import Events, collection, make_events, with_attrs
from lhcml.events.schema import KINEMATICS, species
from lhcml.simulation.pythia import QUIET, job_seed, simulated, version
from lhcml.simulation.zjets_driver import Batch, Job, run
from lhcml.workers import Workers

MOST_JETS = 8
_COMMON = (
    *QUIET,
    "23:onMode = off",
    "23:onIfAny = 13",
    "23:mMin = 60",
    "23:mMax = 120",
)
_INCLUSIVE = ("WeakSingleBoson:ffbar2gmZ = on",)
_WITH_PARTON = ("WeakBosonAndParton:qqbar2gmZg = on", "WeakBosonAndParton:qg2gmZq = on")


def card(energy: float, floor: float) -> tuple[str, ...]:
    """Pythia's settings for Z + parton above a floor in pT or, at 0, for inclusive Z production."""
    hard = (*_WITH_PARTON, f"PhaseSpace:pTHatMin = {floor}") if floor else _INCLUSIVE
    return (*_COMMON, f"Beams:eCM = {energy}", *hard)


def hard_pt_floor(jets: int | None, jet_pt: float) -> float:
    """Where the slice for this many jets starts in the hard process's pT; 0 is inclusive Z.

    Each floor leaves out about 1% of its multiplicity's cross section.
    """
    return 0.0 if jets is None or jets < 3 else jet_pt * {3: 1.5, 4: 1.75}.get(jets, 2.5)


@dataclass
class _Sample:
    """The events gathered so far for one multiplicity, or for any (`jets` None)."""

    jets: int | None
    wanted: int
    floor: float
    definition: tuple[float, float, float]  # the jets' radius, lowest pT and highest |η|
    parts: list[Events] = field(default_factory=list)
    found: int = 0
    luminosity: float = 0.0

    def add(self, batch: Batch, events: Events) -> int:
        """Take the batch's matching events; return how many of them were still wanted."""
        keep = np.full(len(events), True) if self.jets is None else batch.jet_counts == self.jets
        if self.floor:
            keep &= batch.hard_pt >= self.floor
        self.parts.append(events[keep][: self.wanted - self.found])
        self.found += int(keep.sum())
        self.luminosity += batch.luminosity
        return len(self.parts[-1])

    def weighted(self, settings: Mapping[str, Any]) -> Events:
        """The events, with weights that sum to their cross section."""
        events = concatenate(self.parts)
        events["weight"] = np.full(self.wanted, self.found / self.luminosity / self.wanted)
        states = range(MOST_JETS + 1) if self.jets is None else [self.jets]
        return simulated(
            events, [f"Z + {n} jets" for n in states], settings, error=1 / self.found**0.5
        )


def plan(
    events: int | Mapping[int, int],
    jets: int | Sequence[int] | None = None,
    radius: float = 0.4,
    jet_pt: float = 20.0,
    jet_eta: float = 5.0,
) -> list[_Sample]:
    """An empty sample for each multiplicity."""
    if not (radius > 0 and jet_eta > 0 and jet_pt > 0):
        raise ValueError("radius, jet_pt and jet_eta must be positive")
    wanted: dict[int | None, int]
    if isinstance(events, Mapping):
        if jets is not None:
            raise ValueError("give the multiplicities in `events` or in `jets`, not in both")
        wanted = dict(sorted(events.items()))
    else:
        wanted = dict.fromkeys([None] if jets is None else np.unique(jets).tolist(), events)
    if not wanted or not all(n is None or n in range(MOST_JETS + 1) for n in wanted):
        raise ValueError(f"multiplicities run from 0 to {MOST_JETS} jets, not {list(wanted)}")
    definition = (radius, jet_pt, jet_eta)
    return [_Sample(n, size, hard_pt_floor(n, jet_pt), definition) for n, size in wanted.items()]


def simulate(
    samples: list[_Sample], seed: int, energy: float, workers: Workers, bar: tqdm
) -> Events:
    """Fill the samples. Each has equal weights, which sum to its cross section in pb."""
    radius, jet_pt, jet_eta = definition = samples[0].definition
    if not 10 * jet_pt < energy:
        raise ValueError("the energy, in GeV, must be more than ten times jet_pt")
    collisions = int(np.clip(sum(sample.wanted for sample in samples), 1000, 20_000))
    cards = []
    for index, floor in enumerate(sorted({sample.floor for sample in samples})):
        # A slice also feeds the higher multiplicities, each above its own floor.
        fed = [s for s in samples if s.floor == floor or 0 < floor < s.floor]
        if all(s.found >= s.wanted for s in fed if s.floor == floor):
            continue
        lines = card(energy, floor)
        cards.append(list(lines))
        fewest = min(sample.jets or 0 for sample in fed)
        jobs = (
            Job(lines, job_seed(seed, index, k), collisions, fewest, *definition)
            for k in itertools.count()
        )
        with closing(workers.in_order(run, jobs)) as batches:
            while any(s.found < s.wanted for s in fed if s.floor == floor):
                batch = next(batches)
                found = events_of(batch)
                bar.update(sum(s.add(batch, found) for s in fed if s.found < s.wanted))
    provenance = {
        "generator": version(),
        "cards": cards,
        "seed": seed,
        "jets": {"algorithm": "anti-kT", "radius": radius, "pt": jet_pt, "eta": jet_eta},
    }
    return with_attrs(concatenate([s.weighted(provenance) for s in samples]), provenance=provenance)


def events_of(batch: Batch) -> Events:
    """A job's events, with weight 1."""
    size = len(batch.muons)
    muons = dict(zip(KINEMATICS, batch.muons.reshape(-1, 4).T, strict=True))
    muons["mass"] = np.full(2 * size, species("muons").mass)
    muons["charge"] = np.tile(np.array([-1, 1], np.int32), size)
    jets = dict(zip(KINEMATICS, batch.jets.T, strict=True))
    return make_events(
        {"muons": collection(muons, np.full(size, 2)), "jets": collection(jets, batch.jet_counts)}
    )
