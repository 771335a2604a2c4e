"""Orders in which a transformer may take the channels."""

from collections import Counter
from collections.abc import Sequence

NAMED_ORDERS = ("fix0", "fix1", "fix4")


def require_known(order: str | Sequence[str]) -> None:
    """Refuse an unknown name, or a list that repeats a channel."""
    if isinstance(order, str):
        if order not in NAMED_ORDERS:
            raise ValueError(
                f"unknown order {order!r}: give {', '.join(NAMED_ORDERS)} or a list of channel "
                "names"
            )
    elif repeated := [name for name, times in Counter(order).items() if times > 1]:
        raise ValueError(f"the order repeats {', '.join(repeated)}")


def resolve(order: str | Sequence[str], names: Sequence[str]) -> list[str]:
    """The channel names in the given order.

    fix0 is every jet's φ and η, then the leptons, then every jet's pT and mass. fix1 is fix0
    reversed. fix4 goes particle by particle, leptons first.
    """
    require_known(order)
    if not isinstance(order, str):
        if unknown := [name for name in order if name not in names]:
            raise ValueError(
                f"unknown channel {unknown[0]!r} in the order; the channels are {', '.join(names)}"
            )
        if missing := [name for name in names if name not in order]:
            raise ValueError(f"the order misses {', '.join(missing)}")
        return list(order)
    jets = [name for name in names if name.rpartition("_")[2].startswith("j")]
    others = [name for name in names if name not in jets]
    if order == "fix4":
        return others + jets
    angles = [name for name in jets if name.startswith(("phi", "eta"))]
    fix0 = angles + others + [name for name in jets if name not in angles]
    return fix0 if order == "fix0" else fix0[::-1]
