"""ROC curves, score distributions, sculpted masses and limits."""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from lhcml.classifiers.metrics import Scored, overtraining
from lhcml.display.plots import band
from lhcml.display.style import COLOURS, TRAINING_COLOUR, StyledFigure, new_figure, plain, plain_log

if TYPE_CHECKING:
    from lhcml.classifiers.limits import Limits

MARGINS = {"left": 0.14, "right": 0.96, "top": 0.92, "bottom": 0.13}
CLASSES = {"Background": (False, TRAINING_COLOUR), "Signal": (True, COLOURS[0])}


def _histogram(
    x: np.ndarray, weight: np.ndarray, edges: np.ndarray, oversampling: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    terms = (weight, weight**2 * (1 + oversampling))
    value, variance = (np.histogram(x, edges, weights=w)[0] for w in terms)
    return value, np.sqrt(variance)


def roc_figure(curves: Mapping[str, Scored], title: str) -> StyledFigure:
    """Background rejection against signal efficiency."""
    efficiency, handles, highest = np.linspace(0.05, 1, 96), [], 10.0
    with new_figure(6.4, 4.8) as figure:
        axes = figure.subplots(gridspec_kw=MARGINS)
        for scored, colour in zip(
            curves.values(), itertools.cycle((TRAINING_COLOUR, *COLOURS, "k"))
        ):
            background, signal = scored.roc()
            left = np.interp(efficiency, np.maximum.accumulate(signal), background)
            rejection = 1 / np.where(left > 0, left, np.nan)
            handles += axes.plot(efficiency, rejection, color=colour, linewidth=1.5)
            highest = np.nanmax([highest, *rejection])
        labels = [f"{plain(name)}, AUC {scored.auc():.3f}" for name, scored in curves.items()]
        axes.legend(handles, labels, frameon=False, fontsize=10, loc="upper right")
        axes.set(xlabel="Signal efficiency", ylabel="Background rejection", xlim=(0, 1))
        plain_log(axes, 1, 3 * highest)
        axes.set_title(plain(title), loc="right")
    return figure


def scores_figure(train: Scored, test: Scored, title: str) -> StyledFigure:
    """Each class's scores: test rows as a band, and training rows as points."""
    low, high = min(train.score[-1], test.score[-1]), max(train.score[0], test.score[0])
    edges, tests = np.linspace(low, high + 1e-9, 31), overtraining(train, test)
    with new_figure(6.4, 4.8) as figure:
        axes = figure.subplots(gridspec_kw=MARGINS)
        for name, (wanted, colour) in CLASSES.items():
            held_out, seen = (
                _histogram(
                    x.score[rows],
                    x.weight[rows] / x.weight[rows].sum(),
                    edges,
                    x.oversampling[rows],
                )
                for x in (test, train)
                for rows in [x.signal == wanted]
            )
            band(axes, edges, *held_out, colour).set_label(f"{name}, test")
            label = f"training: KS p = {tests[f'KS p, {name.lower()}']:.2f}"
            axes.plot(
                (edges[1:] + edges[:-1]) / 2, seen[0], "o", color=colour, markersize=4, label=label
            )
        axes.legend(frameon=False, fontsize=10, ncols=2, loc="upper center")
        axes.set(xlabel="Score", ylabel="Share of the class", xlim=edges[[0, -1]])
        plain_log(axes, 2e-4, 8)
        axes.set_title(plain(title), loc="right")
    return figure


def sculpting_figure(scored: Scored, mass: np.ndarray, threshold: float, unit: str) -> StyledFigure:
    """m(tt̄) of each class before and after a cut on the score; `mass` is in the table's order."""
    mass = mass[scored.rows]
    edges = np.linspace(np.quantile(mass, 0.001), np.quantile(mass, 0.99), 41)
    with new_figure(6.4, 4.8) as figure:
        axes = figure.subplots(gridspec_kw=MARGINS)
        for name, (wanted, colour) in CLASSES.items():
            rows = scored.signal == wanted
            share = scored.weight[rows] / scored.weight[rows].sum()
            before = np.histogram(mass[rows], edges, weights=share)[0]
            axes.stairs(
                before, edges, color=colour, linestyle="--", baseline=None, label=f"{name}, all"
            )
            passed = share * (scored.score[rows] > threshold)
            after = _histogram(mass[rows], passed, edges, scored.oversampling[rows])
            band(axes, edges, *after, colour).set_label(f"score > {threshold:.2f}")
        axes.legend(frameon=False, fontsize=10, ncols=2, loc="upper center")
        axes.set(
            xlabel=f"Reconstructed top-pair mass [{unit}]",
            ylabel="Share of the class",
            xlim=edges[[0, -1]],
        )
        plain_log(axes, 1e-5, 4)
    return figure


def limits_figure(limits: "Limits") -> StyledFigure:
    """The first discriminant's limit with its bands, and the others' beside it."""
    first, *others = limits.discriminants
    with new_figure(6.4, 4.8) as figure:
        axes, own = figure.subplots(gridspec_kw=MARGINS), limits.table.loc[first]
        axes.plot(own.index, own["expected"], "ko--", markersize=4, label=plain(first))
        if limits.note:
            figure.text(0.5, 0.005, limits.note, fontsize=8, ha="center", va="bottom")
        for width, colour in ((2, "#f5bb54"), (1, "#6fb45c")):
            axes.fill_between(
                own.index, own[f"-{width}σ"], own[f"+{width}σ"], color=colour, label=f"± {width}σ"
            )
        for name in others:
            expected = limits.table.loc[name, "expected"]
            axes.plot(
                expected.index,
                expected,
                "s:",
                color=TRAINING_COLOUR,
                markersize=4,
                label=plain(name),
            )
        if theory := limits.rows.attrs.get("cross_sections"):
            axes.plot(
                list(map(float, theory)),
                list(theory.values()),
                color=COLOURS[0],
                label="Z′, leading order",
            )
        axes.legend(frameon=False, fontsize=10)
        axes.set(xlabel="Resonance mass [GeV]", ylabel="Expected 95% CL limit on σ × B [pb]")
        plain_log(
            axes,
            own["-2σ"].min() / 2,
            3 * max(limits.table["+2σ"].max(), *(theory or {0: 0}).values(), 0),
        )
        title = f"{limits.luminosity / 1000:g} fb$^{{-1}}$, background ± {limits.uncertainty:.0%}"
        axes.set_title(title, loc="right")
    return figure
