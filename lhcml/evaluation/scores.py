"""Every measure of how samples differ from a reference, gathered in tables."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from lhcml.evaluation import copies, distances, histograms, uncertainty
from lhcml.evaluation.acceptance import acceptance
from lhcml.evaluation.classifier_test import FEWEST_EFFECTIVE, FEWEST_EVENTS, ClassifierTest
from lhcml.evaluation.histograms import Values
from lhcml.evaluation.observables import Observable, matrix, standard
from lhcml.evaluation.odds import Side
from lhcml.evaluation.sample import Sample
from lhcml.events.oversampling import is_generated, oversampling, variances
from lhcml.events.schema import Column
from lhcml.events.weighting import effective, thinned
from lhcml.phasespace.cuts import Cuts, CutsArgument

MOST_EVENTS = 50_000  # of each sample enter the classifier and the distances
COPY_PROBES = 3000  # events of each sample are tested for being copies


def _numbers(sample: Values, reference: Values) -> tuple[Values, Values]:
    """Both without the reference's sentinels, whose share the χ² judges."""
    sentinels = reference.sentinels()
    return sample.without(sentinels), reference.without(sentinels)


class Scores:
    """Samples by name, the reference first. Everything is computed on first use.

    In `samples`, an event's copies are one event with their summed weight.
    """

    def __init__(
        self,
        samples: dict[str, Sample],
        observables: dict[str, Observable],
        cuts: CutsArgument | None,
        left_out: dict[Column, str],
    ) -> None:
        self._given, self._left_out = samples, left_out
        self.samples = {name: sample.distinct()[0] for name, sample in self._given.items()}
        self.reference, *self.others = self.samples
        self.training = next((name for name in self.others if name.lower() == "train"), None)
        self.observables, self._given_cuts = observables, cuts
        self._classifiers: dict[str, ClassifierTest] = {}

    @property
    def not_judged(self) -> dict[str, str]:
        """The fields that have no observables, each with the reason."""
        return {str(column): reason for column, reason in self._left_out.items()}

    def _each(
        self,
        samples: Mapping[str, Sample],
        measure: Callable[[str, Values, Values], Sequence[float]],
        columns: Sequence[str],
    ) -> pd.DataFrame:
        """A row an observable; columns are (measure, sample)."""
        factors = {
            key: copies.apart(samples[key].keys, samples[self.reference].keys)
            for key in self.others
        }
        rows = {}
        for name, observable in self.observables.items():
            values = {
                key: Values.of(observable.compute(sample), sample.weight)
                for key, sample in samples.items()
            }
            rows[name] = np.transpose(
                [
                    measure(key, values[key].scaled(own), values[self.reference].scaled(other))
                    for key, (own, other) in factors.items()
                ]
            ).ravel()
        return pd.DataFrame(
            list(rows.values()), list(rows), pd.MultiIndex.from_product([columns, self.others])
        )

    @cached_property
    def _shapes(self) -> pd.DataFrame:
        def measure(_: str, a: Values, b: Values) -> Sequence[float]:
            numbers = _numbers(a, b)
            upper, lower = (histograms.tail(*numbers, end) for end in (True, False))
            return *histograms.chi2_per_bin(a, b), *upper, *lower

        return self._each(
            self.samples,
            measure,
            ["χ²/bin", "freedom", "upper ratio", "upper σ", "lower ratio", "lower σ"],
        )

    @property
    def chi2(self) -> pd.DataFrame:
        """χ²/bin of each observable, in up to 40 bins of equal reference weight."""
        return pd.DataFrame(self._shapes["χ²/bin"])

    @property
    def significance(self) -> pd.DataFrame:
        """Each χ² in Gaussian σ (Wilson–Hilferty), which ranks observables of few and many bins."""
        variance = 2 / 9 / self._shapes["freedom"]
        return (self.chi2 ** (1 / 3) - 1 + variance) / variance**0.5

    @property
    def tails(self) -> pd.DataFrame:
        """Beyond the reference's 99.9% and 0.1% quantiles: the ratio of shares, and its pull."""
        return self._shapes.drop(columns=["χ²/bin", "freedom"], level=0)

    @cached_property
    def wasserstein(self) -> pd.DataFrame:
        """The 1-D Wasserstein distance of each observable, in its own unit, with its error.

        The floor is the distance that true events of the same number and weights would have.
        """
        return self._each(
            self._subsets,
            lambda _, a, b: histograms.wasserstein(*_numbers(a, b)),
            ["distance", "error", "floor"],
        )

    @cached_property
    def variances(self) -> dict[str, np.ndarray]:
        """Each event's share of a histogram's variance, a generator's training events included."""
        return {name: variances(sample.events) for name, sample in self.samples.items()}

    @cached_property
    def amplification(self) -> pd.DataFrame:
        """How many true events a generator is worth in each observable, over those it learned from.

        The columns are the factor and its 68% interval. A factor above the reference's size over
        the training's can hardly be resolved. "at most" is then ∞, and the factor is only a lower
        bound, the same as "at least".
        """
        # A generator's repeats are a flaw of its own, and no noise that more events would remove.
        samples = self.samples | {k: self._given[k] for k in self.others if k != self.training}
        training = {k: oversampling(samples[k].events) + (k == self.training) for k in self.others}

        def measure(name: str, sample: Values, reference: Values) -> Sequence[float]:
            return uncertainty.amplification(
                sample, reference, training[name], name != self.training
            )

        return self._each(samples, measure, ["factor", "at least", "at most"])

    @cached_property
    def _subsets(self) -> dict[str, Sample]:
        return {name: sample.subset(MOST_EVENTS) for name, sample in self.samples.items()}

    @cached_property
    def _features(self) -> dict[str, np.ndarray]:
        return {name: matrix(sample, self.observables) for name, sample in self._subsets.items()}

    def _weights(self, name: str) -> dict[str, np.ndarray]:
        """The weights of a sample's subset and of the reference's, with no event left in both."""
        sides = {side: self._subsets[side] for side in (name, self.reference)}
        factors = copies.apart(*(sample.keys for sample in sides.values()))
        return {side: sides[side].weight * f for side, f in zip(sides, factors, strict=True)}

    def _classifiable(self, name: str) -> bool:
        return all(
            np.count_nonzero(weight) >= FEWEST_EVENTS and effective(weight) >= FEWEST_EFFECTIVE
            for weight in self._weights(name).values()
        )

    def classifier(self, name: str) -> ClassifierTest:
        """The classifier test of one sample: `.auc`, each event's `.ratio`, and `.giveaways`."""
        if name not in self.others:
            raise ValueError(
                f"there is no sample {name!r}; the samples are {', '.join(self.others)}"
            )
        if name not in self._classifiers:
            if not self._classifiable(name):
                raise ValueError(
                    f"the classifier test needs {FEWEST_EVENTS} events on each side, copies aside, "
                    f"whose weights leave {FEWEST_EFFECTIVE} effective ones"
                )
            weights = self._weights(name)
            size = min(int(np.count_nonzero(weight)) for weight in weights.values())
            sides = [
                Side(self._features[side][rows], weight, self._subsets[side].keys[rows])
                for side in weights
                for rows, weight in [thinned(weights[side], size)]
            ]
            self._classifiers[name] = ClassifierTest.run(sides, list(self.observables))
        return self._classifiers[name]

    @cached_property
    def _acceptance(self) -> tuple[Cuts, dict[str, float]]:
        true = [self.reference, *filter(None, [self.training])]
        return acceptance(self.samples, true, self._given_cuts)

    @property
    def cuts(self) -> Cuts:
        """The cuts at the sharp edges of the true events: the reference and any training set."""
        return self._acceptance[0]

    def outside(self, name: str) -> float:
        """The share of a sample's events that lie outside the cuts."""
        return self._acceptance[1][name]

    @cached_property
    def memorised(self) -> dict[str, tuple[float, float]]:
        """Each sample's share of near copies of training events, with its error."""
        if self.training is None:
            return {}
        reference, training = self._subsets[self.reference], self.samples[self.training]
        # All that stays the same when an event is rotated or mirrored, whatever else is compared.
        maps = {
            x: np.abs
            if x.quantity == "eta" and x.symbol
            else distances.scaler(x, x.compute(reference), reference.weight)
            for x in standard([reference]).values()
            if x.quantity in (("pt", "eta", "dr") if x.symbol else ("pt", "dr", "field"))
            and not any(slot.rest for slot in x.objects)
        }

        def place(sample: Sample) -> np.ndarray:
            columns = [f(x.compute(sample)).astype(np.float32) for x, f in maps.items()]
            return np.nan_to_num(np.stack(columns, 1), copy=False)

        trained = place(training) if maps else np.zeros(0)

        def probes(name: str) -> distances.Weighted:
            sample = self._subsets[name]
            rows, weight = thinned(sample.weight * (sample.keys != copies.NO_KEY), COPY_PROBES)
            if not len(rows) or not maps:
                return np.zeros(0), np.zeros(0)
            own = copies.among(sample.keys[rows], training.keys) & (name == self.reference)
            chosen = place(Sample(sample.events[rows], sample.schema))
            return distances.nearest(chosen, trained, own), weight

        true = probes(self.reference)
        return {
            name: distances.memorised(probes(name), true)
            for name in self.others
            if name != self.training
        }

    def _standardised(self) -> dict[str, np.ndarray]:
        scaled = {name: np.empty_like(x) for name, x in self._features.items()}
        known, weight = self._features[self.reference], self._subsets[self.reference].weight
        for k, observable in enumerate(self.observables.values()):
            scale = distances.scaler(observable, known[:, k], weight)
            for name, x in self._features.items():
                scaled[name][:, k] = scale(x[:, k])
        return scaled

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The measures of each sample as a whole; an "error" row belongs to the one above."""
        scaled = self._standardised()
        columns = {}
        for name in self.others:
            sides = [(scaled[side][w != 0], w[w != 0]) for side, w in self._weights(name).items()]
            with_errors = {
                "AUC": self.classifier(name).auc if self._classifiable(name) else (np.nan, np.nan),
                "FPD": distances.fpd(*sides),
                "KPD": distances.kpd(*sides),
            }
            if self.training:
                with_errors["memorised"] = self.memorised.get(name, (np.nan, np.nan))
            column = {"events": float(len(self._given[name]))}
            for measure, (value, error) in with_errors.items():
                column |= {measure: value, f"{measure} error": error}
            pulls = self.tails[[("upper σ", name), ("lower σ", name)]]
            freedom = self._shapes["freedom", name]
            columns[name] = column | {
                "outside cuts": self.outside(name),
                "worst tail σ": pulls.abs().max(axis=None),
                "mean χ²/bin": (self.chi2[name] * freedom).sum() / (freedom.sum() or np.nan),
            }
            if any(is_generated(x.events) for x in self.samples.values()):
                own = pd.DataFrame(self.amplification.xs(name, axis=1, level=1))
                columns[name] |= uncertainty.median_amplification(own)
        return pd.DataFrame(columns)

    @property
    def table(self) -> pd.DataFrame:
        """The summary, then each observable's χ²/bin; one column a sample."""
        return pd.concat([self.summary, self.chi2.rename(index="χ²/bin {}".format)])
