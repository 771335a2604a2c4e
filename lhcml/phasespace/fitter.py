"""The tape that finds the channels: their atoms, splines and context scales."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lhcml.phasespace.channels import MOST_ATOMS, MOST_CATEGORIES, Channel, Head
from lhcml.phasespace.domains import Domain, Interval
from lhcml.phasespace.objects import Objects
from lhcml.phasespace.spline import QuantileMap, fit_knots
from lhcml.phasespace.tape import Coordinates, Hints, Tape

ATOM_SHARE, ATOM_COUNT = 0.002, 5
OWN_SPLINES = 4
UNSEEN = 0.01  # of an average value's weight, for an atom that these events lack


@dataclass
class _Step:
    """One step's values, in the events that have its object."""

    quantity: str
    label: str
    collection: str
    rank: int
    kind: str
    atoms: list[float] | None
    sample: np.ndarray  # the coordinate, its place on the real line, and the weight
    moments: dict[str, np.ndarray]  # of the context: Σ1, Σx and Σx²
    anchors: list[str]


class Fitter(Tape):
    """Records each step, and then fits one head to all steps of one quantity and collection."""

    def __init__(self, objects: Objects, coordinates: Coordinates, weight: Tensor) -> None:
        super().__init__(objects.content, list(objects.values), [])
        self.coordinates, self.weight = coordinates, weight
        self.steps: list[tuple[tuple[str, ...], _Step]] = []
        self._measured: Hints | None = None

    def enter(self, collection: str, rank: int, label: str, variant: str = "") -> bool:
        """Move on to an object, which gets its channels even if no event has it."""
        super().enter(collection, rank, label, variant)
        return True

    def _step(self, quantity: str, domain: Domain, context: Hints, anchors: Hints) -> Tensor:
        x, has = self.coordinates[quantity, self.label][self.rows], self.present
        if context is not self._measured:
            seen = {name: column[has].nan_to_num() for name, column in context.items()}
            self._measured = context
            self._moments = {k: np.array([len(v), v.sum(), v @ v]) for k, v in seen.items()}
        sample = torch.stack([x, domain.forward(x)[0], self.weight[self.rows]])[:, has].numpy()
        where = (quantity, self.label, self.collection, self.rank)
        atoms = domain.atoms if isinstance(domain, Interval) else None
        step = _Step(*where, domain.kind, atoms, sample, self._moments, list(anchors))
        self.steps.append(((self.collection, self.variant, quantity), step))
        return x

    def result(self, linear: bool) -> list[Channel]:
        """The channels. With `linear`, their splines only standardise."""
        groups = defaultdict(list)
        for key, step in self.steps:
            groups[key].append(step)
        fitted: dict[int, tuple[Head, QuantileMap | None]] = {}
        for steps in groups.values():
            head = _head(steps)
            for _, group in itertools.groupby(steps, _spline_group):
                part = list(group)
                spline = _spline(part, head, linear) if head.kind == "continuous" else None
                fitted |= {id(step): (head, spline) for step in part}
        channels: dict[str, Channel] = {}
        for _, x in self.steps:
            name = f"{x.quantity}_{x.label}" if x.label else x.quantity
            name += "_" * (name in channels)  # an event's own field may be called pt_j1
            channels[name] = Channel(
                name, x.quantity, x.label, x.collection, x.rank, *fitted[id(x)]
            )
        return list(channels.values())


def _spline_group(step: _Step) -> int:
    """A field has one spline. Kinematics have one for each leading object, then for 2, 4, 8..."""
    rank = step.rank if step.atoms is None else 0
    return rank if rank < OWN_SPLINES else OWN_SPLINES + (rank - OWN_SPLINES + 2).bit_length()


def _head(steps: list[_Step]) -> Head:
    x, _, weight = np.hstack([step.sample for step in steps])
    values, index, counts = np.unique(x, return_inverse=True, return_counts=True)
    kind, atoms = steps[0].kind, steps[0].atoms
    if atoms is None:
        repeated = (counts >= max(ATOM_COUNT, ATOM_SHARE * len(x))) | (values == 0)
        repeated |= kind == "categorical"
        atoms = values[repeated][np.argsort(-counts[repeated], kind="stable")[:MOST_ATOMS]].tolist()
        kind = kind if len(values) > len(atoms) or not atoms else "categorical"
    elif kind == "categorical" and len(atoms) > MOST_CATEGORIES:
        kind = "ordinal"
    known = np.isin(values, atoms)
    summed = dict(zip(values[known].tolist(), np.bincount(index, weight)[known], strict=True))
    shares = [summed[a] / weight.sum() if a in summed else UNSEEN / (len(x) + 1) for a in atoms]
    moments: dict[str, np.ndarray] = {}
    for step in steps[::-1]:  # the last object is offered the most
        moments |= {name: moments.get(name, 0) + sums for name, sums in step.moments.items()}
    means = {name: sums[1:] / max(sums[0], 1) for name, sums in moments.items()}
    context = {
        k: [float(m), float(max(square - m**2, 0.01) ** 0.5)] for k, (m, square) in means.items()
    }
    anchors = list(dict.fromkeys(name for step in steps[::-1] for name in step.anchors))
    return Head(kind, atoms, list(map(float, shares)), context, anchors)


def _spline(steps: list[_Step], head: Head, linear: bool) -> QuantileMap:
    x, y, weight = np.hstack([step.sample for step in steps])
    smooth = ~np.isin(x, head.atoms)
    return QuantileMap(*fit_knots(y[smooth], weight[smooth], linear))
