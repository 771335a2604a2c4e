"""What all phase spaces share: fitting, encoding and decoding by one walk."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Self, TypeAlias

import awkward as ak
import numpy as np
import torch
from torch import Tensor

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.events.schema import Column
from lhcml.messages import listed
from lhcml.phasespace.channels import Channel, Encoded, channels_from_json, channels_to_json
from lhcml.phasespace.counts import levelled
from lhcml.phasespace.cuts import Cuts, CutsArgument, quantities
from lhcml.phasespace.fields import Support
from lhcml.phasespace.fitter import Fitter
from lhcml.phasespace.layout import TAG, Layout
from lhcml.phasespace.objects import Objects, numbers
from lhcml.phasespace.tape import Coordinates, Decoder, Draw, Encoder, Tape

Resonances: TypeAlias = Sequence[Sequence[Any]] | None
FEWEST_EVENTS, MOST_OBJECTS, MOST_VALUES = 20, 512, 16_384  # the last two for an event
MOST_FITTED, MOST_FITTED_VALUES = 300_000, 2**25  # shape the cuts and channels


@dataclass
class Space(ABC):
    """A way to show events of one layout to a network.

    `supports` holds, for each collection, the values of its fields beyond kinematics and tags.
    """

    layout: Layout
    cuts: Cuts
    supports: dict[str, dict[str, Support]] = field(default_factory=dict, kw_only=True)
    channels: list[Channel] = field(default_factory=list, kw_only=True)

    @classmethod
    @abstractmethod
    def fitted(
        cls, events: Events, layout: Layout, cuts: CutsArgument | None, resonances: Resonances
    ) -> Self:
        """The space for these training events, and as much of this layout as it can hold."""

    @abstractmethod
    def columns(self, events: Events) -> Sequence[Tensor]:
        """What the network takes for these training events."""

    def holds(self, events: Events) -> np.ndarray:
        """Which events lie in the space."""
        return np.full(len(events), True)

    def limits(self, events: Events) -> str:
        """For a message: the cuts, and the fields in which these events have new values."""
        new = [
            str(x)
            for x, support in self._supports()
            if not support.holds(torch.tensor(numbers(events, x))).all()
        ]
        return str(self.cuts) + f"; the values seen of {listed(new)}" * bool(new)

    def _supports(self) -> list[tuple[Column, Support]]:
        return [
            (Column(k or None, x), y) for k, own in self.supports.items() for x, y in own.items()
        ]

    def to_json(self) -> dict[str, Any]:
        """Everything that was fitted, as plain values."""
        supports = {k: {x: asdict(y) for x, y in own.items()} for k, own in self.supports.items()}
        plain = {"layout": asdict(self.layout), "cuts": self.cuts.bounds, "supports": supports}
        return vars(self) | plain | {"channels": channels_to_json(self.channels)}

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> Self:
        """The inverse of `to_json`."""
        layout = Layout.from_json(state["layout"])
        require_small(layout, RuntimeError)
        cuts = Cuts({name: (low, high) for name, (low, high) in state["cuts"].items()})
        supports = {
            k: {x: Support(**y) for x, y in own.items()} for k, own in state["supports"].items()
        }
        parts: dict[str, Any] = {"layout": layout, "cuts": cuts, "supports": supports}
        parts["channels"] = channels_from_json(state["channels"])
        return cls(**state | parts)


@dataclass
class PhaseSpace(Space):
    """An invertible map between events and channels.

    Jacobians refer to the measure ∏ dpT dη dφ dm over the kinematics that vary, in GeV, times dx
    for each real field.
    """

    linear: ClassVar[bool] = False  # standardise channels instead of making them Gaussian

    @staticmethod
    @abstractmethod
    def layout_for(layout: Layout, events: Events, resonances: Resonances) -> Layout:
        """The part of a layout that the channels describe."""

    @classmethod
    @abstractmethod
    def of(cls, objects: Objects, layout: Layout, cuts: Cuts, resonances: Resonances) -> Self:
        """The space for these events; its channels are yet to be fitted."""

    @abstractmethod
    def coordinates(self, objects: Objects) -> tuple[Coordinates, Tensor]:
        """The value of each step of `walk`, and the log Jacobian of going there."""

    @abstractmethod
    def walk(self, tape: Tape, generator: torch.Generator | None = None) -> Objects:
        """Take every coordinate from the tape in turn, and build the events."""

    @classmethod
    def fitted(
        cls, events: Events, layout: Layout, cuts: CutsArgument | None, resonances: Resonances
    ) -> Self:
        """The space with the events' cuts and channels, fitted on the sizes of their weights."""
        layout = cls.layout_for(layout, events, resonances)
        require_small(layout)
        some = _representative(events, layout)
        objects, size = Objects.of(some, layout), np.abs(record.weights(some))
        space = cls.of(objects, layout, Cuts.infer(objects, layout, cuts), resonances)
        space.supports = {
            name: {
                x: Support.of(numbers(events, Column(name or None, x)), own.fields[x])
                for x in layout.further(name)
            }
            for name, own in layout.collections.items()
        }
        keep = space.cuts.passes(objects, layout) & torch.from_numpy(size != 0)
        require_enough(int(keep.sum()))
        if not keep.all():
            objects, size = objects[keep], size[keep.numpy()]
        objects.dequantise(torch.Generator().manual_seed(0))
        weight = levelled(size, record.count(some, "jets")[keep.numpy()])
        tape = Fitter(objects, space.coordinates(objects)[0], torch.from_numpy(weight))
        space.walk(tape)
        space.channels = tape.result(cls.linear)
        if not space.channels:
            raise ValueError("the events hold no objects, and no number that varies")
        return space

    def holds(self, events: Events) -> np.ndarray:
        """Which events pass the cuts, and have only values that the fields can take."""
        found = []
        for objects in Objects.chunks(events, self.layout):
            found.append(self.cuts.passes(objects, self.layout))
            for name, own in self.supports.items():
                for x, support in own.items():
                    values = objects.values[name][self.layout.rows[name][x]]
                    found[-1] &= (support.holds(values) | ~objects.present(name)).all(0)
        return torch.cat(found).numpy()

    def encode(self, objects: Objects) -> tuple[Encoded, Tensor]:
        """Channels, and what to add to their log density to get that of the events."""
        coordinates, log_jacobian = self.coordinates(objects)
        tape = Encoder(objects, self.channels, coordinates)
        self.walk(tape)
        return tape.result(), log_jacobian + tape.log_jacobian

    def encode_events(self, events: Events, dequantise: bool = False) -> tuple[Encoded, Tensor]:
        """As `encode`, in compact types and a chunk at a time."""
        dtypes = (None, torch.float32, None, torch.float16, None, None)
        columns: list[Tensor] = []
        generator, start = torch.Generator().manual_seed(0), 0
        for objects in Objects.chunks(events, self.layout):
            if dequantise:
                objects.dequantise(generator)
            encoded, log_jacobian = self.encode(objects)
            parts = (*encoded, log_jacobian)
            columns = columns or [
                part.new_empty(len(events), *part.shape[1:], dtype=dtype)
                for part, dtype in zip(parts, dtypes, strict=True)
            ]
            for column, part in zip(columns, parts, strict=True):
                column[start : start + len(objects)] = part
            start += len(objects)
        return Encoded(*columns[:-1]), columns[-1]

    def columns(self, events: Events) -> Encoded:
        """The events' channels, dequantised."""
        encoded, log_jacobian = self.encode_events(events, dequantise=True)
        if not log_jacobian.isfinite().all():
            raise ValueError(
                "some events have a charge, tag or mass that the first fit never saw: train a "
                "new model on all events"
            )
        return encoded

    def decoder(self, content: Tensor, draw: Draw, given: dict[int, float]) -> Decoder:
        """A tape for events of the given content, (collections, events)."""
        return Decoder(content, list(self.layout.slots), self.channels, draw, given)

    def decode(
        self, content: Tensor, draw: Draw, generator: torch.Generator | None = None
    ) -> Objects:
        """Events of the given content, from drawn channels."""
        return self.walk(self.decoder(content, draw, {}), generator)


