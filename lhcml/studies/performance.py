"""Generators measured beyond the papers: error bands, corrections, and cost by multiplicity."""

import copy
import itertools
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import awkward as ak
import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from lhcml.evaluation.comparison import compare
from lhcml.evaluation.reweighting import reweight, unweight
from lhcml.events import record
from lhcml.events.record import Events
from lhcml.generators.jetgpt import JetGPT
from lhcml.generators.replicas import bootstrap
from lhcml.generators.twofold import TwoFoldGPT
from lhcml.tuning.discformer import discformer
from lhcml.workers import Workers

BAND_BINS, FEWEST_EXPECTED = 20, 10  # a bin counts where the training set would fill it so far
REPLICAS, MEMBERS = 20, 6
BAND_OBSERVABLES = r"(pt|eta|m|y)_\w+|dr_j._j.|dr_l1_l2"
Transformer = JetGPT | TwoFoldGPT


def _table(jobs: Sequence[Callable[[], dict[str, Any]]], workers: int | None) -> pd.DataFrame:
    """One row from each job."""
    with Workers(workers) as pool:
        rows = pool.in_order(operator.call, jobs)
        return pd.DataFrame(list(tqdm(rows, total=len(jobs), disable=None)))


def band_coverage(generated: Events, truth: Events, trained_on: int) -> tuple[float, float]:
    """The share of bins whose 68% band covers the truth, and the bands' median relative width."""
    comparison, covered, widths = compare(truth, generated, only=BAND_OBSERVABLES), [], []
    for name in comparison.observables:
        (true, true_error), (ours, error) = (
            np.array([h.values(), np.sqrt(np.asarray(h.variances()))]) / h.values(flow=True).sum()
            for h in comparison.histogram(name, BAND_BINS).values()
        )
        used = true * trained_on > FEWEST_EXPECTED
        covered += list((np.abs(ours - true) < np.hypot(error, true_error))[used])
        widths += list(error[used] / true[used])
    return float(np.mean(covered)), float(np.median(widths))


