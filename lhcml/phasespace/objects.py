"""Events as padded float64 tensors, and back."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import awkward as ak
import numpy as np
import torch
from torch import Tensor

from lhcml.events import record
from lhcml.events.record import KINEMATICS, LEPTON_MASS, Events

PT, ETA, PHI, MASS, TAG = range(5)
FIXED_MASS = {**LEPTON_MASS, "photons": 0.0, "met": 0.0}
TAGS = {"muons": "charge", "electrons": "charge", "jets": "btag"}
MOST_OBJECTS = 64
COARSE_MANTISSA = 16  # values stored with at most this many bits are dequantised


def wrap(angle: Tensor) -> Tensor:
    """The same angle in [-π, π]."""
    return angle - math.tau * torch.round(angle / math.tau)


def cartesian(values: Tensor) -> Tensor:
    """(pt, eta, phi, mass) to (E, px, py, pz), along the first axis."""
    pt, phi = values[PT], values[PHI]
    pz = pt * values[ETA].sinh()
    return torch.stack(
        [(pt**2 + pz**2 + values[MASS] ** 2).sqrt(), pt * phi.cos(), pt * phi.sin(), pz]
    )


def invariant_mass(p: Tensor) -> Tensor:
    """Of (E, px, py, pz) along the first axis."""
    return (p[0] ** 2 - p[1] ** 2 - p[2] ** 2 - p[3] ** 2).clamp(min=0).sqrt()


def roles_of(events: Events) -> list[int]:
    """The values of `jets.role` but 0, once for each jet, if every event has the same."""
    if "jets" not in events.fields or "role" not in events.jets.fields:
        return []
    assigned = events.jets.role[events.jets.role != 0]
    counts, flat = np.asarray(ak.num(assigned)), np.asarray(ak.flatten(ak.sort(assigned)))
    if flat.dtype.kind not in "iu" or (counts != counts[0]).any():
        return []
    table = flat.reshape(len(counts), counts[0])
    return table[0].tolist() if (table == table[0]).all() else []


@dataclass(frozen=True)
class Layout:
    """How many slots each collection has, and which carry a charge or a b tag.

    Missing momentum counts as a collection, "met", with one object in every event. Where jets
    have `roles`, the first slots hold those jets, and the others follow.
    """

    slots: dict[str, int]
    tagged: list[str]
    roles: list[int] = dataclasses.field(default_factory=list)

    def follows(self, name: str, rank: int) -> bool:
        """Whether a slot's pT lies below that of the slot before."""
        roles = [*self.roles, *[0] * (rank + 1)] if name == "jets" else [0] * (rank + 1)
        return rank > 0 and roles[rank] == roles[rank - 1]

    @classmethod
    def of(cls, events: Events) -> "Layout":
        """The smallest layout that holds all the events."""
        names = record.collections_of(events)
        slots = {name: int(record.count(events, name).max()) for name in names}
        tagged = [name for name in names if TAGS.get(name) in events[name].fields]
        return cls({**slots, "met": 1} if "met" in events.fields else slots, tagged)

    def fields(self, name: str) -> tuple[str, ...]:
        """The fields of one collection that the layout holds."""
        if name == "met":
            return ("pt", "phi")
        return (*KINEMATICS, TAGS[name]) if name in self.tagged else KINEMATICS

    def left_out(self, events: Events) -> list[str]:
        """The events' fields that the layout does not hold."""
        outer = [name for name in events.fields if name not in (*self.slots, "weight")]
        return outer + [
            f"{name}.{field}"
            for name in self.slots
            for field in events[name].fields
            if field not in self.fields(name)
            and not (self.roles and f"{name}.{field}" == "jets.role")
        ]


