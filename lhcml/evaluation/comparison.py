"""`compare`: samples against a reference, as a table, histograms, plots and a widget."""

import difflib
import html
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hist
import numpy as np

from lhcml.evaluation import axes
from lhcml.evaluation.histograms import Values
from lhcml.evaluation.observables import Function, Observable, custom, standard, unused
from lhcml.evaluation.sample import Sample, common
from lhcml.evaluation.scores import Scores
from lhcml.evaluation.uncertainty import with_replica_spread
from lhcml.events.oversampling import share_variance
from lhcml.events.record import Events
from lhcml.events.schema import Column, species
from lhcml.events.weighting import thinned
from lhcml.formats import root
from lhcml.formats.atomic import PathLike, replacing
from lhcml.messages import listed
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

    Every numeric field that all samples have is judged; `not_judged` lists the others.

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
    judged, left_out = common({reference_name: reference, **named}, warn=only is None)
    for name, sample in judged.items():
        if not sample.weight.sum() > 0:
            raise ValueError(f"{name}: the weights do not sum to a positive number")
    chosen = {
        name: observable
        for name, observable in standard(list(judged.values())).items()
        if only is None or re.fullmatch(only, name)
    } | {str(name): custom(name, function) for name, function in (observables or {}).items()}
    if not chosen and only is None:
        reasons = listed(f"{column} ({reason})" for column, reason in left_out.items())
        raise ValueError(f"the samples have no field to compare: {reasons}")
    if not chosen:
        _refuse_left_out(str(only), left_out)
        raise ValueError(f"no observable's name matches only={only!r}")
    return Comparison(judged, chosen, cuts, left_out)


def _refuse_left_out(name: str, left_out: Mapping[Column, str]) -> None:
    """Say why there is no such observable, if it would be one of a field that is left out."""
    for column, reason in left_out.items():
        start = f"{column.field}_{species(column.collection).label}" if column.collection else None
        if name in (str(column), column.field) or (start and name.startswith(start)):
            raise ValueError(f"the field {str(column)!r} is not judged: {reason}")


class Comparison(Scores):
    """What `compare` returns: the scores, with histograms, plots and a widget."""

    @cached_property
    def _selections(self) -> dict[int, "Comparison"]:
        return {}

    @cached_property
    def multiplicities(self) -> list[int]:
        """The numbers of jets that every sample has, and at which an observable has a value."""
        counts = (
            set(np.unique(s.count("jets")[s.weight > 0]).tolist()) for s in self.samples.values()
        )
        shared, reference = set.intersection(*counts), self.samples[self.reference]
        jets, valued = reference.count("jets"), set()
        for observable in self.observables.values():
            valued |= set(np.unique(jets[~np.isnan(observable.compute(reference))]).tolist())
            if shared <= valued:
                break
        return sorted(shared & valued)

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
            parts = {
                name: Sample(s.events[s.count("jets") == jets], s.schema)
                for name, s in self._given.items()
            }
            observables = self._observables_of(list(parts.values()))
            self._selections[jets] = Comparison(
                parts, observables, self._given_cuts, self._left_out
            )
        return self._selections[jets]

    def _observables_of(self, parts: list[Sample]) -> dict[str, Observable]:
        """Those that apply to a part of each sample. A fixed count stays only if alone."""

        def valued(observable: Observable) -> bool:
            return not np.isnan(observable.compute(parts[0])).all()

        usual = standard(parts)
        return {
            name: observable
            for name, observable in self.observables.items()
            if (valued(observable) if observable.quantity == "function" else name in usual)
        } or {name: each for name, each in self.observables.items() if valued(each)}

    def observable(self, which: str | Function) -> tuple[str, Observable]:
        """An observable's name and definition, from its name or a function of the events."""
        if callable(which):
            name = getattr(which, "__name__", "<lambda>").replace("<lambda>", "observable")
            return name, custom(name, which)
        if which not in self.observables:
            _refuse_left_out(str(which), self._left_out)
            close = difflib.get_close_matches(str(which), self.observables, 8, 0.4)
            nearest = listed(close or self.observables, 8)
            raise ValueError(f"unknown observable {which!r}; the nearest are {nearest}")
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
        Whole numbers get a bin each. Sentinels such as -999, and NaN, lie in the flow bins.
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
        axis = axes.axis_for(reference, bins, limits, name, definition.quantity, columns.values())
        filled = {}
        for key, x in columns.items():
            sample = self.samples[key]
            filled[key] = axes.fill(axis, x, sample.weight, self.variances[key])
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
        flat: dict[str, hist.Hist[Any]] = {}
        for observable, by_sample in self.histograms.items():
            for sample, histogram in by_sample.items():
                name = f"{sample.translate(plain)}/{observable.translate(plain)}"
                flat[unused(name, flat)] = histogram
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
        notes = [] if definition.quantity == "count" else chosen._sentinel_shares(definition)
        labelled = {self.label(key): histogram for key, histogram in filled.items()}
        return histogram_figure(labelled, name, definition, jets, log, notes)

    def _sentinel_shares(self, observable: Observable) -> list[str]:
        """Each sample's shares of the values that its axis does not show."""
        values = [Values.of(observable.compute(s), s.weight) for s in self._subsets.values()]
        found = sorted({x for each in values for x in each.sentinels() if x in each.x})[-3:]
        return [
            ", ".join(
                f"{x:g}: {each.weight[each.x == x].sum() / (each.weight.sum() or 1):.1%}"
                for x in found
            ).replace("inf", "NaN")
            for each in values
        ]

    def label(self, name: str) -> str:
        """A sample's name in plots, which says so if its events are not new ones."""
        provenance = self.samples[name].events.attrs.get("provenance") or {}
        return f"{name} (smeared true events)" if provenance.get("resimulated") else name

    def save_plots(self, folder: PathLike, observables: Sequence[str] | None = None) -> None:
        """Write a PNG for each observable, or for those named, into a folder."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        stems: set[str] = set()
        for name in observables or self.observables:
            stems.add(stem := unused(re.sub(r"\W", "_", name)[:200], stems))
            falling = self.observable(name)[1].quantity in ("pt", "total mass", "count")
            with replacing(Path(folder, f"{stem}.png")) as scratch:
                scratch.write_bytes(self.plot(name, log=falling).png())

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

    @property
    def note(self) -> str:
        """The fields that are not judged, by reason; empty if there are none."""
        groups: dict[str, list[str]] = {}
        for field, reason in self.not_judged.items():
            groups.setdefault(reason, []).append(field)
        parts = "; ".join(f"{listed(fields, 6)} ({reason})" for reason, fields in groups.items())
        return parts and f"Not judged: {parts}"

    def _repr_html_(self) -> str:
        table = self.summary.to_html(float_format="{:.4g}".format, na_rep="")
        return f"{table}<code>{html.escape(self.note)}</code>" if self.note else table
