"""The Pythia driver for Z + jets: one job, run in a worker process."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lhcml.simulation.pythia import start

# Hadronisation is skipped where the parton-level jets already fall short of this share of the
# pT cut. About 0.2% of the events that would have passed are lost that way.
PARTON_PT_SHARE = 0.6
SINGLE_PHOTON_MASS = 1e-3  # GeV; a lighter jet is one massless particle plus rounding
HARD_BOSON = 5  # the Z's row in Pythia's event record


@dataclass(frozen=True)
class Job:
    """A fixed number of collisions under one card and seed."""

    card: tuple[str, ...]
    seed: int
    collisions: int
    fewest_jets: int
    radius: float
    jet_pt: float
    jet_eta: float


@dataclass(frozen=True)
class Batch:
    """What a job kept. Rows of `muons` and `jets` are (pt, eta, phi, mass)."""

    muons: np.ndarray  # (events, 2, 4), the negative muon first
    jets: np.ndarray  # (all jets, 4)
    jet_counts: np.ndarray
    hard_pt: np.ndarray
    luminosity: float  # pb⁻¹


def run(job: Job) -> Batch:
    """Generate the job's collisions and keep those with enough well-separated jets."""
    import pythia8mc

    pythia = start(job.card, job.seed)
    event = pythia.event
    loose_pt = PARTON_PT_SHARE * job.jet_pt
    # Anti-kT (-1) on all visible particles (2), with their true masses (2).
    loose, finder = (
        pythia8mc.SlowJet(-1, job.radius, pt, 25.0, 2, 2) for pt in (loose_pt, job.jet_pt)
    )

    muons, jets, jet_counts, hard_pt = [], [], [], []
    generated = 0
    for _ in range(job.collisions):
        if not pythia.next():
            continue
        generated += 1
        pair = _take_out_muons(event)
        if job.fewest_jets and not (loose.analyze(event) and loose.sizeJet() >= job.fewest_jets):
            continue
        if not (pythia.forceHadronLevel() and finder.analyze(event)):
            continue
        found = [_coordinates(finder.p(i)) for i in range(finder.sizeJet())]
        found = [jet for jet in found if abs(jet[1]) < job.jet_eta]
        if len(found) >= job.fewest_jets and _separated(found, job.radius):
            muons.append([_coordinates(event[row].p()) for row in pair])
            jets += found
            jet_counts.append(len(found))
            hard_pt.append(pythia.infoPython().pTHat())
    return Batch(
        np.reshape(muons, (-1, 2, 4)),
        np.reshape(jets, (-1, 4)),
        np.array(jet_counts, np.int64),
        np.array(hard_pt),
        generated / (pythia.infoPython().sigmaGen() * 1e9),
    )


def _take_out_muons(event: Any) -> list[int]:
    """Hide the Z's muons, after their QED radiation, from the jet finder; return their rows."""
    boson = event[event[HARD_BOSON].iBotCopyId()]
    rows = [event[row].iBotCopyId() for row in (boson.daughter1(), boson.daughter2())]
    for row in rows:
        event[row].statusNeg()
    return rows if event[rows[0]].id() > 0 else rows[::-1]


def _coordinates(p: Any) -> tuple[float, float, float, float]:
    mass = p.mCalc()
    return p.pT(), p.eta(), p.phi(), mass if mass > SINGLE_PHOTON_MASS else 0.0


def _separated(jets: list[tuple[float, float, float, float]], radius: float) -> bool:
    return all(
        math.hypot(a[1] - b[1], math.remainder(a[2] - b[2], math.tau)) > radius
        for i, a in enumerate(jets)
        for b in jets[:i]
    )
