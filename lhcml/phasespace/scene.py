"""The objects that a walk has placed so far, and what later steps are told about them."""

import copy

import torch
from torch import Tensor

from lhcml.phasespace.objects import PT, TAG, cartesian

LEADING = 4  # how many of the earliest objects give anchors and context


def log_scale(momentum: Tensor) -> Tensor:
    """A logarithm of GeV that stays finite at 0."""
    return (momentum + 1).log()


def bearings(angles: list[Tensor], origin: Tensor | float) -> list[Tensor]:
    """The cosine and sine of each angle from the origin."""
    return [turn(angle - origin) for angle in angles for turn in (torch.cos, torch.sin)]


class Scene:
    """Placed objects, in order, and their summed four-momentum."""

    def __init__(self, like: Tensor, counts_tags: bool) -> None:
        self.counts_tags = counts_tags  # whether steps are told `tags`
        self.names: list[str] = []
        self.values: list[Tensor] = []  # each (5, events)
        self.present: list[Tensor] = []
        self.total = like.new_zeros((4, len(like)), dtype=torch.float64)
        self.ht = self.total[0]
        self.softest = self.total[0]
        self.tags = self.total[0]  # the sum of this collection's b tags or charges so far

    def add(self, name: str, values: Tensor, present: Tensor, anywhere: bool) -> None:
        """Record an object; `anywhere` is False if no event has it."""
        if not anywhere and len(self.names) >= LEADING:
            return
        self.tags = values[TAG] + (self.tags if self.names[-1:] == [name] else 0)
        self.names.append(name)
        self.values.append(values)
        self.present.append(present)
        if anywhere:
            self.total = self.total + cartesian(values)
            self.ht = self.ht + values[PT]
            self.softest = torch.where(present, values[PT], self.softest)

    def padded(self, name: str) -> "Scene":
        """A copy with absent objects added, so that every step has a full set of leading ones."""
        scene = copy.copy(self)
        missing, nothing = max(LEADING - len(self.names), 0), self.total.new_zeros(5, len(self.ht))
        scene.names, scene.values = self.names + [name] * missing, self.values + [nothing] * missing
        scene.present = self.present + [nothing[0] > 0] * missing
        return scene

    def leading(self) -> list[tuple[Tensor, Tensor]]:
        """The earliest objects' values, and where they are present."""
        return list(zip(self.values[:LEADING], self.present, strict=False))

    def direction(self) -> Tensor:
        """The azimuth of the summed momentum."""
        return torch.atan2(self.total[2], self.total[1])

    def scales(self) -> list[Tensor]:
        """How hard the event is so far: its summed pT, as a vector and a scalar, and the last."""
        if not self.names:
            return []
        return [
            log_scale(x) for x in (torch.hypot(self.total[1], self.total[2]), self.ht, self.softest)
        ]

    def light_cone(self) -> list[Tensor]:
        """log(E ± pz): how much of each beam's momentum has been used."""
        if not self.names:
            return []
        return [log_scale(self.total[0] + sign * self.total[3]) for sign in (1, -1)]
