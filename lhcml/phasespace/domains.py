"""The ranges that a coordinate can have, each with its map to the whole real line or circle."""

import math
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import torch
from torch import Tensor

from lhcml.events.kinematics import wrap

EDGE = 1e-9


class Gaps:
    """Forbidden intervals, which may overlap, cut out of a line: a map of unit Jacobian.

    `start` and `end` have the shape (intervals, events).
    """

    def __init__(self, start: Tensor, end: Tensor) -> None:
        start, order = start.sort(0)
        end = end.gather(0, order).cummax(0).values
        self.start = torch.cat([start[:1], start[1:].maximum(end[:-1])])  # no longer overlapping
        self.width = end - self.start
        self.seam = end - self.width.cumsum(0)
        self.total = self.width.sum(0)

    def close(self, x: Tensor) -> Tensor:
        """Move `x` down by the forbidden length below it."""
        return x - (x.unsqueeze(-2) - self.start).clamp(min=0).minimum(self.width).sum(-2)

    def open(self, x: Tensor) -> Tensor:
        """The inverse of `close`."""
        return x + (self.width * (x > self.seam)).sum(0)


@dataclass
class Interval:
    """Values between bounds that may differ from event to event, less any gaps.

    Two bounds give a logit, one the logarithm of the distance in `unit`s, and none x in those.
    Without `atoms`, the values with a probability of their own are found in the training events.
    """

    kind: ClassVar[str] = "continuous"
    low: Tensor | float | None = None
    high: Tensor | float | None = None
    unit: Tensor | float = 1.0
    gaps: Gaps | None = None
    atoms: list[float] | None = None
    edge: float = EDGE  # how far inside a bound a value that sits on it is put

    def _top(self) -> Tensor | float | None:
        return self.high if self.high is None or self.gaps is None else self.high - self.gaps.total

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """y, and log dy/dx. Values just beyond a bound are mirrored inside."""
        low, high = self.low, self._top()
        x = x if self.gaps is None else self.gaps.close(x)
        if low is not None and high is not None:
            below, above = (
                (x - low).abs().clamp(min=self.edge),
                (high - x).abs().clamp(min=self.edge),
            )
            return (below / above).log(), (1 / below + 1 / above).log()
        for bound, sign in ((low, 1), (high, -1)):
            if bound is not None:
                distance = (x - bound).abs().clamp(min=self.edge)
                return sign * (distance / self.unit).log(), -distance.log()
        x = x if self.gaps is None else x + self.gaps.total / 2
        return x / self.unit, torch.zeros_like(x) - math.log(self.unit)

    def inverse(self, y: Tensor) -> Tensor:
        """The inverse of `forward`."""
        low, high = self.low, self._top()
        if low is not None and high is not None:
            x = low + (high - low) * y.sigmoid()
        elif low is not None:
            x = low + self.unit * y.exp()
        elif high is not None:
            x = high - self.unit * (-y).exp()
        else:
            x = y * self.unit - (0 if self.gaps is None else self.gaps.total / 2)
        return x if self.gaps is None else self.gaps.open(x)


@dataclass
class Circle:
    """An angle, measured from `origin`."""

    kind: ClassVar[str] = "periodic"
    origin: Tensor | float = 0.0

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """y, and log dy/dx."""
        return wrap(x - self.origin), torch.zeros_like(x)

    def inverse(self, y: Tensor) -> Tensor:
        """The inverse of `forward`."""
        return wrap(y + self.origin)


@dataclass
class Arcs:
    """An angle kept `front` from `origin` and `back` from its opposite, stretched to a circle."""

    kind: ClassVar[str] = "periodic"
    front: Tensor
    back: Tensor
    origin: Tensor | None = None

    def _share(self) -> Tensor:
        return (1 - (self.front + self.back) / torch.pi).clamp(min=1e-4)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """y, and log dy/dx."""
        share, x = self._share(), x if self.origin is None else wrap(x - self.origin)
        return x.sign() * ((x.abs() - self.front) / share).clamp(0, torch.pi), -share.log()

    def inverse(self, y: Tensor) -> Tensor:
        """The inverse of `forward`."""
        x = y.sign() * self.front + y * self._share()
        return x if self.origin is None else wrap(x + self.origin)


@dataclass
class Categories(Interval):
    """Distinct values, such as charges or counts."""

    kind: ClassVar[str] = "categorical"


Domain: TypeAlias = Interval | Circle | Arcs
