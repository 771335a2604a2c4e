"""The comparison plots."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import hist
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, NullLocator

from lhcml.display.style import (
    COLOURS,
    REFERENCE_COLOUR,
    TRAINING_COLOUR,
    StyledFigure,
    new_figure,
    plain,
    plain_log,
)
from lhcml.messages import clipped

if TYPE_CHECKING:
    from lhcml.evaluation.classifier_test import ClassifierTest
    from lhcml.evaluation.observables import Observable

DEVIATIONS = (0.05, 50)  # per cent


def band(axes: Axes, edges: np.ndarray, value: np.ndarray, error: np.ndarray, colour: str) -> Any:
    """A histogram's line, which is returned, on the band of its errors."""
    low, high = (np.repeat(value + sign * error, 2) for sign in (-1, 1))
    x = np.repeat(edges, 2)[1:-1]
    axes.fill_between(x, low, high, color=colour, alpha=0.22, linewidth=0)
    return axes.plot(x, np.repeat(value, 2), color=colour, linewidth=1.2)[0]


def histogram_figure(
    histograms: Mapping[str, hist.Hist[Any]],
    name: str,
    observable: "Observable",
    jets: int | None,
    log: bool,
    notes: Sequence[str] = (),
) -> StyledFigure:
    """Normalised histograms, ratios and deviations. The first histogram is the reference.

    Each band is that sample's own error. The deviations' bars combine both samples' errors. The
    legend adds any `notes`, one a histogram.
    """
    reference = next(iter(histograms))
    axis = histograms[reference].axes[0]
    edges, categories = axis.edges, isinstance(axis, hist.axis.StrCategory)
    crowded = categories and len(axis) * max(len(str(x)) for x in axis) > 44
    densities = {}
    for key, histogram in histograms.items():
        scale = (histogram.values(flow=True).sum() or 1) * np.diff(edges)
        densities[key] = (
            np.array([histogram.values(), np.sqrt(np.asarray(histogram.variances()))]) / scale
        )
    truth = np.where(densities[reference][0] > 0, densities[reference][0], np.nan)
    palette, handles = itertools.cycle(COLOURS), []
    with new_figure(6.4, 6.4) as figure:
        grid = {
            "height_ratios": [3, 1, 1],
            "hspace": 0.0,
            "left": 0.15,
            "right": 0.96,
            "top": 0.95,
            "bottom": 0.16 if crowded else 0.1,
        }
        top, middle, bottom = figure.subplots(3, sharex=True, gridspec_kw=grid)
        for key, (value, error) in densities.items():
            colour = (
                REFERENCE_COLOUR
                if key == reference
                else TRAINING_COLOUR
                if key.lower() == "train"
                else next(palette)
            )
            handles.append(band(top, edges, value, error, colour))
            band(middle, edges, value / truth, error / truth, colour)
            if key != reference:
                deviation = 100 * np.abs(value / truth - 1)
                spread = 100 * np.hypot(error, densities[reference][1]) / truth
                centres = edges[:-1] + np.diff(edges) * (len(handles) - 1) / len(densities)
                bottom.vlines(
                    centres,
                    np.maximum(deviation - spread, DEVIATIONS[0]),
                    deviation + spread,
                    colour,
                    linewidth=0.7,
                    alpha=0.6,
                )
                bottom.plot(
                    centres,
                    deviation.clip(1.1 * DEVIATIONS[0], 0.9 * DEVIATIONS[1]),
                    "o",
                    color=colour,
                    markersize=3,
                )
        keys = itertools.zip_longest(densities, notes)
        top.legend(
            handles,
            [plain(f"{key} ({note})" if note and not categories else key) for key, note in keys],
            frameon=False,
            fontsize=11,
            loc="upper right",
        )
        highest = max(value.max() for value, _ in densities.values()) or 1.0
        if log:
            plain_log(top, 0.5 * np.nanmin([*truth, highest]), 4 * highest)
        else:
            top.set_ylim(
                min(0, *(value.min() for value, _ in densities.values())),
                (1.1 + 0.12 * len(densities)) * highest,
            )
            top.yaxis.get_major_locator().set_params(nbins=6, prune="lower")
        top.set_ylabel("Normalised")
        if jets is not None:
            top.set_title(f"{jets} jet{'s' * (jets != 1)}", loc="right")
        middle.set(ylim=(0.75, 1.25), yticks=[0.8, 1.0, 1.2])
        bottom.set(yscale="log", ylim=DEVIATIONS, xlim=edges[[0, -1]])
        bottom.yaxis.set_major_locator(FixedLocator([0.1, 1, 10]))
        bottom.yaxis.set_major_formatter("{x:g}")
        for axes, title in ((middle, "Ratio"), (bottom, "δ [%]")):
            axes.set_ylabel(title, loc="center")
        # Making ticks and measuring their labels takes most of a redraw.
        for axes, height in ((top, 1.0), (middle, 0.5), (bottom, 0.5)):
            axes.minorticks_off()
            axes.yaxis.set_label_coords(-0.135, height)
            axes.xaxis.set_label_coords(1, -0.65 if crowded else -0.24)
        bottom.xaxis.get_major_locator().set_params(nbins=7, integer=edges[1] - edges[0] >= 1)
        # The usual formatter's offset would lie on the label.
        bottom.xaxis.set_major_formatter(lambda x, _: f"{x:.7g}".replace("-", "−"))
        if categories:
            bottom.set_xticks(
                axis.centers, list(axis), rotation=90 * crowded, size=12 - 4 * crowded
            )
        bottom.axhspan(DEVIATIONS[0], 1, color="0.93", zorder=0)
        label = f"${observable.symbol}$" if observable.symbol else plain(clipped(name, 60))
        bottom.set_xlabel(f"{label} [{observable.unit}]" if observable.unit else label)
    return figure


def classifier_figure(test: "ClassifierTest", name: str, reference: str) -> StyledFigure:
    """The distribution of the classifier's weights, and the observables that it leans on most."""
    reach = max(float(np.quantile(np.abs(test.score), 0.9999)), 0.1)
    edges = np.linspace(-reach, reach, 41)
    with new_figure(10, 4) as figure:
        figure.set_layout_engine("constrained")
        left, right = figure.subplots(1, 2)
        handles = []
        for side, colour in ((test.is_true, REFERENCE_COLOUR), (~test.is_true, COLOURS[0])):
            score, share = (
                test.score[side].clip(-reach, reach),
                test.weight[side] / test.weight[side].sum(),
            )
            value, variance = (np.histogram(score, edges, weights=w)[0] for w in (share, share**2))
            handles.append(band(left, edges, value, np.sqrt(variance), colour))
        left.legend(handles, [plain(reference), plain(name)], frameon=False)
        left.set(
            yscale="log",
            xlabel="log of the classifier's weight, D / (1 − D)",
            ylabel="Share of events",
        )
        left.set_title("AUC {:.3f} ± {:.3f}".format(*test.auc), loc="right")
        leading = test.giveaways.head(8)[::-1]
        labels = [plain(clipped(key, 30)) for key in leading.index]
        right.barh(range(len(leading)), leading.to_numpy(), color=COLOURS[0], tick_label=labels)
        right.yaxis.set_minor_locator(NullLocator())
        right.set_xlabel("AUC lost when shuffled")
    return figure
