"""Expected limits, against pyhf's own test and a profile fit that shares no code with ours."""

import awkward as ak
import numpy as np
import pandas as pd
import pyhf
import pytest
from scipy import optimize, special, stats
from sklearn.metrics import roc_auc_score

import lhcml
from lhcml.classifiers import limits, profile


def test_limits_agree_with_pyhfs_own_test_and_with_counting():
    signal, background = np.array([5.0, 10, 20]), np.array([900.0, 200, 30])
    ours = limits.upper_limits(signal, background, 0.5 * background, np.arange(3.0), 0.1)
    model = limits.statistical_model(signal, background, 0.5 * background, np.arange(3.0), 0.1)
    for band, strength in enumerate(ours):
        expected = pyhf.infer.hypotest(
            strength, [*background, *model.config.auxdata], model, return_expected_set=True
        )[1]
        assert expected[band] == pytest.approx(0.05, rel=0.05)
    counting = limits.upper_limits(
        np.array([1.0]), np.array([1e4]), np.array([1.0]), np.zeros(1), 0
    )
    assert counting[2] == pytest.approx(1.96 * 100, rel=0.02)


def test_bins_keep_the_whole_yield_and_enough_background(random):
    signal = np.arange(6000) < 3000
    values, weight = random.normal(size=6000) + 3 * signal, random.exponential(size=6000)
    s, b, variance, hardness = limits.binned(values, signal, weight, values)
    assert (np.diff(hardness) > 0).all()
    assert (b**2 / variance).min() >= limits.FEWEST_SIMULATED
    np.testing.assert_allclose([b.sum(), s.sum()], np.bincount(signal, weight))


def test_scores_for_limits_are_out_of_fold(resonances, random):
    table = resonances[:2000].assign(label=random.integers(2, size=2000), mass=750.0, weight=1.0)
    forest = lhcml.classifier("random-forest", n_estimators=10)
    assert roc_auc_score(table.label, limits.out_of_fold(table, forest)[750]) < 0.56


def test_limits_improve_with_luminosity_and_with_a_classifier(resonances):
    table = resonances[(resonances.label == 0) | (resonances.mass == 1000)][::3].assign(mass=1000.0)
    found = lhcml.expected_limits(table, lhcml.classifier("bdt", physics=True), luminosity=3000)
    ours, plain = found.table["expected"]
    assert ours < plain
    assert (np.diff(found.table.iloc[:, :5]) > 0).all()
    assert found.at(luminosity=30_000).table["expected"].iloc[0] < 0.8 * ours
    assert found.at(uncertainty=0.5).table["expected"].iloc[0] > ours
    pd.testing.assert_frame_equal(found.at().table, found.table)
    assert found.plot().png().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="must be positive"):
        found.at(luminosity=0)


def interpolated(alpha, up, down):
    """HistFactory's polynomial between ±1, which pyhf takes for shapes: the shift at `alpha`."""
    if abs(alpha) > 1:
        return alpha * up if alpha > 0 else -alpha * down
    return alpha * (
        (up - down) / 2 + (up + down) / 16 * alpha * (15 - 10 * alpha**2 + 3 * alpha**4)
    )


def root_q(signal, background, variance, hardness, uncertainty):
    """Each bin's statistical factor solves a quadratic; a simplex finds the other two pulls."""
    tilt, width = (1 + uncertainty) ** hardness, variance / background**2

    def twice_nll(pulls):
        shift = interpolated(pulls[1], background * (tilt - 1), background * (1 / tilt - 1))
        b = (background + shift) * (1 + uncertainty) ** pulls[0]
        linear, constant = signal - b + b**2 * width, b * width * (signal - background) - signal
        factor = (np.sqrt(linear**2 - 4 * b * constant) - linear) / (2 * b)
        deviance = 2 * special.kl_div(background, signal + factor * b)
        return np.sum(deviance + (factor - 1) ** 2 / width) + pulls @ pulls

    options = {"initial_simplex": [[0, 0], [-0.1, 0], [0, -0.1]], "xatol": 1e-6, "fatol": 1e-8}
    return np.sqrt(optimize.minimize(twice_nll, [0, 0], method="Nelder-Mead", options=options).fun)


@pytest.mark.parametrize("luminosity", [100, 1e4, 3e6])
@pytest.mark.parametrize("simulated", [1e3, 1e7])
def test_each_band_lies_at_its_crossing(luminosity, simulated):
    background = luminosity * np.array([20, 8, 2, 0.5, 0.1])
    signal = luminosity * np.array([0.004, 0.01, 0.02, 0.02, 0.01])
    others = (background, background * luminosity * 30 / simulated, np.linspace(-0.3, 1.5, 5), 0.1)
    for band, strength in zip(
        limits.BANDS.values(), limits.upper_limits(signal, *others), strict=True
    ):
        cls = stats.norm.sf(root_q(strength * signal, *others) - band) / stats.norm.cdf(band)
        assert cls == pytest.approx(0.05, rel=0.005)


def test_a_fit_that_has_not_converged_gives_no_limit(monkeypatch):
    monkeypatch.setattr(
        profile.optimize, "least_squares", lambda _, x, *__, **___: optimize.OptimizeResult(x=x)
    )
    with pytest.raises(RuntimeError, match="did not converge"):
        limits.upper_limits(*np.array([[5.0, 9], [900, 90], [90, 9], [0, 1]]), 0.1)


@pytest.fixture(scope="module")
def search():
    """A signal, a background, and a generator that has hardly learned that."""
    events = lhcml.datasets.resonances()
    events = events[["muons", "electrons", "jets", "met", "weight", "label", "mass"]]
    background = events[(events.label == 0) & (events.weight == events.weight[0])][:1500]
    model = lhcml.JetGPT().fit(background, steps=10, progress=False)
    generated = lhcml.normalise(model.sample(9000, seed=0), like=model)
    generated["label"], generated["mass"] = np.zeros(9000, np.int32), np.zeros(9000)
    signal = events[events.mass == 500][:1500]
    return [lhcml.concatenate([x, signal]) for x in (background, generated)], background


def test_a_generated_background_gives_no_stronger_limit_than_the_true_one(search):
    (true, generated), background = search
    bdt = lhcml.classifier("bdt", max_iter=30)

    def limit(events, **options):
        return lhcml.expected_limits(lhcml.resonance_table(events), bdt, **options)

    supported, alone = limit(true).table["expected"].iloc[0], limit(generated)
    assert alone.table["expected"].min() > 0.9 * supported
    assert "true_background=" in repr(alone)
    assert alone.plot().png()
    checked = limit(generated, true_background=lhcml.resonance_table(background))
    assert checked.table["expected"].iloc[0] > 0.9 * supported
    assert checked.table["expected"].iloc[1] == pytest.approx(limit(true).table["expected"].iloc[1])
    assert not checked.note
    with pytest.raises(ValueError, match="true background rows alone"):
        limit(generated, true_background=lhcml.resonance_table(true))


def test_one_side_of_a_split_stands_for_the_whole_yield(search):
    events = search[0][0]
    found = lhcml.expected_limits(lhcml.resonance_table(lhcml.split(events)[0]), "logistic")
    assert found.rows["weight"].sum() == pytest.approx(ak.sum(events.weight))
