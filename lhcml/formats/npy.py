"""The JetGPT authors' .npy layout: (events, 4 × particles), two muons and then the jets."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from lhcml.events import record
from lhcml.events.record import KINEMATICS, LEPTON_MASS, Events
from lhcml.formats.request import Request, counted


def read(path: Path, request: Request) -> Iterator[Events]:
    """E, px, py, pz in GeV become muons of known mass and jets, each sorted by pT."""
    table = np.lib.format.open_memmap(path, "r")
    if table.ndim != 2 or table.shape[1] % 4 or table.shape[1] < 8 or table.dtype.kind not in "fiu":
        raise ValueError(
            f"expected numbers of shape (events, 4 × particles) with two muons first, "
            f"found {table.dtype} of shape {table.shape}"
        )
    for start, stop in request.spans(len(table)):
        particles = np.array(table[start:stop], np.float64).reshape(
            stop - start, table.shape[1] // 4, 4
        )
        fields = {}
        for name, part in (("muons", particles[:, :2]), ("jets", particles[:, 2:])):
            energy, px, py, pz = part.reshape(-1, 4).T
            columns = record.from_cartesian(energy, px, py, pz, LEPTON_MASS.get(name))
            if (columns["pt"] == 0).any():
                raise ValueError(
                    f"some {name} have no pT: the layout holds one multiplicity, without padding"
                )
            fields[name] = record.collection(columns, np.full(len(part), part.shape[1]))
        yield counted(record.make_events(fields))


def write(chunks: Iterable[Events], path: Path) -> None:
    """Write float64 four-vectors. Charges, tags and other fields have no place in the layout."""
    with path.open("wb") as file:
        shape = (0, 0)
        for table in _tables(chunks):
            # The header has room for the number of events to grow.
            shape = (shape[0] + len(table), table.shape[1])
            file.seek(0)
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f8", "fortran_order": False, "shape": shape}
            )
            file.seek(0, os.SEEK_END)
            file.write(table.astype("<f8").tobytes())
    if not shape[0]:
        raise ValueError("there are no events, and the .npy layout needs their jet multiplicity")


def _tables(chunks: Iterable[Events]) -> Iterator[np.ndarray]:
    multiplicities: set[int] = set()
    weights: set[float] = set()
    for events in filter(len, chunks):
        if (record.count(events, "muons") != 2).any():
            raise ValueError(
                "the .npy layout needs events with exactly two muons; write .root instead"
            )
        if others := [
            name for name in ("electrons", "photons") if record.count(events, name).any()
        ]:
            raise ValueError(f"the .npy layout has no place for {others[0]}; write .root instead")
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
        p = [
            np.hypot(pt * np.cosh(eta), mass),
            pt * np.cos(phi),
            pt * np.sin(phi),
            pt * np.sinh(eta),
        ]
        yield np.stack(p, -1).reshape(len(events), -1)
