import awkward as ak
import numpy as np
import pytest
from helpers import regular

from lhcml.events.record import make_events
from lhcml.phasespace.cuts import Cuts
from lhcml.phasespace.layout import Layout
from lhcml.phasespace.objects import Objects


def inferred(events, given=None):
    layout = Layout.of(events)
    return Cuts.infer(Objects.of(events, layout), layout, {"energy": None, **(given or {})}).bounds


def test_finds_the_cuts_of_the_simulation(three_jets):
    found = inferred(three_jets)
    assert found.pop("eta_j") == pytest.approx((-5, 5), abs=0.02)
    assert found == {"pt_j": (20, None), "dr_j_j": (0.4, None), "m_ll": (None, 120)}


def test_finds_asymmetric_lepton_and_leading_object_cuts(three_jets):
    e = three_jets
    jet, muon = ak.unzip(ak.cartesian([e.jets, e.muons]))
    mass = (e.muons[:, 0] + e.muons[:, 1]).mass
    keep = ak.all((e.muons.pt > 12.5) & (e.muons.eta > -2.1) & (e.muons.eta < 2.7), axis=1)
    keep = (
        keep
        & (e.jets.pt[:, 0] > 70)
        & ak.all(jet.deltaR(muon) > 0.3, axis=1)
        & (mass > 81)
        & (mass < 101)
    )
    found = inferred(e[keep])
    expected = {
        "pt_l": (12.5, None),
        "eta_l": (-2.1, 2.7),
        "pt_j1": (70, None),
        "dr_l_j": (0.3, None),
        "m_ll": (81, 101),
    }
    assert {name: found.get(name) for name in expected} == expected


def test_finds_no_cuts_in_smooth_events(random):
    shape = (20_000, 2)
    jets = regular(
        random.gamma(2, 30, shape),
        random.normal(0, 1.5, shape),
        random.uniform(-np.pi, np.pi, shape),
        5.0,
    )
    assert inferred(make_events({"jets": jets})) == {}


def test_an_edge_shows_through_stragglers_and_keeps_them(random):
    pt = 15 + random.exponential(20, (20_000, 1))
    pt[:3, 0] = 14.6, 14.8, 14.9
    low, _ = inferred(make_events({"jets": regular(pt, random.normal(size=pt.shape), 0.0, 5.0)}))[
        "pt_j"
    ]
    assert 14 <= low <= 14.6


def test_given_cuts_override_and_remove(three_jets):
    found = inferred(
        three_jets[:5000], {"pt_j": 15, "eta_l": 8, "m_ll": (0, np.inf), "dr_j_j": None}
    )
    assert (found["pt_j"], found["eta_l"], found["m_ll"]) == ((15, None), (-8, 8), (0, None))
    assert "dr_j_j" not in found


@pytest.mark.parametrize(
    ("given", "message"),
    [({"jet_pt": 20}, "unknown cut 'jet_pt'.*pt_j"), ({"m_ll": (100, 80)}, "leaves nothing")],
)
def test_bad_cuts_are_named(three_jets, given, message):
    with pytest.raises(ValueError, match=message):
        inferred(three_jets[:500], given)
