"""What all classifiers share: reading a table, weights, and model files."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from lhcml.classifiers import physics
from lhcml.classifiers.table import OVERSAMPLING, is_normalised, require_columns
from lhcml.events.columns import FEATURES
from lhcml.events.weighting import require_spread
from lhcml.formats import model_file
from lhcml.formats.atomic import PathLike

NEVER_FEATURES = ("weight", "label", OVERSAMPLING)
CHUNK = 100_000  # rows are scored at once


@dataclass
class Inputs:
    """Rows as numbers, with their `mass` apart where there is such a column."""

    x: np.ndarray
    mass: np.ndarray | None

    def joined(self) -> np.ndarray:
        """With the mass as one more column."""
        return (
            self.x
            if self.mass is None
            else np.column_stack([self.x, self.mass.astype(self.x.dtype)])
        )


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A scikit-learn estimator for two classes, which takes a table by its columns' names.

    Args:
        physics: replace the 27 features by logarithms, relative angles and pair masses. That
            needs all of them in GeV, and is off otherwise, as for HEPMASS; `physics_` tells.
        balanced: give both classes the same total weight, so that a score of 0.5 means equal
            likelihoods whatever the cross sections.
        random_state: the seed.
    """

    negative_weights: ClassVar[bool] = False

    physics: bool = False
    balanced: bool = True
    random_state: int | None = 0

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train. A table's `label` and `weight` serve where those arguments are left out."""
        named = isinstance(X, pd.DataFrame)
        if y is None and not (named and "label" in X):
            raise ValueError("fit needs y, or a table with the column 'label'")
        if sample_weight is None:
            sample_weight = X["weight"] if named and "weight" in X else np.ones(len(X))
        y, weight = np.asarray(X["label"] if y is None else y), np.array(sample_weight, np.float64)
        if (
            not y.shape == weight.shape == (len(X),)
            or pd.isna(y).any()
            or not np.isfinite(weight).all()
        ):
            raise ValueError("labels and weights must be one finite value a row, with no NaN")
        classes = np.unique(y[weight != 0])
        if len(classes) != 2:
            raise ValueError(
                "training needs signal and background, two classes, but the rows have "
                f"{classes.tolist()[:5]}"
            )
        if (weight < 0).any() and not self.negative_weights:
            raise ValueError(
                f"{type(self).__name__} cannot take negative weights, and {(weight < 0).sum()} "
                "rows "
                "have one; simple-nn, deep-nn and parameterised-nn can"
            )
        self.__dict__.pop("feature_names_in_", None)
        self.classes_, self.physics_, self.masses_ = classes, False, []
        self.n_features_in_ = np.shape(X)[-1]
        if named:
            names = sorted(
                (str(name) for name in X if str(name).lower() not in NEVER_FEATURES), key=_place
            )
            self.feature_names_in_, self.n_features_in_ = np.array(names, object), len(names)
            self.physics_ = self.physics and set(FEATURES) <= set(names) and not is_normalised(X)
        inputs, signal = self._inputs(X), y == classes[1]
        if inputs.mass is not None:
            self.masses_ = np.unique(inputs.mass[signal & (weight != 0)]).tolist()
        totals = np.bincount(signal, weight)
        if not (totals > 0).all():
            raise ValueError(
                f"each class's weights must have a positive sum, not {totals.tolist()}"
            )
        for side, name in ((signal, "signal"), (~signal, "background")):
            require_spread(weight[side & (weight != 0)], f"the {name}'s rows")
        if self.balanced:
            weight /= totals[signal.astype(int)]
        self._fit(inputs, signal, weight / weight.mean())
        return self

    def _inputs(self, X: Any) -> Inputs:
        names = list(getattr(self, "feature_names_in_", []))
        if names and isinstance(X, pd.DataFrame):
            X = X.rename(columns=str)
            require_columns(X, names)
            table = X[names]
        elif names:
            raise TypeError("the classifier was trained on a table, and needs its columns' names")
        elif np.ndim(X) != 2 or np.shape(X)[1] != self.n_features_in_:
            raise ValueError(
                f"X must have rows of {self.n_features_in_} features, not {np.shape(X)}"
            )
        else:
            table = pd.DataFrame(np.asarray(X))
        finite = np.isfinite(table.to_numpy(np.float32, na_value=np.nan))
        if not finite.all():
            column = int(finite.all(0).argmin())
            raise ValueError(
                f"the column {table.columns[column]} is NaN or infinite in "
                f"{(~finite[:, column]).sum()} of {len(table)} rows"
            )
        mass = table["mass"].to_numpy(np.float64) if "mass" in table else None
        plain = table.drop(columns=["mass", *(FEATURES if self.physics_ else ())], errors="ignore")
        x = plain.to_numpy(np.float32)
        if self.physics_ and is_normalised(table):
            raise ValueError(
                "the classifier was trained on features in GeV, and these are normalised"
            )
        return Inputs(np.hstack([physics.derived(table), x]) if self.physics_ else x, mass)

    def decision_function(self, X: Any) -> np.ndarray:
        """Each row's log odds of being signal."""
        check_is_fitted(self)
        X = X if isinstance(X, pd.DataFrame) else np.asarray(X)
        parts = [np.zeros(0)]
        for start in range(0, len(X), CHUNK):
            inputs = self._inputs(X[start : start + CHUNK])
            if inputs.mass is not None:
                low, high = self.masses_[0], self.masses_[-1]
                if len(
                    outside := inputs.mass[
                        np.abs(inputs.mass.clip(low, high) - inputs.mass) > 1e-6 * abs(high)
                    ]
                ):
                    raise ValueError(
                        f"the mass {outside[0]:g} lies outside the trained range, {low:g} to "
                        f"{high:g}; table.assign(mass=...) sets the one to test"
                    )
            parts.append(self._log_odds(inputs))
        return np.concatenate(parts)

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, 2); the second column is the score."""
        return special.expit(self.decision_function(X)[:, None] * [-1, 1])

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class."""
        signal = self.decision_function(X) > 0
        return np.asarray(self.classes_[signal.astype(int)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, which `lhcml.load` opens."""
        check_is_fitted(self)
        kept = ("classes_", "physics_", "masses_", "n_features_in_", "feature_names_in_")
        configuration = {
            "parameters": {k: np.asarray(v).tolist() for k, v in self.get_params().items()},
            "fitted": {k: np.asarray(v).tolist() for k, v in vars(self).items() if k in kept},
        }
        model_file.write(path, type(self).__name__, configuration, self._tensors())

    @classmethod
    def restore(
        cls, configuration: dict[str, Any], tensors: dict[str, np.ndarray], device: str | None
    ) -> Self:
        """The classifier that `save` wrote."""
        model, fitted = cls(**configuration["parameters"]), configuration["fitted"]
        model.classes_, model.physics_ = np.array(fitted["classes_"]), fitted["physics_"]
        model.masses_, model.n_features_in_ = fitted["masses_"], fitted["n_features_in_"]
        if "feature_names_in_" in fitted:
            model.feature_names_in_ = np.array(fitted["feature_names_in_"], object)
        model._take(tensors)
        return model

    @abstractmethod
    def _fit(self, inputs: Inputs, signal: np.ndarray, weight: np.ndarray) -> None: ...

    @abstractmethod
    def _log_odds(self, inputs: Inputs) -> np.ndarray: ...

    @abstractmethod
    def _tensors(self) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def _take(self, tensors: dict[str, np.ndarray]) -> None: ...


def _place(name: str) -> tuple[int, str]:
    """Columns are always taken in one order, so that the table's own makes no difference."""
    return FEATURES.index(name) if name in FEATURES else len(FEATURES), name