def _calibration_row(
    method: str, train: Events, truth: Events, seed: int, budget: dict[str, Any]
) -> dict[str, Any]:
    start, size = time.process_time(), REPLICAS * max(len(train) // 2, min(4000, 2 * len(train)))
    if method == "Bayesian":
        model = JetGPT(bayesian=True).fit(train, seed=seed, progress=False, **budget)
        sample: Callable[..., Events] = partial(model.sample, replicas=REPLICAS)
    else:
        ensemble = bootstrap(JetGPT(), train, members=MEMBERS, seed=seed, workers=1, **budget)
        sample = ensemble.sample
    seconds = time.process_time() - start
    coverage, width = band_coverage(sample(size, seed=seed), truth, len(train))
    row = {"method": method, "events": len(train)}
    return row | {"coverage": coverage, "width": width, "seconds": seconds}


def calibration(
    events: Events,
    sizes: Sequence[int] = (2000, 8000),
    sets: int = 3,
    methods: Sequence[str] = ("Bayesian", "bootstrap"),
    workers: int | None = None,
    **budget: Any,
) -> pd.DataFrame:
    """How often the 68% band covers the truth, over independent training sets of each size.

    The truth is the events that no set uses. `width` is the bands' median relative width, and
    `seconds` the processor time of the training; each has its mean and spread over the sets.
    """
    events = record.usable(events)
    if not set(methods) <= {"Bayesian", "bootstrap"}:
        raise ValueError(f"the methods are 'Bayesian' and 'bootstrap', not {methods}")
    if (needed := (sets + 2) * max(sizes)) > len(events):
        raise ValueError(f"{sets} sets of {max(sizes)} events and a truth need {needed} events")
    events = events[np.random.default_rng(0).permutation(len(events))]
    truth = ak.to_packed(events[sets * max(sizes) :][: 20 * max(sizes)])
    jobs = [
        partial(_calibration_row, method, ak.to_packed(events[k * size :][:size]), truth, k, budget)
        for method, size, k in itertools.product(methods, sizes, range(sets))
    ]
    return _table(jobs, workers).groupby(["method", "events"]).agg(["mean", "std"])


def _correction_row(
    method: str, model: Transformer, train: Events, test: Events, minutes: float, n: int, seed: int
) -> dict[str, Any]:
    model = copy.deepcopy(model)
    if method == "reweighting":  # whatever time the classifier leaves goes into training
        start = time.perf_counter()
        reweight(model.sample(n, seed=seed), train[:n])
        minutes = max(minutes - (time.perf_counter() - start) / 60, minutes / 100)
    if method == "DiscFormer":
        discformer(model, train, minutes=minutes, seed=seed, progress=False)
    else:
        model.fit(train, minutes=minutes, seed=seed, progress=False)
    events = model.sample(n, seed=seed)
    weighted = reweight(events, train[:n], seed=seed)
    comparison = compare(test, weighted if method == "reweighting" else events)
    return {
        "method": method,
        "AUC": comparison.classifier("Generated").auc[0],
        "spread of weights": weighted.attrs["reweighting"]["spread"],
        "efficiency": unweight(weighted, seed).attrs["unweighting"]["efficiency"],
    }


def corrections(
    model: Transformer,
    train: Events,
    test: Events,
    *,
    minutes: float = 1,
    seeds: int = 3,
    events: int = 50_000,
    workers: int | None = None,
) -> pd.DataFrame:
    """Three ways to spend more time on a trained model: training, DiscFormer, or reweighting.

    Each gets the same minutes. The AUC is that of so many `events` against the test ones, with
    their weights where they were reweighted. The spread and the unweighting efficiency are those
    of the weights that a classifier finds for them. Each has its mean and spread over the seeds.
    """
    jobs = [
        partial(_correction_row, method, model, train, test, minutes, events, seed)
        for method in ("further training", "DiscFormer", "reweighting")
        for seed in range(seeds)
    ]
    return _table(jobs, workers).groupby("method", sort=False).agg(["mean", "std"])


def _scaling_row(
    name: str, model: Transformer, train: Events, test: Events, seconds: float, only: str | None
) -> dict[str, Any]:
    history = model.fit(train, minutes=seconds / 60, progress=False).history
    start = time.perf_counter()
    generated = model.sample(16_384, seed=0)
    sampling = (time.perf_counter() - start) / len(generated)
    area, error = compare(test, generated, only=only).classifier("Generated").auc
    first = min(1, len(history.step) - 1)  # the first entry includes preparing the events
    seen, spent = (x[-1] - first * x[0] for x in (history.events, history.seconds))
    return {
        "jets": int(record.count(test, "jets")[0]),
        "model": name,
        "training events": len(train),
        "AUC": area,
        "AUC error": error,
        "µs to train": 1e6 * spent / seen,
        "µs to sample": 1e6 * sampling,
    }


def scaling(
    models: Mapping[str, Transformer],
    train: Events,
    test: Events,
    jets: Sequence[int],
    *,
    seconds: float = 20,
    only: str | None = None,
    workers: int | None = None,
) -> pd.DataFrame:
    """Quality, and the time for one event, against multiplicity.

    A copy of each untrained model learns each multiplicity alone, for so many seconds. `only`
    picks the AUC's observables, as for `compare`.
    """
    parts = [[ak.to_packed(x[record.count(x, "jets") == n]) for x in (train, test)] for n in jets]
    if empty := [n for n, pair in zip(jets, parts, strict=True) if min(map(len, pair)) < 100]:
        raise ValueError(f"there are fewer than 100 training or test events with {empty[0]} jets")
    jobs = [
        partial(_scaling_row, name, model, pair[0], pair[1], seconds, only)
        for pair, (name, model) in itertools.product(parts, models.items())
    ]
    return _table(jobs, workers).set_index(["jets", "model"])
