"""The widgets behind `Study.explore`."""

import re
from collections.abc import Sequence
from dataclasses import replace

import ipywidgets as widgets
import pandas as pd

from lhcml.display.live import LiveTraining
from lhcml.display.panel import WIDE, Panel, errors_in, offer
from lhcml.display.style import StyledFigure
from lhcml.phasespace import orders
from lhcml.studies import thesis, vaes
from lhcml.studies.design import Scale
from lhcml.studies.fits import Fit, Row
from lhcml.studies.study import Study
from lhcml.training.loop import Callback

LOSSES = "training loss"
OBJECTS = {
    "leading jet": "_j1",
    "second jet": "_j2",
    "fourth jet": "_j4",
    "b-jet": "_btag1",
    "electron": "_e1",
    "muon": "_l1",
    "photon": "_a1",
    "missing momentum": "_met",
    "anything": "",
}


class StudyPanel(Panel):
    """Some of a study's rows, in any observable, with their scores and origins underneath."""

    first_observable = "dr_j1_j2"

    def __init__(
        self,
        study: Study,
        controls: Sequence[widgets.Widget],
        extras: Sequence[widgets.Widget] = (),
    ) -> None:
        self.study = study
        self.preset = widgets.Dropdown(description="Preset", options=study.presets)
        self.observable = widgets.Dropdown(description="Observable")
        self.log_scale = widgets.Checkbox(description="Log scale")
        super().__init__([self.preset, self.observable, self.log_scale, *controls], extras)

    def rows(self) -> list[str]:
        """The rows that the controls ask for."""
        raise NotImplementedError

    def offered(self, names: list[str]) -> list[str]:
        """The observables to choose from."""
        return names

    def draw(self) -> tuple[StyledFigure, pd.DataFrame]:
        """The rows' histograms or loss curves."""
        study, rows, preset = self.study, self.rows(), self.preset.value
        names = self.offered([*study.observables(rows, preset), LOSSES])
        offer(self.observable, names, self.first_observable)
        if self.observable.value == LOSSES:
            figure = study.plot_losses(rows, preset)
        else:
            figure = study.plot(self.observable.value, rows, preset, self.log_scale.value)
        return figure, study.summary(rows, preset)


class TrainingPanel(StudyPanel):
    """A study's panel that can add a fit of the reader's own."""

    def __init__(
        self, study: Study, controls: Sequence[widgets.Widget], extras: Sequence[widgets.Widget]
    ) -> None:
        self.budget = widgets.IntSlider(100, 5, 300, 5, description="Budget [%]")
        self.training = LiveTraining(self._train)
        super().__init__(study, controls, [*extras, self.budget, self.training])

    def fit(self, scale: Scale) -> Fit:
        """The fit that the controls ask for."""
        raise NotImplementedError

    def trained(self, label: str) -> None:
        """Show a new row."""
        raise NotImplementedError

    def _train(self, progress: Callback) -> None:
        fit, share = self.fit(Scale.of(self.study.scale)), self.budget.value
        number = 1 + sum(result["origin"] == "live" for result in self.study.results)
        label = f"#{number}: {fit.rows[0].label}" + ("" if share == 100 else f", {share}% budget")
        fit = replace(fit, epochs=fit.epochs * share / 100, rows=(Row(label),))
        self.trained(self.study.add_live(fit, progress)[0])


class Rows(StudyPanel):
    """Any rows side by side."""

    def __init__(self, study: Study, extras: Sequence[widgets.Widget] = ()) -> None:
        labels = study.labels(study.presets[0])
        main = [label for label in labels if "," not in label][:3] or labels[:1]
        self.chosen = widgets.SelectMultiple(
            description="Rows", options=labels, value=main, rows=8, layout=WIDE
        )
        super().__init__(study, [self.chosen], extras)

    def rows(self) -> list[str]:
        """The chosen rows."""
        offer(self.chosen, self.study.labels(self.preset.value))
        return list(self.chosen.value)


class Orders(Rows, TrainingPanel):
    """Orders side by side, and one to edit and train."""

    def __init__(self, study: Study) -> None:
        self.base = widgets.Dropdown(description="Start from", options=orders.NAMED_ORDERS)
        self.order = widgets.Textarea(description="Order", rows=4, layout=WIDE)
        super().__init__(study, [self.base, self.order])
        for control in (self.base, self.preset):
            control.observe(self._spell_out, "value")
        self._spell_out()

    def _spell_out(self, _: object = None) -> None:
        with errors_in(self.training.message):
            names = thesis.channels(self.study.data, self.preset.value, self.base.value)
            self.order.value = ", ".join(names)

    def fit(self, scale: Scale) -> Fit:
        """The order as typed."""
        order = re.findall(r"\w+", self.order.value)
        return thesis.ordered_fit(self.study.data, scale, self.preset.value, order, Row("my order"))

    def trained(self, label: str) -> None:
        """Add the new row to the chosen ones."""
        with self._lock:
            chosen = self.rows()
            if label in self.chosen.options:  # unless the preset was changed meanwhile
                self.chosen.value = (*chosen, label)


