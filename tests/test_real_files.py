"""Real files from other tools, against the figures published with them."""

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import assert_same

import lhcml

pytestmark = pytest.mark.usefixtures("rough_estimates")


def dimuons(events):
    return int(ak.sum((ak.num(events.muons) == 2) & (ak.sum(events.muons.charge, axis=1) == 0)))


@pytest.mark.parametrize(
    ("name", "size", "pairs", "negative"),
    [
        ("uproot-HZZ.root", 2421, 1364, 0),
        ("nanoAOD_2015_CMS_Open_Data_ttbar.root", 200, 0, 26),
        ("Run2012BC_DoubleMuParked_Muons_1000evts_rntuple_v1-0-0-0.root", 1000, 415, 0),
        ("pylhe-testfile-madgraph-2.2.1-Z-mlm.lhe.gz", 10_000, 4994, 0),
        ("pylhe-testfile-madgraph-2.2.1-Z-fxfx.lhe.gz", 10_000, 5034, 1852),
        ("pylhe-testfile-powheg-box-v2-Z.lhe", 100, 0, 0),
        ("nano_dy_empty.root", 0, 0, 0),
    ],
)
def test_counts(samples, name, size, pairs, negative):
    events = lhcml.read(samples / name)
    assert (len(events), dimuons(events), ak.sum(events.weight < 0)) == (size, pairs, negative)
    assert ak.all(events.muons.pt[:, 1:] <= events.muons.pt[:, :-1])


def test_nanoaod_as_ttree_and_rntuple(samples):
    events = lhcml.read(samples / "nano_dy.root", extra=["Muon_tightId", "HLT_IsoMu24"])
    assert_same(
        lhcml.read(samples / "nano_dy_rntuple.root", extra=["Muon_tightId", "HLT_IsoMu24"]), events
    )
    assert (len(events), ak.sum(events.weight < 0)) == (40, 9)
    selected = lhcml.select_zjets(events)
    jet, muon = ak.unzip(ak.cartesian([selected.jets, selected.muons]))
    assert ak.min(jet.deltaR(muon)) > 0.4
    assert "tightId" in selected.muons.fields
    assert lhcml.read(samples / "nano_dimuon.root").weight.tolist() == [1] * 40


def test_a_flat_table_with_a_mapping(samples):
    mapping = {
        f"muons.{field}": [f"{name}1", f"{name}2"]
        for field, name in {"px": "px", "py": "py", "pz": "pz", "charge": "Q"}.items()
    }
    events = lhcml.read(samples / "uproot-Zmumu.root", branches=mapping, extra=["M"])
    assert len(events) == uproot.open(samples / "uproot-Zmumu.root")["events"].num_entries == 2304
    np.testing.assert_allclose((events.muons[:, 0] + events.muons[:, 1]).mass, events.M, atol=1e-3)


def test_top_pairs_name_the_taus_left_out(samples):
    with pytest.warns(UserWarning, match="±15"):
        events = lhcml.read(samples / "pylhe-testfile-pythia-6.413-ttbar.lhe")
    assert len(events) == 100
    assert ak.all(ak.sum(events.jets.btag, axis=1) >= 1)


def test_darkmachines(samples):
    events = lhcml.read(samples / "monojet_Zp2000.0_DM_50.0_chan3.csv")
    first = events[0]
    assert (len(events), len(first.jets), first.jets.btag[0]) == (6399, 6, True)
    assert (first.met.pt, first.jets.pt[0]) == pytest.approx((832.841, 824.498))


@pytest.mark.parametrize(
    "name",
    [
        "monojet_Zp2000.0_DM_50.0_chan3.csv",
        "nanoAOD_2015_CMS_Open_Data_ttbar.root",
        "uproot-HZZ.root",
    ],
)
def test_real_events_train_as_they_are(samples, name):
    events = lhcml.read(samples / name)
    model = lhcml.JetGPT().fit(events, steps=30, progress=False)
    generated = model.sample(2000, seed=0)
    assert ak.all(np.isfinite(generated.jets.E))
    assert np.median(generated.met.pt) == pytest.approx(np.median(events.met.pt), rel=0.35)
    assert not np.isnan(model.log_prob(events[ak.num(events.jets) == 2][:20])).any()


def test_nlo_events_from_reading_to_a_generated_file(samples, tmp_path):
    events = lhcml.select_zjets(lhcml.read(samples / "pylhe-testfile-madgraph-2.2.1-Z-fxfx.lhe.gz"))
    train, test = lhcml.split(events, test=0.3)
    model = lhcml.JetGPT().fit(train, steps=300, progress=False)
    lhcml.write(lhcml.normalise(model.sample(20_000, seed=0), like=events), tmp_path / "z.root")
    generated = lhcml.read(tmp_path / "z.root")
    assert ak.sum(generated.weight) == pytest.approx(ak.sum(events.weight))
    comparison = lhcml.compare(test, {"Train": train, "JetGPT": generated})
    assert comparison.chi2["JetGPT"].mean() < 1.5
    assert (comparison.chi2["JetGPT"] - comparison.chi2["Train"]).max() < 3
