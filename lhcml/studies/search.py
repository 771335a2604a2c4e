"""`search_order`: a race between orders, by successive halving of short fresh trainings."""

import math
import time
from collections.abc import Container, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.events.splitting import split
from lhcml.generators import preparation
from lhcml.generators.jetgpt import JetGPT
from lhcml.phasespace import orders
from lhcml.phasespace.space import PhaseSpace
from lhcml.studies.measures import MEASURES, Trial
from lhcml.training.schedule import Budget
from lhcml.workers import Workers

SEARCH_MEASURES = ("NLL", "χ² ΔR", "χ² mass", "outside cuts", "AUC")
ALIASES = dict(zip(("nll", "chi2_dr", "chi2_mass", "outside", "auc"), SEARCH_MEASURES, strict=True))
ROUND_SHARES = (0.36, 0.44, 0.95)  # of the time that is left
SECONDS_PER_CANDIDATE = 30  # of one worker's time, over all rounds
TEST_EVENTS, FEWEST_EVENTS, FEWEST_STEPS = 6000, 15_000, 10
Candidate = tuple[str, ...]


@dataclass(frozen=True)
class OrderSearch:
    """The best order, and all candidates by how far they got and then by the chosen measure.

    Figures compare within a round only, since each round trains for longer.
    """

    best: list[str]
    ranking: pd.DataFrame


@dataclass(frozen=True)
class _Heat:
    model: JetGPT
    train: Events
    test: Events
    steps: int
    seed: int
    measures: tuple[str, ...]


def _race(heat: _Heat) -> tuple[dict[str, float], float, float]:
    """One candidate's scores, its seconds for a step, and its seconds for all else."""
    start = time.perf_counter()
    model = heat.model.fit(heat.train, steps=heat.steps, seed=heat.seed, progress=False)
    trained = time.perf_counter()
    trial = Trial(model, {}, None, heat.train, heat.test)
    comparison = None if heat.measures == ("NLL",) else trial.comparison(heat.seed)
    scores = {name: MEASURES[name](trial, comparison) for name in heat.measures}  # type: ignore[arg-type]
    return scores, (trained - start) / heat.steps, time.perf_counter() - trained


def _parts(name: str) -> tuple[str, str]:
    """A channel's quantity and particle."""
    quantity, _, particle = name.rpartition("_")
    return quantity, particle


def _structured(names: list[str], random: np.random.Generator) -> Iterator[Candidate]:
    """Orders that go by kind of particle and then by particle or by quantity."""
    quantities = list(dict.fromkeys(_parts(name)[0] for name in names))
    kinds = list(dict.fromkeys(_parts(name)[1][0] for name in names))
    while True:
        place = dict(zip(quantities, random.permutation(len(quantities)), strict=True))
        by_quantity, direction = random.random() < 0.5, random.choice([1, -1], p=[0.7, 0.3])
        order = []
        for kind in random.permutation(kinds):
            own = [name for name in names if _parts(name)[1][0] == kind][::direction]
            particles = list(dict.fromkeys(_parts(name)[1] for name in own))
            keys = [(particles.index(_parts(name)[1]), place[_parts(name)[0]]) for name in own]
            keys = [key[::-1] for key in keys] if by_quantity else keys
            order += [name for _, name in sorted(zip(keys, own, strict=True))]
        yield tuple(order)


def _moved(leaders: list[Candidate], random: np.random.Generator) -> Iterator[Candidate]:
    """A leader with one channel, or all of one particle or quantity, moved elsewhere."""
    while True:
        order = leaders[min(random.geometric(0.6), len(leaders)) - 1]
        chosen, by = order[random.integers(len(order))], random.integers(3)
        moving = [
            x for x in order if x == chosen or (by < 2 and _parts(x)[by] == _parts(chosen)[by])
        ]
        rest = [name for name in order if name not in moving]
        place = random.integers(len(rest) + 1)
        yield (*rest[:place], *moving, *rest[place:])


def _filled(
    field: list[Candidate], size: int, new: Iterator[Candidate], seen: Container[Candidate]
) -> list[Candidate]:
    """The field, topped up with unseen orders as far as there are any."""
    found = dict.fromkeys(field)
    for _, order in zip(range(50 * size), new, strict=False):
        if len(found) < size and order not in seen:
            found[order] = None
    return list(found)


def _entrant(model: JetGPT, order: Candidate, space: PhaseSpace) -> JetGPT:
    entrant = JetGPT(model.preset, order, device=model.device)
    entrant.use_space(space)
    return entrant


