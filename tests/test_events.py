import awkward as ak
import numpy as np
import pytest
from helpers import assert_same, objects

import lhcml
from lhcml.events import identity
from lhcml.events.record import make_events, missing_momentum

Z = [(45.0, 0.0, 0.0, 0.1), (45.0, 0.1, np.pi, 0.1)]  # 90.1 GeV


@pytest.fixture
def by_hand():
    muons = [
        Z,
        Z,
        [Z[0]],
        [(45, 3, 0, 0.1), Z[1]],
        [(21, 0, 0, 0.1), (21, 0, 3, 0.1)],
        [],
        [(70, 0, 3.1, 0.1), *Z],
    ]
    charges = np.array([1, -1, 1, 1, 1, 1, -1, 1, -1, -1, 1, -1])
    jets = [
        [(50, 0.1, 0.1, 5), (40, 1, 2, 5), (15, 2, 2, 5), (30, 5.5, 1, 5)],
        *[[]] * 4,
        [(44, 0, 3.1, 5)],
        [],
    ]
    fields = {
        "muons": objects(muons, charge=charges),
        "electrons": objects([*[[]] * 5, Z, []], charge=np.array([1, -1])),
        "jets": objects(jets, area=np.arange(5.0)),
        "weight": [1, 2, 4, 8, 16, -32, 64],
        "run": np.arange(7),
    }
    return make_events(fields)


def test_collections_are_sorted_with_their_other_fields():
    jets = objects(
        [[(1, 0, 0, 0), (3, 0, 0, 0), (2, 0, 0, 0)], [], [(9, 0, 0, 0)]], tag=np.arange(4)
    )
    assert jets.tag.tolist() == [[1, 2, 0], [], [3]]


def test_selection_pairs_cleans_and_counts(by_hand):
    selected = lhcml.select_zjets(by_hand)
    assert selected.run.tolist() == [0, 5, 6]
    assert selected.muons.pt.tolist() == [[45, 45], [], [45, 45]]  # the pair nearest the Z
    assert ak.num(selected.electrons).tolist() == [0, 2, 0]
    assert selected.jets.area.tolist() == [[1.0], [], []]
    flow = lhcml.cutflow(selected)
    assert flow.events.tolist() == [7, 6, 5, 4, 3]
    assert flow.weight.tolist() == [63, 59, 51, 49, 33]
    assert flow.error.iloc[-1] == pytest.approx(np.sqrt(1 + 32**2 + 64**2))
    assert "cutflow" not in by_hand.attrs
    assert len(by_hand.muons[6]) == 3


def test_selection_by_flavour_and_multiplicity(by_hand):
    assert lhcml.select_zjets(by_hand, leptons="electrons").run.tolist() == [5]
    one_jet = lhcml.select_zjets(by_hand, jets=1)
    assert one_jet.run.tolist() == [0]
    assert lhcml.cutflow(one_jet).events["1 jets"] == 1
    assert len(lhcml.select_zjets(by_hand[:0])) == 0
    with pytest.raises(ValueError, match="needs muons or electrons"):
        lhcml.select_zjets(by_hand[["jets"]])


def test_split_is_a_seeded_partition(mixed):
    events = ak.with_field(mixed, np.arange(len(mixed)), "index")
    train, test = lhcml.split(events, test=0.3, seed=1)
    assert (len(train), len(test)) == (4200, 1800)
    assert sorted([*train["index"], *test["index"]]) == list(range(6000))
    assert_same(lhcml.split(events, test=0.3, seed=1)[1], test)
    assert lhcml.split(events, test=0.3, seed=2)[1]["index"].tolist() != test["index"].tolist()
    with pytest.raises(ValueError, match="between 0 and 1"):
        lhcml.split(events, test=30)


def test_z_frame_keeps_masses_and_stops_the_z(three_jets):
    events = three_jets[:500]
    boosted = lhcml.to_z_frame(events)
    boson = boosted.muons[:, 0] + boosted.muons[:, 1]
    assert ak.max(boson.p) < 1e-6
    np.testing.assert_allclose(boson.E, (events.muons[:, 0] + events.muons[:, 1]).mass)
    np.testing.assert_allclose(ak.sum(boosted.jets, axis=1).mass, ak.sum(events.jets, axis=1).mass)


def test_normalise_uses_the_sum_from_before_the_selection(by_hand):
    scaled = lhcml.normalise(lhcml.select_zjets(by_hand), cross_section=6.3, luminosity=100)
    np.testing.assert_allclose(scaled.weight, [10, -320, 640])
    assert lhcml.cutflow(scaled).weight.iloc[0] == pytest.approx(630)
    np.testing.assert_allclose(
        lhcml.normalise(scaled, cross_section=6.3, luminosity=100).weight, scaled.weight
    )


def test_each_part_of_a_split_normalises_to_the_full_yield(mixed):
    mixed = ak.Array(mixed.layout)  # a sample in its own right, and no slice of the shipped ones
    selected = lhcml.select_zjets(mixed)
    efficiency = ak.sum(selected.weight) / ak.sum(mixed.weight)
    for events, share in ((mixed, 1), (selected, efficiency)):
        for part in lhcml.split(events):
            scaled = lhcml.normalise(part, cross_section=2, luminosity=5)
            assert ak.sum(scaled.weight) == pytest.approx(10 * share)


def test_normalise_like_events_or_a_model(model, mixed):
    generated = model.sample(100, seed=0)
    for like in (mixed, model):
        assert ak.sum(lhcml.normalise(generated, like=like).weight) == pytest.approx(
            ak.sum(mixed.weight)
        )
    with pytest.raises(ValueError, match="either"):
        lhcml.normalise(generated, cross_section=1)


def test_joining_adds_the_bookkeeping_or_refuses(by_hand):
    other = ak.with_field(by_hand, 2 * by_hand.weight, "weight")
    selected = [lhcml.select_zjets(events) for events in (by_hand, other)]
    both = lhcml.concatenate(selected)
    assert both.attrs["sum_of_weights"] == 63 + 126
    assert lhcml.cutflow(both).events.iloc[0] == 14
    with pytest.raises(ValueError, match="only part 1 has run"):
        lhcml.concatenate([by_hand, ak.without_field(by_hand, "run")])
    with pytest.raises(ValueError, match=r"lhcml\.concatenate|joined in twice"):
        lhcml.normalise(ak.concatenate(selected[:1] * 3), cross_section=1, luminosity=1)


def test_a_selection_minds_only_the_fields_that_it_uses(by_hand):
    by_hand["met"] = missing_momentum(np.full(7, np.nan), np.zeros(7))
    assert len(lhcml.to_z_frame(lhcml.select_zjets(by_hand))) == 3
    with pytest.raises(ValueError, match=r"met\.pt is NaN"):
        lhcml.select_lepton_jets(by_hand, btags=0)


def test_copies_are_found_whatever_other_fields_there_are(by_hand):
    by_hand["name"], by_hand["odd"] = ["a"] * 7, [None, [[1]], [], [], [], [], []]
    twice = ak.concatenate([by_hand, ak.with_field(by_hand[2:4], 9.0, "weight")])
    assert identity.originals(twice).tolist() == [*range(7), 2, 3]
    assert identity.copies(twice[["weight"]]) == 0
