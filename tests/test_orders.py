"""Other orders, permutrain, conditions and the order search."""

import itertools
from types import SimpleNamespace

import awkward as ak
import numpy as np
import pytest
import torch
from helpers import assert_same, known_density, regular
from scipy import stats

import lhcml
from lhcml.events.record import make_events
from lhcml.tuning.candidates import neighbours, structured_orders, topped_up


@pytest.fixture(scope="module")
def permuted():
    return lhcml.JetGPT(order=lhcml.Permutrain()).fit(
        known_density(20_000, 0)[0], steps=400, progress=False
    )


@pytest.fixture(scope="module")
def fixed():
    model = lhcml.JetGPT(order=["pt_j1", "eta_j1", "phi_j1", "m_j1"])
    return model.fit(known_density(20_000, 0)[0], steps=200, progress=False, snapshots=[0.2])


def test_only_a_permutrained_model_is_right_in_another_order(permuted, fixed):
    unseen, exact = known_density(3000, 1)
    backwards = ["m_j1", "phi_j1", "eta_j1", "pt_j1"]

    def divergence(model, order):
        return np.ma.masked_invalid(exact - model.log_prob(unseen, order=order)).mean()

    assert (
        max(divergence(permuted, None), divergence(permuted, backwards), divergence(fixed, None))
        < 0.06
    )
    assert divergence(fixed, backwards) > 0.18
    assert_same(fixed.sample(50, seed=0, order=fixed.channels), fixed.sample(50, seed=0))
    assert not ak.array_equal(fixed.sample(50, seed=0, order=backwards), fixed.sample(50, seed=0))
    assert divergence(fixed.snapshots[0.2], None) > divergence(fixed, None) + 0.05


@pytest.mark.parametrize("orders", [None, 5])
def test_training_never_sees_the_excluded_order(orders):
    excluded = ["eta_j1", "pt_j1", "m_j1", "phi_j1"]
    model = lhcml.JetGPT(order=lhcml.Permutrain(orders=orders, exclude=excluded))
    network = model.fit(known_density(500, 0)[0], steps=1, progress=False)._fitted.network
    seen = (network.pool if orders else network._random(3000).T).unique(dim=0)
    assert len(seen) == (orders or 23)
    assert model.channels == excluded
    assert not (seen == network.order).all(1).any()


@pytest.mark.parametrize(("per", "orders"), [("event", 2), ("batch", 1)])
def test_orders_are_drawn_for_each_event_or_batch(per, orders):
    events = known_density(500, 0)[0]
    model = lhcml.JetGPT(order=lhcml.Permutrain(per, orders=2)).fit(events, steps=5, progress=False)
    copies = model._fitted.network.train()(
        *(x[[0] * 64] for x in model._fitted.space.columns(events))
    )
    assert len(torch.unique(copies.round(decimals=4))) == orders


def test_a_given_value_gives_the_analytic_conditional(permuted, fixed):
    jets = fixed.sample(4000, given={"pt_j1": 120}, seed=0).jets[:, 0]
    assert ak.all(jets.pt == 120)
    assert stats.kstest(jets.eta, stats.norm(np.log(120 / 50), 0.7).cdf).statistic < 0.06
    true = known_density(300_000, 2)[0].jets[:, 0]
    jets = permuted.sample(4000, given={"eta_j1": 1.5}, seed=0).jets[:, 0]
    assert stats.ks_2samp(jets.pt, true.pt[abs(true.eta - 1.5) < 0.05]).statistic < 0.07
    jets = permuted.sample(4000, given={"m_j1": 20}, seed=0).jets[:, 0]  # its range depends on pT
    assert ak.all(jets.mass == 20)
    assert stats.ks_2samp(jets.pt, true.pt[abs(true.mass - 20) < 0.5]).statistic < 0.08


def test_a_range_equals_a_cut_on_true_events(fixed):
    true = known_density(100_000, 2)[0].jets[:, 0]
    jets = fixed.sample(3000, given={"eta_j1": (1.5, None), "pt_j1": (None, 150)}, seed=0).jets[
        :, 0
    ]
    assert len(jets) == 3000
    assert ak.min(jets.eta) >= 1.5
    assert stats.ks_2samp(jets.pt, true.pt[(true.eta > 1.5) & (true.pt < 150)]).statistic < 0.06


