"""Expected 95% CL limits on σ × B(tt̄) against mass, from binned fits with pyhf."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyhf
from sklearn.base import clone

from lhcml.classifiers.catalogue import classifier
from lhcml.classifiers.profile import AsimovProfile
from lhcml.classifiers.table import (
    OVERSAMPLING,
    at_mass,
    is_normalised,
    oversampling_of,
    require_columns,
    signal_masses,
    with_whole_yield,
)

if TYPE_CHECKING:
    from lhcml.display.style import StyledFigure

BANDS = {"-2σ": -2, "-1σ": -1, "expected": 0, "+1σ": 1, "+2σ": 2}
BINS = 16
COLUMNS = ("m_wwbb", "mass", "label", "weight")
PIVOT = 500.0  # GeV; each doubling of m_wwbb from here changes the background by its uncertainty
FEWEST_SIMULATED = 25  # effective background events in a bin: a statistical error of 20%
FEWEST_EXPECTED = 5  # background events in a bin, for the asymptotic formulas
PLAIN_FIT = "plain mass fit"
UNCHECKED = "Generated background: no gain over the plain fit counts without true_background="


def binned(
    values: np.ndarray,
    signal: np.ndarray,
    weight: np.ndarray,
    hardness: np.ndarray,
    oversampling: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Rows of signal, background, its variance and its mean hardness, for weights in events.

    Bins start with equal shares of the signal, and are merged from the top until each has enough
    simulated and expected background.
    """
    edges = np.unique(np.quantile(values[signal], np.linspace(0, 1, BINS + 1)[1:-1]))
    index = np.searchsorted(edges, values)
    sums = [
        np.bincount(index, w, len(edges) + 1)
        for w in (
            weight * signal,
            weight * ~signal,
            weight**2 * (1 + oversampling) * ~signal,
            weight * hardness * ~signal,
        )
    ]
    bins: list[np.ndarray] = []
    pending = np.zeros(4)
    for each in np.transpose(sums)[::-1]:
        pending = pending + each
        if (
            pending[1] >= FEWEST_EXPECTED
            and pending[1] ** 2 >= (FEWEST_SIMULATED - 1e-6) * pending[2]
        ):
            bins, pending = [pending, *bins], np.zeros(4)
    if not bins:
        raise ValueError(
            f"a limit needs {FEWEST_SIMULATED} effective simulated and {FEWEST_EXPECTED} expected "
            "background events: give more events, or more luminosity, which is in pb⁻¹"
        )
    bins[0] = bins[0] + pending
    table = np.transpose(bins)
    table[3] /= table[1]
    return table


def statistical_model(
    signal: np.ndarray,
    background: np.ndarray,
    variance: np.ndarray,
    hardness: np.ndarray,
    uncertainty: float,
) -> Any:
    """The background has its statistical error, and its rate and slope are each uncertain."""
    modifiers: list[dict[str, Any]] = [
        {"name": "statistics", "type": "staterror", "data": np.sqrt(variance).tolist()}
    ]
    if uncertainty:
        tilt = (1 + uncertainty) ** hardness
        rate = {"hi": 1 + uncertainty, "lo": 1 / (1 + uncertainty)}
        slope = {"hi_data": (background * tilt).tolist(), "lo_data": (background / tilt).tolist()}
        modifiers += [{"name": "rate", "type": "normsys", "data": rate}]
        modifiers += [{"name": "slope", "type": "histosys", "data": slope}]
    strength = [{"name": "mu", "type": "normfactor", "data": None}]
    samples = [
        {"name": "signal", "data": signal.clip(0).tolist(), "modifiers": strength},
        {"name": "background", "data": background.tolist(), "modifiers": modifiers},
    ]
    channels = [{"name": "selected", "samples": samples}]
    return pyhf.Model({"channels": channels}, poi_name="mu", validate=False)


def upper_limits(
    signal: np.ndarray,
    background: np.ndarray,
    variance: np.ndarray,
    hardness: np.ndarray,
    uncertainty: float,
) -> np.ndarray:
    """The CLs limits on the signal's strength at each of BANDS."""
    model = statistical_model(signal, background, variance, hardness, uncertainty)
    return AsimovProfile(model).limits(list(BANDS.values()))


def out_of_fold(
    table: pd.DataFrame, model: Any, folds: int = 2, seed: int = 0, trained_on: Any = True
) -> dict[float, np.ndarray]:
    """The scores of each `at_mass(table, mass)`, by classifiers that never saw the row.

    `trained_on` marks the rows that they may learn from.
    """
    masses = signal_masses(table)
    if folds < 2:
        raise ValueError(f"out-of-fold scores need 2 folds or more, not {folds}")
    fold = np.random.default_rng(seed).permutation(len(table)) % folds
    table = table.reset_index(drop=True)
    scores = {mass: pd.Series(np.nan, at_mass(table, mass).index) for mass in masses}
    for k in range(folds):
        trained = clone(model).fit(table[(fold != k) & trained_on])
        for mass in masses:
            rows = at_mass(table[fold == k], mass)
            scores[mass][rows.index] = trained.decision_function(rows)
    return {mass: score.to_numpy() for mass, score in scores.items()}


