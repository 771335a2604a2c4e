"""`compare`: samples against a reference, as a table, histograms, plots and a widget."""

import difflib
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hist
import numpy as np

from lhcml.evaluation import histograms
from lhcml.evaluation.histograms import Values
from lhcml.evaluation.observables import Function, Observable, Sample, custom, shared, standard
from lhcml.evaluation.scores import Scores
from lhcml.evaluation.uncertainty import with_replica_spread
from lhcml.events import record
from lhcml.events.oversampling import share_variance
from lhcml.events.record import Events
from lhcml.events.weighting import thinned
from lhcml.formats import root
from lhcml.formats.atomic import PathLike, replacing
from lhcml.phasespace.cuts import CutsArgument

if TYPE_CHECKING:
    from ipywidgets import Widget

    from lhcml.display.style import StyledFigure

AXIS_EVENTS = 100_000  # are enough to choose a histogram's range


def compare(
    reference: Events,
    samples: Mapping[str, Events] | Events,
    *,
    observables: Mapping[str, Function] | None = None,
    cuts: CutsArgument | None = None,
    only: str | None = None,
    reference_name: str = "Test",
) -> "Comparison":
    """Compare the shapes of weighted samples with a reference that no generator has seen.

    Args:
        reference: true events.
        samples: events by name. One named "Train" shows the floor that statistics allow, and is
            what the others are tested for copying.
        observables: further functions of the events by name, each giving one number an event.
        cuts: overrides the cuts found in the true events, as for `JetGPT`.
        only: a regular expression; the standard observables whose names it matches are kept.
            "" keeps none, and leaves only `observables`.
        reference_name: the reference's label.
    """
    named = (
        {str(name): events for name, events in samples.items()}
        if isinstance(samples, Mapping)
        else {"Generated": samples}
    )
    if not named or reference_name in named:
        raise ValueError(
            f"give at least one sample, and none named {reference_name!r} like the reference"
        )
    for name, events in {reference_name: reference, **named}.items():
        record.require_usable(events, name)
        if not record.weights(events).sum() > 0:
            raise ValueError(f"{name}: the weights do not sum to a positive number")
        filled = [
            kind for kind in record.collections_of(reference) if record.count(reference, kind).any()
        ]
        if missing := [kind for kind in filled if kind not in events.fields]:
            raise ValueError(
                f"{name} has no {missing[0]}, and {reference_name} has: remove them there, or "
                "add them here"
            )
    chosen = {
        name: observable
        for name, observable in shared(Sample(reference), list(named.values())).items()
        if only is None or re.fullmatch(only, name)
    } | {str(name): custom(name, function) for name, function in (observables or {}).items()}
    if not chosen:
        raise ValueError(f"no observable's name matches only={only!r}")
    return Comparison({reference_name: reference, **named}, chosen, cuts)


