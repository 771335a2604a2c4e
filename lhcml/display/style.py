"""Figures in mplhep's style that stay clear of pyplot's global state."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import mplhep
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

COLOURS = ("#e42536", "#f89c20", "#964a8b", "#2e9e5b", "#9c9ca1", "#92dadd")
REFERENCE_COLOUR, TRAINING_COLOUR = "black", "#3f7fdc"
_SETTINGS = {
    **mplhep.style.ROOT,
    **dict.fromkeys(("font.size", "axes.labelsize"), 13),
    **dict.fromkeys(
        ("xtick.labelsize", "ytick.labelsize", "legend.fontsize", "axes.titlesize"), 12
    ),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 6),
    **dict.fromkeys(("xtick.minor.size", "ytick.minor.size"), 3),
    "axes.linewidth": 1.0,
    "figure.dpi": 100,
    "mathtext.fontset": "dejavusans",
    "font.sans-serif": ["TeX Gyre Heros", "DejaVu Sans"],
    "font.family": ["TeX Gyre Heros", "DejaVu Sans"],
}


_LOCK = threading.RLock()  # matplotlib's settings are global, and live trainings draw in a thread


class StyledFigure(Figure):
    """A figure that keeps its style whenever it is drawn, and shows itself in a notebook."""

    def draw(self, renderer: object) -> None:
        """Ticks are made while drawing, so the style must hold then too."""
        with _LOCK, matplotlib.rc_context(_SETTINGS):
            super().draw(renderer)  # type: ignore[arg-type]

    def png(self) -> bytes:
        """The figure as a PNG file's bytes."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=self.dpi, pil_kwargs={"compress_level": 1})
        return buffer.getvalue()

    _repr_png_ = png


@contextmanager
def new_figure(width: float, height: float) -> Iterator[StyledFigure]:
    """An empty figure, with the style in force while it is filled."""
    with _LOCK, matplotlib.rc_context(_SETTINGS):
        yield StyledFigure(figsize=(width, height))


def plain(text: str) -> str:
    """A user's text, safe from being read as mathtext."""
    return text.replace("$", r"\$")


def plain_log(axes: Axes, low: float, high: float) -> None:
    """A logarithmic y axis without minor ticks and mathtext, which take most of a redraw."""
    axes.set(yscale="log", ylim=(low, high))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter("{x:g}")
