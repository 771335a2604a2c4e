"""Expected 95% CL limits on σ × B(tt̄) against mass, from binned fits with pyhf."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyhf
from scipy import stats
from sklearn.base import clone

from lhcml.classifiers.catalogue import classifier
from lhcml.classifiers.table import at_mass, is_normalised, require_columns, signal_masses

if TYPE_CHECKING:
    from lhcml.display.style import StyledFigure

BANDS = {"-2σ": -2, "-1σ": -1, "expected": 0, "+1σ": 1, "+2σ": 2}
BINS = 16
PIVOT = 500.0  # GeV; each doubling of m_wwbb from here changes the background by its uncertainty
FEWEST_SIMULATED = 25  # effective background events in a bin: a statistical error of 20%
FEWEST_EXPECTED = 5  # background events in a bin, for the asymptotic formulas
PLAIN_FIT = "plain mass fit"


def binned(
    values: np.ndarray, signal: np.ndarray, weight: np.ndarray, hardness: np.ndarray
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
            weight**2 * ~signal,
            weight * hardness * ~signal,
        )
    ]
    bins: list[np.ndarray] = []
    pending = np.zeros(4)
    for each in np.transpose(sums)[::-1]:
        pending = pending + each
        if pending[1] >= FEWEST_EXPECTED and pending[1] ** 2 >= FEWEST_SIMULATED * pending[2]:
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
    return pyhf.Model({"channels": [{"name": "selected", "samples": samples}]}, poi_name="mu")


def upper_limits(
    signal: np.ndarray,
    background: np.ndarray,
    variance: np.ndarray,
    hardness: np.ndarray,
    uncertainty: float,
) -> np.ndarray:
    """The CLs limits on the signal's strength at each of BANDS.

    The band N lies where √q on background-only Asimov data is Φ⁻¹(1 - 0.05 Φ(N)) + N
    (arXiv:1007.1727). √q is nearly linear in the strength, so a few fits give all five.
    """
    shifts = np.array(list(BANDS.values()))
    targets = stats.norm.isf(0.05 * stats.norm.cdf(shifts)) + shifts

    def root_q(strength: float) -> float:
        model = statistical_model(strength * signal, background, variance, hardness, uncertainty)
        data, best = [*background, *model.config.auxdata], model.config.suggested_init()
        best[model.config.poi_index] = 0.0
        fitted = pyhf.infer.mle.fixed_poi_fit(
            1.0, data, model, return_fitted_val=True, tolerance=1e-5
        )[1]
        return float(np.sqrt(max(fitted - pyhf.infer.mle.twice_nll(best, data, model)[0], 1e-12)))

    guess = 2 / np.sqrt(np.sum(signal**2 / (background + variance)))
    strengths = guess / root_q(guess) * targets[[0, 2, 4]]
    roots = np.array([root_q(strength) for strength in strengths])
    return np.asarray(targets * np.polyval(np.polyfit(roots, strengths / roots, 2), targets))


def out_of_fold(
    table: pd.DataFrame, model: Any, folds: int = 2, seed: int = 0
) -> dict[float, np.ndarray]:
    """The scores of each `at_mass(table, mass)`, by classifiers that never saw the row."""
    masses = signal_masses(table)
    if folds < 2:
        raise ValueError(f"out-of-fold scores need 2 folds or more, not {folds}")
    fold = np.random.default_rng(seed).permutation(len(table)) % folds
    table = table.reset_index(drop=True)
    scores = {mass: pd.Series(np.nan, at_mass(table, mass).index) for mass in masses}
    for k in range(folds):
        trained = clone(model).fit(table[fold != k])
        for mass in masses:
            rows = at_mass(table[fold == k], mass)
            scores[mass][rows.index] = trained.decision_function(rows)
    return {mass: score.to_numpy() for mass, score in scores.items()}


@dataclass(repr=False)
class Limits:
    """Discriminants by name and mass, and the limits that follow at a luminosity."""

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
                bins = binned(
                    values, *(x.to_numpy() for x in (rows["label"] == 1, weight, hardness))
                )
                found[name, mass] = [*upper_limits(*bins, self.uncertainty), bins.shape[1]]  # type: ignore[call-arg]
        index = pd.MultiIndex.from_tuples(found, names=["discriminant", "mass"])
        self.table = pd.DataFrame(list(found.values()), index, [*BANDS, "bins"])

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
        return self.table.to_string(float_format="{:.3g}".format)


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
) -> Limits:
    """Expected 95% CL limits on σ × B(tt̄) in pb, by a classifier and by a plain fit of m_tt̄.

    Every row is scored by a classifier that never saw it, so the fits have the full yield.

    Args:
        table: from `resonance_table`, whole. The background's weights are in pb, and each
            signal's are those for a cross section of 1 pb.
        model: a classifier or its name; a copy is trained for each fold.
        luminosity: in pb⁻¹.
        uncertainty: of the background's rate and, separately, of its change for each doubling of
            the pair's mass.
        folds: into how many parts the rows are split.
    """
    require_columns(table, ("m_wwbb", "mass", "label", "weight"))
    if is_normalised(table):
        raise ValueError(
            "limits need yields and masses in GeV; this table's features are normalised, as "
            "HEPMASS's are, and its rows have no cross sections"
        )
    _require_settings(luminosity, uncertainty)
    name = model if isinstance(model, str) else type(model).__name__
    scores = out_of_fold(table, classifier(model) if isinstance(model, str) else model, folds)
    plain = {mass: at_mass(table, mass)["m_wwbb"].to_numpy() for mass in scores}
    rows = table[["m_wwbb", "mass", "label", "weight"]]
    return Limits(rows, {name: scores, PLAIN_FIT: plain}, luminosity, uncertainty)
