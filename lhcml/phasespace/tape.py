"""Tapes: what can happen at each step of a walk through an event.

A phase space lists its coordinates once, in `walk`, each with its range given the earlier ones,
and offers context and anchors by name. Walked with a `Fitter` that finds the channels, with an
`Encoder` it turns known coordinates into them, and with a `Decoder` it builds events from what a
network draws. A channel's head says which of the offered numbers it takes, so a walk can offer
more without changing any stored model.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TypeAlias

import torch
from torch import Tensor

from lhcml.phasespace.channels import ABSENT, SMOOTH, Channel, Encoded, hint_columns
from lhcml.phasespace.domains import Domain
from lhcml.phasespace.objects import Objects

Rows: TypeAlias = Tensor | slice  # some events of a batch
# (channel's index, rows, context, anchors) -> (value, state) in those rows
Draw: TypeAlias = Callable[[int, Rows, Tensor, Tensor], tuple[Tensor, Tensor]]
Hints: TypeAlias = Mapping[str, Tensor]
Coordinates: TypeAlias = dict[tuple[str, str], Tensor]  # by quantity and label, as ("pt", "j2")
SPARSE = 0.8  # on a CPU, an object that fewer of the events have is walked in those alone
CONTEXT_LIMIT = 8.0  # standard deviations
FARTHEST_ANCHOR = math.pi  # further out, a component's leftover weight would swamp the true tail


class Tape(ABC):
    """The events being walked, and the object that the walk has reached.

    All tensors of a step hold the events of `rows`, of which those that are `present` have the
    object.
    """

    def __init__(self, content: Tensor, names: list[str], channels: list[Channel]) -> None:
        self.content, self.channels = content, channels
        self.counts = dict(zip(names, content, strict=True))
        self.index = {(channel.quantity, channel.label): i for i, channel in enumerate(channels)}
        self.collection, self.rank, self.label, self.variant = "", 0, "", ""
        self.rows: Rows = slice(None)
        self.present = torch.ones_like(content[0], dtype=torch.bool)
        self.log_jacobian = torch.zeros_like(self.present, dtype=torch.float64)
        self._scaled: tuple[Channel, Tensor] | None = None

    def enter(self, collection: str, rank: int, label: str, variant: str = "") -> bool:
        """Move on to an object; False means that the walk may skip it.

        The objects of one collection and `variant` share their heads.
        """
        self.collection, self.rank, self.label, self.variant = collection, rank, label, variant
        self.rows, self.present = slice(None), self.counts[collection] > rank
        if self.present.device.type != "cpu":  # a GPU needs fixed shapes more
            return True
        if self.present.count_nonzero() < SPARSE * len(self.present):
            self.rows = self.present.nonzero()[:, 0]
            self.present = self.present[self.rows]
        return len(self.present) > 0

    def spread(self, x: Tensor) -> Tensor:
        """The values of `rows`, along the last axis, for all events; zeros in the others."""
        if isinstance(self.rows, slice):
            return x
        return x.new_zeros(*x.shape[:-1], self.content.shape[1]).index_copy_(-1, self.rows, x)

    def step(
        self,
        quantity: str,
        domain: Domain,
        context: Hints | None = None,
        anchors: Hints | None = None,
    ) -> Tensor:
        """One coordinate's values; 0 in events without the current object."""
        x = self._step(quantity, domain, context or {}, anchors or {})
        return torch.where(self.present, x, 0.0)

    @abstractmethod
    def _step(self, quantity: str, domain: Domain, context: Hints, anchors: Hints) -> Tensor: ...

    def _encoded(self, channel: Channel, domain: Domain, x: Tensor) -> tuple[Tensor, Tensor]:
        """A coordinate's value and state as a channel; its log Jacobian is added to the sum."""
        head = channel.head
        state = head.state_of(x).masked_fill_(~self.present, ABSENT)
        smooth, atom = state == SMOOTH, state.clamp(min=0)
        if head.kind in ("categorical", "ordinal"):
            self.log_jacobian.masked_fill_(self.spread(smooth), -math.inf)
            if head.kind == "ordinal":
                return head.bins[1].to(x)[atom - 1] * (atom > 0), state
            return atom.double(), state
        y, first = domain.forward(x)
        z, second = channel.to_gaussian(y)
        self.log_jacobian = self.log_jacobian + self.spread(
            torch.where(smooth, first + second, 0.0)
        )
        return torch.where(smooth, z, atom), state

    def _context(self, channel: Channel, offered: Hints) -> Tensor:
        """What the head takes, standardised: (numbers, events). What is not offered is 0."""
        if self._scaled is None or not channel.same_context(self._scaled[0]):
            taken = channel.head.context
            x = self.present.new_zeros((len(taken), len(self.present)), dtype=torch.float32)
            scales = [taken[name] if name in offered else [0.0, 1.0] for name in taken]
            for row, name in enumerate(taken):
                if name in offered:
                    x[row] = offered[name]
            mean, scale = x.new_tensor(scales).view(-1, 2, 1).unbind(1)
            x = ((x - mean) / scale).nan_to_num().clamp(-CONTEXT_LIMIT, CONTEXT_LIMIT)
            self._scaled = channel, x
        return self._scaled[1]

    def _anchors(self, channel: Channel, domain: Domain, offered: Hints) -> Tensor:
        """The head's anchors in the channel's own scale. Those that are not offered are 0."""
        taken = channel.head.anchors
        places = self.present.new_zeros((len(taken), len(self.present)), dtype=torch.float32)
        if rows := [row for row, name in enumerate(taken) if name in offered]:
            y = domain.forward(torch.stack([offered[taken[row]] for row in rows]))[0]
            z = channel.to_gaussian(y)[0].float()
            places[rows] = z.nan_to_num().clamp(-FARTHEST_ANCHOR, FARTHEST_ANCHOR)
        return places


