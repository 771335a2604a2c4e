"""The widgets for VAEs: a study's scans, and a model's latent space."""

import itertools
from collections.abc import Mapping

import ipywidgets as widgets
import numpy as np

from lhcml.display.panel import WIDE, Panel, offer
from lhcml.display.studies import LOSSES, StudyPanel
from lhcml.display.style import COLOURS, TRAINING_COLOUR, StyledFigure, new_figure, plain
from lhcml.studies import vaes
from lhcml.studies.study import Study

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
MOST_POINTS = 1500


class Scans(StudyPanel):
    """A β-VAE and an α-VAE from the scans, from one source of codes."""

    first_observable = "e_j1"

    def __init__(self, study: Study) -> None:
        self.sample = widgets.Dropdown(description="Events", options=list(study.data))
        self.object = widgets.Dropdown(description="Object", options=OBJECTS)
        self.sliders = {
            kind: widgets.SelectionSlider(
                description=kind, options=[value], continuous_update=False
            )
            for kind, value in vaes.STOP[study.presets[0]].items()
        }
        self.source = widgets.RadioButtons(description="Codes", layout=WIDE)
        super().__init__(study, [self.object, self.sample, *self.sliders.values(), self.source])

    def rows(self) -> list[str]:
        """The two models that the sliders point at."""
        preset, sample = self.preset.value, self.sample.value
        sources = {
            text: name
            for name, text in vaes.SOURCES.items()
            if preset != "paper" or name != "learned"
        }
        offer(self.source, list(sources))
        for kind, slider in self.sliders.items():
            usual = vaes.STOP[preset][kind]
            offer(slider, [usual] if sample == "stop" else vaes.SCANS[preset][kind], usual)
        return [
            vaes.label(sample, kind, x.value, sources[self.source.value])
            for kind, x in self.sliders.items()
        ]

    def offered(self, names: list[str]) -> list[str]:
        """The chosen object's observables."""
        return [name for name in names if name.endswith(self.object.value) or name == LOSSES]


def latent_figure(codes: Mapping[str, np.ndarray], x: int, y: int) -> StyledFigure:
    """Two dimensions of some sets of codes."""
    with new_figure(6.4, 5.2) as figure:
        axes = figure.subplots(
            gridspec_kw={"left": 0.13, "right": 0.97, "top": 0.97, "bottom": 0.12}
        )
        colours, handles = itertools.cycle((TRAINING_COLOUR, *COLOURS)), []
        for points, colour in zip(codes.values(), colours, strict=False):
            handles += axes.plot(
                *points[:MOST_POINTS, [x, y]].T, ".", color=colour, markersize=3, alpha=0.5
            )
        axes.legend(
            handles, list(map(plain, codes)), markerscale=4, loc="upper right", frameon=True
        )
        axes.set(xlabel=f"Code {x}", ylabel=f"Code {y}")
    return figure


class LatentSpace(Panel):
    """True events' noisy codes, beside those that a source draws."""

    def __init__(
        self, true: Mapping[str, np.ndarray], drawn: Mapping[str, np.ndarray], start: list[int]
    ) -> None:
        self.true, self.drawn = true, drawn
        last = next(iter(drawn.values())).shape[1] - 1
        self.axes = [
            widgets.IntSlider(value, 0, last, description=name, continuous_update=False)
            for name, value in zip(("Across", "Up"), start, strict=True)
        ]
        self.source = widgets.Dropdown(
            description="Drawn from", options=[(vaes.SOURCES[name], name) for name in drawn]
        )
        super().__init__([*self.axes, self.source])

    def draw(self) -> tuple[StyledFigure, None]:
        """The two chosen dimensions."""
        codes = {**self.true, self.source.label: self.drawn[self.source.value]}
        return latent_figure(codes, *(slider.value for slider in self.axes)), None
