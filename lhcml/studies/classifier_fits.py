"""Training classifiers for each signal mass of a resonance table, and scoring them."""

import operator
import time
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import pandas as pd
from sklearn.base import clone
from tqdm.auto import tqdm

from lhcml.classifiers.base import Classifier
from lhcml.classifiers.metrics import Scored
from lhcml.classifiers.neural import ParameterisedNetwork, SimpleNetwork
from lhcml.classifiers.table import at_mass, signal_masses
from lhcml.classifiers.trees import BoostedTrees
from lhcml.workers import Workers

MOST_SCORED = 200_000  # rows of each class and mass


class Result(NamedTuple):
    """One method at one mass: its scores on training and test rows, and its training time."""

    train: Scored
    test: Scored
    seconds: float


Results = dict[tuple[str, float], Result]  # by method and mass


def rows_at(table: pd.DataFrame, mass: float, most: int | None) -> pd.DataFrame:
    """The background and one mass's signal: `most` rows of each, which keep their total weight."""
    table = at_mass(table, mass)
    if most is None:
        return table
    classes = table.groupby("label", sort=False)["weight"]
    kept = table[classes.cumcount() < most]
    now = kept.groupby("label")["weight"].transform("sum")
    return kept.assign(weight=kept["weight"] * classes.transform("sum")[kept.index] / now)


def _fit(
    name: str, model: Classifier, train: pd.DataFrame, tests: Mapping[float, pd.DataFrame]
) -> Results:
    start = time.perf_counter()
    model = clone(model).fit(train)
    seconds, results = time.perf_counter() - start, {}
    for mass, test in tests.items():
        seen = rows_at(train, mass, MOST_SCORED) if mass in signal_masses(train) else test
        results[name, mass] = Result(Scored.by(model, seen), Scored.by(model, test), seconds)
    return results


def fit_all(
    models: Mapping[str, Classifier],
    train: pd.DataFrame,
    tests: Mapping[float, pd.DataFrame],
    rows: int | None,
    workers: int | None,
    progress: bool,
) -> Results:
    """Train a copy of each model for each tested mass, and a parameterised network once for all."""
    jobs = []
    for name, model in models.items():
        if isinstance(model, ParameterisedNetwork):
            jobs.append(partial(_fit, name, model, train, tests))
            continue
        most = None if isinstance(model, SimpleNetwork | BoostedTrees) else rows
        for mass, test in tests.items():
            jobs.append(partial(_fit, name, model, rows_at(train, mass, most), {mass: test}))
    if len(jobs) == 1:
        return jobs[0]()
    with Workers(workers) as pool:
        done = pool.in_order(operator.call, jobs)
        bar = tqdm(done, total=len(jobs), unit=" fits", disable=not progress)
        return {key: result for results in bar for key, result in results.items()}
