"""The measures' right values: under any weights, with copied events, and for any observables."""

import awkward as ak
import numpy as np
import pytest
from helpers import regular
from scipy import linalg

import lhcml
from lhcml.evaluation import axes, distances, histograms
from lhcml.evaluation.classifier_test import ClassifierTest
from lhcml.evaluation.histograms import Values
from lhcml.evaluation.odds import Side
from lhcml.evaluation.ratio import density_ratio
from lhcml.events.record import make_events, with_attrs
from lhcml.events.weighting import thinned

WEIGHTS = {
    "equal": lambda random, n: np.ones(n),
    "negative": lambda random, n: np.where(random.random(n) < 0.35, -1.0, 1.0),
    "log-normal": lambda random, n: random.lognormal(0, 1.3, n),
}
SIDES = [("negative", "equal"), ("equal", "log-normal"), ("log-normal", "negative")]


def jets(size, seed):
    """One jet an event, with a unit Gaussian η."""
    random, shape = np.random.default_rng([seed, 1]), (size, 1)
    pt, eta = 20 + random.exponential(30, shape), random.normal(size=shape)
    return make_events({"jets": regular(pt, eta, random.uniform(-3, 3, shape), 0.0)})


def weighted(events, weight):
    return ak.with_field(events, weight, "weight")


def assert_honest(pulls):
    assert abs(np.mean(pulls)) < 0.45
    assert 0.6 < np.std(pulls) < 1.25


@pytest.mark.parametrize(("collection", "rank"), [("jets", 0), ("muons", 1)])
def test_reweighting_recovers_a_step_from_few_events(three_jets, collection, rank):
    generated, reference = (ak.to_packed(three_jets[k : k + 3000]) for k in (0, 3000))
    hard, true = (np.asarray(x[collection].pt[:, rank] > 40) for x in (generated, reference))
    weight = lhcml.reweight(generated, weighted(reference, 1.0 + true)).weight
    before, target = hard.mean(), np.average(true, weights=1.0 + true)
    assert (np.average(hard, weights=weight) - before) / (target - before) > 0.85
    assert ak.mean(weight[hard]) / ak.mean(weight[~hard]) == pytest.approx(2, rel=0.2)


def test_reweighting_finds_a_correlation_that_no_observable_shows():
    def factor(events):
        return 1.0 + 2 * np.asarray(events.jets.eta[:, 0] * events.jets.phi[:, 0] > 0)

    generated, reference = jets(3000, 0), jets(3000, 1)
    weight = lhcml.reweight(generated, weighted(reference, factor(reference))).weight
    assert 0.67 < np.average(factor(generated) > 1, weights=weight) < 0.8  # from 0.5, to 0.75


def test_copies_and_signs_leave_the_ratio_flat(random):
    pool = jets(2500, 0)
    generated = weighted(pool[:1500], WEIGHTS["negative"](random, 1500))
    rows = random.integers(750, 2500, 9000)
    ratio = density_ratio(generated, pool[rows])
    assert ratio.auc == pytest.approx(0.5, abs=0.03)
    assert max(ratio.generated.std(), ratio.reference.std()) < 0.05
    assert len(ratio.reference) == len(rows)


def test_reweighting_refuses_weights_that_leave_one_event():
    with pytest.raises(ValueError, match=r"reference events: their weights leave 1\.0 effective"):
        lhcml.reweight(jets(500, 0), weighted(jets(500, 1), np.append(1e6, np.ones(499))))


def test_thinning_keeps_heavy_events_and_every_sum(random):
    weight = np.append(5000, random.lognormal(0, 2, 50_000) * WEIGHTS["negative"](random, 50_000))
    rows, kept = thinned(weight, 10_000)
    assert len(set(rows)) == 10_000
    assert kept[rows == 0] == [5000]
    for part in (weight < 0, (weight > 0) & (weight < 3)):
        assert kept[part[rows]].sum() == pytest.approx(weight[part].sum(), rel=0.08)


@pytest.mark.parametrize("kinds", SIDES)
def test_distances_of_true_events_are_zero_within_honest_errors(kinds, random):
    mixing, fpd, kpd = random.normal(size=(12, 12)) / 12**0.5, [], []
    for repeat in range(40):
        sides = [
            (random.laplace(size=(size, 12)) @ mixing, WEIGHTS[kind](random, size))
            for kind, size in zip(kinds, (2000, 3000), strict=True)
        ]
        fpd.append(np.divide(*distances.fpd(*sides)))
        if repeat < 6:
            kpd.append(np.divide(*distances.kpd(*sides)))
    assert_honest(fpd)
    assert np.abs(kpd).max() < 3


