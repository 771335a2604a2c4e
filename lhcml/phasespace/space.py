"""What all phase spaces share: fitting, encoding and decoding by one walk."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from lhcml.events.record import Events
from lhcml.phasespace.channels import Channel, Encoded
from lhcml.phasespace.cuts import Cuts
from lhcml.phasespace.objects import Layout, Objects
from lhcml.phasespace.tape import Decoder, Draw, Encoder, Fitter, Tape


@dataclass
class PhaseSpace(ABC):
    """An invertible map between events of one layout and channels.

    Jacobians refer to the measure ∏ dpT dη dφ over all objects, with dm for jets and no dη for
    missing momentum, in GeV.
    """

    linear: ClassVar[bool] = False  # standardise channels instead of making them Gaussian

    layout: Layout
    cuts: Cuts
    settings: dict[str, Any]
    channels: list[Channel] = field(default_factory=list)

    @staticmethod
    @abstractmethod
    def layout_for(
        layout: Layout, events: Events, resonances: Sequence[Sequence[Any]] | None
    ) -> Layout:
        """The part of a layout that the channels describe."""

    @classmethod
    @abstractmethod
    def of(
        cls,
        objects: Objects,
        layout: Layout,
        cuts: Cuts,
        resonances: Sequence[Sequence[Any]] | None,
    ) -> Self:
        """The space for these events; its channels are yet to be fitted."""

    @abstractmethod
    def coordinates(self, objects: Objects) -> tuple[dict[str, Tensor], Tensor]:
        """The value of each step of `walk`, and the log Jacobian of going there."""

    @abstractmethod
    def walk(self, tape: Tape, generator: torch.Generator | None = None) -> Objects:
        """Take every coordinate from the tape in turn, and build the events."""

    def inside(self, objects: Objects) -> Tensor:
        """Which events lie in the support."""
        return self.cuts.passes(objects, self.layout)

    def fit(self, objects: Objects, weight: Tensor) -> Self:
        """Fit the channels to events, on the sizes of their weights."""
        size = weight.abs().clamp(min=1e-12)
        tape = Fitter(objects, self.coordinates(objects)[0], size, self.linear)
        self.walk(tape)
        self.channels = tape.channels
        return self

    def encode(self, objects: Objects) -> tuple[Encoded, Tensor]:
        """Channels, and what to add to their log density to get that of the events."""
        coordinates, log_jacobian = self.coordinates(objects)
        tape = Encoder(objects, self.channels, coordinates)
        self.walk(tape)
        return tape.result(), log_jacobian + tape.log_jacobian

    def decode(
        self, content: Tensor, draw: Draw, generator: torch.Generator | None = None
    ) -> Objects:
        """Events of the given content, (collections, events), from drawn channels."""
        return self.walk(
            Decoder(Objects.empty(self.layout, content), self.channels, draw, {}), generator
        )

    def to_json(self) -> dict[str, Any]:
        """Everything that was fitted, as plain values."""
        return asdict(self)

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> Self:
        """The inverse of `to_json`."""
        cuts = Cuts({name: (low, high) for name, (low, high) in state["cuts"]["bounds"].items()})
        channels = [Channel(**channel) for channel in state["channels"]]
        return cls(Layout(**state["layout"]), cuts, state["settings"], channels)
