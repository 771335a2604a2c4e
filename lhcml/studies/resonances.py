"""Part I of the paper: classifiers side by side for each mass, their scans, and interpolation."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from tqdm.auto import tqdm

from lhcml.classifiers import metrics
from lhcml.classifiers.base import Classifier
from lhcml.classifiers.catalogue import CLASSIFIERS, classifier
from lhcml.classifiers.metrics import Scored
from lhcml.classifiers.neural import ParameterisedNetwork, SimpleNetwork
from lhcml.classifiers.table import at_mass, signal_masses, with_whole_yield
from lhcml.classifiers.trees import BoostedTrees
from lhcml.events.columns import MASSES
from lhcml.workers import Workers

if TYPE_CHECKING:
    from ipywidgets import Widget

    from lhcml.display.style import StyledFigure

# The paper's Table 1, on HEPMASS: accuracy, κ and F1 at each of MASSES.
_NN = [
    (0.663, 0.326, 0.679),
    (0.850, 0.699, 0.855),
    (0.914, 0.829, 0.915),
    (0.941, 0.882, 0.942),
    (0.958, 0.916, 0.958),
]
PAPER = {
    "random-forest": [
        (0.787, 0.574, 0.756),
        (0.851, 0.700, 0.841),
        (0.895, 0.790, 0.891),
        (0.925, 0.849, 0.923),
        (0.946, 0.892, 0.946),
    ],
    "adaboost": [
        (0.819, 0.638, 0.785),
        (0.852, 0.704, 0.837),
        (0.889, 0.779, 0.882),
        (0.922, 0.844, 0.919),
        (0.944, 0.888, 0.942),
    ],
    "deep-nn": _NN,  # the paper gives its better network only
}
MOST_SCORED = 200_000  # rows of each class and mass


@dataclass(frozen=True)
class Result:
    """One method at one mass: its scores on training and test rows, and its training time."""

    train: Scored
    test: Scored
    seconds: float


def _thinned(table: pd.DataFrame, most: int | None) -> pd.DataFrame:
    """At most so many rows of each class and signal mass, which keep their total weight."""
    if most is None:
        return table
    groups = table.groupby(table["mass"] * table["label"], sort=False)["weight"]
    kept = table[groups.cumcount() < most]
    now = kept.groupby(kept["mass"] * kept["label"])["weight"].transform("sum")
    return kept.assign(weight=kept["weight"] * groups.transform("sum")[kept.index] / now)


def _run(
    job: tuple[str, Classifier, pd.DataFrame, dict[float, pd.DataFrame]],
) -> dict[float, Result]:
    _, model, train, tests = job
    start = time.perf_counter()
    model.fit(train)
    seconds, known = time.perf_counter() - start, signal_masses(train)
    return {
        mass: Result(
            Scored.by(
                model, _thinned(at_mass(train, mass), MOST_SCORED) if mass in known else test
            ),
            Scored.by(model, test),
            seconds,
        )
        for mass, test in tests.items()
    }


@dataclass(repr=False)
class ClassifierComparison:
    """Methods trained on one part of a table and judged on the other. See `compare_classifiers`."""

    train: pd.DataFrame
    test: pd.DataFrame
    rows: int | None
    workers: int | None = None
    progress: bool = True
    results: dict[tuple[str, float], Result] = field(default_factory=dict)

    @property
    def masses(self) -> list[float]:
        """The signal's masses."""
        return signal_masses(self.train)

    @property
    def methods(self) -> list[str]:
        """The methods that have results."""
        return list(dict.fromkeys(method for method, _ in self.results))

    def test_rows(self, mass: float) -> pd.DataFrame:
        """The held-out rows that a mass is judged on."""
        return _thinned(at_mass(self.test, mass), MOST_SCORED)

    def _trained(
        self,
        models: Mapping[str, Classifier],
        masses: Sequence[float],
        without: Iterable[str] = (),
        train: pd.DataFrame | None = None,
    ) -> dict[tuple[str, float], Result]:
        train = (self.train if train is None else train).drop(columns=list(without))
        tests, jobs = {mass: self.test_rows(mass) for mass in masses}, []
        for name, model in models.items():
            if isinstance(model, ParameterisedNetwork):
                jobs.append((name, clone(model), train, tests))
                continue
            most = None if isinstance(model, SimpleNetwork | BoostedTrees) else self.rows
            jobs += [
                (name, clone(model), _thinned(at_mass(train, m), most), {m: tests[m]})
                for m in masses
            ]
        with Workers(self.workers) as pool:
            done = map(_run, jobs) if len(jobs) == 1 else pool.in_order(_run, jobs)
            bar = tqdm(
                done, total=len(jobs), unit=" fits", disable=not self.progress or len(jobs) == 1
            )
            return {
                (job[0], mass): x
                for each, job in zip(bar, jobs, strict=True)
                for mass, x in each.items()
            }

    def add(
        self,
        models: Mapping[str, Classifier],
        masses: Sequence[float] | None = None,
        without: Iterable[str] = (),
    ) -> None:
        """Train more methods, by name: at some masses only, or without some features."""
        self.results |= self._trained(models, masses or self.masses, without)

    def result(self, method: str, mass: float) -> Result:
        """One method's scores at one mass."""
        if (method, mass) not in self.results:
            raise ValueError(
                f"{method!r} was not trained at {mass:g} GeV; the methods are "
                f"{', '.join(self.methods)}"
            )
        return self.results[method, mass]

    @property
    def table(self) -> pd.DataFrame:
        """The paper's Table 1 with errors, AUC, rejection, KS tests and time, beside its figures.

        The paper's are for HEPMASS, which has another simulation and selection.
        """
        rows = {}
        for (method, mass), result in self.results.items():
            row = result.test.metrics() | metrics.overtraining(result.train, result.test)
            published = dict(zip(MASSES, PAPER.get(method, ()), strict=False)).get(
                mass, [np.nan] * 3
            )  # type: ignore[call-overload]
            paper = {
                f"paper's {name}": x for name, x in zip(metrics.METRICS, published, strict=False)
            }
            rows[mass, method] = row | {"seconds": result.seconds} | paper
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["mass", "method"])
        return table.sort_index(level=0, sort_remaining=False, kind="stable")

    def scan(self, method: str, mass: float, **grid: Sequence[Any]) -> pd.DataFrame:
        """Vary each named parameter in turn, as in `scan("adaboost", 750, max_depth=[1, 3])`."""
        settings = {
            f"{name}={value}": {name: value} for name, values in grid.items() for value in values
        }
        models = {label: classifier(method, **setting) for label, setting in settings.items()}
        rows = {
            label: {"training AUC": x.train.auc(), **x.test.metrics(), "seconds": x.seconds}
            for (label, _), x in self._trained(models, [mass]).items()
        }
        columns = ["training AUC", "AUC", "AUC error", "accuracy", "seconds"]
        return pd.DataFrame.from_dict(rows, orient="index")[columns]

    def interpolate(self, mass: float, method: str = "parameterised-nn") -> pd.Series:
        """The AUC at an inner mass that training left out, beside that with the mass in."""
        if mass not in self.masses[1:-1]:
            raise ValueError(f"only an inner mass can be left out: one of {self.masses[1:-1]}")
        rest = self.train[(self.train["label"] == 0) | (self.train["mass"] != mass)]
        (left_out,) = self._trained({method: classifier(method)}, [mass], train=rest).values()
        both = {"trained on": self.result(method, mass).test, "left out": left_out.test}
        areas = pd.Series(
            {name: scored.auc() for name, scored in both.items()}, name=f"AUC at {mass:g} GeV"
        )
        areas["lost"] = areas["trained on"] - areas["left out"]
        return areas

    def importance(self, mass: float, method: str = "bdt") -> pd.DataFrame:
        """The AUC that a method loses when each feature is shuffled."""
        return metrics.importance(
            classifier(method).fit(at_mass(self.train, mass)), self.test_rows(mass)
        )

    def plot_roc(self, mass: float, methods: Sequence[str] | None = None) -> "StyledFigure":
        """Background rejection against signal efficiency."""
        from lhcml.display.classifier_plots import roc_figure

        methods = (
            [name for name in self.methods if (name, mass) in self.results]
            if methods is None
            else methods
        )
        return roc_figure({name: self.result(name, mass).test for name in methods}, f"{mass:g} GeV")

    def plot_scores(self, mass: float, method: str) -> "StyledFigure":
        """Training against test scores, with KS tests."""
        from lhcml.display.classifier_plots import scores_figure

        result = self.result(method, mass)
        return scores_figure(result.train, result.test, f"{method}, {mass:g} GeV")

    def at_threshold(
        self,
        mass: float,
        method: str,
        threshold: float,
        luminosity: float = 10_000.0,
        cross_section: float = 1.0,
        uncertainty: float = 0.1,
    ) -> pd.DataFrame:
        """The confusion matrix, the yields that pass, and the Asimov significance.

        The luminosity is in pb⁻¹ and the signal's cross section in pb. The significance allows for
        the background's relative `uncertainty` and its statistical error.
        """
        scored = self.result(method, mass).test
        efficiency = np.array(scored.passing(threshold))
        whole = pd.concat(
            [
                with_whole_yield(at_mass(part, mass)[["label", "weight"]])
                for part in (self.train, self.test)
            ]
        )
        totals = luminosity * np.bincount(whole["label"], whole["weight"]) * [1, cross_section]
        (b, s), rows = totals * efficiency, ~scored.signal & (scored.score > threshold)
        passed = scored.weight[rows]
        significance = np.nan
        if b > 0 and s >= 0:
            variance = passed**2 @ (1 + scored.oversampling[rows])
            v = b**2 * (uncertainty**2 + variance / passed.sum() ** 2)
            q = (s + b) * np.log((s + b) * (b + v) / (b**2 + (s + b) * v))
            significance = np.sqrt(max(2 * (q - b**2 / v * np.log1p(v * s / (b * (b + v)))), 0))
        columns = {
            "called background": 1 - efficiency,
            "called signal": efficiency,
            "yield": [b, s],
        }
        return pd.DataFrame(
            columns | {"significance": [np.nan, significance]}, ["background", "signal"]
        )

    def explore(self, view: str = "curves") -> "Widget":
        """A widget: ROC "curves" and scores, a "threshold" to move, or a method to "retrain"."""
        from lhcml.display.classifiers import widget_for

        return widget_for(self, view)

    def __repr__(self) -> str:
        return f"ClassifierComparison({', '.join(self.methods)} at {self.masses})"


