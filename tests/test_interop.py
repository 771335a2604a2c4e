"""Our files in ROOT and coffea, and Delphes's files in our reader.

HEP_ENV names a conda environment made with `micromamba create -p DIR -c conda-forge root delphes`.
"""

import os
import subprocess
from pathlib import Path

import awkward as ak
import numpy as np
import pytest

import lhcml

pytestmark = pytest.mark.interop
HEP_ENV = Path(os.environ.get("HEP_ENV", "hep-env"))


def run(program, *words):
    command = [os.environ.get("CONDA_RUNNER", "micromamba"), "run", "-p", HEP_ENV, program, *words]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=500).stdout


def last_numbers(output):
    return [float(word) for word in output.splitlines()[-1].split()]


def test_root_draws_and_loops_over_our_files(mixed, tmp_path):
    lhcml.write([mixed[:2000], mixed[2000:]], tmp_path / "tree.root")
    lhcml.write(mixed, tmp_path / "rntuple.root", rntuple=True)
    lhcml.compare(mixed, {"Same": mixed}).write(tmp_path / "histograms.root")
    script = f"""
import ROOT
file = ROOT.TFile.Open("{tmp_path}/tree.root")
histograms = ROOT.TFile.Open("{tmp_path}/histograms.root")
drawn = file.Get("Events").Draw("Jet_pt", "Jet_pt > 50 && nMuon == 2", "goff")
frames = [ROOT.RDataFrame("Events", "{tmp_path}/" + name) for name in ("tree.root", "rntuple.root")]
sums = [frame.Define("x", "genWeight * Sum(Jet_pt)").Sum("x").GetValue() for frame in frames]
print(drawn, *sums, histograms.Get("Same/n_jets").GetBinError(2))
"""
    total, one_jet = ak.sum(mixed.weight * mixed.jets.pt), mixed.weight[ak.num(mixed.jets) == 1]
    expected = [ak.sum(mixed.jets.pt > 50), total, total, np.sqrt(ak.sum(one_jet**2))]
    np.testing.assert_allclose(last_numbers(run("python", "-c", script)), expected)


def test_files_merged_by_hadd_count_each_source_once(mixed, tmp_path):
    selected = lhcml.select_zjets(mixed)
    other = lhcml.select_zjets(lhcml.datasets.zjets(4)[:500])
    for name, events in (("a.root", selected[:100]), ("b.root", selected[100:]), ("c.root", other)):
        lhcml.write(events, tmp_path / name)
    run("hadd", tmp_path / "all.root", *sorted(tmp_path.glob("?.root")))
    merged, expected = lhcml.read(tmp_path / "all.root"), lhcml.concatenate([selected, other])
    assert len(merged) == len(expected)
    assert merged.attrs["sum_of_weights"] == pytest.approx(expected.attrs["sum_of_weights"])


@pytest.mark.filterwarnings("ignore:Missing")
def test_coffea_opens_our_files_as_nanoaod(mixed, tmp_path):
    from coffea.nanoevents import NanoAODSchema, NanoEventsFactory

    lhcml.write(mixed, tmp_path / "z.root")
    events = NanoEventsFactory.from_root(
        {str(tmp_path / "z.root"): "Events"}, schemaclass=NanoAODSchema
    ).events()
    np.testing.assert_allclose(
        (events.Muon[:, 0] + events.Muon[:, 1]).mass, (mixed.muons[:, 0] + mixed.muons[:, 1]).mass
    )
    assert ak.num(events.Jet).tolist() == ak.num(mixed.jets).tolist()


@pytest.mark.filterwarnings("ignore:Missing")
@pytest.mark.parametrize("generated", [False, True])
def test_coffea_finds_nanoaod_s_names_and_types_in_our_file(generated, samples, tmp_path):
    from coffea.nanoevents import NanoAODSchema, NanoEventsFactory

    path = samples / "nanoAOD_2015_CMS_Open_Data_ttbar.root"
    events = lhcml.read(path, extra=["Jet_*", "HLT_IsoMu*"], collections=["Tau", "FatJet", "SV"])
    if generated:
        events = lhcml.JetGPT().fit(events, steps=20, progress=False).sample(300, seed=0)
    lhcml.write(events, tmp_path / "a.root")
    original, ours = (
        NanoEventsFactory.from_root({str(x): "Events"}, schemaclass=NanoAODSchema).events()
        for x in (path, tmp_path / "a.root")
    )
    for name in ("Muon", "Jet", "Tau", "FatJet", "SV", "MET", "HLT"):
        for field in set(ours[name].fields) - {"btag"}:
            mine, theirs = (ak.without_parameters(x[name][field]) for x in (ours, original))
            assert mine.type.content == theirs.type.content, (name, field)
    assert len(ours.Jet.fields) > 10
    assert (ours.FatJet.tau2.tolist() == original.FatJet.tau2.tolist()) != generated


def test_a_file_made_by_delphes(samples, tmp_path):
    path = tmp_path / "delphes.root"
    run(
        "DelphesLHEF",
        next(HEP_ENV.rglob("delphes_card_CMS.tcl")),
        path,
        samples / "pylhe-testfile-pythia-6.413-ttbar.lhe",
    )
    script = f"""
import ROOT
file = ROOT.TFile.Open("{path}")
tree = file.Get("Delphes")
def total(formula):
    size = tree.Draw(formula, "", "goff")
    return sum(tree.GetV1()[i] for i in range(size))
print(*map(total, ["Jet.PT", "Jet.Mass", "Jet.BTag & 1", "Muon.PT", "Electron.Charge"]), end=" ")
print(total("MissingET.MET"), total("Event.Weight"))
"""
    e = lhcml.read(path, extra=["Jet.TauTag"], collections=["Particle", "GenMissingET"])
    ours = [
        ak.sum(x)
        for x in (
            e.jets.pt,
            e.jets.mass,
            e.jets.btag,
            e.muons.pt,
            e.electrons.charge,
            e.met.pt,
            e.weight,
        )
    ]
    assert (len(e), e.GenMissingET.ndim, "Eta" in e.GenMissingET.fields) == (100, 1, True)
    assert "TauTag" in e.jets.fields
    np.testing.assert_allclose(ours, last_numbers(run("python", "-c", script)), rtol=1e-6)
