"""The widget of a VAE's latent space."""

import itertools
from collections.abc import Mapping

import ipywidgets as widgets
import numpy as np

from lhcml.display.panel import Panel
from lhcml.display.style import COLOURS, TRAINING_COLOUR, StyledFigure, new_figure, plain
from lhcml.studies.vaes import SOURCES

MOST_POINTS = 1500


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
            description="Drawn from", options=[(SOURCES[name], name) for name in drawn]
        )
        super().__init__([*self.axes, self.source])

    def draw(self) -> tuple[StyledFigure, None]:
        """The two chosen dimensions."""
        codes = {**self.true, self.source.label: self.drawn[self.source.value]}
        return latent_figure(codes, *(slider.value for slider in self.axes)), None