@pytest.mark.parametrize("kind", WEIGHTS)
def test_fpd_is_the_frechet_distance_of_two_correlated_gaussians(kind, random):
    first, second = np.eye(6) + 0.12 * random.normal(size=(2, 6, 6))
    a, b = first.T @ first, second.T @ second
    exact = 6 * 0.1**2 + np.trace(a + b - 2 * linalg.sqrtm(a @ b).real)
    values, errors = np.transpose(
        [
            distances.fpd(
                (random.normal(size=(10_000, 6)) @ first + 0.1, WEIGHTS[kind](random, 10_000)),
                (random.normal(size=(5000, 6)) @ second, np.ones(5000)),
            )
            for _ in range(30)
        ]
    )
    assert values.mean() == pytest.approx(exact, rel=0.05)
    assert values.std() == pytest.approx(errors.mean(), rel=0.4)


def test_the_auc_error_is_its_spread_over_true_samples(random):
    pulls = []
    for _ in range(50):
        features, keys = random.normal(size=(2, 150, 2)), random.integers(1, 2**63, (2, 150), "u8")
        weights = [random.lognormal(0, 0.5, 150), np.ones(150)]
        area, error = ClassifierTest.run(list(map(Side, features, weights, keys)), ["x", "y"]).auc
        pulls.append((area - 0.5) / error)
    assert_honest(pulls)


def test_the_classifier_weights_are_the_density_ratio_under_negative_weights(random):
    """Two unit Gaussians one apart, whose log ratio is x - 1/2, with 30% negative weights."""
    x = random.normal([[[0]], [[1]]], size=(2, 8000, 1))
    weights, keys = random.choice([1.0, -1.0], (2, 8000), p=[0.7, 0.3]), np.zeros((2, 8000), "u8")
    test = ClassifierTest.run(list(map(Side, x, weights, keys)), ["x"])
    assert np.polyfit(x.ravel(), np.log(test.ratio), 1) == pytest.approx([1, -0.5], abs=0.15)


def test_chi2_and_the_wasserstein_floor_allow_for_heavy_weights(random):
    chi2, areas = [], []
    for _ in range(100):
        a = Values.of(random.normal(size=4000), random.lognormal(0, 1.6, 4000))
        b = Values.of(random.normal(size=2000), np.ones(2000))
        chi2.append(histograms.chi2_per_bin(a, b)[0])
        areas.append(histograms.wasserstein(a, b))
    distance, _, floor = np.mean(areas, 0)
    assert np.mean(chi2) == pytest.approx(1, abs=0.15)
    assert distance == pytest.approx(floor, rel=0.2)


@pytest.mark.parametrize("slope", [-0.5, 0.4])
def test_tail_pulls_allow_for_weights_that_depend_on_the_observable(slope, random):
    """Events drawn from a shifted Gaussian, and weighted back to the unit one."""
    pulls = []
    for _ in range(40):
        x, y = np.sort(random.normal(-slope, size=(2, 20_000)))
        pulls.append(histograms.tail(*(Values.of(z, np.exp(slope * z)) for z in (x, y)), True)[1])
    assert_honest(pulls)


def test_memorised_follows_signed_weights(random):
    """Near events that cancel in pairs are no copies."""
    pulls = []
    for _ in range(100):
        distance = np.append(random.random(2600), 0.02 * random.random(400))
        weight = np.append(np.ones(2800), -np.ones(200))
        share, error = distances.memorised((distance, weight), (random.random(3000), np.ones(3000)))
        pulls.append((share - 0.01) / error)
    assert_honest(pulls)


def test_copies_within_a_sample_are_one_event_with_their_summed_weight(random):
    reference, sample, times = jets(1500, 0), jets(1500, 1), random.integers(1, 5, 1500)
    rows = np.repeat(np.arange(1500), times)
    repeated = lhcml.compare(reference[rows], sample[rows])
    summed = lhcml.compare(weighted(reference, times * 1.0), weighted(sample, times * 1.0))
    np.testing.assert_allclose(repeated.table.drop("events"), summed.table.drop("events"))
    row = repeated.summary["Generated"]
    assert row["events"] == repeated.select(1).summary["Generated"]["events"] == len(rows)
    assert row["AUC"] == pytest.approx(0.5, abs=3 * row["AUC error"])


