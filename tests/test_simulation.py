import awkward as ak
import numpy as np
import pytest
from helpers import assert_same
from scipy import stats

import lhcml


def closest_jets(events):
    a, b = ak.unzip(ak.combinations(events.jets, 2))
    return ak.min(a.deltaR(b))


def test_a_seed_gives_the_same_events_on_any_number_of_cores():
    one, two = (
        lhcml.simulate("zjets", events=1500, seed=3, workers=n, progress=False) for n in (1, 2)
    )
    assert len(one) == 1500
    assert_same(one, two)
    assert (
        lhcml.simulate("zjets", events=5, seed=4, workers=1, progress=False).muons.pt[0, 0]
        != one.muons.pt[0, 0]
    )
    assert np.median((one.muons[:, 0] + one.muons[:, 1]).mass) == pytest.approx(90.8, abs=0.4)
    assert 1300 < ak.sum(one.weight) < 2000  # pb, at leading order
    shipped = lhcml.datasets.zjets(0)
    assert (
        stats.ks_2samp(one[ak.num(one.jets) == 0].muons.pt[:, 0], shipped.muons.pt[:, 0]).pvalue
        > 1e-3
    )


def test_settings_reach_the_events():
    events = lhcml.simulate(
        "zjets",
        events={1: 30, 3: 60},
        energy=8000,
        radius=0.6,
        jet_pt=25,
        jet_eta=3,
        progress=False,
    )
    assert np.bincount(ak.num(events.jets)).tolist() == [0, 30, 0, 60]
    assert ak.min(events.jets.pt) > 25
    assert ak.max(abs(events.jets.eta)) < 3
    assert closest_jets(events) > 0.6
    assert len(set(events.weight)) == 2
    assert "Beams:eCM = 8000" in events.attrs["provenance"]["cards"][0]


@pytest.mark.parametrize(
    "options", [{"process": "higgs"}, {"events": 0}, {"jets": 40}, {"energy": 13}]
)
def test_bad_requests(options):
    with pytest.raises(ValueError, match=r"unknown process|positive|multiplicities"):
        lhcml.simulate(**options)


def test_shipped_samples():
    events = lhcml.datasets.zjets(range(6))
    jets = ak.to_numpy(ak.num(events.jets))
    assert np.bincount(jets)[3] == 200_000
    assert np.bincount(jets)[5] >= 14_000
    assert np.all(np.diff(np.bincount(jets, events.weight)) < 0)
    assert ak.min(events.jets.pt) >= 20
    assert closest_jets(events) > 0.4
    boson = events.muons[:, 0] + events.muons[:, 1]
    assert all(ak.min(boson.pt[jets == n]) < 5 for n in (0, 2, 3, 4, 5))
    jet, muon = ak.unzip(ak.cartesian([events.jets, events.muons]))
    assert ak.mean(jet.deltaR(muon) < 0.05) < 0.01  # the Z's muons are not clustered
    with pytest.raises(ValueError, match="0 to 5 jets"):
        lhcml.datasets.zjets(6)