class Comparison(Scores):
    """What `compare` returns: the scores, with histograms, plots and a widget."""

    @cached_property
    def _selections(self) -> dict[int, "Comparison"]:
        return {}

    @cached_property
    def multiplicities(self) -> list[int]:
        """The numbers of jets that every sample has, and at which an observable has a value."""
        counts = (
            set(np.unique(record.count(s.events, "jets")[s.weight > 0]).tolist())
            for s in self.samples.values()
        )
        common, reference = set.intersection(*counts), self.samples[self.reference]
        jets, valued = record.count(reference.events, "jets"), set()
        for observable in self.observables.values():
            valued |= set(np.unique(jets[~np.isnan(observable.compute(reference))]).tolist())
            if common <= valued:
                break
        return sorted(common & valued)

    def select(self, jets: int | None) -> "Comparison":
        """The comparison of the events with this many jets, in the observables that they have."""
        if jets is None:
            return self
        if jets not in self.multiplicities:
            raise ValueError(
                f"not every sample has events with {jets!r} jets and a value of an observable; "
                f"all have {self.multiplicities}"
            )
        if jets not in self._selections:
            events = {
                name: s.events[record.count(s.events, "jets") == jets]
                for name, s in self._given.items()
            }
            self._selections[jets] = Comparison(
                events, self._observables_of(Sample(events[self.reference])), self._given_cuts
            )
        return self._selections[jets]

    def _observables_of(self, part: Sample) -> dict[str, Observable]:
        """Those that apply to a part of the reference. A fixed count stays only if alone."""

        def valued(observable: Observable) -> bool:
            return not np.isnan(observable.compute(part)).all()

        usual = standard(part)
        return {
            name: observable
            for name, observable in self.observables.items()
            if (name in usual if observable.symbol else valued(observable))
        } or {name: each for name, each in self.observables.items() if valued(each)}

    def observable(self, which: str | Function) -> tuple[str, Observable]:
        """An observable's name and definition, from its name or a function of the events."""
        if callable(which):
            name = getattr(which, "__name__", "<lambda>").replace("<lambda>", "observable")
            return name, custom(name, which)
        if which not in self.observables:
            close = (
                difflib.get_close_matches(str(which), self.observables, 8, 0.4) or self.observables
            )
            raise ValueError(f"unknown observable {which!r}; the nearest are {', '.join(close)}")
        return which, self.observables[which]

    @cached_property
    def _axis_events(self) -> tuple[np.ndarray, np.ndarray]:
        return thinned(self.samples[self.reference].weight, AXIS_EVENTS)

    def histogram(
        self,
        observable: str | Function,
        bins: int | None = None,
        limits: tuple[float, float] | None = None,
    ) -> dict[str, hist.Hist[Any]]:
        """Each sample's weighted histogram.

        By default it has 40 bins over the reference's bulk, or more to resolve a mass peak.
        A generator's variances include its training set's or, if it has any, its replicas' spread.
        """
        name, definition = self.observable(observable)
        if (bins is not None and not 1 <= bins <= 10_000) or (limits and not limits[0] < limits[1]):
            raise ValueError(
                f"bins must lie between 1 and 10,000 and limits must rise; got {bins} and {limits}"
            )
        columns = {key: definition.compute(sample) for key, sample in self.samples.items()}
        rows, weight = self._axis_events
        reference = Values.of(columns[self.reference][rows], weight)
        if len(reference.x) < AXIS_EVENTS // 100:
            reference = Values.of(columns[self.reference], self.samples[self.reference].weight)
        if not len(reference.x):
            raise ValueError(f"no event of {self.reference} has a value of {name}")
        axis = histograms.axis_for(reference, bins, limits, name)
        filled = {}
        for key, x in columns.items():
            sample = self.samples[key]
            filled[key] = histograms.fill(axis, x, sample.weight, self.variances[key])
            if "replica" in sample.events.fields:
                with_replica_spread(
                    filled[key],
                    x,
                    sample.weight,
                    np.asarray(sample.events["replica"]),
                    share_variance(sample.events),
                )
        return filled

    @cached_property
    def histograms(self) -> dict[str, dict[str, hist.Hist[Any]]]:
        """All histograms, by observable and then by sample."""
        return {name: self.histogram(name) for name in self.observables}

    def write(self, path: PathLike) -> None:
        """Write all histograms to a ROOT file, as TH1D named `<sample>/<observable>`.

        A file with a tree, such as one of the samples, is never replaced.
        """
        plain = str.maketrans("/;:", "___")
        flat = {
            f"{sample.translate(plain)}/{observable.translate(plain)}": histogram
            for observable, by_sample in self.histograms.items()
            for sample, histogram in by_sample.items()
        }
        sources = {
            name: sample.events.attrs.get("provenance") for name, sample in self.samples.items()
        }
        with replacing(path, root.HISTOGRAMS) as scratch:
            root.write_histograms(flat, scratch, {"provenance": sources})

    def plot(
        self,
        observable: str | Function,
        *,
        jets: int | None = None,
        bins: int | None = None,
        limits: tuple[float, float] | None = None,
        log: bool = False,
    ) -> "StyledFigure":
        """Normalised histograms, their ratios to the reference, and the deviations in per cent."""
        from lhcml.display.plots import histogram_figure

        chosen = self.select(jets)
        name, definition = chosen.observable(observable)
        filled = chosen.histogram(observable, bins, limits)
        return histogram_figure(
            {self.label(k): x for k, x in filled.items()}, name, definition, jets, log
        )

    def label(self, name: str) -> str:
        """A sample's name in plots, which says so if its events are not new ones."""
        provenance = self.samples[name].events.attrs.get("provenance") or {}
        return f"{name} (smeared true events)" if provenance.get("resimulated") else name

    def save_plots(self, folder: PathLike, observables: Sequence[str] | None = None) -> None:
        """Write a PNG for each observable, or for those named, into a folder."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name in observables or self.observables:
            with replacing(Path(folder, re.sub(r"\W", "_", name) + ".png")) as scratch:
                scratch.write_bytes(
                    self.plot(name, log=name.startswith(("pt_", "m_all", "n_"))).png()
                )

    def plot_classifier(self, name: str) -> "StyledFigure":
        """The classifier's weights for one sample, and the observables that give it away."""
        from lhcml.display.plots import classifier_figure

        return classifier_figure(self.classifier(name), self.label(name), self.reference)

    def explore(self) -> "Widget":
        """A widget over observable, multiplicity, binning and log scale."""
        from lhcml.display.explorer import Explorer

        return Explorer(self)

    def __repr__(self) -> str:
        return f"Comparison({', '.join(self.others)} against {self.reference})"

    def _repr_html_(self) -> Any:
        return self.summary.to_html(float_format="{:.4g}".format, na_rep="")
