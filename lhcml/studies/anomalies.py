"""A model-independent search: how well each generator's anomaly score finds a signal."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lhcml.classifiers.metrics import Scored
from lhcml.events import record
from lhcml.events.oversampling import oversampling
from lhcml.events.record import Events

if TYPE_CHECKING:
    from lhcml.display.style import StyledFigure


@dataclass(frozen=True)
class AnomalySearch:
    """Each score's ROC curve."""

    curves: dict[str, Scored]

    @property
    def table(self) -> pd.DataFrame:
        """The AUC, and the background's rejection where half the signal passes, with errors."""
        rows = {name: scored.metrics() for name, scored in self.curves.items()}
        return pd.DataFrame(rows).T.filter(regex="AUC|rejection")

    def plot(self) -> "StyledFigure":
        """Background rejection against signal efficiency."""
        from lhcml.display.classifier_plots import roc_figure

        return roc_figure(self.curves, "")


def search_anomalies(
    models: Mapping[str, Any], background: Events, signal: Events
) -> AnomalySearch:
    """Score held-out background and a signal with each trained model, beside a plain MET cut."""
    sides = (background, signal)
    for events, name in zip(sides, ("background", "signal"), strict=True):
        record.usable(events, name)
    scores = {
        name: [model.anomaly_score(events) for events in sides] for name, model in models.items()
    }
    if all("met" in events.fields for events in sides):
        scores["MET cut"] = [np.asarray(events.met.pt) for events in sides]
    label = np.repeat([0, 1], list(map(len, sides)))
    weight = np.concatenate(list(map(record.weights, sides)))
    ratio = np.concatenate(list(map(oversampling, sides)))
    return AnomalySearch(
        {name: Scored.of(np.concatenate(x), label, weight, ratio) for name, x in scores.items()}
    )