class Encoder(Tape):
    """Turns coordinates into channels, and sums the log Jacobian."""

    def __init__(self, objects: Objects, channels: list[Channel], coordinates: Coordinates) -> None:
        super().__init__(objects.content, list(objects.values), channels)
        self.coordinates, self.columns = coordinates, hint_columns(channels)
        many = max(len(channel.head.atoms) for channel in channels) > torch.iinfo(torch.int8).max
        sizes = (len(channels), len(channels), *(x[-1].stop for x in self.columns))
        dtypes = (torch.float64, torch.int32 if many else torch.int8, torch.float32, torch.float32)
        self.tables = [
            self.content.new_zeros((size, len(objects)), dtype=dtype)
            for size, dtype in zip(sizes, dtypes, strict=True)
        ]
        self.tables[1].fill_(ABSENT)

    def _step(self, quantity: str, domain: Domain, context: Hints, anchors: Hints) -> Tensor:
        i, x = self.index[quantity, self.label], self.coordinates[quantity, self.label][self.rows]
        channel, (value, state, *hints) = self.channels[i], self.tables
        z, number = self._encoded(channel, domain, x)
        value[i, self.rows], state[i, self.rows] = z, number.to(state.dtype)
        found = (self._context(channel, context), self._anchors(channel, domain, anchors))
        for table, columns, own in zip(hints, self.columns, found, strict=True):
            if not i or columns[i] != columns[i - 1]:
                table[columns[i].start : columns[i].stop, self.rows] = own
        return x

    def result(self) -> Encoded:
        """The channels of all steps; values in float64."""
        return Encoded(self.content.T, *(table.T for table in self.tables))


class Decoder(Tape):
    """Asks for each channel's value in turn, and turns it into the coordinate.

    Channels with a `given` coordinate take that instead. `fixed` then holds their values and
    states, and the log Jacobian is -∞ where one lies outside its range.
    """

    def __init__(
        self,
        content: Tensor,
        names: list[str],
        channels: list[Channel],
        draw: Draw,
        given: Mapping[int, float],
    ) -> None:
        super().__init__(content, names, channels)
        self.draw, self.given = draw, given
        self.fixed: dict[int, tuple[Tensor, Tensor]] = {}
        self.most = dict(zip(names, content.amax(1).tolist(), strict=True))

    def enter(self, collection: str, rank: int, label: str, variant: str = "") -> bool:
        """Move on to an object; False where no event has it."""
        return super().enter(collection, rank, label, variant) and self.most[collection] > rank

    def _step(self, quantity: str, domain: Domain, context: Hints, anchors: Hints) -> Tensor:
        channel = self.channels[i := self.index[quantity, self.label]]
        z, state = self.draw(
            i, self.rows, self._context(channel, context), self._anchors(channel, domain, anchors)
        )
        if i in self.given:
            x = torch.full_like(self.present, self.given[i], dtype=torch.float64)
            z, state = self._encoded(channel, domain, x)
            self.fixed[i] = self.spread(z.nan_to_num()), self.spread(state.long())
            outside = ~domain.inverse(domain.forward(x)[0]).isclose(x, atol=1e-6)
            self.log_jacobian.masked_fill_(self.spread(outside & (state == SMOOTH)), -math.inf)
            return x
        x = domain.inverse(channel.from_gaussian(z.double()))
        if channel.head.atoms:
            atom = x.new_tensor(channel.head.atoms)[(state.long() - 1).clamp(min=0)]
            x = torch.where(state > SMOOTH, atom, x)
        return x
