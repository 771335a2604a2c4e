"""Copies of an event, within a sample or on both sides of a test, are no independent events."""

from collections.abc import Iterable

import awkward as ak
import numpy as np

from lhcml.events import identity, record
from lhcml.events.record import Events
from lhcml.events.schema import Collection

NO_KEY = 0  # of events that may agree by chance, such as empty ones
RARE, CHANCE = 0.05, 1e-3


def momentum_keys(events: Events, collections: Iterable[Collection]) -> np.ndarray:
    """One number an event, from its objects' momenta alone.

    Copies agree in it across samples that differ in other fields, or in a file's precision.
    """
    total = np.full(len(events), NO_KEY, np.uint64)
    for collection in collections:
        objects = events[collection.name]
        fields = [x for x in collection.kinematics if x != "mass"]
        momenta = {x: ak.values_astype(objects[x], np.float32) for x in fields}
        filled = np.asarray(ak.fill_none(ak.any(objects["pt"] > 0, axis=1), False))  # no padding
        total += identity.hashes(ak.zip(momenta, depth_limit=1)) * filled
    return total


def row_keys(columns: Iterable[np.ndarray], size: int) -> np.ndarray:
    """One number for each row of a table, if its rare values are too many to repeat by chance."""
    total, surprise = np.zeros(size, np.uint64), np.zeros(size)
    for column in columns:
        _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
        surprise -= np.log(np.where(counts < RARE * size, counts / size, 1))[inverse]
        total = total * np.uint64(3) + identity.hashes(ak.zip({"x": column.astype(np.float32)}))
    return np.where(surprise > np.log(size / CHANCE), total, np.uint64(NO_KEY))


def merged(events: Events, key: np.ndarray) -> tuple[Events, np.ndarray]:
    """The distinct events, each with its copies' summed weight, and each given event's row."""
    rows, ordered = np.arange(len(events)), np.sort(key)
    repeated = ordered[1:][(ordered[1:] == ordered[:-1]) & (ordered[1:] != NO_KEY)]
    if not len(repeated):
        return events, rows
    first, suspects = rows.copy(), np.flatnonzero(np.isin(key, repeated))
    _, earliest, group = np.unique(identity.hashes(events[suspects]), True, True)
    first[suspects] = suspects[earliest[group]]
    distinct = first == rows
    rows = (np.cumsum(distinct) - 1)[first]
    weight = np.bincount(rows, record.weights(events))
    return ak.with_field(ak.to_packed(events[distinct]), weight, "weight"), rows


def among(key: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which events are among the others."""
    known, order = np.sort(others), np.argsort(key)
    found = np.empty(len(key), bool)
    found[order] = known[np.searchsorted(known, key[order]).clip(max=len(known) - 1)] == key[order]
    return np.asarray(found & (key != NO_KEY))


def folds(key: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """A random fold for each event, which is the same for its copies in any sample."""
    random = np.random.default_rng([seed, count])
    scrambled = key * (random.integers(2**63, dtype=np.uint64) * np.uint64(2) + np.uint64(1))
    fold = (scrambled >> np.uint64(40)).astype(np.int64) % count
    empty = key == NO_KEY
    fold[empty] = random.integers(count, size=empty.sum())
    return np.asarray(fold)


def apart(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factors for two samples' weights that make them independent, and keep their distributions.

    An event that both have goes to one of them at random, where it counts twice.
    """
    shared = among(first, second)
    if not shared.any():
        return np.ones(len(first)), np.ones(len(second))
    # A seed of its own, or a side would be one of a classifier's folds.
    to_first, to_second = (folds(key, 2, seed=2**32) for key in (first, second))
    return (
        np.where(shared, 2.0 * (to_first == 0), 1.0),
        np.where(among(second, first), 2.0 * (to_second == 1), 1.0),
    )
