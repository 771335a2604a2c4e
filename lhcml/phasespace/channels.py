"""Channels: what stands between the physics and a network."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from lhcml.phasespace.spline import QuantileMap

ABSENT, SMOOTH = -1, 0  # a channel's state in an event; k > 0 means its k-th atom
MOST_ATOMS = 4


@dataclass(frozen=True)
class Channel:
    """One coordinate of an event, with what was fitted to its values."""

    name: str
    kind: str  # "continuous", "periodic" or "categorical"
    collection: int  # a row of the content
    rank: int  # the channel is present where that row exceeds this
    atoms: list[float]  # values that have a probability of their own
    shares: list[float]  # of the events at each atom
    knots: list[float]  # of the quantile map; none for the other kinds
    reach: float
    context_mean: list[float]
    context_scale: list[float]
    anchors: int

    @cached_property
    def _map(self) -> QuantileMap:
        return QuantileMap(self.knots, self.reach)

    def to_gaussian(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The value that a network sees, and the log of its derivative."""
        return self._map.to_gaussian(y) if self.knots else (y, torch.zeros_like(y))

    def from_gaussian(self, z: Tensor) -> Tensor:
        """The inverse of `to_gaussian`."""
        return self._map.from_gaussian(z) if self.knots else z


class Encoded(NamedTuple):
    """Events as channels, one row an event."""

    content: Tensor  # (events, collections): how many objects of each
    value: Tensor  # (events, channels); for an atom, its number
    state: Tensor  # (events, channels): ABSENT, SMOOTH or an atom's number
    context: Tensor  # (events, all channels' context): each part follows from earlier channels
    anchors: Tensor  # (events, all channels' anchors): values near which a peak may lie
