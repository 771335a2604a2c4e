"""What every widget is: controls beside one picture, which each change replaces in place."""

import html
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ipywidgets as widgets
import pandas as pd

from lhcml.display.style import StyledFigure

WIDE = {"width": "330px"}


def picture() -> widgets.Image:
    """An empty picture that never outgrows the page."""
    return widgets.Image(format="png", layout={"max_width": "100%", "object_fit": "contain"})


def as_html(table: pd.DataFrame) -> str:
    """A table, with its text escaped."""
    text = table.to_html(float_format="{:.4g}".format, na_rep="", border=0)
    return f'<div class="jp-RenderedHTMLCommon">{text}</div>'


def as_text(text: str) -> str:
    """A user's text, safe from being read as HTML or, between dollar signs, as a formula."""
    return f'<code style="white-space:normal;background:none">{html.escape(text)}</code>'


@contextmanager
def errors_in(message: widgets.HTML) -> Iterator[None]:
    """Show what goes wrong in the widget: a callback's traceback would only reach a log."""
    try:
        yield
    except Exception as error:
        message.value = f'<span style="color:#c00">{html.escape(str(error))}</span>'
    else:
        message.value = ""


class Panel(widgets.VBox):  # type: ignore[misc]
    """Redraws when a control changes. `extras` sit under the controls, and do not redraw."""

    def __init__(
        self, controls: Sequence[widgets.Widget], extras: Sequence[widgets.Widget] = ()
    ) -> None:
        self.message, self.picture, self.figures = widgets.HTML(), picture(), widgets.HTML()
        side = widgets.VBox([*controls, *extras, self.message], layout={"width": "345px"})
        row = widgets.HBox(
            [side, self.picture], layout={"flex_flow": "row wrap", "align_items": "flex-start"}
        )
        super().__init__([row, self.figures])
        self._drawing, self._lock = False, threading.RLock()
        for control in controls:
            control.observe(self.redraw, "value")
        self.redraw()

    def draw(self) -> tuple[StyledFigure, pd.DataFrame | None]:
        """The figure for the controls' values, and any table to go under it."""
        raise NotImplementedError

    def redraw(self, _: object = None) -> None:
        """Replace the picture. Controls that `draw` itself changes do not draw again."""
        with self._lock:  # a live training redraws from its own thread
            if self._drawing:
                return
            self._drawing = True
            try:
                with errors_in(self.message):
                    figure, table = self.draw()
                    self.picture.value = figure.png()
                    self.figures.value = "" if table is None else as_html(table)
            finally:
                self._drawing = False


def offer(control: Any, options: Sequence[Any], default: Any = None) -> None:
    """Change a control's options, keeping its choice where that still exists."""
    if tuple(options) != control.options:
        chosen, control.options = control.value, tuple(options)
        if isinstance(chosen, tuple):
            control.value = tuple(x for x in chosen if x in options) or tuple(options[:1])
        else:
            control.value = next(x for x in (chosen, default, *options) if x in options)
