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
    with pytest.raises(ValueError, match=r"unknown process|positive|multiplicities|at least 500"):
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


def test_resonances_have_their_mass_charges_and_cross_sections():
    events = lhcml.simulate("resonances", events={0: 100, 2000: 150}, seed=2, progress=False)
    signal, background = events[events.label == 1], events[events.label == 0]
    assert (len(signal), len(background)) == (150, 100)
    assert 1800 < np.quantile(signal.true_m_tt, 0.8) < 2050
    assert 0.04 < ak.sum(signal.weight) < 0.29  # at most the branching ratio to e or μ + jets
    shipped = lhcml.datasets.resonances()
    assert ak.sum(background.weight) == pytest.approx(
        ak.sum(shipped.weight[shipped.label == 0]), rel=0.2
    )
    assert ak.all(ak.num(events.muons) + ak.num(events.electrons) == 1)
    assert abs(ak.mean(events.muons.charge)) < 0.3


def test_stops_have_more_missing_momentum_the_heavier_they_are():
    met = [
        np.median(lhcml.simulate("stop", events=200, stop_mass=m, workers=1, progress=False).met.pt)
        for m in (450, 1200)
    ]
    assert 100 < met[0] < met[1] / 2
    with pytest.raises(ValueError, match="must outweigh"):
        lhcml.simulate("stop", stop_mass=300)
    with pytest.raises(ValueError, match="no option 'radius'"):
        lhcml.simulate("ttbar", radius=0.6)


def test_the_detector_and_the_roles_in_the_shipped_top_pairs():
    jets = lhcml.datasets.top_pairs().jets
    central = jets[abs(jets.eta) < 2.4]
    assert ak.mean(central.btag[central.role % 2 == 1]) == pytest.approx(0.7, abs=0.03)
    assert ak.mean(central.btag[central.role == 2]) < 0.05
    assert np.median(ak.sum(jets[jets.role == 2], axis=1).mass) == pytest.approx(80.4, rel=0.08)
    top = ak.sum(jets[(jets.role == 1) | (jets.role == 2)], axis=1)
    assert np.median(top.mass) == pytest.approx(173, rel=0.1)
    assert [len(lhcml.datasets.darkmachines(x)) for x in ("ttbar", "stop")] == [100_000, 20_000]
