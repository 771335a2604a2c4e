"""Events as padded float64 tensors, and back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import awkward as ak
import numpy as np
import torch
from torch import Tensor

from lhcml.events import record
from lhcml.events.kinematics import energy
from lhcml.events.record import Events
from lhcml.events.schema import Column, Schema, species
from lhcml.phasespace.layout import ETA, EVENT, MASS, PHI, PT, TAG, Layout, roles_of

COARSE_MANTISSA = 16  # values stored with at most this many bits are dequantised
CHUNK_VALUES, CHUNK_EVENTS = 2**22, 16_384
# In a tensor, numbers stand in for what is not finite, so that those values can be atoms too.
STAND_INS = {"nan": -2e300, "neginf": -1e300, "posinf": 1e300}


def cartesian(values: Tensor) -> Tensor:
    """(pt, eta, phi, mass) to (E, px, py, pz), along the first axis."""
    pt, phi = values[PT], values[PHI]
    pz = pt * values[ETA].sinh()
    return torch.stack([energy(pt, pz, values[MASS]), pt * phi.cos(), pt * phi.sin(), pz])


def invariant_mass(p: Tensor) -> Tensor:
    """Of (E, px, py, pz) along the first axis."""
    return (p[0] ** 2 - p[1] ** 2 - p[2] ** 2 - p[3] ** 2).clamp(min=0).sqrt()


def numbers(events: Events, column: Column) -> np.ndarray:
    """A field's values end to end, as finite float64."""
    values = column.of(events)
    flat = ak.to_numpy(values if values.ndim == 1 else ak.flatten(values))
    if np.ma.is_masked(flat) and flat.dtype.kind != "f":
        raise ValueError(f"{column} is None in places: give those a value, with ak.fill_none")
    if flat.dtype.kind in "iu" and len(flat) and max(-int(flat.min()), int(flat.max())) > 2**53:
        raise ValueError(f"{column} has integers beyond 2⁵³: leave it out with fields=")
    x = np.ma.filled(flat.astype(np.float64, copy=False), np.nan)
    return x if np.isfinite(x).all() else np.nan_to_num(x, **STAND_INS)  # type: ignore[call-overload]


def _typed(x: np.ndarray, dtype: str) -> np.ndarray:
    """The inverse of `numbers`."""
    if np.dtype(dtype).kind in "iu":
        x = x.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    elif np.dtype(dtype).kind == "f" and (abs(x) >= STAND_INS["posinf"]).any():
        x = np.select([x == code for code in STAND_INS.values()], [np.nan, -np.inf, np.inf], x)
    return x.astype(dtype, copy=False)


@dataclass
class Objects:
    """A batch of events. Empty slots hold zeros."""

    values: dict[str, Tensor]  # for each collection (rows, slots, events), as in the layout
    content: Tensor  # (collections, events), how many objects of each

    @classmethod
    def empty(cls, layout: Layout, content: Tensor) -> "Objects":
        """Zeros, on the device of `content`."""
        shape = {name: (*layout.shape(name), content.shape[1]) for name in layout.slots}
        if content.device.type == "cpu":  # NumPy's zeros cost nothing in slots that stay unused
            return cls({k: torch.from_numpy(np.zeros(v)) for k, v in shape.items()}, content)
        return cls(
            {k: content.new_zeros(v, dtype=torch.float64) for k, v in shape.items()}, content
        )

    @classmethod
    def of(cls, events: Events, layout: Layout) -> "Objects":
        """Pad events. Leptons take their known mass, and negative masses become 0."""
        objects = cls.empty(layout, content_of(events, layout))
        for name, values in objects.values.items():
            counts, present = objects.count(name), objects.present(name)
            index = torch.arange(values.shape[1])[:, None] + counts.cumsum(0) - counts
            places = index.masked_fill(~present, -1).numpy()
            for field, row in layout.rows[name].items():
                flat = numbers(events, Column(name or None, field))
                values[row] = torch.from_numpy(np.append(flat, 0.0)[places])
            if (mass := species(name).mass) is not None:
                values[MASS] = mass * present.double()
            values[MASS].clamp_(min=0)
        if layout.roles:
            objects._sort_by_role(events, layout)
        objects.sort(layout)
        return objects

    @classmethod
    def chunks(cls, events: Events, layout: Layout) -> Iterator["Objects"]:
        """The events, padded a few at a time."""
        size = layout.events_in(CHUNK_VALUES, CHUNK_EVENTS)
        for start in range(0, len(events), 4 * size):
            objects = cls.of(ak.to_packed(events[start : start + 4 * size]), layout)
            yield from (objects[i : i + size] for i in range(0, len(objects), size))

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
        """Events of weight 1 with the schema's types, in their own order or the given one."""
        order = torch.arange(len(self), device=self.content.device) if order is None else order
        fields: dict[str, ak.Array | np.ndarray] = {}
        for name, own in layout.collections.items():
            values, counts = self.values[name], self.count(name)[order]
            first = order - (counts.cumsum(0) - counts) * len(self)
            filled = first.repeat_interleave(counts)
            filled += torch.arange(len(filled), device=filled.device) * len(self)
            columns = {}
            for field, dtype in own.fields.items():
                if (row := layout.rows[name].get(field)) is None:  # a role follows from the slot
                    roles = np.array([*layout.roles, *[0] * values.shape[1]], dtype)
                    columns[field] = roles[filled.cpu().numpy() // max(len(self), 1)]
                else:
                    x = values[row].take(filled).cpu().numpy()
                    columns[field] = x if row < TAG else _typed(x, dtype)
            if name == EVENT:
                fields |= columns
            elif own.single:
                fields[name] = record.single(columns, rename=False)
            else:
                sort = name in layout.kinematics
                fields[name] = record.collection(columns, counts.cpu().numpy(), sort, False)
        return record.make_events(fields)

    def dequantise(self, generator: torch.Generator) -> None:
        """Spread kinematics that were stored with few mantissa bits over their rounding steps."""
        for name, values in self.values.items():
            for row in (PT, ETA, PHI, MASS) if species(name).mass is None else (PT, ETA, PHI):
                x = values[row]
                mantissa = torch.frexp(x[:4, :: len(self) // 5000 + 1]).mantissa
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
    schema = Schema.of(events)
    have = schema.columns()
    if missing := [column for column in layout.schema.columns() if column not in have]:
        name = missing[0].collection if missing[0].collection not in events.fields else None
        raise ValueError(f"the model needs '{name or missing[0]}', which the events lack")
    for name, own in layout.schema.collections.items():
        if own.single != schema.collections[name].single:
            raise ValueError(
                f"the model needs {'one' if own.single else 'a list of'} '{name}' an event"
            )
    ones = np.ones(len(events), np.int64)
    counts = [ones if x.single else record.count(events, k) for k, x in layout.collections.items()]
    return torch.from_numpy(np.stack(counts))
