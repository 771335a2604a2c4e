"""Training inside a widget: a start button, a stop button and a live loss curve."""

import threading
from collections.abc import Callable

import ipywidgets as widgets

from lhcml.display.panel import errors_in, picture
from lhcml.display.progress import curve
from lhcml.training.loop import Callback, Progress


class LiveTraining(widgets.VBox):  # type: ignore[misc]
    """Runs `work` in a thread, so that the kernel stays free to hear the stop button."""

    def __init__(self, work: Callable[[Callback], None], action: str = "Train") -> None:
        self.start = widgets.Button(description=action, button_style="primary")
        self.stop = widgets.Button(description="Stop", disabled=True)
        self.state, self.message, self.curve = widgets.Label(), widgets.HTML(), picture()
        self.curve.layout.display = "none"
        buttons = widgets.HBox([self.start, self.stop])
        super().__init__([buttons, self.state, self.message, self.curve])
        self._work, self._stopping = work, threading.Event()
        self.thread = threading.Thread()
        self.start.on_click(self._begin)
        self.stop.on_click(lambda _: self._stopping.set())

    def _begin(self, _: object) -> None:
        if not self.thread.is_alive():
            self._stopping.clear()
            self.start.disabled, self.stop.disabled, self.state.value = True, False, "Training…"
            self.thread = threading.Thread(target=self._run, daemon=True)
            self.thread.start()

    def _show(self, png: bytes) -> None:
        self.curve.value, self.curve.layout.display = png, None

    def _run(self) -> None:
        draw, state = curve(self._show), ""

        def report(progress: Progress) -> None:
            draw(progress)
            if progress.outcome:
                self.state.value = "Scoring…"
            elif self._stopping.is_set():
                raise KeyboardInterrupt

        with errors_in(self.message):
            self._work(report)
            state = "Stopped early" if self._stopping.is_set() else "Finished"
        self.start.disabled, self.stop.disabled, self.state.value = False, True, state
