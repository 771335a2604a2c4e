"""Channels: what stands between the physics and a network."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lhcml.phasespace.spline import QuantileMap

ABSENT, SMOOTH = -1, 0  # a channel's state in an event; k > 0 means its k-th atom
MOST_ATOMS, MOST_CATEGORIES = 4, 6  # of a coordinate that is smooth; and that get a logit each


@dataclass(frozen=True, eq=False)
class Head:
    """What the channels that one head of a network predicts have in common, such as all jets' η.

    Attributes:
        kind: "continuous", "periodic", "categorical", or "ordinal" for many atoms in rising order.
        atoms: the values that have a probability of their own.
        shares: those probabilities in the training events.
        context: by name, the mean and spread of each number that the head takes from the walk.
        anchors: the names of the values near which its mixture may have a peak.
    """

    kind: str
    atoms: list[float]
    shares: list[float]
    context: dict[str, list[float]]
    anchors: list[str]

    @cached_property
    def bins(self) -> Tensor:
        """An ordinal head's atoms as intervals of the unit Gaussian: starts, centres and ends."""
        shares = torch.tensor(self.shares, dtype=torch.float64, device="cpu")
        below = shares.cumsum(0) - shares * shares.new_tensor([[1], [0.5], [0]])
        bins = torch.special.ndtri(below / shares.sum())
        bins[0, 0], bins[2, -1] = -1e3, 1e3
        return bins

    def state_of(self, x: Tensor) -> Tensor:
        """The number of each value's atom, or SMOOTH."""
        if self.kind == "ordinal":
            atoms = x.new_tensor(self.atoms)
            index = torch.searchsorted(atoms, x.contiguous()).clamp(max=len(atoms) - 1)
            return ((index + 1) * (atoms[index] == x)).int()
        state = torch.full_like(x, SMOOTH, dtype=torch.int8)
        for number, atom in enumerate(self.atoms, 1):
            state.masked_fill_(x == atom, number)
        return state


@dataclass(frozen=True)
class Channel:
    """One coordinate of an event, such as the quantity "pt" of the object "j2"."""

    name: str
    quantity: str
    label: str
    collection: str
    rank: int  # the channel is present where its collection has more objects than this
    head: Head
    spline: QuantileMap | None  # makes a continuous channel Gaussian

    def to_gaussian(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The value that a network sees, and the log of its derivative."""
        return self.spline.to_gaussian(y) if self.spline else (y, torch.zeros_like(y))

    def from_gaussian(self, z: Tensor) -> Tensor:
        """The inverse of `to_gaussian`."""
        return self.spline.from_gaussian(z) if self.spline else z

    def same_context(self, other: "Channel") -> bool:
        """Whether both take the same numbers, as an object's fields do."""
        return self.label == other.label and [*self.head.context.items()] == [
            *other.head.context.items()
        ]


class Encoded(NamedTuple):
    """Events as channels, one row an event. Context and anchors follow from earlier channels."""

    content: Tensor  # (events, collections): how many objects of each
    value: Tensor  # (events, channels); for an atom its number or, if ordinal, its bin's centre
    state: Tensor  # (events, channels): ABSENT, SMOOTH or an atom's number
    context: Tensor  # (events, columns), as in `hint_columns`
    anchors: Tensor

    def replay(self, i: int, rows: Tensor | slice, *_: Tensor) -> tuple[Tensor, Tensor]:
        """A channel's values and states, as if a network drew them."""
        return self.value[rows, i], self.state[rows, i]


def hint_columns(channels: Sequence[Channel]) -> tuple[list[range], list[range]]:
    """Each channel's columns of the context, which neighbours may share, and of the anchors."""
    context, anchors = [range(0)], [range(0)]
    for i, channel in enumerate(channels):
        own = range(context[-1].stop, context[-1].stop + len(channel.head.context))
        context.append(context[-1] if i and channel.same_context(channels[i - 1]) else own)
        anchors.append(range(anchors[-1].stop, anchors[-1].stop + len(channel.head.anchors)))
    return context[1:], anchors[1:]


def channels_to_json(channels: Sequence[Channel]) -> dict[str, Any]:
    """As plain values, with each head and spline once."""
    heads = {x: i for i, x in enumerate(dict.fromkeys(c.head for c in channels))}
    splines = {x: i for i, x in enumerate(dict.fromkeys(c.spline for c in channels))}
    return {
        "heads": [asdict(head) for head in heads],
        "splines": [x and [x.knots, x.reach] for x in splines],
        "channels": [
            vars(c) | {"head": heads[c.head], "spline": splines[c.spline]} for c in channels
        ],
    }


def channels_from_json(state: dict[str, Any]) -> list[Channel]:
    """The inverse of `channels_to_json`."""
    heads = [Head(**head) for head in state["heads"]]
    splines = [x and QuantileMap(*x) for x in state["splines"]]
    return [
        Channel(**c | {"head": heads[c["head"]], "spline": splines[c["spline"]]})
        for c in state["channels"]
    ]
