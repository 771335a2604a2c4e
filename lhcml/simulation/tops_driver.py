"""The Pythia driver for final states with top quarks: one job, run in a worker process."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lhcml.simulation.pythia import start

RADIUS, CALORIMETER_ETA, SOFTEST = 0.4, 4.9, 10.0
ISOLATION = 0.85  # a lepton or photon with this share of its cluster's pT stands alone
PARTONS = ("hadronic b", "quark", "antiquark", "leptonic b", "lepton", "neutrino")


@dataclass(frozen=True)
class Job:
    """A fixed number of collisions under one card and seed."""

    card: tuple[str, ...]
    seed: int
    collisions: int
    semileptonic: bool
    spectrum: str = ""  # SLHA text, for supersymmetry


@dataclass(frozen=True)
class Truth:
    """Collisions before the detector. Momenta are (px, py, pz, E)."""

    clusters: np.ndarray  # (all clusters, 4)
    kinds: np.ndarray  # the PDG code of an isolated lepton or photon; 0 for a jet
    counts: np.ndarray
    quarks: np.ndarray  # (all b and c quarks after the shower, 4)
    flavours: np.ndarray
    quark_counts: np.ndarray
    visible: np.ndarray  # (events, 2): the summed px and py in the calorimeter
    partons: np.ndarray  # (events, PARTONS, 4), for semileptonic jobs
    cross_section: float  # pb, of the open decays
    open_share: float  # of the W pairs' decays


def run(job: Job) -> Truth:
    """Generate the job's collisions, and cluster all visible particles with anti-kT."""
    import pythia8mc

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spectrum").write_text(job.spectrum, encoding="ascii")
        spectrum = [f"SLHA:file = {Path(folder, 'spectrum')}"] if job.spectrum else []
        pythia = start([*job.card, *spectrum], job.seed)
    event, finder = pythia.event, pythia8mc.SlowJet(-1, RADIUS, 0.01, CALORIMETER_ETA, 2, 2)
    clusters, counts, quarks, quark_counts, visible, partons = [], [], [], [], [], []
    for _ in range(job.collisions):
        if not pythia.next():
            continue
        particles = [(p, p.idAbs()) for p in map(event.at, range(event.size()))]
        heavy = [(*_momentum(p), code) for p, code in particles if code in (4, 5) and p.isFinal()]
        tops = [p for p, code in particles if code == 6] if job.semileptonic else []
        decays = _decay_products(event, tops) if tops else []
        if not (pythia.forceHadronLevel() and finder.analyze(event)):
            continue
        total, found = pythia8mc.Vec4(), []
        for i in range(finder.sizeJet()):
            momentum = finder.p(i)
            total += momentum
            if momentum.pT() > SOFTEST:
                found.append(_identified(event, momentum, finder.constituents(i)))
        clusters += found
        counts.append(len(found))
        quarks += heavy
        quark_counts.append(len(heavy))
        visible.append((total.px(), total.py()))
        partons += decays
    cluster_table, quark_table = np.reshape(clusters, (-1, 5)), np.reshape(quarks, (-1, 5))
    return Truth(
        cluster_table[:, :4],
        cluster_table[:, 4].astype(np.int64),
        np.array(counts, np.int64),
        quark_table[:, :4],
        quark_table[:, 4].astype(np.int64),
        np.array(quark_counts, np.int64),
        np.reshape(visible, (-1, 2)),
        np.reshape(partons, (-1, len(PARTONS), 4)),
        pythia.infoPython().sigmaGen() * 1e9,
        pythia.particleData.resOpenFrac(24, -24),
    )


def _momentum(p: Any) -> tuple[float, float, float, float]:
    return p.px(), p.py(), p.pz(), p.e()


def _identified(event: Any, cluster: Any, rows: list[int]) -> tuple[float, ...]:
    """An isolated lepton or photon with its code, or else the cluster as a jet."""
    if cluster.mCalc() < 0.25 * cluster.pT():  # a heavier one has no such leading particle
        hardest = max(map(event.at, rows), key=lambda p: p.pT())
        if hardest.idAbs() in (11, 13, 22) and hardest.pT() > ISOLATION * cluster.pT():
            return (*_momentum(hardest), hardest.id())
    return (*_momentum(cluster), 0)


def _decay_products(event: Any, tops: list[Any]) -> list[tuple[float, float, float, float]]:
    """The six partons of a semileptonic pair, as they leave their decays."""
    sides = {}
    for row in {top.iBotCopyId() for top in tops}:
        boson, b = sorted(map(event.at, event[row].daughterList()), key=lambda p: -p.idAbs())
        pair = sorted(
            map(event.at, event[boson.iBotCopyId()].daughterList()), key=lambda p: p.idAbs()
        )
        sides[pair[0].isLepton()] = [_momentum(p) for p in (b, *pair)]
    return sides[False] + sides[True]
