"""One fit of a study: its settings, the key that its result is kept under, and running it."""

import copy
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from lhcml import __version__
from lhcml.evaluation.comparison import compare
from lhcml.events.identity import digest
from lhcml.events.record import Events
from lhcml.generators.base import Generator
from lhcml.studies.data import Subset, checksum
from lhcml.training.loop import Callback
from lhcml.tuning.measures import GENERATED, Scorer


@dataclass(frozen=True)
class Row:
    """A row of a study's table: a fit sampled with these options, after a share of its training."""

    label: str
    options: dict[str, Any] = field(default_factory=dict)
    share: float = 1.0


@dataclass(frozen=True)
class Fit:
    """An untrained model, what it trains on and for how long, and how it is scored."""

    preset: str
    model: Generator
    subset: Subset
    epochs: float
    rows: tuple[Row, ...]
    measures: tuple[str, ...] = ("NLL", "χ² ΔR", "χ² mass", "outside cuts", "AUC", "correlations")
    observables: str | None = None  # as `only` in `compare`
    seed: int = 0

    def key(self, train: Events, test: Events) -> str:
        """A hash of all that decides the result: the settings, the events, the device and lhcml."""
        settings = asdict(replace(self, model=self.model.settings()))  # type: ignore[arg-type]
        return digest(__version__, settings, checksum(train), checksum(test))

    def run(
        self,
        train: Events,
        test: Events,
        progress: Callback | bool = False,
        reference: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Train, and return the history and each row's scores and histograms as plain values.

        The histograms take the bins of `reference`, from `reference_histograms`, where it has them.
        """
        bins = {k: (len(x["values"]) - 2, tuple(x["limits"])) for k, x in (reference or {}).items()}
        model, rows = copy.deepcopy(self.model), {}
        early = [row.share * self.epochs for row in self.rows if row.share < 1]
        model.fit(train, epochs=self.epochs, seed=self.seed, progress=progress, snapshots=early)
        for row in self.rows:
            stage, jets = model.snapshots.get(row.share * self.epochs, model), self.subset.target
            scorer = Scorer(stage, train, test, self.seed, jets, row.options, self.observables)
            counts = {}
            for name in scorer.comparison.observables:
                histogram = scorer.comparison.histogram(name, *bins.get(name, ()))[GENERATED]
                counts[name] = histogram.values(flow=True).tolist()
            rows[row.label] = {"scores": scorer.scores(self.measures), "counts": counts}
        return {
            "preset": self.preset,
            "seed": self.seed,
            "reference": self.subset.reference,
            "history": asdict(model.history),
            "interrupted": model.outcome == "interrupted",
            "views": rows,
        }

    def reference_histograms(self, test: Events) -> dict[str, Any]:
        """The test events' histograms as plain values. All fits share their bins."""
        comparison, found = compare(test, test, only=self.observables), {}
        for name, observable in comparison.observables.items():
            histogram = comparison.histogram(name)[comparison.reference]
            found[name] = {
                "limits": histogram.axes[0].edges[[0, -1]].tolist(),
                "symbol": observable.symbol,
                "unit": observable.unit,
                "values": histogram.values(flow=True).tolist(),
                "variances": histogram.variances(flow=True).tolist(),
            }
        return found