def test_events_on_both_sides_look_like_any_true_events(three_jets):
    reference = ak.to_packed(three_jets[:2000])
    sample = ak.with_field(three_jets[200:2200], 1, "other_field")
    comparison = lhcml.compare(reference, sample)
    row = comparison.summary["Generated"]
    for measure, value in (("AUC", 0.5), ("FPD", 0), ("KPD", 0)):
        assert row[measure] == pytest.approx(value, abs=3 * row[f"{measure} error"])
    assert row["mean χ²/bin"] == pytest.approx(1, abs=0.15)
    assert comparison.histogram("pt_j1")["Test"].sum(flow=True).value == pytest.approx(
        ak.sum(reference.weight)
    )


def test_repeats_of_training_events_are_memorised_whatever_is_compared(three_jets, random):
    train, honest, test = (three_jets[k : k + 1000] for k in (0, 1000, 2000))
    samples = {"Train": train, "x": ak.concatenate([honest, train[random.integers(20, size=1000)]])}
    shares = [
        lhcml.compare(reference, samples, only=only).memorised["x"][0]
        for reference, only in ((test, None), (test, "m_ll"), (train, "eta_j1"))
    ]
    assert shares[0] == shares[1]
    assert shares == pytest.approx([0.505] * 3, abs=0.015)


@pytest.mark.parametrize(
    ("only", "observables", "multiplicities"),
    [
        ("m_ll", None, [0, 1, 2, 3]),
        ("n_jets", None, [0, 1, 2, 3]),
        ("", {"second": lambda e: ak.pad_none(e.jets.pt, 2)[:, 1]}, [2, 3]),
    ],
)
def test_every_view_works_with_one_observable(mixed, only, observables, multiplicities):
    samples = {"Train": mixed[1::12], "x": mixed[2::12]}
    comparison = lhcml.compare(mixed[::12], samples, only=only, observables=observables)
    assert len(comparison.table) == len(comparison.summary) + 1
    assert comparison.summary["x"]["memorised"] < 0.06
    assert comparison.multiplicities == multiplicities
    for view in (comparison, comparison.select(2)):
        assert len(view.wasserstein) == len(view.amplification) == len(view.histograms) == 1
    widget = comparison.explore()
    widget.jets.value = multiplicities[0]
    assert not widget.message.value


def test_a_pair_mass_axis_shows_the_bulk_and_resolves_a_peak(three_jets, random):
    def axis(x):
        return axes.axis_for(Values.of(x, np.ones(len(x))), None, None, "", "pair mass")

    peak = np.asarray(ak.sum(three_jets.muons[:5000], axis=1).mass)
    continuum = random.gamma(3, 35, 5000)
    for x, widest in ((peak, 1), (continuum, 10), (np.append(peak, continuum[:2000]), 2.5)):
        edges = axis(x).edges
        assert np.mean((edges[0] <= x) & (x < edges[-1])) > 0.95
        assert np.diff(edges).max() < widest


def test_an_unresolved_amplification_is_a_finite_bound():
    def compared(reference, sample):
        return lhcml.compare(reference, with_attrs(sample, effective_training_events=[0, 1000]))

    perfect = [compared(jets(2000, k), jets(2000, k + 1)) for k in (0, 2, 4, 6)]
    table = np.concatenate([x.amplification.dropna().to_numpy() for x in perfect])
    factor, at_least, at_most = table.T
    assert np.isfinite(table[:, :2]).all()
    assert np.isinf(at_most).mean() > 0.6
    np.testing.assert_array_equal(factor == at_least, np.isinf(at_most))
    # The samples' noise is that of 1,000 events, and χ²₁₉ / 19 has its 16% point at 0.683.
    assert at_least.max() == pytest.approx(1 / (1 / 0.683 - 1), rel=0.02)
    row = perfect[0].summary["Generated"]
    assert row["amplification is a bound"] == 1
    assert row["amplification"] == row["amplification at least"] <= at_least.max()
    repeating = compared(jets(2000, 0), jets(100, 1)[np.arange(2000) % 100]).summary["Generated"]
    assert repeating["amplification is a bound"] == 0
    assert repeating["amplification"] == pytest.approx(0.1, rel=0.5)
