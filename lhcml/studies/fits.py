"""One fit of a study: its settings, its key, and carrying it out."""

import copy
import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from lhcml import __version__
from lhcml.evaluation.comparison import Comparison, compare
from lhcml.events.record import Events
from lhcml.generators.base import Generator
from lhcml.studies.material import Part, fingerprint
from lhcml.studies.measures import MEASURES, NAME, TRANSFORMER_MEASURES, Trial
from lhcml.training.loop import Callback


@dataclass(frozen=True)
class View:
    """One way to look at a fit: options for `sample`, after a share of the training."""

    label: str
    options: dict[str, Any] = field(default_factory=dict)
    share: float = 1.0


@dataclass(frozen=True)
class Fit:
    """An untrained model, what it trains on and for how long, and how it is judged."""

    preset: str
    model: Generator[Any]
    part: Part
    epochs: float
    views: tuple[View, ...]
    seed: int = 0
    measures: tuple[str, ...] = TRANSFORMER_MEASURES
    observables: str | None = None


@dataclass(frozen=True)
class Job:
    """A fit with its events."""

    fit: Fit
    train: Events
    test: Events

    def key(self) -> str:
        """Differs wherever the result could: in any setting, the events, the device or lhcml."""
        settings = asdict(replace(self.fit, model=self.fit.model.settings()))  # type: ignore[arg-type]
        data = [fingerprint(self.train), fingerprint(self.test)]
        text = json.dumps([__version__, settings, data], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:20]


def carry_out(
    job: Job, progress: Callback | bool = False, stored: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Train, and return the history and each view's scores and histograms as plain values.

    The histograms take the bins of any `stored` ones of the test events.
    """
    fit, model = job.fit, copy.deepcopy(job.fit.model)
    early = [view.share * fit.epochs for view in fit.views if view.share < 1]
    model.fit(job.train, epochs=fit.epochs, seed=fit.seed, progress=progress, snapshots=early)
    views = {}
    for view in fit.views:
        stage = model.snapshots.get(view.share * fit.epochs, model)
        trial = Trial(stage, view.options, fit.part.target, job.train, job.test, fit.observables)
        comparison = trial.comparison(fit.seed)
        views[view.label] = {
            "scores": {name: MEASURES[name](trial, comparison) for name in fit.measures},
            "counts": {
                name: each[NAME].values(flow=True).tolist()
                for name, each in _histograms(comparison, stored or {}).items()
            },
        }
    return {
        "preset": fit.preset,
        "seed": fit.seed,
        "reference": fit.part.reference,
        "history": asdict(model.history),
        "interrupted": model.outcome == "interrupted",
        "views": views,
    }


def _histograms(comparison: Comparison, stored: dict[str, Any]) -> dict[str, dict[str, Any]]:
    axes = {name: (len(x["values"]) - 2, tuple(x["limits"])) for name, x in stored.items()}
    return {
        name: comparison.histogram(name, *axes.get(name, ())) for name in comparison.observables
    }


def reference_of(job: Job) -> dict[str, Any]:
    """The test events' histograms, whose bins all fits share."""
    comparison, found = compare(job.test, job.test, only=job.fit.observables), {}
    for name, each in _histograms(comparison, {}).items():
        histogram, observable = each[comparison.reference], comparison.observables[name]
        found[name] = {
            "limits": histogram.axes[0].edges[[0, -1]].tolist(),
            "symbol": observable.symbol,
            "unit": observable.unit,
            "values": histogram.values(flow=True).tolist(),
            "variances": histogram.variances(flow=True).tolist(),
        }
    return found
