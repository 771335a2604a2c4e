"""Loss curves."""

import itertools
from collections.abc import Mapping, Sequence

from lhcml.display.style import COLOURS, TRAINING_COLOUR, StyledFigure, new_figure, plain
from lhcml.training.loop import History


def loss_figure(history: "History", title: str) -> StyledFigure:
    """Training and validation loss against time."""
    with new_figure(6.4, 3.4) as figure:
        axes = figure.subplots(
            gridspec_kw={"left": 0.14, "right": 0.97, "top": 0.9, "bottom": 0.17}
        )
        axes.plot(history.seconds, history.training, ".-", color=TRAINING_COLOUR, label="Training")
        axes.plot(history.seconds, history.validation, ".-", color=COLOURS[0], label="Held out")
        axes.set(xlabel="Time [s]", ylabel="Loss [nats/event]")
        axes.set_title(title, loc="left")
        if len(history.seconds) > 6:
            axes.set_ylim(*_late_range([*history.training[3:], *history.validation[3:]]))
        axes.ticklabel_format(useOffset=False)
        axes.legend(frameon=False)
    return figure


def _late_range(losses: Sequence[float]) -> tuple[float, float]:
    """Limits that leave out the first steep fall."""
    margin = 0.1 * (max(losses) - min(losses)) + 1e-3
    return min(losses) - margin, max(losses) + margin


def losses_figure(histories: Mapping[str, Sequence[History]]) -> StyledFigure:
    """The training losses of several fits against the events seen, one line for each seed."""
    with new_figure(6.4, 4.8) as figure:
        axes = figure.subplots(
            gridspec_kw={"left": 0.14, "right": 0.97, "top": 0.95, "bottom": 0.13}
        )
        handles = []
        for seeds, colour in zip(histories.values(), itertools.cycle(COLOURS)):
            for history in seeds:
                seen = [events / 1000 for events in history.events]
                (line,) = axes.plot(seen, history.training, ".-", color=colour, linewidth=1)
            handles.append(line)
        axes.legend(handles, [plain(name) for name in histories], frameon=False)
        axes.set(xlabel="Events seen [thousands]", ylabel="Training loss [nats/event]")
    return figure