def test_a_condition_shifts_the_multiplicities(random):
    def events(jets, scale):
        pt = np.sort(20 + random.exponential(scale, (6000, 1)) * [1, 0.5][:jets])[:, ::-1]
        shape = pt.shape
        return make_events(
            {"jets": regular(pt, random.normal(size=shape), random.uniform(-3, 3, shape), 0.0)}
        )

    model = lhcml.JetGPT().fit(
        lhcml.concatenate([events(1, 20), events(2, 50)]), steps=150, progress=False
    )
    odds = stats.expon(20, 50).pdf(80) / stats.expon(20, 20).pdf(80)
    share = ak.mean(ak.num(model.sample(3000, given={"pt_j1": 80}, seed=0).jets) == 2)
    assert share == pytest.approx(odds / (1 + odds), abs=0.06)


def test_bad_orders_and_conditions(permuted, fixed, model):
    for given, message in (
        ({"pt_j1": 5}, "outside the support"),
        ({"pt_j1": 1e9}, "outside the support"),
        ({"pt_j1": (None, 10)}, "outside the support"),
        ({"energy": 5}, "unknown channel 'energy'"),
        ({"pt_j1": (300, 100)}, "rising range"),
        ({"pt_j1": "high"}, "must be a number"),
    ):
        with pytest.raises(ValueError, match=message):
            permuted.sample(5, given=given)
    with pytest.raises(ValueError, match=r"start of its order, here \['pt_j1'\].*Permutrain"):
        fixed.sample(5, given={"eta_j1": 0.0})
    with pytest.raises(ValueError, match="none of the events asked for has"):
        model.sample(5, jets=1, given={"pt_j2": (30, 40)})
    with pytest.raises(ValueError, match="misses m_j1"):
        fixed.sample(5, order=["pt_j1", "eta_j1", "phi_j1"])
    with pytest.raises(ValueError, match="one order built in"):
        model.sample(5, order="fix0")
    with pytest.raises(ValueError, match="per must be"):
        lhcml.Permutrain("epoch")
    with pytest.raises(ValueError, match="allow 24 orders"):
        lhcml.JetGPT(order=lhcml.Permutrain(orders=25)).fit(known_density(100, 0)[0])


@pytest.mark.usefixtures("rough_estimates")
def test_the_search_ranks_whole_orders_with_a_named_one_in_the_final():
    search = lhcml.search_order(
        lhcml.JetGPT(), known_density(3000, 0)[0], minutes=0.05, workers=1, progress=False
    )
    final = search.ranking[search.ranking["round"] == 3]
    assert all(
        sorted(order) == ["eta_j1", "m_j1", "phi_j1", "pt_j1"] for order in search.ranking["order"]
    )
    assert search.best == final["order"].iloc[0]
    assert final["NLL"].is_monotonic_increasing
    assert final["name"].str.startswith("fix").any()
    assert final["AUC"].between(0.4, 1).all()
    with pytest.raises(ValueError, match="unknown measure"):
        lhcml.search_order(lhcml.JetGPT(), known_density(300, 0)[0], measure="beauty")


def test_candidates_are_new_whole_orders_that_start_with_each_collection_together(random):
    objects = {"j1": "jets", "j2": "jets", "FatJet1": "FatJet"}
    channels = {
        f"{quantity}_{label}": SimpleNamespace(
            quantity=quantity, label=label, collection=collection
        )
        for label, collection in objects.items()
        for quantity in ("pt", "eta")
    }
    start = topped_up([tuple(channels)], 100, structured_orders(channels, random))
    assert len(start) == 16  # 2 orders each of collections, quantities and jets, and 2 nestings
    for order in start:
        assert len(list(itertools.groupby(channels[name].collection for name in order))) == 2
    moved = topped_up(start[:1], 10, neighbours(start, channels, random), start)
    assert (len(moved), set(moved) & set(start)) == (10, {start[0]})
    assert all(sorted(order) == sorted(channels) for order in start + moved)
