"""The classifier two-sample test: can boosted trees tell generated events from true ones?"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from lhcml.boosting import fit_boosted
from lhcml.evaluation import copies

FEWEST_EVENTS, FEWEST_EFFECTIVE = 50, 10
PERMUTED_EVENTS = 10_000
# Each fold trains the trees that score the other, so a chance difference that both have counts in
# both. Their AUCs' correlation is 1 for a linear classifier, and measured for these trees.
FOLD_CORRELATION = 0.5


def auc(score: np.ndarray, is_true: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """The area under the ROC curve with DeLong's error, for weights of either sign."""
    _, rank = np.unique(score, return_inverse=True)
    shares = [weight * side / (weight * side).sum() for side in (~is_true, is_true)]
    masses = [np.bincount(rank, share) for share in shares]
    beaten = [(np.cumsum(mass) - mass / 2)[rank] for mass in masses]
    area = shares[1] @ beaten[0]
    variance = (
        shares[1] ** 2 @ (beaten[0] - area) ** 2 + shares[0] ** 2 @ (1 - beaten[1] - area) ** 2
    )
    return float(area), float(np.sqrt(variance))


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
    def run(
        cls,
        features: list[np.ndarray],
        weights: list[np.ndarray],
        keys: list[np.ndarray],
        names: list[str],
    ) -> "ClassifierTest":
        """Train on the generated and the true events, given in that order.

        An event of negative weight counts for the other class, which keeps the difference between
        the two densities. The AUC then uses the signed weights. Events of one key share a fold.
        """
        x = np.concatenate(features)
        x[:, np.isnan(x).mean(0) > 1 - 20 / len(x)] = (
            0  # a fold must not meet a column that is all NaN
        )
        is_true = np.repeat([False, True], [len(part) for part in features])
        weight = np.concatenate([w * (len(x) / 2 / w.sum()) for w in weights])
        fold = copies.folds(np.concatenate(keys), 2)
        trees, score = [], np.zeros(len(x))
        for held_out in (fold == 0, fold == 1):
            size = np.abs(weight[~held_out])
            model = HistGradientBoostingClassifier(
                max_iter=300, early_stopping=True, random_state=0
            )
            fit_boosted(model, x[~held_out], (is_true ^ (weight < 0))[~held_out], size)
            score[held_out] = model.decision_function(x[held_out])
            trees.append(model)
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
        random = np.random.default_rng(0)
        rows = random.permutation(np.flatnonzero(self.fold == 0))[:PERMUTED_EVENTS]

        def area(column: int | None) -> float:
            x = self.features[rows]
            if column is not None:
                x[:, column] = random.permutation(x[:, column])
            return auc(self.trees[0].decision_function(x), self.is_true[rows], self.weight[rows])[0]

        losses = area(None) - np.array([area(column) for column in range(len(self.names))])
        return pd.Series(losses, self.names, name="AUC lost").sort_values(ascending=False)
