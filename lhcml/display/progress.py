"""Showing a training: a live loss curve in a notebook, and a bar in a terminal."""

import sys
import time
from collections.abc import Callable, Sequence

from tqdm import tqdm

from lhcml.training.loop import Callback, Progress

REDRAW_SECONDS = 3.0  # drawing takes time from the training


def training_display(notes: Sequence[str]) -> Callback:
    """Print the notes, and return the callback that suits where we run."""
    ipython = sys.modules.get("IPython")
    in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    print(*notes, sep="\n", file=sys.stdout if in_notebook else sys.stderr)
    return _in_notebook() if in_notebook else _bar()


def _status(progress: Progress) -> str:
    losses = progress.history.validation
    parts = [
        f"epoch {progress.epochs:.1f}",
        f"best held-out loss {min(losses):.3f}" if losses else "",
        progress.outcome,
    ]
    return ", ".join(filter(None, parts))


def _bar() -> Callback:
    bar = tqdm(
        total=100, bar_format="{desc} [{elapsed}]", mininterval=0.2 if sys.stderr.isatty() else 15
    )

    def show(progress: Progress) -> None:
        if progress.spent is not None:
            bar.bar_format = "{percentage:3.0f}%|{bar:25}| {desc} [{elapsed}<{remaining}]"
        bar.set_description_str(_status(progress), refresh=False)
        bar.miniters = 0
        bar.update(100 * min(progress.spent or 0, 1) - bar.n)
        if progress.outcome:
            bar.close()

    return show


def _in_notebook() -> Callback:
    from IPython.display import Image, display

    handle = display({"text/plain": "Starting…"}, raw=True, display_id=True)
    return curve(lambda png: handle.update(Image(png)))


def curve(show: Callable[[bytes], None]) -> Callback:
    """A callback that hands the loss curve to `show` as a PNG, every few seconds."""
    from lhcml.display.curves import loss_figure

    drawn = 0.0

    def report(progress: Progress) -> None:
        nonlocal drawn
        if progress.history.step and (
            progress.outcome or time.monotonic() > drawn + REDRAW_SECONDS
        ):
            share = "" if progress.spent is None or progress.outcome else f"{progress.spent:.0%}, "
            show(loss_figure(progress.history, share + _status(progress)).png())
            drawn = time.monotonic()

    return report
