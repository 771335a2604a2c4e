"""Part I of the paper: classifiers side by side for each mass, their scans, and interpolation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lhcml.classifiers import metrics
from lhcml.classifiers.base import Classifier
from lhcml.classifiers.catalogue import CLASSIFIERS, classifier
from lhcml.classifiers.table import at_mass, signal_masses, with_whole_yield
from lhcml.events.columns import MASSES
from lhcml.studies.classifier_fits import MOST_SCORED, Result, Results, fit_all, rows_at

if TYPE_CHECKING:
    from ipywidgets import Widget

    from lhcml.display.style import StyledFigure

# The paper's Table 1, on HEPMASS, at each of MASSES. It gives only the better of its networks.
PAPER = {
    ("random-forest", "accuracy"): (0.787, 0.851, 0.895, 0.925, 0.946),
    ("random-forest", "κ"): (0.574, 0.700, 0.790, 0.849, 0.892),
    ("random-forest", "F1"): (0.756, 0.841, 0.891, 0.923, 0.946),
    ("adaboost", "accuracy"): (0.819, 0.852, 0.889, 0.922, 0.944),
    ("adaboost", "κ"): (0.638, 0.704, 0.779, 0.844, 0.888),
    ("adaboost", "F1"): (0.785, 0.837, 0.882, 0.919, 0.942),
    ("deep-nn", "accuracy"): (0.663, 0.850, 0.914, 0.941, 0.958),
    ("deep-nn", "κ"): (0.326, 0.699, 0.829, 0.882, 0.916),
    ("deep-nn", "F1"): (0.679, 0.855, 0.915, 0.942, 0.958),
}


def asimov_significance(s: float, b: float, variance: float) -> float:
    """The median discovery significance of s events over a background b of this variance."""
    q = (s + b) * np.log((s + b) * (b + variance) / (b**2 + (s + b) * variance))
    q -= b**2 / variance * np.log1p(variance * s / (b * (b + variance)))
    return np.sqrt(max(2 * q, 0))


@dataclass(repr=False)
class ClassifierComparison:
    """Methods trained on one part of a table and judged on the other. See `compare_classifiers`."""

    train: pd.DataFrame
    test: pd.DataFrame
    rows: int | None
    workers: int | None = None
    progress: bool = True
    results: Results = field(default_factory=dict)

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
        return rows_at(self.test, mass, MOST_SCORED)

    def _fit(
        self, models: Mapping[str, Classifier], masses: Sequence[float], train: pd.DataFrame
    ) -> Results:
        tests = {mass: self.test_rows(mass) for mass in masses}
        return fit_all(models, train, tests, self.rows, self.workers, self.progress)

    def add(
        self,
        models: Mapping[str, Classifier],
        masses: Sequence[float] | None = None,
        without: Iterable[str] = (),
    ) -> None:
        """Train more methods, by name: at some masses only, or without some features."""
        train = self.train.drop(columns=list(without))
        self.results |= self._fit(models, masses or self.masses, train)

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
            rows[mass, method] = row | {"seconds": result.seconds}
            for name in ("accuracy", "κ", "F1"):
                published = dict[float, float](
                    zip(MASSES, PAPER.get((method, name), ()), strict=False)
                )
                rows[mass, method][f"paper's {name}"] = published.get(mass, np.nan)
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["mass", "method"])
        return table.sort_index(level=0, sort_remaining=False, kind="stable")

    def scan(self, method: str, mass: float, **grid: Sequence[Any]) -> pd.DataFrame:
        """Vary each named parameter in turn, as in `scan("adaboost", 750, max_depth=[1, 3])`."""
        models = {
            f"{name}={value}": classifier(method, **{name: value})
            for name, values in grid.items()
            for value in values
        }
        rows = {
            label: {"training AUC": x.train.auc(), **x.test.metrics(), "seconds": x.seconds}
            for (label, _), x in self._fit(models, [mass], self.train).items()
        }
        columns = ["training AUC", "AUC", "AUC error", "accuracy", "seconds"]
        return pd.DataFrame.from_dict(rows, orient="index")[columns]

    def interpolate(self, mass: float, method: str = "parameterised-nn") -> pd.Series:
        """The AUC at an inner mass that training left out, beside that with the mass in."""
        if mass not in self.masses[1:-1]:
            raise ValueError(f"only an inner mass can be left out: one of {self.masses[1:-1]}")
        rest = self.train[(self.train["label"] == 0) | (self.train["mass"] != mass)]
        (left_out,) = self._fit({method: classifier(method)}, [mass], rest).values()
        trained, untrained = self.result(method, mass).test.auc(), left_out.test.auc()
        areas = {"trained on": trained, "left out": untrained, "lost": trained - untrained}
        return pd.Series(areas, name=f"AUC at {mass:g} GeV")

    def importance(self, mass: float, method: str = "bdt") -> pd.DataFrame:
        """The AUC that a method loses when each feature is shuffled."""
        model = classifier(method).fit(at_mass(self.train, mass))
        return metrics.importance(model, self.test_rows(mass))

    def plot_roc(self, mass: float, methods: Sequence[str] | None = None) -> "StyledFigure":
        """Background rejection against signal efficiency."""
        from lhcml.display.classifier_plots import roc_figure

        if methods is None:
            methods = [name for name in self.methods if (name, mass) in self.results]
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
        parts = (at_mass(part, mass)[["label", "weight"]] for part in (self.train, self.test))
        whole = pd.concat(map(with_whole_yield, parts))
        totals = luminosity * np.bincount(whole["label"], whole["weight"]) * [1, cross_section]
        (b, s), significance = totals * efficiency, np.nan
        if b > 0 and s >= 0:
            rows = ~scored.signal & (scored.score > threshold)
            passed = scored.weight[rows]
            statistical = passed**2 @ (1 + scored.oversampling[rows]) / passed.sum() ** 2
            significance = asimov_significance(s, b, b**2 * (uncertainty**2 + statistical))
        columns = {"called background": 1 - efficiency, "called signal": efficiency}
        columns |= {"yield": totals * efficiency, "significance": np.array([np.nan, significance])}
        return pd.DataFrame(columns, ["background", "signal"])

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
    table = table.assign(weight=table.get("weight", 1.0))
    table = table.sample(frac=1, random_state=seed, ignore_index=True)
    size = round(test * len(table))
    comparison = ClassifierComparison(table[size:], table[:size], rows, workers, progress)
    if not isinstance(methods, Mapping):
        methods = {x: classifier(x) for x in ([methods] if isinstance(methods, str) else methods)}
    comparison.add(methods)
    return comparison