def require_enough(usable: int) -> None:
    """Refuse a training on next to nothing."""
    if usable < FEWEST_EVENTS:
        raise ValueError(
            f"training needs at least {FEWEST_EVENTS} events of non-zero weight inside the cuts; "
            f"there are {usable}"
        )


def require_small(layout: Layout, error: type[Exception] = ValueError) -> None:
    """Refuse events of more objects or values than a model takes."""
    slots = {name: layout.slots[name] for name in layout.schema.lists}
    values = sum(len(layout.rows[name]) * size for name, size in layout.slots.items())
    if sum(slots.values()) > MOST_OBJECTS or values > MOST_VALUES or min(layout.slots.values()) < 0:
        raise error(
            f"the fullest events have {slots} objects with {values:,} values, and a model takes "
            f"{MOST_OBJECTS} with {MOST_VALUES:,}: apply a pT cut, or choose fields="
        )


def _representative(events: Events, layout: Layout) -> Events:
    """A random part of a large sample, with every count of objects and tags, and all extremes."""
    size = layout.events_in(MOST_FITTED_VALUES, MOST_FITTED)
    if len(events) <= size:
        return events
    rows, start = [np.random.default_rng(0).choice(len(events), size, replace=False)], 0
    for objects in Objects.chunks(events, layout):
        tags = [objects.values[name][TAG].sum(0) for name in layout.tagged]
        found = [np.unique(x.numpy(), return_index=True)[1] for x in (*objects.content, *tags)]
        for quantity in quantities(layout).values():
            values, exists = quantity.of(objects)
            extremes = torch.stack([values, -values]).masked_fill(~exists, -torch.inf)
            found.append(extremes.amax(1).argmax(1).numpy())
        rows.append(start + np.concatenate(found))
        start += len(objects)
    return ak.to_packed(events[np.unique(np.concatenate(rows))])
