"""A study's results: scores over seeds, histograms, loss curves and verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import hist
import numpy as np
import pandas as pd

from lhcml.evaluation.observables import Observable
from lhcml.events.record import Events
from lhcml.formats import study_file
from lhcml.formats.atomic import PathLike
from lhcml.studies import catalogue
from lhcml.studies.fits import Fit, Job, carry_out
from lhcml.studies.material import Material, fingerprint
from lhcml.studies.plans import with_spread
from lhcml.training.loop import Callback, History

if TYPE_CHECKING:
    from ipywidgets import Widget

    from lhcml.display.style import StyledFigure


@dataclass(repr=False)
class Study:
    """What `run` returns. Each row has an origin: "shipped", "run here" or "live"."""

    name: str
    scale: str | int
    command: str
    data: dict[str, str]  # the samples' fingerprints
    references: dict[str, dict[str, Any]] = field(default_factory=dict)
    results: list[dict[str, Any]] = field(default_factory=list)
    events: Events | None = None  # the user's own, which no file keeps

    @cached_property
    def material(self) -> Material:
        """The study's events."""
        samples = catalogue.samples(self.name, self.events)
        if {name: fingerprint(events) for name, events in samples.items()} != self.data:
            raise ValueError("the study was run on other events: set study.events to those")
        return Material(samples)

    def add_live(self, fit: Fit, progress: Callback | bool = True) -> list[str]:
        """Train one more fit in this process, and return the labels of its rows."""
        job = Job(fit, self.material.training(fit.part), self.material.test(fit.part))
        stored = self.references.get(fit.part.reference)
        result: dict[str, Any] = carry_out(job, progress, stored) | {"origin": "live"}
        if result.pop("interrupted"):
            result["views"] = {f"{label}, stopped": x for label, x in result["views"].items()}
        self.results.append(result)
        return list(result["views"])

    @property
    def runs(self) -> pd.DataFrame:
        """One row for each view of each fit and seed."""
        return pd.DataFrame(
            {key: result[key] for key in ("preset", "origin", "seed", "reference")}
            | {"label": label, **view["scores"]}
            for result in self.results
            for label, view in result["views"].items()
        )

    @property
    def presets(self) -> list[str]:
        """The presets that have results."""
        return list(dict.fromkeys(result["preset"] for result in self.results))

    def labels(self, preset: str) -> list[str]:
        """One preset's rows."""
        views = (result["views"] for result in self.results if result["preset"] == preset)
        return list(dict.fromkeys(label for each in views for label in each))

    def summary(
        self, labels: Sequence[str] | None = None, preset: str | None = None
    ) -> pd.DataFrame:
        """Some rows of `table`."""
        rows: dict[tuple[str, str], dict[str, Any]] = {}
        for each in [preset] if preset else self.presets:
            for label in labels or self.labels(each):
                found = self._results(label, each)
                scores = [result["views"][label]["scores"] for result in found]
                rows[each, label] = {
                    name: with_spread(np.array([seed[name] for seed in scores]))
                    for name in scores[0]
                } | {"seeds": len(found), "origin": found[0]["origin"]}
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def table(self) -> pd.DataFrame:
        """Each row's measures, as mean ± standard deviation over the seeds. `runs` has numbers."""
        return self.summary()

    @property
    def findings(self) -> pd.DataFrame:
        """The source's claims, our figures, and whether they bear them out, for each preset."""
        runs, columns = self.runs, ("figures", "reproduces")
        rows = {
            claim.text: {
                (preset, column): entry
                for preset in self.presets
                for column, entry in zip(
                    columns, claim.judge(runs[runs["preset"] == preset]), strict=True
                )
            }
            for claim in catalogue.plan(self.name).claims
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    def _results(self, label: str, preset: str | None) -> list[dict[str, Any]]:
        preset = preset or self.presets[0]
        found = [r for r in self.results if r["preset"] == preset and label in r["views"]]
        if not found:
            raise ValueError(
                f"the {preset} preset has no row {label!r}; it has: "
                f"{'; '.join(self.labels(preset))}"
            )
        return found

    def observables(self, labels: Sequence[str], preset: str | None = None) -> dict[str, Any]:
        """The test events' histograms that these rows were judged by."""
        names = {self._results(label, preset)[0]["reference"] for label in labels}
        if len(names) != 1:
            raise ValueError(
                f"choose rows that share their test events, not of {' and '.join(sorted(names))}"
                if names
                else "choose at least one row"
            )
        return self.references[names.pop()]

    def histograms(
        self, observable: str, labels: Sequence[str], preset: str | None = None
    ) -> dict[str, hist.Hist[Any]]:
        """The test events' histogram, and each row's, summed over seeds.

        A row's variance is that of its mean over the seeds, and at least that of its counts.
        """
        references = self.observables(labels, preset)
        if observable not in references:
            raise ValueError(
                f"unknown observable {observable!r}; there are {', '.join(references)}"
            )
        reference = references[observable]
        contents = {"Test": (reference["values"], reference["variances"])}
        for label in labels:
            found = self._results(label, preset)
            counts = np.array([result["views"][label]["counts"][observable] for result in found])
            total = counts.sum(0)
            spread = len(counts) * counts.var(0, ddof=min(len(counts) - 1, 1))
            contents[self._legend(label, preset)] = (total, np.maximum(spread, total))
        axis = hist.axis.Regular(len(reference["values"]) - 2, *reference["limits"], name="x")
        return {
            name: hist.Hist(axis, storage=hist.storage.Weight(), data=np.transpose(content))
            for name, content in contents.items()
        }

    def _legend(self, label: str, preset: str | None) -> str:
        origin = self._results(label, preset)[0]["origin"]
        return label if origin == "run here" else f"{label} ({origin})"

    def plot(
        self, observable: str, labels: Sequence[str], preset: str | None = None, log: bool = False
    ) -> "StyledFigure":
        """Some rows' histograms against the test events'."""
        from lhcml.display.plots import histogram_figure

        histograms = self.histograms(observable, labels, preset)
        reference = self.observables(labels, preset)[observable]
        definition = Observable(np.asarray, reference["symbol"], reference["unit"])
        return histogram_figure(histograms, observable, definition, None, log)

    def plot_losses(self, labels: Sequence[str], preset: str | None = None) -> "StyledFigure":
        """Some rows' training losses against the events seen, one line for each seed."""
        from lhcml.display.curves import losses_figure

        self.observables(labels, preset)
        return losses_figure(
            {
                self._legend(label, preset): [
                    History(**r["history"]) for r in self._results(label, preset)
                ]
                for label in labels
            }
        )

    def explore(self, view: str | None = None) -> "Widget":
        """A widget: "rows", "orders", "epochs", "supporting" or "scans"; by default the usual."""
        from lhcml.display.views import widget_for

        return widget_for(self, view)

    def save(self, path: PathLike) -> None:
        """Write one file, which `lhcml.studies.load` opens."""
        kept = ("name", "scale", "command", "data", "references", "results")
        study_file.write(path, {name: getattr(self, name) for name in kept})

    def __repr__(self) -> str:
        return f"Study({self.name}, {len(self.results)} fits, from `{self.command}`)"
