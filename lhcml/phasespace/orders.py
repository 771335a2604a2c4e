"""Orders in which a transformer may take the channels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lhcml.messages import listed
from lhcml.phasespace.channels import Channel

NAMED_ORDERS = ("fix0", "fix1", "fix4")
LARGEST_POOL = 100_000
Order: TypeAlias = str | Sequence[str]


@dataclass(frozen=True)
class Permutrain:
    """Training on many orders at once, after which any order can be sampled.

    Args:
        per: "event" draws an order for each event, and "batch" one for each batch.
        orders: the size of a fixed pool of random orders; None takes all of them.
        exclude: an order that training never uses. `sample` then takes it, and otherwise fix0.
    """

    per: str = "event"
    orders: int | None = None
    exclude: Order | None = None

    def __post_init__(self) -> None:
        if self.per not in ("event", "batch"):
            raise ValueError(f"per must be 'event' or 'batch', not {self.per!r}")
        if self.orders is not None and self.orders not in range(1, LARGEST_POOL + 1):
            raise ValueError(
                f"orders must be the size of a pool, from 1 to {LARGEST_POOL:,}, or None for all; "
                f"not {self.orders!r}"
            )
        if self.exclude is not None:
            object.__setattr__(self, "exclude", known(self.exclude))


def known(order: Order) -> str | list[str]:
    """The order as a name or a list; an unknown name or a repeated channel is refused."""
    if isinstance(order, str):
        if order not in NAMED_ORDERS:
            raise ValueError(
                f"unknown order {order!r}: give {', '.join(NAMED_ORDERS)} or a list of channel "
                "names"
            )
    elif repeated := [name for name, times in Counter(order).items() if times > 1]:
        raise ValueError(f"the order repeats {', '.join(repeated)}")
    return order if isinstance(order, str) else list(order)


def resolve(order: Order, channels: Sequence[Channel]) -> list[str]:
    """The channels' names in the given order.

    fix0 is every jet's φ and η, then the leptons, then every jet's pT and mass. fix1 is fix0
    reversed. fix4 goes particle by particle, leptons first.
    """
    known(order)
    names = [channel.name for channel in channels]
    if not isinstance(order, str):
        if unknown := [name for name in order if name not in names]:
            raise ValueError(
                f"unknown channel {unknown[0]!r} in the order; the channels are {listed(names, 60)}"
            )
        if missing := [name for name in names if name not in order]:
            raise ValueError(f"the order misses {listed(missing, 60)}")
        return list(order)

    def part(channel: Channel) -> int:
        if channel.collection != "jets":
            return 1
        return 0 if order != "fix4" and channel.quantity in ("phi", "eta") else 2

    ordered = [channel.name for channel in sorted(channels, key=part)]
    return ordered[::-1] if order == "fix1" else ordered
