"""A study's results: scores over seeds, histograms, loss curves and verdicts."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import hist
import numpy as np
import pandas as pd

from lhcml.evaluation.observables import Observable
from lhcml.events.record import Events
from lhcml.formats import study_file
from lhcml.formats.atomic import PathLike
from lhcml.shipped import folder
from lhcml.studies.catalogue import design_of
from lhcml.studies.data import StudyData
from lhcml.studies.design import with_spread
from lhcml.studies.fits import Fit
from lhcml.training.loop import Callback, History

if TYPE_CHECKING:
    from ipywidgets import Widget

    from lhcml.display.style import StyledFigure

# A study file's keys, and the attribute that each holds.
FILE_KEYS = {key: key for key in ("name", "scale", "command", "references", "results")}
FILE_KEYS["data"] = "checksums"


@dataclass(repr=False)
class Study:
    """What `run` returns. Each row has an origin: "shipped", "run here" or "live"."""

    name: str
    scale: str | int
    command: str
    checksums: dict[str, str]  # of the samples
    references: dict[str, dict[str, Any]]  # the test events' histograms
    results: list[dict[str, Any]]  # from `Fit.run`
    events: Events | None = None  # the user's own, which no file keeps

    @cached_property
    def data(self) -> StudyData:
        """The study's events."""
        data = design_of(self.name).data(self.events)
        if data.checksums != self.checksums:
            raise ValueError("the study was run on other events: set study.events to those")
        return data

    def add_live(self, fit: Fit, progress: Callback | bool = True) -> list[str]:
        """Train one more fit in this process, and return the labels of its rows."""
        train, test = self.data.events(fit.subset)
        result = fit.run(train, test, progress, self.references.get(fit.subset.reference))
        if result.pop("interrupted"):
            result["views"] = {f"{label}, stopped": x for label, x in result["views"].items()}
        self.results.append(result | {"origin": "live"})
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
        runs, rows = self.runs, defaultdict[str, dict[tuple[str, str], str]](dict)
        for claim, preset in itertools.product(design_of(self.name).claims, self.presets):
            figures, verdict = claim.judge(runs[runs["preset"] == preset])
            rows[claim.text] |= {(preset, "figures"): figures, (preset, "reproduces"): verdict}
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
        fits = {self._legend(label, preset): self._results(label, preset) for label in labels}
        return losses_figure({k: [History(**x["history"]) for x in fits[k]] for k in fits})

    def explore(self, view: str | None = None) -> "Widget":
        """A widget: "rows", "orders", "epochs", "supporting" or "scans"; by default the usual."""
        from lhcml.display.studies import widget_for

        return widget_for(self, view)

    def save(self, path: PathLike) -> None:
        """Write one file, which `lhcml.studies.load` opens."""
        study_file.write(path, {key: getattr(self, name) for key, name in FILE_KEYS.items()})

    def __repr__(self) -> str:
        return f"Study({self.name}, {len(self.results)} fits, from `{self.command}`)"


def load(path: PathLike) -> Study:
    """The study that `Study.save` or `lhcml study --output` wrote."""
    stored = study_file.read(path)
    if not FILE_KEYS.keys() <= stored.keys():
        raise ValueError(f"{path} holds no whole study; it may be a single fit's result")
    return Study(**{name: stored[key] for key, name in FILE_KEYS.items()})


def shipped(name: str) -> Study:
    """The results of a long run that come with lhcml. `.command` repeats it."""
    design_of(name)
    study = load(folder("data") / "studies" / f"{name}.json.gz")
    study.results = [result | {"origin": "shipped"} for result in study.results]
    return study
