"""`search_order`: successive halving over orders of the channels, with short fresh trainings."""

import math
import operator
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.events.splitting import split
from lhcml.generators import preparation
from lhcml.generators.jetgpt import JetGPT
from lhcml.phasespace import orders
from lhcml.phasespace.space import Space
from lhcml.training.schedule import Budget
from lhcml.tuning.candidates import Candidate, neighbours, structured_orders, topped_up
from lhcml.tuning.measures import Scorer
from lhcml.workers import Workers

SEARCH_MEASURES = ("NLL", "χ² ΔR", "χ² mass", "outside cuts", "AUC")
ALIASES = dict(zip(("nll", "chi2_dr", "chi2_mass", "outside", "auc"), SEARCH_MEASURES, strict=True))
ROUND_SHARES = (0.36, 0.44, 0.95)  # of the time that is left
SECONDS_PER_CANDIDATE = 30  # of one worker's time, over all rounds
TEST_EVENTS, FEWEST_EVENTS, FEWEST_STEPS = 6000, 15_000, 10
Outcome = tuple[dict[str, float], float, float]  # scores, seconds for a step, seconds to score


@dataclass(frozen=True)
class OrderSearch:
    """The best order, and all candidates by how far they got and then by the chosen measure.

    Figures compare within a round only, since each round trains for longer.
    """

    best: list[str]
    ranking: pd.DataFrame


def _with_order(model: JetGPT, order: Candidate, space: Space) -> JetGPT:
    fresh = JetGPT(model.preset, order, device=model.device, fields=model.configuration.fields)
    fresh.use_space(space)
    return fresh


def _train_and_score(scorer: Scorer, steps: int, measures: Sequence[str]) -> Outcome:
    start = time.perf_counter()
    scorer.model.fit(scorer.train, steps=steps, seed=scorer.seed, progress=False)
    trained = time.perf_counter()
    return scorer.scores(measures), (trained - start) / steps, time.perf_counter() - trained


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
        model: gives the preset, fields, cuts and resonances. It need not be trained, and stays
            as it is.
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
    events = record.usable(events)
    train, test = split(events, min(0.3, TEST_EVENTS / len(events)), seed)
    space, random = preparation.new_space(train, model.configuration), np.random.default_rng(seed)
    channels = {channel.name: channel for channel in space.channels}
    named = {tuple(orders.resolve(x, space.channels)): x for x in orders.NAMED_ORDERS[::-1]}
    on_gpu = model.device.type != "cpu"
    batch = model.preset.recipe.gpu_batch if on_gpu else model.preset.recipe.batch
    rows: dict[Candidate, dict[str, float]] = {}
    pool = Workers(workers or (1 if on_gpu and not executor else None), executor)

    def run(candidates: list[Candidate], steps: int, measures: Sequence[str]) -> Iterator[Outcome]:
        some = train[: max(math.ceil(1.12 * steps * batch), FEWEST_EVENTS)]
        scorers = (Scorer(_with_order(model, x, space), some, test, seed) for x in candidates)
        jobs = (partial(_train_and_score, scorer, steps, measures) for scorer in scorers)
        return pool.in_order(operator.call, jobs)

    with pool, tqdm(total=round(60 * minutes), unit=" s", disable=not progress) as bar:
        probes = run([next(iter(named))] * pool.number, 2 * FEWEST_STEPS, [measure])
        scores, per_step, overhead = min(probes, key=operator.itemgetter(1))
        if np.isnan(scores[measure]):
            raise ValueError(f"these events have no observable for the measure {measure!r}")
        affordable = 60 * minutes * pool.number / (SECONDS_PER_CANDIDATE + 4 * overhead)
        size = int(np.clip(affordable, 4, 256))
        size += -size % pool.number
        candidates = topped_up([*named, tuple(channels)], size, structured_orders(channels, random))
        for number, share in enumerate(ROUND_SHARES, 1):
            final, turns = number == len(ROUND_SHARES), math.ceil(len(candidates) / pool.number)
            seconds = share * (60 * minutes - budget.seconds()) / turns
            overhead += 4 * (final and measure == "NLL")  # for the other measures
            steps, timings = max(int((seconds - overhead) / per_step), FEWEST_STEPS), []
            results = run(candidates, steps, SEARCH_MEASURES if final else [measure])
            for order, (scores, *timing) in zip(candidates, results, strict=True):
                rows[order] = {"round": number, "steps": steps, **scores}
                timings.append(timing)
                bar.update(min(round(budget.seconds()), bar.total) - bar.n)
            per_step, overhead = np.mean(timings, 0)
            ranked = sorted(rows, key=lambda order: (-rows[order]["round"], rows[order][measure]))
            best_named, size = next(x for x in ranked if x in named), max(size // 2, 3)
            candidates = [best_named, *(x for x in ranked if x != best_named)][:size]
            if number == 1:
                kept = candidates[: 1 + size // 2]
                moved = neighbours(ranked[: len(kept)], channels, random)
                candidates = topped_up(kept, size, moved, rows)
    ranking = pd.DataFrame({"name": named.get(x, ""), **rows[x], "order": list(x)} for x in ranked)
    return OrderSearch(list(ranked[0]), ranking)
