"""Final states with top quarks: the Pythia cards, selections and slices."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Any

import awkward as ak
import numpy as np
from tqdm.auto import tqdm

from lhcml.events.columns import MASSES
from lhcml.events.joining import concatenate
from lhcml.events.lepton_jets import select_lepton_jets
from lhcml.events.record import Events, with_attrs
from lhcml.simulation import detector
from lhcml.simulation.pythia import QUIET, job_seed, simulated, version
from lhcml.simulation.tops_driver import PARTONS, Job, Truth, run
from lhcml.workers import Workers

WIDTH = 0.03  # of the Z′, as a share of its mass
# The background's slices in m(tt̄) start here, and take these shares of its events.
SLICES = {0: 0.2, 450: 0.25, 600: 0.19, 800: 0.16, 1100: 0.12, 1500: 0.08}
_TOP_PAIRS = ("Top:gg2ttbar = on", "Top:qqbar2ttbar = on")
_ZPRIME = ("NewGaugeBoson:ffbar2gmZZprime = on", "Zprime:gmZmode = 3", "32:onMode = off")
_STOPS = ("SUSY:gg2squarkantisquark = on", "SUSY:qqbar2squarkantisquark = on")


@dataclass(frozen=True)
class Slice:
    """One card, how many selected events it should give, and what they are labelled with."""

    card: tuple[str, ...]
    wanted: int
    select: Callable[[Events, Truth], Events] | None = None  # semileptonic where there is one
    mass: float | None = None
    spectrum: str = ""

    def job(self, seed: int, number: int) -> Job:
        """Semileptonic jobs take turns in which W gives the lepton."""
        leptonic, hadronic = ("Pos", "Neg") if number % 2 else ("Neg", "Pos")
        decays = (
            "24:onMode = off",
            f"24:on{leptonic}IfAny = 11 13",
            f"24:on{hadronic}IfAny = 1 2 3 4 5",
        )
        card = (*self.card, *decays) if self.select else self.card
        size = int(np.clip(self.wanted // 2, 200, 4000))
        return Job(card, seed, size, self.select is not None, self.spectrum)


def _with_truth(events: Events, truth: Truth) -> Events:
    px, py, pz, energy = truth.partons.sum(1).T
    events["true_m_tt"] = np.sqrt(energy**2 - px**2 - py**2 - pz**2)
    events["true_neutrino_pz"] = truth.partons[:, PARTONS.index("neutrino"), 2]
    return select_lepton_jets(ak.without_field(events, "photons"))


def _with_roles(events: Events, truth: Truth) -> Events:
    events["jets", "role"] = detector.roles(events.jets, truth)
    events = select_lepton_jets(ak.without_field(events, "photons"), btags=0)
    return events[np.asarray(ak.sum(events.jets.role > 0, axis=1)) == len(detector.ROLES)]


def resonances(events: int | Mapping[int, int], masses: Sequence[float] = MASSES) -> list[Slice]:
    """Z′ → tt̄ at each mass, and Standard Model tt̄, which has the mass 0."""
    sizes = dict(events) if isinstance(events, Mapping) else dict.fromkeys([0, *masses], events)
    if not all(mass == 0 or 400 <= mass <= 5000 for mass in sizes):
        raise ValueError(f"Z′ masses must lie between 400 and 5000 GeV, not {list(sizes)}")
    slices = []
    for mass, size in sizes.items():
        if mass:
            width = (f"32:m0 = {mass}", f"32:mWidth = {WIDTH * mass}", "32:doForceWidth = on")
            slices.append(Slice((*_ZPRIME, "32:onIfAny = 6", *width), size, _with_truth, mass))
            continue
        if size < 2 * len(SLICES) ** 2:
            raise ValueError(f"the background's slices need {2 * len(SLICES) ** 2} events or more")
        counts = np.diff(np.rint(size * np.cumsum([0, *SLICES.values()]))).astype(int).tolist()
        for (low, high), count in zip(itertools.pairwise([*SLICES, -1]), counts, strict=True):
            window = (f"PhaseSpace:mHatMin = {low}", f"PhaseSpace:mHatMax = {high}")
            slices.append(Slice((*_TOP_PAIRS, *window), count, _with_truth, 0))
    return slices


def top_pairs(events: int) -> list[Slice]:
    """Semileptonic tt̄ in which each of the four quarks has its own jet."""
    return [Slice(_TOP_PAIRS, events, _with_roles)]


def ttbar(events: int) -> list[Slice]:
    """tt̄ with all decays and no selection."""
    return [Slice(_TOP_PAIRS, events)]


def stop(events: int, stop_mass: float = 600.0, neutralino_mass: float = 200.0) -> list[Slice]:
    """Pairs of right-handed stops, each decaying to a top and a stable bino."""
    if not 0 <= neutralino_mass < stop_mass - 180 < 2000:
        raise ValueError("the stop must outweigh the neutralino by 180 GeV, and stay below 2180")
    heavy = [block + k for block in (1000000, 2000000) for k in (*range(1, 7), 11, 13, 15)]
    heavy += [1000000 + k for k in (12, 14, 16, 21, 23, 24, 25, 35, 37)]
    masses = dict.fromkeys(heavy, 1e4) | {1000006: stop_mass, 1000022: neutralino_mass}
    mixing = {"NMIX": np.eye(4), "STOPMIX": np.array([[0, 1], [-1, 0]])}
    mixing |= dict.fromkeys(("UMIX", "VMIX", "SBOTMIX", "STAUMIX"), np.eye(2))
    lines = ["BLOCK MODSEL", " 1 0", "BLOCK MINPAR", " 3 10", "BLOCK HMIX", " 1 1e4", " 2 10"]
    lines += ["BLOCK MASS", *(f" {code} {mass}" for code, mass in masses.items())]
    for name, matrix in mixing.items():
        lines += [
            f"BLOCK {name}",
            *(f" {i + 1} {k + 1} {x}" for (i, k), x in np.ndenumerate(matrix)),
        ]
    lines += ["DECAY 1000022 0", "DECAY 1000006 1.0", " 1.0 2 1000022 6", ""]
    card = (*_STOPS, "SUSY:idA = 1000006", "SUSY:idB = 1000006", "SLHA:verbose = 0")
    return [Slice(card, events, spectrum="\n".join(lines))]


def simulate(slices: list[Slice], seed: int, energy: float, workers: Workers, bar: tqdm) -> Events:
    """Fill each slice. Its weights sum to the cross section, in pb, of what passes."""
    parts, totals, cards, cross_sections = dict[Any, list[Events]](), dict[Any, float](), [], {}
    for index, piece in enumerate(slices):
        piece = replace(piece, card=(*QUIET, f"Beams:eCM = {energy}", *piece.card))
        found, cross_section = _fill(piece, (seed, index), workers, bar)
        cards.append(list(piece.job(0, 0).card))
        if piece.mass is not None:
            found["mass"] = np.full(len(found), float(piece.mass))
            found["label"] = np.full(len(found), int(piece.mass > 0), np.int32)
        if piece.mass:
            cross_sections[f"{piece.mass:g}"] = cross_section
            found["weight"], cross_section = found["weight"] / cross_section, 1.0  # a search's unit
        parts.setdefault(piece.mass, []).append(found)
        totals[piece.mass] = totals.get(piece.mass, 0.0) + cross_section
    provenance: dict[str, Any] = {"generator": version(), "cards": cards, "seed": seed}
    provenance["detector"] = {name: asdict(x) for name, x in detector.RESPONSES.items()}
    if slices[0].spectrum:
        provenance["spectrum"] = slices[0].spectrum
    if cross_sections:
        provenance["cross_sections"] = cross_sections  # σ(Z′) B(tt̄) in pb, by mass
    samples = [with_books(concatenate(parts[m]), m, totals[m], provenance) for m in parts]
    return with_attrs(concatenate(samples), provenance=provenance)


def with_books(
    events: Events, mass: float | None, cross_section: float, provenance: Mapping[str, Any]
) -> Events:
    """The events of one process, which has this cross section for all decays."""
    state = f"Z′ of {mass:g} GeV" if mass else "stops" if "spectrum" in provenance else "top pairs"
    facts = {} if mass is None else {"mass": float(mass)}
    return simulated(events, [state], provenance, 0.0 if mass else 0.02, cross_section, **facts)


def _fill(piece: Slice, key: tuple[int, int], workers: Workers, bar: tqdm) -> tuple[Events, float]:
    """A slice's weighted events, and its cross section for all decays."""
    parts: list[Events] = []
    cross_sections, collisions, found = [], 0, 0
    charges = 2 if piece.select else 1
    jobs = (piece.job(job_seed(*key, k), k) for k in itertools.count())
    with closing(workers.in_order(run, jobs)) as results:
        while found < piece.wanted or len(parts) % charges:
            truth = next(results)
            events = detector.measure(truth, np.random.default_rng([*key, len(parts)]))
            parts.append(ak.Array((piece.select(events, truth) if piece.select else events).layout))
            bar.update(min(len(parts[-1]), max(piece.wanted - found, 0)))
            found, collisions = found + len(parts[-1]), collisions + len(events)
            cross_sections.append(charges * truth.cross_section)
    rows = np.random.default_rng(key).permutation(found)[: piece.wanted]  # mixes the charges
    events, cross_section = ak.to_packed(concatenate(parts)[rows]), float(np.mean(cross_sections))
    events["weight"] = np.full(len(rows), cross_section * found / collisions / len(rows))
    return events, cross_section / (charges * truth.open_share)
