"""Random orders of a phase space's channels, as candidates for the order search."""

import itertools
from collections.abc import Container, Iterator, Mapping, Sequence

import numpy as np

from lhcml.phasespace.channels import Channel

Candidate = tuple[str, ...]  # channel names


def structured_orders(
    channels: Mapping[str, Channel], random: np.random.Generator
) -> Iterator[Candidate]:
    """Orders that go by collection, and within each by object or by quantity."""
    quantities = list(dict.fromkeys(x.quantity for x in channels.values()))
    collections = list(dict.fromkeys(x.collection for x in channels.values()))
    while True:
        place = dict(zip(quantities, random.permutation(len(quantities)), strict=True))
        by_quantity, direction = random.random() < 0.5, random.choice([1, -1], p=[0.7, 0.3])
        order = []
        for collection in random.permutation(collections):
            own = [(name, x) for name, x in channels.items() if x.collection == collection]
            labels = [x.label for _, x in own][::direction]
            keys = {name: (labels.index(x.label), place[x.quantity]) for name, x in own}
            order += sorted(keys, key=lambda name: keys[name][:: -1 if by_quantity else 1])
        yield tuple(order)


def neighbours(
    leaders: Sequence[Candidate], channels: Mapping[str, Channel], random: np.random.Generator
) -> Iterator[Candidate]:
    """Leading orders with all channels of one quantity or object, or a single one, moved."""
    groupings = [{name: x.quantity for name, x in channels.items()}]
    groupings += [{name: x.label for name, x in channels.items()}, {x: x for x in channels}]
    while True:
        order = leaders[min(random.geometric(0.6), len(leaders)) - 1]
        chosen, group = order[random.integers(len(order))], groupings[random.integers(3)]
        moving = [name for name in order if group[name] == group[chosen]]
        rest = [name for name in order if name not in moving]
        place = random.integers(len(rest) + 1)
        yield (*rest[:place], *moving, *rest[place:])


def topped_up(
    kept: Sequence[Candidate], size: int, new: Iterator[Candidate], tried: Container[Candidate] = ()
) -> list[Candidate]:
    """The kept orders and untried new ones: `size` in all, as far as there are any."""
    found = dict.fromkeys(kept)
    for order in itertools.islice(new, 50 * size):
        if len(found) < size and order not in tried:
            found[order] = None
    return list(found)