def _generated_background(table: pd.DataFrame) -> np.ndarray:
    return np.asarray((table["label"] != 1) & (oversampling_of(table) > 0))


@dataclass(repr=False)
class Limits:
    """Discriminants by name and mass, and the limits that follow at a luminosity.

    A classifier seeks out where a generator gives too few events. So against a generated
    background, no discriminant's limit is lower than the plain fit's; `note` then says so.
    """

    rows: pd.DataFrame
    discriminants: Mapping[str, Mapping[float, np.ndarray]]
    luminosity: float
    uncertainty: float

    def __post_init__(self) -> None:
        _require_settings(self.luminosity, self.uncertainty)
        found = {}
        for name, by_mass in self.discriminants.items():
            for mass, values in by_mass.items():
                rows = at_mass(self.rows, mass)
                weight, hardness = self.luminosity * rows["weight"], np.log2(rows["m_wwbb"] / PIVOT)
                signal, ratio = (rows["label"] == 1).to_numpy(), oversampling_of(rows)
                bins = binned(values, signal, weight.to_numpy(), hardness.to_numpy(), ratio)
                found[name, mass] = [*upper_limits(*bins, self.uncertainty), bins.shape[1]]  # type: ignore[call-arg]
        index = pd.MultiIndex.from_tuples(found, names=["discriminant", "mass"])
        self.table = pd.DataFrame(list(found.values()), index, [*BANDS, "bins"])
        self.note = UNCHECKED if _generated_background(self.rows).any() else ""
        if self.note:
            plain = self.table.loc[PLAIN_FIT].reindex(index, level="mass")
            self.table = self.table.mask(self.table["expected"] < plain["expected"], plain, axis=0)

    def at(self, luminosity: float | None = None, uncertainty: float | None = None) -> "Limits":
        """The limits under other settings, with no new training."""
        luminosity = self.luminosity if luminosity is None else luminosity
        uncertainty = self.uncertainty if uncertainty is None else uncertainty
        return Limits(self.rows, self.discriminants, luminosity, uncertainty)

    def plot(self) -> "StyledFigure":
        """The classifier's limit with its bands, beside the plain fit's and Pythia's Z′."""
        from lhcml.display.classifier_plots import limits_figure

        return limits_figure(self)

    def __repr__(self) -> str:
        return f"{self.table.to_string(float_format='{:.3g}'.format)}\n{self.note}".strip("\n")


def _require_settings(luminosity: float, uncertainty: float) -> None:
    if not (0 < luminosity < np.inf and 0 <= uncertainty <= 1):
        raise ValueError(
            "the luminosity, in pb⁻¹, must be positive, and the uncertainty a share from 0 to 1; "
            f"not {luminosity} and {uncertainty}"
        )


def expected_limits(
    table: pd.DataFrame,
    model: Any = "parameterised-nn",
    *,
    luminosity: float = 10_000.0,
    uncertainty: float = 0.1,
    folds: int = 2,
    true_background: pd.DataFrame | None = None,
) -> Limits:
    """Expected 95% CL limits on σ × B(tt̄) in pb, by a classifier and by a plain fit of m_tt̄.

    Every row is scored by a classifier that never saw it, so the fits have the full yield.

    Args:
        table: from `resonance_table`. The background's weights are in pb, and each
            signal's are those for a cross section of 1 pb.
        model: a classifier or its name; a copy is trained for each fold.
        luminosity: in pb⁻¹.
        uncertainty: of the background's rate and, separately, of its change for each doubling of
            the pair's mass.
        folds: into how many parts the rows are split.
        true_background: where the background is generated, the table of true events of its
            process. The generated rows then train the classifier, and the true ones fill the fit.
            Without them, the limit is no lower than the plain fit's.
    """
    require_columns(table, COLUMNS)
    if is_normalised(table):
        raise ValueError(
            "limits need yields and masses in GeV; this table's features are normalised, as "
            "HEPMASS's are, and its rows have no cross sections"
        )
    _require_settings(luminosity, uncertainty)
    name = model if isinstance(model, str) else type(model).__name__
    table, size = with_whole_yield(table), len(table)
    fitted = np.full(size, True)
    if true_background is not None:
        require_columns(true_background, [name for name in table if name != OVERSAMPLING])
        generated, true = _generated_background(table), with_whole_yield(true_background)
        if not generated.any() or (true["label"] == 1).any() or _generated_background(true).any():
            raise ValueError(
                "true_background takes true background rows alone, to stand in for generated ones"
            )
        fitted, attrs = np.append(~generated, np.full(len(true), True)), table.attrs
        table = pd.concat([table, true.filter(table.columns)])
        table.attrs = attrs
    model = classifier(model) if isinstance(model, str) else model
    scores = out_of_fold(table, model, folds, trained_on=np.arange(len(table)) < size)
    rows = table.filter([*COLUMNS, OVERSAMPLING]).assign(fitted=fitted)
    scores = {mass: x[at_mass(rows, mass)["fitted"]] for mass, x in scores.items()}
    rows = rows[fitted].drop(columns="fitted")
    plain = {mass: at_mass(rows, mass)["m_wwbb"].to_numpy() for mass in scores}
    return Limits(rows, {name: scores, PLAIN_FIT: plain}, luminosity, uncertainty)