def search_order(
    model: JetGPT,
    events: Events,
    *,
    minutes: float = 4,
    measure: str = "nll",
    seed: int = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> OrderSearch:
    """Find a good order of the channels, for `JetGPT(order=...)`.

    fix0, fix1, fix4 and structured random orders each get a short fresh training. The leaders
    go on to a longer one beside local moves from them, and then to a final, where the best named
    order runs too. All in a round share their seed and events, and are judged on held-out ones.

    Args:
        model: gives the preset, cuts and resonances. It need not be trained, and stays as it is.
        events: any events that the model takes.
        minutes: the time budget; one of a few seconds is overrun by the workers' start.
        measure: what to minimise: "nll", "chi2_dr", "chi2_mass", "outside" or "auc". All but the
            first need events sampled, which leaves less time to train.
        seed: of the candidates and their trainings.
        workers: how many trainings run at once; by default one for each core, or one on a GPU.
        executor: runs the trainings instead of local processes.
        progress: whether to show a progress bar.
    """
    budget, measure = Budget(minutes), ALIASES.get(measure.lower(), measure)
    if measure not in SEARCH_MEASURES:
        raise ValueError(f"unknown measure {measure!r}; the measures are {', '.join(ALIASES)}")
    if not isinstance(model, JetGPT):
        raise TypeError(f"only a JetGPT has an order to search for, not {type(model).__name__}")
    record.require_usable(events)
    train, test = split(events, min(0.3, TEST_EVENTS / len(events)), seed)
    settings = model.settings()
    space = preparation.new_space(
        train, model.preset.coordinates, settings["cuts"], settings["resonances"]
    )
    names, random = [channel.name for channel in space.channels], np.random.default_rng(seed)
    named = {tuple(orders.resolve(name, names)): name for name in orders.NAMED_ORDERS[::-1]}
    on_gpu = model.device.type != "cpu"
    batch = model.preset.recipe.gpu_batch if on_gpu else model.preset.recipe.batch
    rows: dict[Candidate, dict[str, float]] = {}
    pool = Workers(workers or (1 if on_gpu and not executor else None), executor)

    def run(
        field: list[Candidate], steps: int, measures: tuple[str, ...]
    ) -> Iterator[tuple[dict[str, float], float, float]]:
        some = train[: max(math.ceil(1.12 * steps * batch), FEWEST_EVENTS)]
        heats = (_Heat(_entrant(model, x, space), some, test, steps, seed, measures) for x in field)
        return pool.in_order(_race, heats)

    with pool, tqdm(total=round(60 * minutes), unit=" s", disable=not progress) as bar:
        first = next(iter(named))
        probe, per_step, overhead = min(
            run([first] * pool.number, 2 * FEWEST_STEPS, (measure,)), key=lambda x: x[1]
        )
        if np.isnan(probe[measure]):
            raise ValueError(f"these events have no observable for the measure {measure!r}")
        size = int(
            np.clip(60 * minutes * pool.number / (SECONDS_PER_CANDIDATE + 4 * overhead), 4, 256)
        )
        size += -size % pool.number
        field = _filled(
            list(dict.fromkeys([*named, tuple(names)])), size, _structured(names, random), ()
        )
        for number, share in enumerate(ROUND_SHARES, 1):
            final = number == len(ROUND_SHARES)
            seconds = (
                share * (60 * minutes - budget.seconds()) / math.ceil(len(field) / pool.number)
            )
            overhead += 4 * (final and measure == "NLL")  # for the other measures
            steps, timings = max(int((seconds - overhead) / per_step), FEWEST_STEPS), []
            results = run(field, steps, SEARCH_MEASURES if final else (measure,))
            for order, (scores, *timing) in zip(field, results, strict=True):
                rows[order] = {"round": number, "steps": steps, **scores}
                timings.append(timing)
                bar.update(min(round(budget.seconds()), bar.total) - bar.n)
            per_step, overhead = np.mean(timings, 0)
            ranked = sorted(rows, key=lambda order: (-rows[order]["round"], rows[order][measure]))
            size = max(size // 2, 3)
            guard = next(order for order in ranked if order in named)
            leaders = [order for order in ranked if order != guard]
            if number == 1:
                kept = [guard, *leaders[: max(size // 2, 1)]]
                field = _filled(kept, size, _moved(ranked[: len(kept)], random), rows)
            else:
                field = [guard, *leaders[: size - 1]]
    ranking = pd.DataFrame({"name": named.get(x, ""), **rows[x], "order": list(x)} for x in ranked)
    return OrderSearch(list(ranked[0]), ranking)
