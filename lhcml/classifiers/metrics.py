"""A classifier's quality, with both classes at the same total weight."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from lhcml.classifiers.table import oversampling_of, require_columns

EFFICIENCY, REPLICAS = 0.5, 40
METRICS = ("accuracy", "κ", "F1", "AUC", "rejection")


def auc(score: np.ndarray, signal: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """The area under the ROC curve with DeLong's error, for weights of either sign."""
    _, rank = np.unique(score, return_inverse=True)
    shares = [weight * side / (weight * side).sum() for side in (~signal, signal)]
    masses = [np.bincount(rank, share) for share in shares]
    beaten = [(np.cumsum(mass) - mass / 2)[rank] for mass in masses]
    area = shares[1] @ beaten[0]
    variance = (
        shares[1] ** 2 @ (beaten[0] - area) ** 2 + shares[0] ** 2 @ (1 - beaten[1] - area) ** 2
    )
    return float(area), float(np.sqrt(variance))


def permutation_importance(
    quality: Callable[[], float], columns: Any, keys: Iterable[Any], repeats: int = 1
) -> np.ndarray:
    """(keys, repeats): how much `quality()` falls while `columns[key]` is shuffled in place."""
    random, whole, lost = np.random.default_rng(0), quality(), []
    for key in keys:
        original = np.array(columns[key])
        for _ in range(repeats):
            columns[key] = random.permutation(original)
            lost.append(whole - quality())
        columns[key] = original
    return np.reshape(lost, (-1, repeats))


@dataclass(frozen=True)
class Scored:
    """Rows by falling score, with their classes, weights and places in the table.

    `oversampling` is each row's ρ: its variance is w² (1 + ρ).
    """

    score: np.ndarray
    signal: np.ndarray
    weight: np.ndarray
    rows: np.ndarray
    oversampling: np.ndarray

    @classmethod
    def of(cls, score: Any, signal: Any, weight: Any = None, oversampling: Any = 0.0) -> "Scored":
        """Sort by score; NaN and a missing class are refused."""
        score, signal = np.asarray(score, np.float64), np.asarray(signal) == 1
        weight = np.ones(len(score)) if weight is None else np.asarray(weight, np.float64)
        if np.isnan(score).any() or not (weight[signal].sum() > 0 and weight[~signal].sum() > 0):
            raise ValueError("metrics need scores without NaN, and both classes with some weight")
        order, ratio = np.argsort(-score, kind="stable"), np.broadcast_to(oversampling, len(score))
        return cls(score[order], signal[order], weight[order], order, ratio[order])

    @classmethod
    def by(cls, model: Any, table: pd.DataFrame) -> "Scored":
        """A table's rows as a trained classifier scores them."""
        require_columns(table, ["label"])
        score = model.predict_proba(table)[:, 1]
        return cls.of(score, table["label"], table.get("weight"), oversampling_of(table))

    def roc(self, weight: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The background's and the signal's efficiency above each distinct score."""
        weight = self.weight if weight is None else weight
        ends = np.append(self.score[1:] != self.score[:-1], True)
        background, signal = (
            np.append(0, np.cumsum(weight * side)[ends]) for side in (~self.signal, self.signal)
        )
        return background / background[-1], signal / signal[-1]

    def passing(self, threshold: float, weight: np.ndarray | None = None) -> tuple[float, float]:
        """The background's and the signal's efficiency above one threshold."""
        weight, above = self.weight if weight is None else weight, self.score > threshold
        background, signal = (
            weight[side & above].sum() / weight[side].sum() for side in (~self.signal, self.signal)
        )
        return float(background), float(signal)

    def _metrics(self, weight: np.ndarray) -> list[float]:
        false, true = self.passing(0.5, weight)
        background, signal = self.roc(weight)
        left = np.interp(EFFICIENCY, np.maximum.accumulate(signal), background)
        area = auc(self.score, self.signal, weight)[0]
        f1 = 2 * true / (1 + true + false)
        return [(1 + true - false) / 2, true - false, f1, area, 1 / left if left > 0 else np.nan]

    def auc(self) -> float:
        """The area under the ROC curve."""
        return auc(self.score, self.signal, self.weight)[0]

    def metrics(self) -> dict[str, float]:
        """Each metric and its Poisson bootstrap error.

        Accuracy, κ and F1 are at a score of 0.5, and the rejection is 1 / the background's
        efficiency where half the signal passes.
        """
        random, spread = np.random.default_rng(0), 1 + self.oversampling
        replicas = [
            self._metrics(self.weight * spread * random.poisson(1 / spread))
            for _ in range(REPLICAS)
        ]
        found: dict[str, float] = {}
        for name, value, error in zip(
            METRICS, self._metrics(self.weight), np.std(replicas, 0, ddof=1), strict=True
        ):
            found |= {name: value, f"{name} error": float(error)}
        return found


def overtraining(train: Scored, test: Scored) -> dict[str, float]:
    """For each class, the p-value of a weighted KS test of the training against the test scores."""
    found = {}
    for name, wanted in (("signal", True), ("background", False)):
        scores, shares = zip(
            *(
                (
                    x.score[x.signal == wanted],
                    x.weight[x.signal == wanted] / x.weight[x.signal == wanted].sum(),
                )
                for x in (train, test)
            ),
            strict=True,
        )
        rank = np.unique(np.concatenate(scores), return_inverse=True)[1]
        distance = np.abs(np.bincount(rank, np.concatenate([shares[0], -shares[1]])).cumsum()).max()
        size = 1 / sum(share @ share for share in shares)
        found[f"KS p, {name}"] = float(stats.kstwobign.sf(distance * np.sqrt(size)))
    return found


def importance(
    model: Any, table: pd.DataFrame, repeats: int = 3, rows: int = 10_000
) -> pd.DataFrame:
    """The AUC lost when each feature is shuffled among held-out rows, largest first."""
    table = table.sample(min(rows, len(table)), random_state=0)
    names = [name for name in model.feature_names_in_ if table[name].nunique() > 1]
    lost = permutation_importance(lambda: Scored.by(model, table).auc(), table, names, repeats)
    columns = {"AUC lost": lost.mean(1), "error": lost.std(1) / np.sqrt(max(repeats - 1, 1))}
    return pd.DataFrame(columns, names).sort_values("AUC lost", ascending=False)
