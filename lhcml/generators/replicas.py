"""Replicas of a generator, whose spread is its uncertainty: Bayesian ones, or a bootstrap."""

import copy
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import awkward as ak
import numpy as np
import torch

from lhcml.events import record
from lhcml.events.joining import concatenate
from lhcml.events.population import Population
from lhcml.events.record import Events
from lhcml.generators.base import Generator
from lhcml.generators.fitted import MET_CONDITIONS, Source
from lhcml.training import devices
from lhcml.workers import Workers

MOST_REPLICAS = 1000


def indexed(parts: list[Events]) -> Events:
    """The parts end to end, with each one's number in the field `replica`."""
    number = np.repeat(np.arange(len(parts), dtype=np.int32), list(map(len, parts)))
    return ak.with_field(concatenate(parts), number, "replica")


def shares_of(size: int, parts: int) -> list[int]:
    """Sizes that sum to `size`, and differ by 1 at most."""
    if not isinstance(parts, Integral) or not 1 <= parts <= MOST_REPLICAS:
        raise ValueError(f"there can be 1 to {MOST_REPLICAS} replicas or files, not {parts!r}")
    return [size // parts + (k < size % parts) for k in range(parts)]


def from_each(source_of: Callable[[int], Source], replicas: int) -> Source:
    """A source that takes an equal share of its events from each replica's."""
    sources = [source_of(k) for k in range(len(shares_of(0, replicas)))]

    def draw(size: int, generator: torch.Generator) -> Events:
        jobs = zip(
            sources, shares_of(size, replicas), devices.spawn(generator, replicas), strict=True
        )
        parts = devices.side_by_side(lambda source, *x: source(*x), list(jobs), generator.device)
        share = float(np.mean([part.attrs.get(MET_CONDITIONS, 1.0) for part in parts]))
        return record.with_attrs(indexed(parts), **{MET_CONDITIONS: share})

    return draw


@dataclass
class Bootstrap:
    """Generators that were trained on resamplings of one sample."""

    members: list[Generator]

    def sample(self, n: int, *, seed: int | None = None, **options: Any) -> Events:
        """Exactly `n` events, an equal share from each member, whose number is in `replica`."""
        seeds = np.random.default_rng(seed).integers(2**31, size=len(self.members)).tolist()
        sizes = shares_of(n, len(self.members))
        return indexed(
            [
                model.sample(size, seed=own, **options)
                for model, size, own in zip(self.members, sizes, seeds, strict=True)
            ]
        )


def trained_member(job: tuple[Generator, Events, list[int], dict[str, Any]]) -> Generator:
    """One member, from the model, the events, a seed and a budget."""
    model, events, key, budget = job
    random = np.random.default_rng(key)
    # Weights instead of copies, so that no held-out event is also trained on.
    weight = record.weights(events) * random.exponential(size=len(events))
    resampled = ak.with_field(events, weight, "weight")[random.permutation(len(events))]
    member = copy.deepcopy(model).fit(
        resampled, seed=int(random.integers(2**31)), progress=False, **budget
    )
    # The noise of the random weights, which halves the effective size, is no part of the sample.
    state, noise = member._fitted, weight.sum() / record.weights(events).sum()
    state.counts = replace(state.counts, variances=state.counts.variances / 2)
    state.population = Population.of(events, member.total_weight / noise)
    return member


def bootstrap(
    model: Generator,
    events: Events,
    *,
    members: int = 8,
    seed: int = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    **budget: Any,
) -> Bootstrap:
    """Train copies of an untrained model, each on the events with new random weights.

    Args:
        model: any untrained generator.
        events: the training events.
        members: how many copies.
        seed: of the weights and the trainings.
        workers: how many train at once; by default one for each core.
        executor: runs the trainings instead of local processes.
        **budget: `minutes`, `epochs` or `steps` for each member.
    """
    events = record.usable(events, "training events")
    if model.history.step:
        raise ValueError("a bootstrap needs an untrained model: its members must start afresh")
    jobs = ((model, events, [seed, k], budget) for k in range(len(shares_of(0, members))))
    with Workers(workers, executor) as pool:
        return Bootstrap(list(pool.in_order(trained_member, jobs)))
