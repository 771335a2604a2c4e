"""The classifiers by name."""

from typing import Any

from lhcml.classifiers.base import Classifier
from lhcml.classifiers.linear import Logistic
from lhcml.classifiers.neural import DeepNetwork, ParameterisedNetwork, SimpleNetwork
from lhcml.classifiers.trees import AdaBoost, BoostedTrees, ExtraTrees, RandomForest

CLASSIFIERS: dict[str, type[Classifier]] = {
    "logistic": Logistic,
    "extra-trees": ExtraTrees,
    "random-forest": RandomForest,
    "adaboost": AdaBoost,
    "bdt": BoostedTrees,
    "simple-nn": SimpleNetwork,
    "deep-nn": DeepNetwork,
    "parameterised-nn": ParameterisedNetwork,
}


def classifier(name: str, **parameters: Any) -> Classifier:
    """An untrained scikit-learn estimator for a table from `resonance_table` or `read_hepmass`.

    Args:
        name: "logistic", "extra-trees", "random-forest", "adaboost", "bdt", "simple-nn",
            "deep-nn" or "parameterised-nn".
        **parameters: any that its `get_params()` lists.
    """
    if name not in CLASSIFIERS:
        raise ValueError(f"unknown classifier {name!r}; there are {', '.join(CLASSIFIERS)}")
    return CLASSIFIERS[name]().set_params(**parameters)
