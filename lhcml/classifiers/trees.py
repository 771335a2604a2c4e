"""Forests and boosted trees from scikit-learn, stored as plain arrays that outlive its versions."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from scipy import special
from sklearn import ensemble
from sklearn.tree import DecisionTreeClassifier

from lhcml.boosting import fit_boosted
from lhcml.classifiers.base import Classifier, Inputs

# For each node: its feature, threshold, left and right child (0 or less in a leaf), and value.
Nodes: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
FIELDS = ("feature", "threshold", "left", "right", "value")
SUREST = 1e-6  # keeps a unanimous forest's log odds finite


class _Trees(Classifier):
    """The leaves' values add up to the log odds or, for forests, to the probability."""

    averages: ClassVar[bool] = False

    @abstractmethod
    def _fitted(self, x: np.ndarray, signal: np.ndarray, weight: np.ndarray) -> Any: ...

    @abstractmethod
    def _nodes(self) -> Iterator[Nodes]: ...

    def _fit(self, inputs: Inputs, signal: np.ndarray, weight: np.ndarray) -> None:
        x, used = self._matrix(inputs), weight > 0
        self.estimator_ = self._fitted(x[used], signal[used], weight[used])
        self.arrays_: dict[str, np.ndarray] = {}

    def _own(self) -> dict[str, Any]:
        return {k: v for k, v in self.get_params().items() if k not in ("physics", "balanced")}

    def _matrix(self, inputs: Inputs) -> np.ndarray:
        return inputs.joined() if len(self.masses_) > 1 else inputs.x

    def _log_odds(self, inputs: Inputs) -> np.ndarray:
        x = self._matrix(inputs)
        if self.arrays_:
            total = _walk(self.arrays_, x)
        elif self.averages:
            total = self.estimator_.predict_proba(x)[:, 1]
        else:
            total = self.estimator_.decision_function(x)
        return np.asarray(special.logit(total.clip(SUREST, 1 - SUREST)) if self.averages else total)

    def _tensors(self) -> dict[str, np.ndarray]:
        if self.arrays_:
            return self.arrays_
        trees = list(self._nodes())
        dtypes = (np.int32, np.float64, np.int32, np.int32, np.float64)
        columns = zip(FIELDS, zip(*trees, strict=True), dtypes, strict=True)
        arrays = {name: np.concatenate(parts).astype(dtype) for name, parts, dtype in columns}
        return arrays | {"sizes": np.array([len(tree[0]) for tree in trees])}

    def _take(self, tensors: dict[str, np.ndarray]) -> None:
        sizes, inner = tensors["sizes"], tensors["left"] > 0
        if sizes.min() < 1 or any(len(tensors[name]) != sizes.sum() for name in FIELDS):
            raise RuntimeError("its trees' sizes do not add up")
        place = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        for child in (tensors["left"], tensors["right"]):  # children come later, so walks end
            if (inner & ((child <= place) | (child >= np.repeat(sizes, sizes)))).any():
                raise RuntimeError("its nodes form no trees")
        self.arrays_ = tensors


def _walk(arrays: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """The sum over trees of each row's leaf."""
    total, ends = np.zeros(len(x)), np.cumsum(arrays["sizes"])[:-1]
    flat, starts = np.ascontiguousarray(x).ravel(), np.arange(len(x)) * x.shape[1]
    for feature, threshold, left, right, value in zip(
        *(np.split(arrays[k], ends) for k in FIELDS), strict=True
    ):
        node = np.zeros(len(x), np.intp)
        rows = np.flatnonzero(left[node] > 0)
        while len(rows):
            at = node[rows]
            at = np.where(flat[starts[rows] + feature[at]] <= threshold[at], left[at], right[at])
            node[rows] = at
            rows = rows[left[at] > 0]
        total += value[node]
    return total


def _structure(tree: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    return tree.feature, tree.threshold, tree.children_left, tree.children_right


@dataclass(eq=False, repr=False, kw_only=True)
class RandomForest(_Trees):
    """The paper's forest: 500 trees, and 5 features a split."""

    averages: ClassVar[bool] = True
    kind: ClassVar[Any] = ensemble.RandomForestClassifier

    n_estimators: int = 500
    max_features: int = 5
    max_depth: int | None = None
    min_samples_leaf: int = 1
    n_jobs: int | None = -1

    def _fitted(self, x: np.ndarray, signal: np.ndarray, weight: np.ndarray) -> Any:
        forest = self.kind(**self._own() | {"max_features": min(self.max_features, x.shape[1])})
        return forest.fit(x, signal, sample_weight=weight)

    def _nodes(self) -> Iterator[Nodes]:
        for tree in (each.tree_ for each in self.estimator_.estimators_):
            share = tree.value[:, 0, 1] / tree.value[:, 0].sum(1)
            yield *_structure(tree), share / len(self.estimator_.estimators_)


@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTrees(RandomForest):
    """A forest with random thresholds."""

    kind: ClassVar[Any] = ensemble.ExtraTreesClassifier

    n_estimators: int = 200
    min_samples_leaf: int = 3


@dataclass(eq=False, repr=False, kw_only=True)
class AdaBoost(_Trees):
    """The paper's boosted trees: depth 3, and 300 rounds."""

    n_estimators: int = 300
    max_depth: int = 3
    learning_rate: float = 1.0

    def _fitted(self, x: np.ndarray, signal: np.ndarray, weight: np.ndarray) -> Any:
        return ensemble.AdaBoostClassifier(
            DecisionTreeClassifier(max_depth=self.max_depth),
            n_estimators=self.n_estimators,
            learning_rate=self.learning_rate,
            random_state=self.random_state,
        ).fit(x, signal, sample_weight=weight)

    def _nodes(self) -> Iterator[Nodes]:
        votes = self.estimator_.estimator_weights_
        for each, vote in zip(self.estimator_.estimators_, 2 * votes / votes.sum(), strict=False):
            yield *_structure(each.tree_), vote * (2 * each.tree_.value[:, 0].argmax(1) - 1)


@dataclass(eq=False, repr=False, kw_only=True)
class BoostedTrees(_Trees):
    """Histogram gradient boosting."""

    max_iter: int = 200
    learning_rate: float = 0.06
    max_leaf_nodes: int = 24
    max_depth: int | None = None
    min_samples_leaf: int = 60
    l2_regularization: float = 10.0
    max_features: float = 0.5
    early_stopping: bool = False

    def _fitted(self, x: np.ndarray, signal: np.ndarray, weight: np.ndarray) -> Any:
        return fit_boosted(
            ensemble.HistGradientBoostingClassifier(**self._own()), x, signal, weight
        )

    def _nodes(self) -> Iterator[Nodes]:
        baseline = self.estimator_._baseline_prediction.item()
        for number, (predictor,) in enumerate(self.estimator_._predictors):
            nodes = predictor.nodes
            value = nodes["value"] + baseline * (number == 0)
            yield nodes["feature_idx"], nodes["num_threshold"], nodes["left"], nodes["right"], value