def compare_classifiers(
    table: pd.DataFrame,
    methods: Sequence[str] | Mapping[str, Classifier] = tuple(CLASSIFIERS),
    *,
    rows: int | None = None,
    test: float = 0.3,
    seed: int = 0,
    workers: int | None = None,
    progress: bool = True,
) -> ClassifierComparison:
    """Train each method for each mass, the parameterised network once for all, and judge them.

    Args:
        table: from `resonance_table` or `read_hepmass`.
        methods: names, or classifiers by name.
        rows: at most so many of each class train the slow methods: all but `bdt` and the networks.
        test: the share of the rows that is held out.
        seed: of that split.
        workers: how many fits run at once; by default one for each core.
        progress: whether to show a progress bar.
    """
    if not signal_masses(table) or (table["label"] == 1).all():
        raise ValueError("the table has only one class; it needs signal and background")
    if not 0 < test < 1:
        raise ValueError(f"test must be a share between 0 and 1, not {test}")
    table = table.assign(weight=table.get("weight", 1.0)).sample(
        frac=1, random_state=seed, ignore_index=True
    )
    size = round(test * len(table))
    comparison = ClassifierComparison(table[size:], table[:size], rows, workers, progress)
    names = [methods] if isinstance(methods, str) else methods
    comparison.add(
        names if isinstance(names, Mapping) else {name: classifier(name) for name in names}
    )
    return comparison
