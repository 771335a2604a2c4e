"""Events as the paper's 19 slots, and back."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import awkward as ak
import numpy as np
import torch
from torch import Tensor

from lhcml.events import record
from lhcml.events.joining import end_to_end
from lhcml.events.record import Events
from lhcml.generators.fitted import Fitted, Given, Jets, Source
from lhcml.networks.slot_autoencoder import SLOTS, SlotAutoencoder
from lhcml.phasespace.objects import FIXED_MASS, TAGS, Layout, content_of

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
MOST_ROUNDS, SOFTEST, FARTHEST = 200, 0.1, 10.0  # a decoded pT and η are kept to what can be


def to_slots(events: Events, layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """MET and its φ, the kinds, and (E, pT, η, φ), of each event's 19 hardest objects."""
    content_of(events, layout)
    parts: list[Any] = []
    for name in (name for name in layout.slots if name != "met"):
        objects = ak.flatten(events[name])
        pt, eta, phi, mass = (np.asarray(objects[field], np.float64) for field in record.KINEMATICS)
        usual = 0 if name in ("jets", "photons") else -1
        tag = (
            np.asarray(objects[TAGS[name]], np.int64)
            if name in layout.tagged
            else np.full(len(pt), usual)
        )
        kind = sum((tag == t) * k for k, (n, t) in enumerate(KINDS, 1) if n == name)
        if not np.all(kind):
            raise ValueError(f"{name} must have a charge of +1 or -1")
        event = np.repeat(np.arange(len(events)), record.count(events, name))
        parts.append([event, kind, np.hypot(pt * np.cosh(eta), mass), pt, eta, phi])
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
class Slots(Fitted):
    """The paper's network, with the means and spreads of MET, its φ, E, pT, η and φ."""

    network: SlotAutoencoder
    mean: list[float]
    scale: list[float]

    @staticmethod
    def scales(events: Events, layout: Layout) -> tuple[list[float], list[float]]:
        """The means and spreads for these training events."""
        met, kinds, features = to_slots(events[:: len(events) // 100_000 + 1], layout)
        columns = [*met.T, *features[kinds > 0].T]
        return [float(x.mean()) for x in columns], [float(x.std()) or 1.0 for x in columns]

    def to_json(self) -> dict[str, Any]:
        """The layout, the table of contents and the scales."""
        own = {"layout": asdict(self.layout), "mean": self.mean, "scale": self.scale}
        return own | {"contents": asdict(self.contents)}

    def columns(self, events: Events) -> Sequence[Tensor]:
        """The three inputs; an empty slot's features are 0."""
        met, kinds, features = map(torch.from_numpy, to_slots(events, self.layout))
        mean, scale = torch.tensor([self.mean, self.scale])
        features = (features - mean[2:]) / scale[2:] * (kinds > 0)[..., None]
        return (met - mean[:2]) / scale[:2], kinds, features

    @torch.no_grad()
    def events_of(self, code: Tensor) -> Events:
        """Decode: each slot takes its likeliest kind, and a jet's mass follows from its energy."""
        parts = zip(*map(self.network.decode, code.split(self.batch())), strict=True)
        met, logits, features = (torch.cat(part).cpu() for part in parts)
        kinds, (mean, scale) = logits.max(1).indices.numpy(), np.array([self.mean, self.scale])
        fields = {}
        for name in (name for name in self.layout.slots if name != "met"):
            own = np.isin(kinds, [k for k, (n, _) in enumerate(KINDS, 1) if n == name])
            energy, pt, eta, phi = (features.numpy()[own] * scale[2:] + mean[2:]).T
            pt, eta = pt.clip(SOFTEST), eta.clip(-FARTHEST, FARTHEST)
            mass = np.sqrt((energy.clip(0) ** 2 - (pt * np.cosh(eta)) ** 2).clip(0))
            columns = {"pt": pt, "eta": eta, "phi": _wrapped(phi)}
            columns["mass"] = np.full(len(pt), FIXED_MASS[name]) if name in FIXED_MASS else mass
            if name in self.layout.tagged:
                tags = np.array([tag for _, tag in KINDS])[kinds[own] - 1]
                columns[TAGS[name]] = tags.astype(bool if name == "jets" else np.int32)
            fields[name] = record.collection(columns, own.sum(1))
        if "met" in self.layout.slots:
            size, phi = (met.numpy() * scale[:2] + mean[:2]).T
            fields["met"] = record.missing_momentum(size.clip(0), _wrapped(phi))
        return record.make_events(fields)

    def source(self, jets: Jets, given: Given | None) -> Source:
        """Decodes random codes. Object counts are the decoder's, so `jets` holds by rejection."""
        if given:
            raise ValueError("the paper's VAEs have no channels to give: use the default preset")
        self.shares(jets)

        def draw(size: int, generator: torch.Generator) -> Events:
            latent, parts = self.network.latent, []
            for _ in range(MOST_ROUNDS):
                shape = (latent.size + 1, size if jets is None else max(size, self.batch()))
                uniform = torch.rand(shape, generator=generator, device=generator.device)
                events = self.events_of(latent.draw(uniform.to(self.device)))
                parts.append(
                    events if jets is None else events[np.isin(record.count(events, "jets"), jets)]
                )
                if sum(map(len, parts)) >= size:
                    return ak.to_packed(end_to_end(parts)[:size])
            raise RuntimeError(f"almost no decoded event has {jets} jets")

        return draw


def _wrapped(angle: np.ndarray) -> np.ndarray:
    return np.asarray((angle + np.pi) % (2 * np.pi) - np.pi)
