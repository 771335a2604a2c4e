"""The model of how many objects of each collection an event has."""

import itertools

import awkward as ak
import numpy as np
import pytest
import torch
from helpers import any_final_state
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import lhcml
from lhcml.generators.acceptance import Acceptance
from lhcml.phasespace.counts import CountModel


def learned(weight=None, **counts):
    content = torch.tensor(np.stack(list(counts.values())))
    weight = np.ones(content.shape[1]) if weight is None else weight
    slots = dict(zip(counts, content.amax(1).tolist(), strict=True))
    return CountModel.of(slots, content, weight, weight**2), content


def drawn(model, size=100_000):
    return model.draw(size, torch.Generator().manual_seed(0)).numpy()


@given(st.integers(0, 10**6), st.booleans())
def test_it_is_normalised_and_draws_follow_it(seed, signed):
    random = np.random.default_rng(seed)
    jets = random.integers(0, 4, 300)
    weight = random.lognormal(size=300) * random.choice([1, 1, 1, -1 if signed else 1], 300)
    model, _ = learned(weight, taus=random.binomial(jets, 0.7), jets=jets, pv=np.ones(300, int))
    grid = torch.tensor(list(itertools.product(range(5), range(5), range(3)))).T
    p = np.exp(model.log_prob(grid))
    assert p.sum() == pytest.approx(1)
    assert model.weights.sum() == pytest.approx(weight.sum())
    found = np.bincount(np.array([15, 3, 1]) @ drawn(model, 20_000), minlength=len(p))
    assert not found[p == 0].any()
    assert (abs(found - 20_000 * p) < 5 * np.sqrt(20_000 * p) + 2).all()


def test_it_generalises_where_a_table_of_twelve_collections_could_not(random):
    def events(size):
        jets = random.poisson(4, size)
        laws = [stats.poisson(4), stats.binom(jets, 0.5), *[stats.poisson(1)] * 10]
        counts = [jets, *(law.rvs(size, random_state=random) for law in laws[1:])]
        return np.stack(counts), sum(law.logpmf(x) for law, x in zip(laws, counts, strict=True))

    model, train = learned(**dict(zip(["jets", *"abcdefghijk"], events(20_000)[0], strict=True)))
    unseen, exact = events(5000)
    assert len({*map(tuple, unseen.T)} - {*map(tuple, train.T.tolist())}) > 4900
    each_seen = np.all([np.isin(x, y) for x, y in zip(unseen, train, strict=True)], 0)
    difference = exact - model.log_prob(torch.tensor(unseen))
    assert np.array_equal(np.isfinite(difference), each_seen)
    assert 0 < difference[each_seen].mean() < 0.04
    assert len(model.weights) < 20


def test_a_selection_on_counts_holds_but_leaves_other_combinations_a_probability(random):
    muons = random.integers(0, 2, 2000)
    model, _ = learned(muons=muons, electrons=1 - muons, jets=random.integers(2, 6, 2000))
    assert np.mean(drawn(model)[:2].sum(0) != 1) < 1e-4
    both, too_many, unseen = model.log_prob(torch.tensor([[1, 1, 3], [2, 0, 3], [1, 0, 1]]).T)
    assert -20 < both < -8
    assert too_many == unseen == -np.inf


def test_a_rare_multiplicity_of_small_weight_keeps_its_own_counts(random):
    jets = np.repeat([0, 5], 500)
    photons = (random.random(1000) < np.where(jets, 0.8, 0.1)).astype(int)
    model, _ = learned(np.where(jets, 1e-5, 1.0), photons=photons, jets=jets)
    five = drawn(model.reweighted(np.arange(6) == 5))
    assert set(five[1]) == {5}
    assert five[0].mean() == pytest.approx(photons[500:].mean(), abs=0.01)


def test_acceptance_follows_counts_that_are_independent(random):
    model, content = learned(photons=random.integers(0, 3, 999), jets=random.integers(0, 3, 999))

    def chance(x):
        return 0.9 ** x[0].double() * 0.8 ** x[1].double()

    generator = torch.Generator().manual_seed(0)
    acceptance = Acceptance.measured(
        model, lambda x: torch.rand(x.shape[1], generator=generator) < chance(x), generator
    )
    np.testing.assert_allclose(acceptance.of(content), chance(content), rtol=0.02)


def leptons(events):
    """Of (0, 0), (0, 1), (1, 0) and (1, 1) muons and electrons, each event's number."""
    return np.asarray(2 * ak.num(events.muons) + ak.num(events.electrons))


@pytest.mark.parametrize(
    ("first", "second", "shares"),
    [
        ([1, 2], [1, 2, 3], [0, 1 / 3, 1 / 3, 1 / 3]),
        ([0, 1, 2, 3], [1, 2, 3], [0, 1 / 3, 1 / 3, 1 / 3]),
        ([0, 1, 2, 3], [2], [1 / 4] * 4),
    ],
)
def test_a_second_fit_brings_its_own_mix_and_yield_for_the_counts_that_it_has(
    first, second, shares
):
    def sample(kinds, seed):
        events = any_final_state(6000, seed)
        events = events[ak.num(events.electrons) < 2]
        return ak.Array(events[np.isin(leptons(events), kinds)].layout)

    model = lhcml.JetGPT().fit(sample(first, 0), steps=1, progress=False)
    model.fit(events := model.trainable(sample(second, 1)), steps=1, progress=False)
    content = model._fitted.counts.draw(20_000, torch.Generator().manual_seed(0)).numpy()
    found = np.bincount(2 * content[0] + content[1], minlength=4) / 20_000
    np.testing.assert_allclose(found, shares, atol=0.025)
    assert model.total_weight * found[second].sum() == pytest.approx(len(events), rel=0.03)


@pytest.mark.usefixtures("rough_estimates")
def test_a_generator_scores_new_combinations_and_keeps_constant_counts():
    events = any_final_state(3000)
    events = events[ak.num(events.photons) == 1]
    new = (ak.num(events.jets) == 3) & (ak.num(events.muons) == 1)
    model = lhcml.JetGPT().fit(events[~new], steps=5, progress=False)
    assert np.isfinite(model.log_prob(events[new])).mean() > 0.9
    generated = model.sample(2000, seed=0, jets=3)
    assert set(ak.num(generated.photons)) == {1}
    assert set(ak.num(generated.jets)) == {3}
    assert ak.sum(ak.num(generated.muons)) < 3
