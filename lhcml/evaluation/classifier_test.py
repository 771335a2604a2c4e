"""The classifier two-sample test: can boosted trees tell generated events from true ones?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from lhcml.classifiers.metrics import auc, permutation_importance
from lhcml.evaluation import copies
from lhcml.evaluation.odds import Side, boosted_trees, joined, out_of_fold, without_signs

FEWEST_EVENTS, FEWEST_EFFECTIVE = 50, 10
PERMUTED_EVENTS = 10_000
# Each fold trains the trees that score the other, so a chance difference that both have counts in
# both. Their AUCs' correlation is 1 for a linear classifier, and measured for these trees.
FOLD_CORRELATION = 0.5


@dataclass
class ClassifierTest:
    """Two-fold cross-validated trees; each event is scored by those that never saw it."""

    features: np.ndarray
    names: list[str]
    is_true: np.ndarray
    weight: np.ndarray
    fold: np.ndarray
    trees: list[HistGradientBoostingClassifier]
    score: np.ndarray

    @classmethod
    def run(cls, sides: Sequence[Side], names: list[str]) -> "ClassifierTest":
        """Train on the generated and the true events, given in that order.

        The trees learn from positive weights, and the AUC uses the signed ones. Events of one key
        share a fold.
        """
        folds, trees = [copies.folds(side.key, 2) for side in sides], []
        for k in (0, 1):
            # The held-out events' signs must not reach the trees. A new seed gives new folds.
            seen = [
                without_signs(Side(*(x[fold != k] for x in side)), seed=1)
                for side, fold in zip(sides, folds, strict=True)
            ]
            table = joined([(side.x, side.weight) for side in seen])
            trees.append(boosted_trees(*table, max_iter=300, early_stopping=True))
        x, is_true, weight = joined([(side.x, side.weight) for side in sides])
        fold = np.concatenate(folds)
        score = out_of_fold(lambda k, rows: trees[k].decision_function(rows), x, fold)
        return cls(x, names, is_true, weight, fold, trees, score)

    @cached_property
    def auc(self) -> tuple[float, float]:
        """The AUC, 0.5 for samples that cannot be told apart, and its error."""
        folds = np.array(
            [
                auc(*(x[self.fold == k] for x in (self.score, self.is_true, self.weight)))
                for k in (0, 1)
            ]
        )
        error = np.hypot(*folds[:, 1]) / 2 * np.sqrt(1 + FOLD_CORRELATION)
        return float(folds[:, 0].mean()), float(error)

    @property
    def ratio(self) -> np.ndarray:
        """Each event's classifier weight D / (1 - D), the estimate of p_true / p_generated."""
        return np.asarray(np.exp(self.score))

    @cached_property
    def giveaways(self) -> pd.Series:
        """How much AUC the trees lose when one observable is shuffled, largest first."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self.fold == 0))[
            :PERMUTED_EVENTS
        ]
        x = np.asfortranarray(self.features[rows], np.float64)

        def area() -> float:
            return auc(self.trees[0].decision_function(x), self.is_true[rows], self.weight[rows])[0]

        lost = permutation_importance(area, x.T, range(len(self.names)))[:, 0]
        return pd.Series(lost, self.names, name="AUC lost").sort_values(ascending=False)
