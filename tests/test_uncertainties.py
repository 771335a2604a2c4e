"""Replicas, amplification, reweighting and DiscFormer, on known densities."""

import awkward as ak
import numpy as np
import pytest
from helpers import assert_same, known_density, regular
from scipy import stats

import lhcml
from lhcml.events.record import make_events, with_attrs
from lhcml.studies.performance import band_coverage


def jets_at(eta, weight=None, seed=0):
    random, shape = np.random.default_rng([seed, len(eta)]), (len(eta), 1)
    jets = regular(
        20 + random.exponential(30, shape), eta[:, None], random.uniform(-3, 3, shape), 0.0
    )
    return make_events({"jets": jets, "weight": np.ones(len(eta)) if weight is None else weight})


def test_bayesian_bands_cover_the_truth_and_shrink(tmp_path):
    truth, found = known_density(200_000, 9)[0], {}
    for size in (1000, 6000):
        for seed in range(2):
            model = lhcml.JetGPT(bayesian=True).fit(
                known_density(size, seed)[0], steps=150, progress=False
            )
            events = model.sample(120_000, replicas=16, seed=0)
            found[size, seed] = band_coverage(events, truth, size)
    coverage, width = np.transpose(list(found.values()))
    assert 0.55 < coverage.mean() < 0.85
    assert width[2:].mean() < 0.8 * width[:2].mean()
    model.save(tmp_path / "model.safetensors")
    events = lhcml.load(tmp_path / "model.safetensors").sample(100, replicas=3, seed=0)
    assert_same(events, model.sample(100, replicas=3, seed=0))
    lhcml.write(events, tmp_path / "replicas.root")
    assert np.bincount(lhcml.read(tmp_path / "replicas.root").replica).tolist() == [34, 33, 33]


def test_the_band_is_the_replicas_spread_without_their_noise(random):
    shifts = stats.norm.ppf((np.arange(40) + 0.5) / 40) * 0.15
    events = jets_at(np.repeat(shifts, 5000) + random.normal(size=200_000))
    events["replica"] = np.repeat(np.arange(40), 5000)
    histogram = lhcml.compare(events, {"x": events}).histogram("eta_j1", 8, (1, 2))["x"]
    relative = np.sqrt(histogram.variances()) / histogram.values()
    np.testing.assert_allclose(relative[2:6], 0.15 * histogram.axes[0].centers[2:6], rtol=0.2)


def test_a_bootstrap_has_different_members(model):
    events = known_density(500, 0)[0]
    ensemble = lhcml.bootstrap(lhcml.JetGPT(), events, members=3, steps=3, workers=2)
    half = lhcml.normalise(ensemble.sample(60, seed=0)[::2], like=events)
    assert ak.sum(half.weight) == pytest.approx(250)
    assert len({member.total_weight for member in ensemble.members}) == 3
    assert np.bincount(ensemble.sample(10, seed=0).replica).tolist() == [4, 3, 3]
    with pytest.raises(ValueError, match="untrained"):
        lhcml.bootstrap(model, known_density(500, 0)[0])
    with pytest.raises(ValueError, match="bayesian=True"):
        model.sample(10, replicas=2)


@pytest.mark.parametrize("factor", [0.25, 1, 4])
def test_amplification_of_a_generator_of_known_worth(factor, random):
    """Drawing with replacement from k N true events is worth exactly those."""
    truth, found = jets_at(random.normal(size=100_000)), []
    for seed in range(12):
        pool = jets_at(random.normal(size=int(1000 * factor)), seed=seed + 1)
        generated = with_attrs(
            pool[random.integers(len(pool), size=40_000)], effective_training_events=[0, 1000]
        )
        found.append(
            lhcml.compare(truth, generated, only="(pt|eta|phi)_j1").amplification.to_numpy()
        )
    estimate, low, high = np.concatenate(found).T
    assert 1 / np.mean(1 / estimate) == pytest.approx(factor, rel=0.2)
    assert 0.45 < np.mean((low < factor) & (factor < high)) < 0.9


def test_reweighting_finds_the_analytic_ratio_with_weights_on_both_sides(random):
    x, y = random.normal(size=(2, 30_000))
    own, signs = random.uniform(0.5, 1.5, 30_000), np.where(random.random(30_000) < 0.2, -1, 1)
    generated, reference = jets_at(x, own), jets_at(y, np.exp(0.5 * y) * signs, seed=1)
    weighted = lhcml.reweight(generated, reference)
    assert ak.sum(weighted.weight) == pytest.approx(own.sum())
    assert np.average(x, weights=weighted.weight) == pytest.approx(0.5, abs=0.1)
    assert np.corrcoef(np.log(weighted.weight / own), x)[0, 1] > 0.85
    effective = ak.sum(weighted.weight) ** 2 / ak.sum(weighted.weight**2)
    assert weighted.attrs["reweighting"]["effective_events"] == pytest.approx(effective)


def test_reweighting_leaves_a_perfect_generator_alone():
    weighted = lhcml.reweight(known_density(10_000, 0)[0], known_density(10_000, 1)[0])
    assert weighted.attrs["reweighting"]["effective_events"] > 9950


def test_reweighting_refuses_what_it_cannot_correct(random, mixed):
    with pytest.raises(ValueError, match="content differs"):
        lhcml.reweight(mixed[:1500], mixed[-1500:])
    with pytest.raises(ValueError, match="hardly overlap"):
        lhcml.reweight(jets_at(random.normal(-2, 0.5, 2000)), jets_at(random.normal(2, 0.5, 2000)))


def test_unweighting(random):
    x = random.uniform(0, 1, 40_000)
    events = lhcml.unweight(jets_at(x, x), seed=1)
    assert ak.all(events.weight == 1)
    assert stats.kstest(events.jets.eta[:, 0], lambda x: x**2).pvalue > 0.01
    assert events.attrs["unweighting"]["efficiency"] == pytest.approx(0.5, abs=0.01)
    assert events.attrs["unweighting"]["bias"] == 0
    capped = lhcml.unweight(jets_at(x, x), cap=0.5).attrs["unweighting"]
    assert (capped["efficiency"], capped["bias"]) == pytest.approx((0.75, 0.25), abs=0.01)
    with pytest.raises(ValueError, match="negative weight"):
        lhcml.unweight(jets_at(x, x - 0.1))


def test_discformer_improves_an_undertrained_model():
    (events, _), (unseen, exact) = known_density(8000, 0), known_density(3000, 1)
    model = lhcml.JetGPT().fit(events, steps=3, progress=False)
    before = np.ma.masked_invalid(exact - model.log_prob(unseen)).mean()
    assert lhcml.discformer(model, events, minutes=0.15, progress=False) is model
    assert np.ma.masked_invalid(exact - model.log_prob(unseen)).mean() < before / 2
    with pytest.raises(TypeError, match="one likelihood"):
        lhcml.discformer(lhcml.BetaVAE(), events, minutes=1)
