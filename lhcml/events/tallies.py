"""Amounts that follow events through masks, splits and joins, and count once.

Pieces of one sample bring the same tally to a join, and separate samples bring one each.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class Unknown(ValueError):
    """A yield that the bookkeeping cannot know. The message says what settles it."""


class Tally(NamedTuple):
    """One amount. A tuple of plain values, so that it also survives as JSON.

    Attributes:
        kind: "sum", a source's sum of weights before any selection; "flow", the factor on a cut
            flow; "training", the share that is left of a generator's run; or a mere mark: "file",
            for one that the events were read from; "span"; and "rejoined".
        origin: names the source, the selection, the run or the file.
        facts: whatever else is known of that origin.
        amount: what these events stand for.
        whole: the amount before any split.
        scale: the factor on the weights since they were read.
        splits: each split so far: its name, the side taken, and that side's share of the events.
        weight: the summed weight of the last split's side.
        span: the least and the greatest weight of the true events, or of a generator's.
    """

    kind: str
    origin: str
    facts: dict[str, Any]
    amount: float = 1.0
    whole: float = 1.0
    scale: float = 1.0
    splits: Sequence[Sequence[Any]] = ()
    weight: float = 0.0
    span: Sequence[float] = ()

    def key(self) -> Hashable:
        """Equal for the copies that pieces of one sample carry, unless those were treated apart."""
        return self.kind, self.origin, self.scale, *(tuple(split) for split in self.splits)

    def scaled(self, factor: float) -> "Tally":
        """For weights that were multiplied by this factor."""
        if self.kind not in ("sum", "flow", "span"):
            return self
        names = ("amount", "whole", "scale", "weight")
        changed: dict[str, Any] = {name: factor * getattr(self, name) for name in names}
        return self._replace(span=[factor * end for end in self.span], **changed)

    def parted(self, split: tuple[str, int, float], share: float, weight: float) -> "Tally":
        """For one side of a split, which has this share of the weight, and this weight."""
        if self.kind not in ("sum", "flow", "training"):
            return self
        return self._replace(
            amount=share * self.amount, splits=[*self.splits, split], weight=weight
        )


class Total(NamedTuple):
    """What all tallies of one origin come to. Splits have left this `fraction` of events."""

    origin: str
    facts: dict[str, Any]
    amount: float
    whole: float
    fraction: float


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Lists of the items with equal keys, in the order of their first ones."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def agree(values: Sequence[float], tolerance: float = 1e-6) -> bool:
    """Whether all values are equal, to a relative tolerance."""
    return all(math.isclose(value, values[0], rel_tol=tolerance) for value in values)


def total(tallies: Sequence[Tally]) -> Total:
    """Combine the tallies of one kind and origin."""
    part = _combined(tallies, 0)
    return Total(tallies[0].origin, tallies[0].facts, part.amount, tallies[0].whole, part.fraction)


class _Part(NamedTuple):
    amount: float
    fraction: float
    nominal: float  # the amount, up to a constant, had each split been exactly even in weight
    weight: float


def _combined(tallies: Sequence[Tally], depth: int) -> _Part:
    """The sides of one split add up. Anything else stands for the same events, and must agree."""
    options = []
    for tally in (tally for tally in tallies if len(tally.splits) == depth):
        fraction = math.prod(split[2] for split in tally.splits)
        options.append(_Part(tally.amount, fraction, fraction * tally.scale, tally.weight))
    deeper = (tally for tally in tallies if len(tally.splits) > depth)
    for split in grouped(deeper, lambda tally: tally.splits[depth][0]).values():
        sides = grouped(split, lambda tally: tally.splits[depth][1]).values()
        parts = [_combined(side, depth + 1) for side in sides]
        options.append(_Part(*map(math.fsum, zip(*parts, strict=True))))
    amounts, _, nominals, weights = zip(*options, strict=True)
    if agree(amounts):
        return options[0]._replace(weight=sum(weights))
    if not (agree(nominals) and min(amounts) > 0 and min(weights) > 0):
        raise Unknown(
            "pieces of one sample were joined after they had been split or normalised in different "
            "ways, so no one factor suits them all: join them first, or normalise each piece"
        )
    # Separate masks were each split alike. This amount gives their join the sum of their yields.
    amount = sum(weights) / sum(part.weight / part.amount for part in options)
    return options[0]._replace(amount=amount, weight=sum(weights))