@dataclass
class Objects:
    """A batch of events. Empty slots hold zeros."""

    values: dict[str, Tensor]  # collection: (5, slots, events), rows PT, ETA, PHI, MASS, TAG
    content: Tensor  # (collections, events), how many objects of each

    @classmethod
    def empty(cls, layout: Layout, content: Tensor) -> "Objects":
        """Zeros, on the device of `content`."""
        shape = {name: (5, slots, content.shape[1]) for name, slots in layout.slots.items()}
        if content.device.type == "cpu":  # NumPy's zeros cost nothing in slots that stay unused
            return cls({k: torch.from_numpy(np.zeros(v)) for k, v in shape.items()}, content)
        return cls(
            {k: content.new_zeros(v, dtype=torch.float64) for k, v in shape.items()}, content
        )

    @classmethod
    def of(cls, events: Events, layout: Layout) -> "Objects":
        """Pad events. Leptons take their known mass, and negative jet masses become 0."""
        objects = cls.empty(layout, content_of(events, layout))
        for name, values in objects.values.items():
            if name == "met":
                for row, field in ((PT, "pt"), (PHI, "phi")):
                    values[row, 0] = torch.tensor(np.asarray(events[name][field], np.float64))
                continue
            for row, field in enumerate(layout.fields(name)):
                values[row] = torch.from_numpy(record.padded(events[name][field], values.shape[1]))
            if name in FIXED_MASS:
                values[MASS] = FIXED_MASS[name] * objects.present(name).double()
            values[MASS].clamp_(min=0)
        if layout.roles:
            objects._sort_by_role(events, layout)
        objects.sort(layout)
        return objects

    def sort(self, layout: Layout) -> None:
        """Put each collection in falling pT, but for jets with roles."""
        for name, values in self.values.items():
            if not (name == "jets" and layout.roles) and (values[PT].diff(dim=0) > 0).any():
                order = values[PT].argsort(dim=0, descending=True, stable=True)
                values.copy_(values.gather(1, order.expand_as(values)))

    def _sort_by_role(self, events: Events, layout: Layout) -> None:
        if roles_of(events) != sorted(layout.roles):
            raise ValueError(
                f"the model needs 'jets.role', with {sorted(layout.roles)} in each event"
            )
        jets = self.values["jets"]
        role = torch.from_numpy(record.padded(events.jets.role, jets.shape[1]))
        place = torch.full_like(role, len(layout.roles))
        for value in layout.roles:
            place[role == value] = layout.roles.index(value)
        order = (place - jets[PT] / (jets[PT].max() + 1)).argsort(dim=0, stable=True)
        jets.copy_(jets.gather(1, order.expand_as(jets)))

    @classmethod
    def joined(cls, parts: Sequence["Objects"]) -> "Objects":
        """Batches of one layout, end to end."""
        values = {
            name: torch.cat([part.values[name] for part in parts], 2) for name in parts[0].values
        }
        return cls(values, torch.cat([part.content for part in parts], 1))

    def __len__(self) -> int:
        return self.content.shape[1]

    def __getitem__(self, rows: Tensor | slice) -> "Objects":
        return Objects({k: v[:, :, rows] for k, v in self.values.items()}, self.content[:, rows])

    def __setitem__(self, rows: Tensor | slice, other: "Objects") -> None:
        for name, values in self.values.items():
            values[:, : other.values[name].shape[1], rows] = other.values[name]

    def trimmed(self) -> "Objects":
        """On a CPU: without the slots, beyond two, that no event fills."""
        if self.content.device.type != "cpu" or not len(self):
            return self
        most = self.content.amax(1).clamp(min=2).tolist()
        return Objects(
            {k: v[:, :n] for (k, v), n in zip(self.values.items(), most, strict=True)}, self.content
        )

    def count(self, name: str) -> Tensor:
        """The number of objects of one collection in each event."""
        return self.content[list(self.values).index(name)]

    def present(self, name: str) -> Tensor:
        """Which slots are filled: (slots, events)."""
        ranks = torch.arange(self.values[name].shape[1], device=self.content.device)
        return ranks[:, None] < self.count(name)

    def to_events(self, layout: Layout, order: Tensor | None = None) -> Events:
        """Events of weight 1, in their own order or the given one."""
        order = torch.arange(len(self), device=self.content.device) if order is None else order
        fields: dict[str, ak.Array] = {}
        for name, values in self.values.items():
            if name == "met":
                fields[name] = record.missing_momentum(
                    *values[[PT, PHI], 0][:, order].cpu().numpy()
                )
                continue
            counts = self.count(name)[order]
            first = order - (counts.cumsum(0) - counts) * len(self)
            filled = first.repeat_interleave(counts)
            filled += torch.arange(len(filled), device=filled.device) * len(self)
            columns = {}
            for row, field in enumerate(layout.fields(name)):
                dtype = {"charge": torch.int32, "btag": torch.bool}.get(field, torch.float64)
                columns[field] = values[row].take(filled).to(dtype).cpu().numpy()
            if name == "jets" and layout.roles:
                roles = np.array([*layout.roles, *[0] * values.shape[1]], np.int32)
                columns["role"] = roles[filled.cpu().numpy() // max(len(self), 1)]
            fields[name] = record.collection(columns, counts.cpu().numpy())
        return record.make_events(fields)

    def dequantise(self, generator: torch.Generator) -> None:
        """Spread values that were stored with few mantissa bits over their rounding intervals."""
        for name, values in self.values.items():
            for row in (PT, ETA, PHI) if name in FIXED_MASS else (PT, ETA, PHI, MASS):
                x = values[row]
                mantissa = torch.frexp(x[:, :: len(self) // 5000 + 1]).mantissa
                stored = mantissa[mantissa != 0].unique()
                fits = (
                    b for b in range(4, COARSE_MANTISSA + 2) if not (stored * 2**b).frac().any()
                )
                bits = next(fits, None)
                # A handful of distinct values are point masses, not rounded measurements.
                if bits is not None and len(stored) > 8:
                    exponent = torch.frexp(x).exponent
                    noise = torch.rand(x.shape, generator=generator, dtype=x.dtype) - 0.5
                    x += torch.ldexp(noise, exponent - bits) * (x != 0)


def content_of(events: Events, layout: Layout) -> Tensor:
    """How many objects of each of the layout's collections the events have."""
    for name in layout.slots:
        if name not in events.fields:
            raise ValueError(f"the model needs '{name}', and the events have only {events.fields}")
        if missing := [field for field in layout.fields(name) if field not in events[name].fields]:
            raise ValueError(f"the model needs '{name}.{missing[0]}', which the events lack")
    ones = np.ones(len(events), np.int64)
    return torch.from_numpy(
        np.stack([ones if k == "met" else record.count(events, k) for k in layout.slots])
    )
