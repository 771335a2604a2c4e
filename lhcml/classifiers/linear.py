"""Logistic regression, the simplest baseline."""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from lhcml.classifiers.base import Classifier, Inputs


@dataclass(eq=False, repr=False, kw_only=True)
class Logistic(Classifier):
    """A linear function of the standardised inputs; `C` is the inverse of its regularisation."""

    C: float = 1.0

    def _fit(self, inputs: Inputs, signal: np.ndarray, weight: np.ndarray) -> None:
        scaler = StandardScaler().fit(inputs.joined(), sample_weight=weight)
        model = LogisticRegression(C=self.C, max_iter=1000)
        model.fit(scaler.transform(inputs.joined()), signal, sample_weight=weight)
        self.coef_ = model.coef_[0] / scaler.scale_
        self.intercept_ = model.intercept_ - self.coef_ @ scaler.mean_

    def _log_odds(self, inputs: Inputs) -> np.ndarray:
        return np.asarray(inputs.joined() @ self.coef_ + self.intercept_)

    def _tensors(self) -> dict[str, np.ndarray]:
        return {"coef": self.coef_, "intercept": self.intercept_}

    def _take(self, tensors: dict[str, np.ndarray]) -> None:
        self.coef_, self.intercept_ = tensors["coef"], tensors["intercept"]
