"""The JetGPT authors' .npy layout: (events, 4 × particles), two muons and then the jets."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lhcml.events import identity, kinematics, record
from lhcml.events.joining import Joint
from lhcml.events.record import Events
from lhcml.events.schema import KINEMATICS, species
from lhcml.formats import checksums, notes
from lhcml.formats.request import Opened, Request

OFF_SHELL = 0.02  # of E², by which rounding or a dressed muon's mass never moves E² - p²
MOST_GEV = 5000


def read(path: Path, name: str, request: Request) -> Opened:
    """E, px, py, pz in GeV become muons of known mass and jets, each sorted by pT."""
    table = np.lib.format.open_memmap(path, "r")
    if table.ndim != 2 or table.shape[1] % 4 or table.shape[1] < 8 or table.dtype.kind not in "fiu":
        raise ValueError(
            f"expected numbers of shape (events, 4 × particles) with two muons first, "
            f"found {table.dtype} of shape {table.shape}"
        )
    stored, size = _notes(path, table.offset + table.nbytes), len(table)
    weight = stored[0]["weight"] if stored else 1.0
    head = _events(table[: identity.PROBE], weight)
    if not stored:
        _require_layout(
            np.array(table[: identity.PROBE], np.float64).reshape(-1, table.shape[1] // 4, 4)
        )

    def chunks() -> Iterator[Events]:
        rows = np.lib.format.open_memmap(path, "r")
        yield from (_events(rows[start:stop], weight) for start, stop in request.spans(size))

    return notes.opened(stored, name, size, head, request.twice(chunks))


def _notes(path: Path, end: int) -> list[dict[str, Any]]:
    """Ours follow the array, where NumPy does not look."""
    with path.open("rb") as file:
        file.seek(end)
        if not (first := file.read(1)):
            return []
        if first != b"{":
            raise ValueError("something follows its array: it is damaged, or holds several")
        stored = notes.parsed(first + file.read())
    checksums.verify(path, stored["seal"])
    return [stored]


def _require_layout(particles: np.ndarray) -> None:
    """Refuse numbers that cannot be E, px, py, pz in GeV, with two muons first."""
    energy, momentum = particles[..., 0], np.square(particles[..., 1:]).sum(-1)
    gap = np.sign(energy) * energy**2 - momentum
    wrong = gap < -OFF_SHELL * energy**2
    wrong[:, :2] |= gap[:, :2] > OFF_SHELL * energy[:, :2] ** 2 + 1
    if wrong.sum() > 0.1 * wrong.size:
        raise ValueError(
            f"{wrong.mean():.0%} of its particles have E² < p², or are heavy where a muon belongs: "
            "the columns must be E, px, py, pz for each particle, with two muons first"
        )
    if len(particles) and np.median(np.hypot(particles[..., 1], particles[..., 2])) > MOST_GEV:
        raise ValueError(f"its pT is typically above {MOST_GEV}: the layout is in GeV")


def _events(rows: np.ndarray, weight: float) -> Events:
    particles = np.array(rows, np.float64).reshape(len(rows), rows.shape[1] // 4, 4)
    fields = {}
    for name, part in (("muons", particles[:, :2]), ("jets", particles[:, 2:])):
        energy, px, py, pz = part.reshape(-1, 4).T
        columns = record.from_cartesian(energy, px, py, pz, species(name).mass)
        if (columns["pt"] == 0).any():
            raise ValueError(
                f"some {name} have no pT: the layout holds one multiplicity, without padding"
            )
        fields[name] = record.collection(columns, np.full(len(part), part.shape[1]))
    return record.make_events({**fields, "weight": np.full(len(rows), weight)})


def write(chunks: Iterable[Events], path: Path, joint: Joint) -> None:
    """Write float64 four-vectors. Charges, tags and other fields have no place in the layout."""
    weights: set[float] = set()
    with path.open("wb") as file:
        shape = (0, 0)
        for table in _tables(chunks, weights):
            # The header has room for the number of events to grow.
            shape = (shape[0] + len(table), table.shape[1])
            file.seek(0)
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f8", "fortran_order": False, "shape": shape}
            )
            file.seek(0, os.SEEK_END)
            file.write(table.astype("<f8").tobytes())
        if not shape[0]:
            raise ValueError(
                "there are no events, and the .npy layout needs their jet multiplicity"
            )
        file.write(notes.of_joint(joint, weight=weights.pop(), seal=checksums.BLANK).encode())


def _tables(chunks: Iterable[Events], weights: set[float]) -> Iterator[np.ndarray]:
    """The chunks' rows. `weights` gathers the one that they all have."""
    multiplicities: set[int] = set()
    for events in filter(len, chunks):
        if (record.count(events, "muons") != 2).any():
            raise ValueError(
                "the .npy layout needs events with exactly two muons; write .root instead"
            )
        record.require_only(events, ("muons", "jets", "met"), "the .npy layout")
        events = record.usable(events, used=("muons", "jets"))
        multiplicities.update(np.unique(record.count(events, "jets")).tolist())
        weights.update(np.unique(record.weights(events))[:2].tolist())
        if len(multiplicities) > 1:
            raise ValueError(
                f"the .npy layout holds one jet multiplicity, and these events have "
                f"{sorted(multiplicities)}: select one, or write .root"
            )
        if len(weights) > 1:
            raise ValueError(
                "the .npy layout has no weights, and these events' weights differ: write .root"
            )
        slots = {"muons": 2, "jets": max(multiplicities)}
        pt, eta, phi, mass = (
            np.concatenate([record.padded(events[k][field], n) for k, n in slots.items() if n]).T
            for field in KINEMATICS
        )
        yield np.moveaxis(kinematics.cartesian(pt, eta, phi, mass), 0, -1).reshape(len(events), -1)
