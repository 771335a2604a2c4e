"""Events as the paper's 19 slots, and back."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import awkward as ak
import numpy as np
import torch
from torch import Tensor

from lhcml.events import record
from lhcml.events.kinematics import energy, wrap
from lhcml.events.record import Events
from lhcml.events.schema import KINEMATICS, LEPTONS, STANDARD
from lhcml.phasespace.cuts import Cuts
from lhcml.phasespace.layout import Layout
from lhcml.phasespace.objects import content_of
from lhcml.phasespace.space import Space

SLOTS = 19
# Each kind's collection and tag, from 1 on, in the order in which they fill the slots.
KINDS = (
    ("jets", 1),
    ("jets", 0),
    ("electrons", -1),
    ("electrons", 1),
    ("muons", -1),
    ("muons", 1),
    ("photons", 0),
)
SOFTEST, FARTHEST = 0.1, 10.0  # a decoded pT and η are kept to what can be


def to_slots(events: Events, layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """MET and its φ, the kinds, and (E, pT, η, φ), of each event's 19 hardest objects."""
    content_of(events, layout)
    parts: list[Any] = []
    for name, own in layout.schema.lists.items():
        objects = ak.flatten(events[name])
        pt, eta, phi, mass = (np.asarray(objects[field], np.float64) for field in KINEMATICS)
        tag = objects[own.species.tag] if name in layout.tagged else [-(name in LEPTONS)] * len(pt)
        kind = sum((np.asarray(tag) == t) * k for k, (n, t) in enumerate(KINDS, 1) if n == name)
        if not np.all(kind):
            raise ValueError(f"{name} must have a charge of +1 or -1")
        event = np.repeat(np.arange(len(events)), record.count(events, name))
        parts.append([event, kind, energy(pt, pt * np.sinh(eta), mass), pt, eta, phi])
    table = np.concatenate(parts, 1)

    def places(*keys: np.ndarray) -> np.ndarray:
        nonlocal table
        table = table[:, np.lexsort((*keys, table[0]))]
        return np.arange(table.shape[1]) - np.searchsorted(table[0], table[0])

    hardest = places(-table[3]) < SLOTS
    table = table[:, hardest]
    slot = places(-table[3], np.where(table[1] < 3, table[1], 3 + (table[1] == len(KINDS))))
    slots = np.zeros((len(events), SLOTS, 5), np.float32)
    slots[table[0].astype(int), slot] = table[1:].T
    met = np.zeros((len(events), 2), np.float32)
    if "met" in layout.slots:
        met[:] = np.transpose([np.asarray(events.met[field]) for field in ("pt", "phi")])
    return met, slots[..., 0].astype(np.int8), slots[..., 1:]


@dataclass
class SlotSpace(Space):
    """The paper's three inputs, with the means and spreads of MET, its φ, E, pT, η and φ."""

    mean: list[float]
    scale: list[float]

    @classmethod
    def fitted(cls, events: Events, layout: Layout, cuts: object, resonances: object) -> Self:
        """The space of these events' leptons, photons, jets and missing momentum."""
        names = [x for x in STANDARD if x == "met" or layout.kinematics.get(x) == [*KINEMATICS]]
        layout = layout.four_vectors(names, names)
        objects = sum(record.count(events, name) for name in layout.schema.lists)
        if not np.any(objects):
            raise ValueError("the paper's preset needs leptons, photons or jets, with four-vectors")
        if crowded := int(np.sum(objects > SLOTS)):
            warnings.warn(
                f"{crowded} of {len(events)} events have more than {SLOTS} objects; the paper's "
                f"preset keeps their {SLOTS} hardest",
                stacklevel=5,
            )
        met, kinds, features = to_slots(events[:: len(events) // 100_000 + 1], layout)
        columns = [*met.T, *features[kinds > 0].T]
        return cls(
            layout,
            Cuts({}),
            [float(x.mean()) for x in columns],
            [float(x.std()) or 1.0 for x in columns],
        )

    def columns(self, events: Events) -> Sequence[Tensor]:
        """The three inputs; an empty slot's features are 0."""
        met, kinds, features = map(torch.from_numpy, to_slots(events, self.layout))
        mean, scale = torch.tensor([self.mean, self.scale])
        features = (features - mean[2:]) / scale[2:] * (kinds > 0)[..., None]
        return (met - mean[:2]) / scale[:2], kinds, features

    def events_of(self, met: np.ndarray, kinds: np.ndarray, features: np.ndarray) -> Events:
        """The inverse of `columns`. A jet's mass follows from its energy."""
        (mean, scale), fields = np.array([self.mean, self.scale]), {}
        for name, own in self.layout.schema.lists.items():
            filled = np.isin(kinds, [k for k, (n, _) in enumerate(KINDS, 1) if n == name])
            e, pt, eta, phi = (features[filled] * scale[2:] + mean[2:]).T
            pt, eta = pt.clip(SOFTEST), eta.clip(-FARTHEST, FARTHEST)
            mass = np.sqrt((e.clip(0) ** 2 - (pt * np.cosh(eta)) ** 2).clip(0))
            columns = {"pt": pt, "eta": eta, "phi": wrap(phi)}
            columns["mass"] = (
                mass if own.species.mass is None else np.full(len(pt), own.species.mass)
            )
            if name in self.layout.tagged:
                tags, tag = np.array([tag for _, tag in KINDS]), str(own.species.tag)
                columns[tag] = tags[kinds[filled] - 1].astype(own.fields[tag])
            fields[name] = record.collection(columns, filled.sum(1))
        if "met" in self.layout.slots:
            size, phi = (met * scale[:2] + mean[:2]).T
            fields["met"] = record.missing_momentum(size.clip(0), wrap(phi))
        return record.make_events(fields)