class Epochs(StudyPanel):
    """Snapshots of one fixed and one permuted training."""

    first_observable = "m_ll"

    def __init__(self, study: Study) -> None:
        epochs = [*thesis.SNAPSHOTS, thesis.EPOCHS]
        self.epoch = widgets.SelectionSlider(description="Epoch", options=epochs)
        super().__init__(study, [self.epoch], [widgets.Label("The thesis's epochs, to scale.")])

    def rows(self) -> list[str]:
        """Both trainings at the chosen epoch."""
        ending = "" if self.epoch.value == thesis.EPOCHS else f", epoch {self.epoch.value}"
        known = self.study.labels(self.preset.value)
        return [name + ending for name in ("fix0", "permutrain") if name + ending in known]


class Supporting(TrainingPanel):
    """5-jet events alone, and with the ticked multiplicities at a fair budget."""

    first_observable = "m_ll"

    def __init__(self, study: Study) -> None:
        self.ticks = [widgets.Checkbox(n == 4, description=f"Add {n}-jet events") for n in range(5)]
        self.fair = widgets.HTML()
        super().__init__(study, self.ticks, [self.fair])

    def _jets(self) -> list[int]:
        return [*(n for n, tick in enumerate(self.ticks) if tick.value), 5]

    def rows(self) -> list[str]:
        """5 jets alone, and every fit to the ticked set."""
        jets, known = self._jets(), self.study.labels(self.preset.value)
        name = re.escape(thesis.joint_label(jets).partition(",")[0])
        found = [label for label in known if re.match(rf"(#\d+: )?{name},", label)]
        epochs = thesis.fair_epochs(thesis.ALONE_EPOCHS, 5, jets)
        self.fair.value = (
            f"Fair budget: <b>{epochs:.0f} epochs</b> see as many components as "
            f"{thesis.ALONE_EPOCHS} of 5 jets alone."
        ) + ("" if found else " This set has no result yet: press Train.")
        return list(dict.fromkeys([thesis.joint_label([5]), *found]))

    def fit(self, scale: Scale) -> Fit:
        """The ticked set at the fair budget."""
        return thesis.joint_fit(self.study.data, scale, self.preset.value, self._jets())

    def trained(self, label: str) -> None:
        """The new row shows while its set is ticked."""
        self.redraw()


class Scans(StudyPanel):
    """A β-VAE and an α-VAE from the scans, from one source of codes."""

    first_observable = "e_j1"

    def __init__(self, study: Study) -> None:
        self.sample = widgets.Dropdown(description="Events", options=list(study.checksums))
        self.object = widgets.Dropdown(description="Object", options=OBJECTS)
        self.sliders = {
            kind: widgets.SelectionSlider(
                description=kind, options=[value], continuous_update=False
            )
            for kind, value in vaes.USUAL[study.presets[0]].items()
        }
        self.source = widgets.RadioButtons(description="Codes", layout=WIDE)
        super().__init__(study, [self.object, self.sample, *self.sliders.values(), self.source])

    def rows(self) -> list[str]:
        """The two models that the sliders point at."""
        preset, sample = self.preset.value, self.sample.value
        sources = {vaes.SOURCES[name]: name for name in vaes.sources(preset)}
        offer(self.source, list(sources))
        for kind, slider in self.sliders.items():
            offer(slider, vaes.scanned(preset, sample, kind), vaes.USUAL[preset][kind])
        return [
            vaes.label(sample, kind, x.value, sources[self.source.value])
            for kind, x in self.sliders.items()
        ]

    def offered(self, names: list[str]) -> list[str]:
        """The chosen object's observables."""
        return [name for name in names if name.endswith(self.object.value) or name == LOSSES]


# The first is each study's usual one.
VIEWS = {
    "orderings": {"orders": Orders, "rows": Rows, "epochs": Epochs},
    "permutrain": {"rows": Rows, "orders": Orders, "epochs": Epochs},
    "joint": {"supporting": Supporting, "rows": Rows},
    "vaes": {"scans": Scans, "rows": Rows},
}


def widget_for(study: Study, view: str | None) -> StudyPanel:
    """The named widget, or the study's usual one."""
    views = VIEWS[study.name]
    if view is not None and view not in views:
        raise ValueError(f"this study has no view {view!r}; it has {', '.join(views)}")
    return views[view or next(iter(views))](study)
