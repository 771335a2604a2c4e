"""Tapes: the three things that can happen at each step of a walk through an event.

A phase space lists its coordinates once, in `walk`, each with its range and context given the
earlier ones. Walked with a `Fitter` that finds the channels, with an `Encoder` it turns known
coordinates into them, and with a `Decoder` it builds events from what a network draws.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from lhcml.phasespace.channels import ABSENT, MOST_ATOMS, SMOOTH, Channel, Encoded
from lhcml.phasespace.domains import Domain
from lhcml.phasespace.objects import Objects
from lhcml.phasespace.spline import fit_knots

# (channel's index, context, anchors) -> (value, state)
Draw: TypeAlias = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]
ATOM_SHARE, ATOM_COUNT = 0.002, 5
CONTEXT_LIMIT = 8.0  # standard deviations
FARTHEST_ANCHOR = math.pi  # further out, a component's leftover weight would swamp the true tail


class Tape(ABC):
    """The events being walked, and the object that the walk has reached."""

    def __init__(self, objects: Objects, channels: list[Channel]) -> None:
        self.objects = objects
        self.channels = channels
        self.index = {channel.name: i for i, channel in enumerate(channels)}
        self.slot = (0, 0)
        self.present = torch.ones_like(objects.content[0], dtype=torch.bool)
        self.log_jacobian = torch.zeros_like(self.present, dtype=torch.float64)

    def enter(self, collection: str, rank: int) -> bool:
        """Move on to an object; False means that the walk may skip it."""
        self.slot = (list(self.objects.values).index(collection), rank)
        self.present = self.objects.count(collection) > rank
        return True

    def step(
        self,
        name: str,
        domain: Domain,
        context: Sequence[Tensor] = (),
        anchors: Sequence[Tensor] = (),
    ) -> Tensor:
        """One coordinate's values; 0 in events without the current object."""
        return torch.where(self.present, self._step(name, domain, context, anchors), 0.0)

    @abstractmethod
    def _step(
        self, name: str, domain: Domain, context: Sequence[Tensor], anchors: Sequence[Tensor]
    ) -> Tensor: ...

    def _encoded(self, channel: Channel, domain: Domain, x: Tensor) -> tuple[Tensor, Tensor]:
        """A coordinate's value and state as a channel; its log Jacobian is added to the sum."""
        y, first = domain.forward(x)
        z, second = channel.to_gaussian(y)
        state = torch.full_like(x, SMOOTH, dtype=torch.int8)
        for number, atom in enumerate(channel.atoms, 1):
            state.masked_fill_(x == atom, number)
        state.masked_fill_(~self.present, ABSENT)
        smooth = state == SMOOTH
        unseen = -math.inf if channel.kind == "categorical" else 0.0
        self.log_jacobian = self.log_jacobian + torch.where(smooth, first + second + unseen, 0.0)
        return torch.where(smooth, z, state.clamp(min=0)), state

    def _hints(
        self, channel: Channel, domain: Domain, context: Sequence[Tensor], anchors: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Standardised context, and anchors in the channel's own scale: float32, events last."""
        scaled = places = self.present.new_zeros((0, len(self.present)), dtype=torch.float32)
        if context:
            scaled = torch.stack(list(context)).float()
            mean, scale = scaled.new_tensor([channel.context_mean, channel.context_scale])[
                ..., None
            ]
            scaled = ((scaled - mean) / scale).nan_to_num().clamp(-CONTEXT_LIMIT, CONTEXT_LIMIT)
        if anchors:
            places = channel.to_gaussian(domain.forward(torch.stack(list(anchors)))[0])[0].float()
            places = places.nan_to_num().clamp(-FARTHEST_ANCHOR, FARTHEST_ANCHOR)
        return scaled, places


class Fitter(Tape):
    """Finds each channel's atoms, quantile map and context scales."""

    def __init__(
        self, objects: Objects, coordinates: dict[str, Tensor], weight: Tensor, linear: bool
    ) -> None:
        super().__init__(objects, [])
        self.coordinates, self.weight, self.linear = coordinates, weight, linear

    def _step(
        self, name: str, domain: Domain, context: Sequence[Tensor], anchors: Sequence[Tensor]
    ) -> Tensor:
        x = self.coordinates[name]
        values, counts = np.unique(x[self.present].numpy(), return_counts=True)
        repeated = (counts >= max(ATOM_COUNT, ATOM_SHARE * counts.sum())) | (values == 0)
        if domain.kind == "categorical":
            repeated[:] = True
            if len(values) > MOST_ATOMS:
                raise ValueError(f"{name} takes {len(values)} values; charges must be +1 or -1")
        atoms = values[repeated][np.argsort(-counts[repeated], kind="stable")[:MOST_ATOMS]]
        total = self.weight[self.present].sum()
        shares = [float(self.weight[self.present & (x == atom)].sum() / total) for atom in atoms]
        smooth = self.present & ~torch.isin(x, torch.from_numpy(atoms))
        kind = domain.kind if smooth.any() else "categorical"
        knots: list[float] = []
        reach = 0.0
        if kind == "continuous":
            y = domain.forward(x)[0][smooth].numpy()
            knots, reach = fit_knots(y, self.weight[smooth].numpy(), self.linear)
        seen = [column[self.present].nan_to_num() for column in context]
        mean = [float(column.mean()) for column in seen]
        scale = [max(float(column.std(correction=0)), 0.1) for column in seen]
        self.channels.append(
            Channel(
                name,
                kind,
                *self.slot,
                atoms.tolist(),
                shares,
                knots,
                reach,
                mean,
                scale,
                len(anchors),
            )
        )
        return x


class Encoder(Tape):
    """Turns coordinates into channels, and sums the log Jacobian."""

    def __init__(
        self, objects: Objects, channels: list[Channel], coordinates: dict[str, Tensor]
    ) -> None:
        super().__init__(objects, channels)
        self.coordinates = coordinates
        self.columns: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []

    def _step(
        self, name: str, domain: Domain, context: Sequence[Tensor], anchors: Sequence[Tensor]
    ) -> Tensor:
        channel, x = self.channels[self.index[name]], self.coordinates[name]
        value, state = self._encoded(channel, domain, x)
        self.columns.append(
            (value[None], state[None], *self._hints(channel, domain, context, anchors))
        )
        return x

    def result(self) -> Encoded:
        """The channels of all steps; values in float64."""
        return Encoded(
            self.objects.content.T, *(torch.cat(part).T for part in zip(*self.columns, strict=True))
        )


class Decoder(Tape):
    """Asks for each channel's value in turn, and turns it into the coordinate.

    Channels with a `given` coordinate take that instead. `fixed` then holds their values and
    states, and the log Jacobian is -∞ where one lies outside its range.
    """

    def __init__(
        self, objects: Objects, channels: list[Channel], draw: Draw, given: Mapping[int, float]
    ) -> None:
        super().__init__(objects, channels)
        self.draw, self.given = draw, given
        self.fixed: dict[int, tuple[Tensor, Tensor]] = {}
        self.most = dict(zip(objects.values, objects.content.amax(1).tolist(), strict=True))

    def enter(self, collection: str, rank: int) -> bool:
        """Move on to an object; False where no event has it."""
        return super().enter(collection, rank) and self.most[collection] > rank

    def _step(
        self, name: str, domain: Domain, context: Sequence[Tensor], anchors: Sequence[Tensor]
    ) -> Tensor:
        channel = self.channels[self.index[name]]
        z, state = self.draw(self.index[name], *self._hints(channel, domain, context, anchors))
        if self.index[name] in self.given:
            x = torch.full_like(self.log_jacobian, self.given[self.index[name]])
            z, state = self._encoded(channel, domain, x)
            self.fixed[self.index[name]] = z.nan_to_num(), state.long()
            outside = ~domain.inverse(domain.forward(x)[0]).isclose(x, atol=1e-6)
            self.log_jacobian.masked_fill_(outside & (state == SMOOTH), -math.inf)
            return x
        x = domain.inverse(channel.from_gaussian(z.double()))
        for number, atom in enumerate(channel.atoms, 1):
            x = x.masked_fill(state == number, atom)
        return x
