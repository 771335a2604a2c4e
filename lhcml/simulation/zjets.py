"""Z + jets: the Pythia cards, and the slices that fill each multiplicity."""

import importlib.metadata
import importlib.util
import itertools
import os
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import loky
import numpy as np
from tqdm.auto import tqdm

from lhcml.events.joining import concatenate
from lhcml.events.record import (
    KINEMATICS,
    LEPTON_MASS,
    Events,
    collection,
    make_events,
    with_attrs,
)
from lhcml.simulation.pythia import Batch, Job, run

MOST_JETS = 8
_COMMON = (
    "Print:quiet = on",
    "Check:event = off",
    "HadronLevel:all = off",  # the driver hadronises the events that can pass
    "PartonLevel:MPI = off",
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

    def weighted(self) -> Events:
        events = concatenate(self.parts)
        events["weight"] = np.full(self.wanted, self.found / self.luminosity / self.wanted)
        return events


def simulate(
    process: str = "zjets",
    *,
    events: int | Mapping[int, int] = 10_000,
    seed: int = 0,
    jets: int | Sequence[int] | None = None,
    energy: float = 13_000.0,
    radius: float = 0.4,
    jet_pt: float = 20.0,
    jet_eta: float = 5.0,
    workers: int | None = None,
    progress: bool = True,
) -> Events:
    """Simulate pp → Z/γ* (→ μμ) + jets with Pythia 8.

    The result depends on the seed but not on the number of workers. Events of one multiplicity
    have equal weights, which sum to its cross section in pb.

    Args:
        process: "zjets".
        events: how many to return for each multiplicity in `jets`, or {multiplicity: events}.
        seed: the random seed.
        jets: one multiplicity or several. Left out, multiplicities come in their natural mix.
        energy: the collision energy in GeV.
        radius: the anti-kT radius. Events with two jets closer than this are removed.
        jet_pt: the lowest pT of a jet in GeV.
        jet_eta: the highest |η| of a jet.
        workers: the number of processes; all cores by default.
        progress: whether to show a progress bar.
    """
    if process != "zjets":
        raise ValueError(f"unknown process {process!r}; the processes are: zjets")
    if importlib.util.find_spec("pythia8mc") is None:
        raise ModuleNotFoundError(
            'simulation needs Pythia 8: in the lhcml checkout, run pip install ".[pythia]"'
        )
    if not (radius > 0 and jet_eta > 0 and 0 < 10 * jet_pt < energy and energy >= 500):
        raise ValueError(
            "radius, jet_pt and jet_eta must be positive, and energy, in GeV, "
            "at least 500 and ten times jet_pt"
        )
    samples = [
        _Sample(n, size, hard_pt_floor(n, jet_pt)) for n, size in _wanted(events, jets).items()
    ]
    collisions = int(np.clip(sum(sample.wanted for sample in samples), 1000, 20_000))
    cards = []
    with tqdm(total=sum(s.wanted for s in samples), unit=" events", disable=not progress) as bar:
        for index, floor in enumerate(sorted({sample.floor for sample in samples})):
            # A slice also feeds the higher multiplicities, each above its own floor.
            fed = [s for s in samples if s.floor == floor or 0 < floor < s.floor]
            if all(s.found >= s.wanted for s in fed if s.floor == floor):
                continue
            lines = card(energy, floor)
            cards.append(list(lines))
            fewest = min(sample.jets or 0 for sample in fed)
            jobs = (
                Job(lines, _job_seed(seed, index, k), collisions, fewest, radius, jet_pt, jet_eta)
                for k in itertools.count()
            )
            with closing(_in_order(jobs, workers or loky.cpu_count())) as batches:
                while any(s.found < s.wanted for s in fed if s.floor == floor):
                    batch = next(batches)
                    found = events_of(batch)
                    bar.update(sum(s.add(batch, found) for s in fed if s.found < s.wanted))
    provenance = {
        "generator": f"pythia8mc {importlib.metadata.version('pythia8mc')}",
        "cards": cards,
        "seed": seed,
        "jets": {"algorithm": "anti-kT", "radius": radius, "pt": jet_pt, "eta": jet_eta},
    }
    return with_attrs(concatenate([s.weighted() for s in samples]), provenance=provenance)


def _wanted(
    events: int | Mapping[int, int], jets: int | Sequence[int] | None
) -> dict[int | None, int]:
    wanted: dict[int | None, int]
    if isinstance(events, Mapping):
        if jets is not None:
            raise ValueError("give the multiplicities in `events` or in `jets`, not in both")
        wanted = dict(sorted(events.items()))
    else:
        wanted = dict.fromkeys([None] if jets is None else np.unique(jets).tolist(), events)
    if not wanted or not all(isinstance(n, int | np.integer) and n > 0 for n in wanted.values()):
        raise ValueError(f"the number of events must be a positive integer, not {events!r}")
    if not all(n is None or n in range(MOST_JETS + 1) for n in wanted):
        raise ValueError(f"multiplicities run from 0 to {MOST_JETS} jets, not {list(wanted)}")
    return wanted


def _job_seed(*key: int) -> int:
    """Pythia takes seeds from 1 to 900,000,000."""
    return int(np.random.default_rng(key).integers(1, 900_000_000))


def _silence_banners() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _in_order(jobs: Iterator[Job], workers: int) -> Generator[Batch, None, None]:
    """The jobs' results in the jobs' order, with all workers busy until closed."""
    executor = loky.ProcessPoolExecutor(workers, initializer=_silence_banners)
    try:
        running = deque(executor.submit(run, job) for job in itertools.islice(jobs, workers))
        for job in jobs:
            running.append(executor.submit(run, job))
            yield running.popleft().result()
    finally:
        executor.shutdown(kill_workers=True)


def events_of(batch: Batch) -> Events:
    """A job's events, with weight 1."""
    size = len(batch.muons)
    muons = dict(zip(KINEMATICS, batch.muons.reshape(-1, 4).T, strict=True))
    muons["mass"] = np.full(2 * size, LEPTON_MASS["muons"])
    muons["charge"] = np.tile(np.array([-1, 1], np.int32), size)
    jets = dict(zip(KINEMATICS, batch.jets.T, strict=True))
    return make_events(
        {"muons": collection(muons, np.full(size, 2)), "jets": collection(jets, batch.jet_counts)}
    )
