"""Showing a training: a live loss curve in a notebook, and a bar in a terminal."""

import sys
import time
from collections.abc import Sequence

from tqdm import tqdm

from lhcml.training.loop import Callback, Progress

REDRAW_SECONDS = 3.0  # drawing takes time from the training


def training_display(notes: Sequence[str]) -> Callback:
    """Print the notes, and return the callback that suits where we run."""
    ipython = sys.modules.get("IPython")
    in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    print(*notes, sep="\n", file=sys.stdout if in_notebook else sys.stderr)
    return _curve() if in_notebook else _bar()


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


def _curve() -> Callback:
    from IPython.display import Image, display

    from lhcml.display.plots import loss_figure

    handle = display({"text/plain": "Starting…"}, raw=True, display_id=True)
    drawn = 0.0

    def show(progress: Progress) -> None:
        nonlocal drawn
        if progress.history.step and (
            progress.outcome or time.monotonic() > drawn + REDRAW_SECONDS
        ):
            share = "" if progress.spent is None or progress.outcome else f"{progress.spent:.0%}, "
            handle.update(Image(loss_figure(progress.history, share + _status(progress)).png()))
            drawn = time.monotonic()

    return show
