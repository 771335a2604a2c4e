"""The objects that a walk has placed so far, and what later steps are told about them."""

import copy

import torch
from torch import Tensor

from lhcml.events.kinematics import wrap
from lhcml.phasespace.layout import ETA, PHI, PT, TAG
from lhcml.phasespace.objects import cartesian, invariant_mass

LEADING = 4  # how many of the earliest objects give anchors and context


def log_scale(momentum: Tensor) -> Tensor:
    """A logarithm of GeV that stays finite at 0."""
    return (momentum + 1).log()


def numbered(name: str, rows: Tensor, first: int = 1) -> dict[str, Tensor]:
    """One hint for each row: "eta1", "eta2" and so on."""
    return {f"{name}{number}": row for number, row in enumerate(rows, first)}


def bearings(angles: dict[str, Tensor], origin: Tensor | float) -> dict[str, Tensor]:
    """The cosine and sine of each angle from the origin."""
    turned = {name: angle - origin for name, angle in angles.items()}
    return {f"{f.__name__}_{k}": f(x) for k, x in turned.items() for f in (torch.cos, torch.sin)}


def separations(a: Tensor, b: Tensor) -> Tensor:
    """ΔR between objects whose shapes broadcast."""
    return torch.hypot(a[ETA] - b[ETA], wrap(a[PHI] - b[PHI]))


def cone_sums(axes: Tensor, objects: Tensor, radius: float) -> Tensor:
    """The pT, η, φ, mass and tag of all objects within ΔR of each axis: (5, axes, events)."""
    inside = separations(axes[:, :, None], objects[:, None]) < radius
    summed = (inside * torch.cat([cartesian(objects), objects[TAG, None]])[:, None]).sum(2)
    pt = torch.hypot(summed[1], summed[2])
    eta, phi = (summed[3] / (pt + 1e-9)).asinh(), torch.atan2(summed[2], summed[1])
    return torch.stack([pt, eta, phi, invariant_mass(summed), summed[4]])


class Placed:
    """Placed objects, in order, and their summed four-momentum. An absent one is all zeros."""

    def __init__(self, like: Tensor) -> None:
        self.names: list[str] = []  # each one's collection
        self.values = like.new_zeros((TAG + 1, 0, len(like)), dtype=torch.float64)
        self.total = self.values.new_zeros(4, len(like))
        self.ht = self.softest = self.total[0]
        self.tags = self.total[0]  # the sum of the last collection's b tags or charges
        self.counted = 0  # the objects after so many overlap those, and are in no sum
        self._last = ""

    def add(self, name: str, values: Tensor | None, overlaps: bool = False) -> None:
        """Record an object; None if no event has it."""
        self.tags = self.tags * (name == self._last) + (0 if values is None else values[TAG])
        self._last = name
        if values is not None or len(self.names) < LEADING:
            own = self.total.new_zeros(TAG + 1, len(self.ht)) if values is None else values
            self.names.append(name)
            self.values = torch.cat([self.values, own[: TAG + 1, None]], 1)
            self.counted += not overlaps
        if values is not None:
            self.softest = torch.where(values[PT] > 0, values[PT], self.softest)
            if not overlaps:
                self.total, self.ht = self.total + cartesian(values), self.ht + values[PT]

    def seen(self, rows: Tensor | slice, name: str, least: int) -> "Placed":
        """A copy for some of the events, with absent objects added up to the `least` number."""
        other, missing = copy.copy(self), max(least - len(self.names), 0)
        for key in ("values", "total", "ht", "softest", "tags"):
            setattr(other, key, getattr(self, key)[..., rows])
        if missing:
            other.names = self.names + [name] * missing
            other.values = torch.nn.functional.pad(other.values, (0, 0, 0, missing))
        return other

    @property
    def leading(self) -> Tensor:
        """The earliest objects: (5, objects, events)."""
        return self.values[:, :LEADING]

    def hosts(self, name: str, radius: float) -> Tensor:
        """Where an overlapping object may lie: the hardest cones that have none of its kind yet."""
        counted = self.values[:, : self.counted]
        own = self.values[:, [i for i, other in enumerate(self.names) if other == name]]
        near = separations(counted[:, :, None], own[:, None]) < radius
        free = counted[PT] * ~(near & (own[PT] > 0)).any(1)
        pt, hardest = free.topk(min(LEADING, len(free)), 0)
        axes = counted.gather(1, hardest.expand(TAG + 1, -1, -1))
        return cone_sums(axes, counted, radius) * (pt > 0)

    def direction(self) -> Tensor:
        """The azimuth of the summed momentum."""
        return torch.atan2(self.total[2], self.total[1])

    def scales(self, *only: str) -> dict[str, Tensor]:
        """How hard the event is so far: its summed pT, as a vector and a scalar, and the last."""
        sums = {"total_pt": torch.hypot(*self.total[1:3]), "ht": self.ht, "softest": self.softest}
        return {name: log_scale(sums[name]) for name in only or sums if self.names}

    def light_cone(self) -> dict[str, Tensor]:
        """log(E ± pz): how much of each beam's momentum has been used."""
        signs = {"plus": 1, "minus": -1} if self.names else {}
        return {k: log_scale(self.total[0] + sign * self.total[3]) for k, sign in signs.items()}
