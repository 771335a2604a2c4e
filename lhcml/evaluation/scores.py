"""Every measure of how samples differ from a reference, gathered in tables."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from lhcml.evaluation import distances, histograms, uncertainty
from lhcml.evaluation.classifier_test import FEWEST_EVENTS, ClassifierTest
from lhcml.evaluation.histograms import Values
from lhcml.evaluation.observables import Function, Sample, custom, matrix, shared
from lhcml.events.oversampling import is_generated
from lhcml.events.record import Events
from lhcml.phasespace.cuts import Cuts, CutsArgument
from lhcml.phasespace.objects import Layout, Objects

MOST_EVENTS = 50_000  # of each sample enter the classifier and the distances


class Scores:
    """Samples by name, the reference first. Everything is computed on first use."""

    def __init__(
        self,
        events: Mapping[str, Events],
        functions: dict[str, Function],
        cuts: CutsArgument | None,
        only: str | None,
    ) -> None:
        self.samples = {name: Sample(each) for name, each in events.items()}
        self.reference, *self.others = self.samples
        self.training = next((name for name in self.others if name.lower() == "train"), None)
        self.observables = shared(self.samples[self.reference], list(events.values()))
        self.observables = {
            k: v for k, v in self.observables.items() if re.fullmatch(only or ".*", k)
        }
        if not (self.observables or functions):
            raise ValueError(f"no observable's name matches only={only!r}")
        self.observables |= {
            str(name): custom(name, function) for name, function in functions.items()
        }
        self._functions, self._given_cuts, self._only = functions, cuts, only
        self._classifiers: dict[str, ClassifierTest] = {}

    def _each(
        self,
        samples: Mapping[str, Sample],
        measure: Callable[[str, Values, Values], Sequence[float]],
        columns: Sequence[str],
    ) -> pd.DataFrame:
        """A row an observable; columns are (measure, sample)."""
        rows = {}
        for name, observable in self.observables.items():
            values = {
                key: Values.of(observable.compute(sample), sample.weight)
                for key, sample in samples.items()
            }
            rows[name] = np.transpose(
                [measure(key, values[key], values[self.reference]) for key in self.others]
            ).ravel()
        return pd.DataFrame(
            list(rows.values()), list(rows), pd.MultiIndex.from_product([columns, self.others])
        )

    @cached_property
    def _shapes(self) -> pd.DataFrame:
        def measure(_: str, a: Values, b: Values) -> Sequence[float]:
            return (
                histograms.chi2_per_bin(a, b),
                *histograms.tail(a, b, True),
                *histograms.tail(a, b, False),
            )

        return self._each(
            self.samples, measure, ["χ²/bin", "upper ratio", "upper σ", "lower ratio", "lower σ"]
        )

    @property
    def chi2(self) -> pd.DataFrame:
        """χ²/bin of each observable, in up to 40 bins of equal reference weight."""
        return pd.DataFrame(self._shapes["χ²/bin"])

    @property
    def tails(self) -> pd.DataFrame:
        """Beyond the reference's 99.9% and 0.1% quantiles: the ratio of shares, and its pull."""
        return self._shapes.drop(columns="χ²/bin", level=0)

    @cached_property
    def wasserstein(self) -> pd.DataFrame:
        """The 1-D Wasserstein distance of each observable, in its own unit, with its error."""
        return self._each(
            self._subsets, lambda _, a, b: histograms.wasserstein(a, b), ["distance", "error"]
        )

    @cached_property
    def variances(self) -> dict[str, np.ndarray]:
        """Each event's share of a histogram's variance, a generator's training events included."""
        return {name: histograms.variances(sample) for name, sample in self.samples.items()}

    @cached_property
    def amplification(self) -> pd.DataFrame:
        """How many true events a generator is worth in each observable, over those it learned from.

        The columns are the factor and its 68% interval. A factor above the reference's size over
        the training's can hardly be resolved, and then only its lower end is finite.
        """
        training = {
            name: self.variances[name] - (name != self.training) * self.samples[name].weight ** 2
            for name in self.others
        }

        def measure(name: str, sample: Values, reference: Values) -> Sequence[float]:
            return uncertainty.amplification(
                sample, reference, training[name], name != self.training
            )

        return self._each(self.samples, measure, ["factor", "at least", "at most"])

    @cached_property
    def _subsets(self) -> dict[str, Sample]:
        return {name: sample.subset(MOST_EVENTS) for name, sample in self.samples.items()}

    @cached_property
    def _features(self) -> dict[str, np.ndarray]:
        return {name: matrix(sample, self.observables) for name, sample in self._subsets.items()}

    def classifier(self, name: str) -> ClassifierTest:
        """The classifier test of one sample: `.auc`, each event's `.ratio`, and `.giveaways`."""
        if name not in self.others:
            raise ValueError(
                f"there is no sample {name!r}; the samples are {', '.join(self.others)}"
            )
        if name not in self._classifiers:
            sides = (name, self.reference)
            size = min(len(self._subsets[side]) for side in sides)
            if size < FEWEST_EVENTS:
                raise ValueError(
                    f"the classifier test needs {FEWEST_EVENTS} events on each side, and has {size}"
                )
            features = [self._features[side][:size] for side in sides]
            weights = [self._subsets[side].weight[:size] for side in sides]
            self._classifiers[name] = ClassifierTest.run(features, weights, list(self.observables))
        return self._classifiers[name]

    @cached_property
    def _layout(self) -> Layout:
        """The collections that all samples have, as far as any fills them."""
        layouts = [Layout.of(sample.events) for sample in self.samples.values()]
        shared = [
            name for name in layouts[0].slots if all(name in layout.slots for layout in layouts)
        ]
        return Layout({name: max(layout.slots[name] for layout in layouts) for name in shared}, [])

    @cached_property
    def cuts(self) -> Cuts:
        """The cuts at the sharp edges of the true events: the reference and any training set."""
        parts = [
            Objects.of(self.samples[name].events, self._layout)
            for name in (self.reference, self.training)
            if name
        ]
        return Cuts.infer(
            Objects.joined(parts), self._layout, {"energy": None, **(self._given_cuts or {})}
        )

    def outside(self, name: str) -> float:
        """The share of a sample's events that lie outside the cuts."""
        sample = self.samples[name]
        inside = self.cuts.passes(Objects.of(sample.events, self._layout), self._layout).numpy()
        return float(np.average(~inside, weights=np.abs(sample.weight)))

    def _scaled(self, x: np.ndarray, names: Sequence[str]) -> np.ndarray:
        columns = [list(self.observables).index(name) for name in names]
        like = self._features[self.reference][:, columns]
        return distances.standardised(
            x, like, np.array([self.observables[name].unit == "GeV" for name in names])
        )

    @cached_property
    def memorised(self) -> dict[str, tuple[float, float]]:
        """Each sample's share of near copies of training events, with its error."""
        if self.training is None:
            return {}
        # Only what stays the same when an event is rotated or mirrored.
        names = [
            name
            for name in self.observables
            if name.startswith(("pt_", "eta_", "dr_")) and name not in self._functions
        ]
        etas = np.array([name.startswith("eta") for name in names])

        def place(sample: Sample) -> np.ndarray:
            x = matrix(sample, self.observables, names)
            return np.where(etas, np.nan_to_num(np.abs(x)), self._scaled(x, names)).astype(
                np.float32
            )

        reference, training = self._subsets[self.reference], place(self.samples[self.training])
        true = (place(reference), reference.weight)
        return {
            name: distances.memorised(
                (place(self._subsets[name]), self._subsets[name].weight), true, training
            )
            for name in self.others
            if name != self.training
        }

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The measures of each sample as a whole; an "error" row belongs to the one above."""
        names = list(self.observables)
        scaled = {
            name: (self._scaled(x, names), self._subsets[name].weight)
            for name, x in self._features.items()
        }
        columns = {}
        for name in self.others:
            enough = (
                min(len(self.samples[name]), len(self.samples[self.reference])) >= FEWEST_EVENTS
            )
            with_errors = {
                "AUC": self.classifier(name).auc if enough else (np.nan, np.nan),
                "FPD": distances.fpd(scaled[name], scaled[self.reference]),
                "KPD": distances.kpd(scaled[name], scaled[self.reference]),
            }
            if self.training:
                with_errors["memorised"] = self.memorised.get(name, (np.nan, np.nan))
            column = {"events": float(len(self.samples[name]))}
            for measure, (value, error) in with_errors.items():
                column |= {measure: value, f"{measure} error": error}
            pulls = self.tails[[("upper σ", name), ("lower σ", name)]]
            columns[name] = column | {
                "outside cuts": self.outside(name),
                "worst tail σ": pulls.abs().max(axis=None),
                "mean χ²/bin": self.chi2[name].mean(),
            }
            if any(is_generated(x.events) for x in self.samples.values()):
                medians = (
                    self.amplification.xs(name, axis=1, level=1)
                    .dropna()
                    .quantile(0.5, interpolation="lower")
                )
                columns[name] |= {
                    "amplification": medians["factor"],
                    "amplification at least": medians["at least"],
                }
        return pd.DataFrame(columns)

    @property
    def table(self) -> pd.DataFrame:
        """The summary, then each observable's χ²/bin; one column a sample."""
        return pd.concat([self.summary, self.chi2.rename(index="χ²/bin {}".format)])
