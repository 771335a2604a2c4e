import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import changed
from scipy import stats
from sklearn.metrics import roc_auc_score

import lhcml
from lhcml.classifiers.metrics import auc
from lhcml.evaluation import distances, histograms
from lhcml.evaluation.histograms import Values

SIZE = 12_000


def rotated(events, angle):
    for name in ("muons", "jets"):
        events = changed(
            events, name, "phi", (events[name].phi + angle + np.pi) % (2 * np.pi) - np.pi
        )
    return events


@pytest.fixture(scope="module")
def planted(three_jets):
    """True events, and true events with one defect each."""
    test, train, honest, spare = (
        ak.to_packed(three_jets[k * SIZE : (k + 1) * SIZE]) for k in range(4)
    )
    random = np.random.default_rng(0)
    samples = {
        "Train": train,
        "honest": honest,
        "copied": rotated(
            ak.concatenate([train[: SIZE // 5], honest[SIZE // 5 :]]), random.uniform(0, 6.28, SIZE)
        ),
        "clipped": three_jets[2 * SIZE :][
            three_jets.jets.pt[2 * SIZE :, 0] < np.quantile(test.jets.pt[:, 0], 0.999)
        ][: 3 * SIZE],
        "uncorrelated": ak.with_field(honest, spare.muons, "muons"),
        "fixed azimuth": rotated(honest, -honest.muons.phi[:, 0]),
        "soft": changed(honest, "jets", "pt", honest.jets.pt * 0.97),
    }
    return lhcml.compare(test, samples)


def test_true_events_pass_every_measure(planted):
    for name in ("Train", "honest"):
        row = planted.summary[name]
        assert abs(row["AUC"] - 0.5) < 3.5 * row["AUC error"] < 0.017
        assert abs(row["FPD"]) < 5 * row["FPD error"]
        assert abs(row["KPD"]) < 4 * row["KPD error"]
        assert 0.85 < row["mean χ²/bin"] < 1.15
        assert row["worst tail σ"] < 4.5
        assert row["outside cuts"] < 3e-4
    assert planted.summary["honest"]["memorised"] < 0.025


def test_copied_events_are_caught(planted):
    assert planted.summary["copied"]["memorised"] == pytest.approx(0.21, abs=0.03)


def test_a_clipped_tail_is_caught(planted):
    assert planted.tails["upper ratio", "clipped"]["pt_j1"] < 0.1
    assert planted.summary["clipped"]["worst tail σ"] > 5


def test_a_broken_correlation_is_caught(planted):
    row = planted.summary["uncorrelated"]
    assert planted.chi2["uncorrelated"][["pt_j1", "m_ll", "pt_l1"]].max() < 2
    assert row["AUC"] > 0.8
    assert row["FPD"] > 10 * row["FPD error"]
    assert row["KPD"] > 5 * row["KPD error"]
    assert planted.classifier("uncorrelated").giveaways.index[0] == "pt_all"


def test_a_fixed_azimuth_is_caught(planted):
    assert planted.chi2["fixed azimuth"]["phi_l1"] > 100
    test = planted.classifier("fixed azimuth")
    assert test.giveaways.index[0] == "phi_l1"
    assert np.median(test.ratio[~test.is_true]) < 0.1


def test_a_shift_shows_outside_the_cuts_and_in_the_wasserstein_distance(planted):
    events = planted.samples["soft"].events
    assert planted.summary["soft"]["outside cuts"] == pytest.approx(
        ak.mean(events.jets.pt[:, 2] < 20), abs=1e-3
    )
    distance, error = (
        planted.wasserstein[column, "soft"]["pt_j3"] for column in ("distance", "error")
    )
    assert distance == pytest.approx(0.03 * ak.mean(events.jets.pt[:, 2]), abs=3 * error)


def test_observables_match_vector(planted):
    sample = planted.samples["Test"]
    e = sample.events
    expected = {
        "m_ll": (e.muons[:, 0] + e.muons[:, 1]).mass,
        "pt_ll": (e.muons[:, 0] + e.muons[:, 1]).pt,
        "dr_j1_j3": e.jets[:, 0].deltaR(e.jets[:, 2]),
        "dr_l2_j1": e.muons[:, 1].deltaR(e.jets[:, 0]),
        "m_j2": e.jets.mass[:, 1],
        "m_all": (ak.sum(e.muons, axis=1) + ak.sum(e.jets, axis=1)).mass,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(planted.observables[name].compute(sample), values, atol=3e-4)


def test_statistics_match_scipy_and_scikit_learn(random):
    x, y, v, w = (
        random.normal(size=500),
        random.normal(0.3, size=700),
        random.random(500),
        random.random(700),
    )
    assert histograms.wasserstein(Values.of(x, v), Values.of(y, w))[0] == pytest.approx(
        stats.wasserstein_distance(x, y, v, w)
    )
    score, label, weight = np.append(x, y).round(1), np.arange(1200) >= 500, np.append(v, w)
    assert auc(score, label, weight)[0] == pytest.approx(
        roc_auc_score(label, score, sample_weight=weight)
    )


def test_errors_match_the_spread_over_repeats_with_negative_weights(random):
    areas, chi2 = [], []
    for _ in range(200):
        x, weight = (
            random.normal(size=4000),
            random.choice([1.0, 3.0, -1.0], 4000, p=[0.5, 0.25, 0.25]),
        )
        areas.append(auc(x, np.arange(4000) < 2000, weight))
        chi2.append(
            histograms.chi2_per_bin(
                Values.of(x[:2000], weight[:2000]), Values.of(x[2000:], weight[2000:])
            )[0]
        )
    assert np.std(areas, axis=0)[0] == pytest.approx(np.mean(areas, axis=0)[1], rel=0.15)
    assert np.mean(chi2) == pytest.approx(1, abs=0.1)


def test_fpd_of_two_gaussians(random):
    a, b = (
        (random.normal(mean, width, (20_000, 10)), np.ones(20_000))
        for mean, width in ((0, 1), (0.1, 1.2))
    )
    value, error = distances.fpd(a, b)
    assert value == pytest.approx(10 * (0.1**2 + 0.2**2), abs=4 * error)
    assert error < 0.03


def test_weights_decide_the_comparison(three_jets):
    """Soft events, taken twice over and then once with weight -1, cancel only if weights count."""
    test, base, more = three_jets[:10_000], three_jets[10_000:20_000], three_jets[20_000:40_000]
    soft = more[more.jets.pt[:, 0] < 70]
    signed = ak.concatenate(
        [base, ak.with_field(soft, soft.weight * np.resize([1, -1], len(soft)), "weight")]
    )
    comparison = lhcml.compare(
        test, {"signed": signed, "ignored": ak.with_field(signed, 1.0, "weight")}
    )
    assert comparison.chi2["signed"]["pt_j1"] < 2 < 10 < comparison.chi2["ignored"]["pt_j1"]
    assert (
        comparison.classifier("signed").auc[0]
        < 0.525
        < 0.55
        < comparison.classifier("ignored").auc[0]
    )


def test_a_generator_is_no_more_precise_than_its_training_sample(model, mixed):
    comparison = lhcml.compare(mixed, {"JetGPT": model.sample(15_000, seed=0, jets=3)}).select(3)
    histogram = comparison.histogram("eta_j1", bins=4)["JetGPT"]
    share = histogram.values() / 15_000
    np.testing.assert_allclose(histogram.variances() / 15_000**2, share / 15_000 + share / 1500)


def test_custom_observables_multiplicities_and_export(mixed, tmp_path):
    first, second = lhcml.split(mixed, test=0.5)
    comparison = lhcml.compare(
        first,
        {"a/b": second},
        observables={
            "HT": lambda e: ak.sum(e.jets.pt, axis=1),
            "last": lambda e: ak.min(e.jets.pt, axis=1),
        },
    )
    assert comparison.table.loc["χ²/bin last", "a/b"] < 3
    assert "pt_j3" not in comparison.select(2).observables
    comparison.write(tmp_path / "histograms.root")
    with uproot.open(tmp_path / "histograms.root") as file:
        stored = file["a_b/n_jets"]
        assert stored.classname == "TH1D"
        np.testing.assert_allclose(stored.values(), np.bincount(ak.num(second.jets), second.weight))
        np.testing.assert_allclose(
            stored.variances(), np.bincount(ak.num(second.jets), second.weight**2)
        )


def test_bad_input(mixed):
    comparison = lhcml.compare(mixed, mixed)
    cases = [
        (lambda: lhcml.compare(mixed, {"empty": mixed[:0]}), "empty: there are no events"),
        (lambda: lhcml.compare(mixed, {}), "at least one sample"),
        (lambda: comparison.plot("m_mumu"), "unknown observable 'm_mumu'.*m_ll"),
        (lambda: comparison.plot("m_ll", jets=5), "not every sample has events with 5 jets"),
        (lambda: comparison.plot(lambda e: e.jets.pt), "one number an event"),
    ]
    for call, message in cases:
        with pytest.raises(ValueError, match=message):
            call()
