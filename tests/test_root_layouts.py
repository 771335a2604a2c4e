"""Other people's ROOT trees, written here by their formats' own rules."""

import awkward as ak
import numpy as np
import pytest
import uproot

import lhcml


@pytest.fixture
def tree(tmp_path):
    def write(name, branches, **other_trees):
        with uproot.recreate(tmp_path / "tree.root") as file:
            for key, columns in {name: branches, **other_trees}.items():
                arrays = {branch: ak.Array(values) for branch, values in columns.items()}
                file.mktree(
                    key, {branch: array.type.content for branch, array in arrays.items()}
                ).extend(arrays)
        return tmp_path / "tree.root"

    return write


def kinematics(prefix, names=("pt", "eta", "phi", "mass"), unit=1.0):
    values = (
        [[30 * unit, 40 * unit], []],
        [[0.0, 0.0], []],
        [[1.0, 2.0], []],
        [[5 * unit, 6 * unit], []],
    )
    return {f"{prefix}{name}": column for name, column in zip(names, values, strict=False)}


@pytest.mark.parametrize("name", ["genEventSumw", "genEventSumw_"])
def test_nanoaod(tree, name):
    branches = kinematics("Jet_") | {
        "Jet_btagDeepB": [[0.0, 0.9], []],
        "Jet_btagDeepFlavB": [[0.28, 0.27], []],
        "Jet_jetId": [[2, 6], []],
    }
    branches |= {
        "PFMET_pt": [7.0, 8.0],
        "PFMET_phi": [0.1, 0.2],
        "genWeight": [3.0, -1.0],
        "HLT_A": [True, False],
        "HLT_B": [True, True],
    }
    events = lhcml.read(
        tree("Events", branches, Runs={name: [15.0, 5.0]}), extra=["HLT_*", "Jet_jetId", "Jet_pt"]
    )
    assert events.jets[["pt", "btag", "jetId"]][0].tolist() == [
        {"pt": 40, "btag": False, "jetId": 6},
        {"pt": 30, "btag": True, "jetId": 2},
    ]
    assert (events.met.pt.tolist(), events.HLT_A.tolist()) == ([7, 8], [True, False])
    assert lhcml.normalise(events, cross_section=2, luminosity=100).weight.tolist() == [30, -10]


@pytest.mark.parametrize(
    ("stored", "expected"), [([[2.0], [0.0]], [2, 0]), ([[0.0], [0.0]], [1, 1]), (None, [1, 1])]
)
def test_delphes(tree, stored, expected):
    branches = kinematics("Muon.", ("PT", "Eta", "Phi")) | kinematics(
        "Jet.", ("PT", "Eta", "Phi", "Mass")
    )
    branches |= {"Muon.Charge": [[1, -1], []], "Jet.BTag": [[2, 3], []], "Jet.Charge": [[0, 1], []]}
    branches |= {"MissingET.MET": [[9.0], [4.0]], "MissingET.Phi": [[1.0], [2.0]]} | (
        {"Event.Weight": stored} if stored else {}
    )
    path = tree("Delphes", branches)
    events = lhcml.read(path)
    assert events.fields == ["muons", "jets", "met", "weight"]
    assert events.muons.mass[0, 0] == pytest.approx(0.10566, abs=1e-5)
    assert (events.muons.charge[0].tolist(), events.jets.btag[0].tolist()) == (
        [-1, 1],
        [True, False],
    )
    assert (events.met.pt.tolist(), events.weight.tolist()) == ([9, 4], expected)
    assert lhcml.concatenate(lhcml.iterate(path, step=1)).weight.tolist() == expected


@pytest.mark.parametrize("collisions", [False, True])
@pytest.mark.parametrize(
    ("name", "unit", "energy", "met", "factor", "tag"),
    [
        ("mini", 1e3, "E", "met_et", "scaleFactor", {"jet_MV2c10": [[0.83, 0.8], []]}),
        ("analysis", 1.0, "e", "met", "ScaleFactor", {"jet_btag_quantile": [[4, 3], []]}),
    ],
)
def test_atlas_open_data(tree, collisions, name, unit, energy, met, factor, tag):
    branches = (
        kinematics("lep_", ("pt", "eta", "phi"), unit)
        | kinematics("jet_", ("pt", "eta", "phi"), unit)
        | tag
    )
    branches |= {f"{x}_{energy}": [[50 * unit, 50 * unit], []] for x in ("lep", "jet")}
    branches |= {
        "lep_type": [[13, 11], []],
        "lep_charge": [[1, -1], []],
        "lep_isTightID": [[True, False], []],
        "lep_n": [2, 0],
    }
    branches |= {
        met: [12 * unit, 0.0],
        "met_phi": [1.0, 0.0],
        "mcWeight": [0.0, 0.0] if collisions else [2.0, -1.0],
    }
    branches |= {
        f"{factor}_{x}": [0.0, 0.0] if collisions else [0.5, 1.0]
        for x in ("PILEUP", "ELE", "MUON", "BTAG")
    }
    events = lhcml.read(tree(name, branches), extra=["lep_isTightID"])
    assert events.muons[["pt", "charge", "isTightID"]].tolist() == [
        [{"pt": 30, "charge": 1, "isTightID": True}],
        [],
    ]
    assert events.electrons.pt.tolist() == [[40], []]
    assert (events.jets.mass[0].tolist(), events.jets.btag[0].tolist()) == ([30, 40], [False, True])
    assert (events.met.pt[0], events.met.phi[0]) == (12, 1)
    assert events.weight.tolist() == ([1, 1] if collisions else [0.25, -1])


def test_cartesian_names_in_any_case(tree):
    events = lhcml.read(
        tree("t", {"JET_PX": [[3.0]], "jet_py": [[4.0]], "Jet_Pz": [[0.0]], "JET_E": [[13.0]]})
    )
    assert events.jets[["pt", "eta", "mass"]].tolist() == [[{"pt": 5, "eta": 0, "mass": 12}]]


def test_trees_that_need_help_say_what_to_pass(tree):
    path = tree("first", kinematics("my_", unit=1e3) | {"w": [2.0, 3.0]}, second={"x": [1]})
    mapping = {f"jets.{field}": f"my_{field}" for field in ("pt", "eta", "phi", "mass")} | {
        "weight": "w"
    }
    cases = [
        ({}, r"pass tree= with one of \['first', 'second'\]"),
        ({"tree": "first"}, r"my_pt.*branches="),
        (
            {"tree": "first", "branches": mapping | {"jets.pt": "my_pT"}},
            "no branch 'my_pT'; the nearest are my_pt",
        ),
        ({"tree": "first", "branches": {"jets.pt": "my_pt"}}, "jets need"),
        ({"tree": "first", "branches": mapping}, "unit='MeV'"),
    ]
    for options, message in cases:
        with pytest.raises(ValueError, match=message):
            lhcml.read(path, **options)
    events = lhcml.read(path, tree="first", branches=mapping, unit="MeV")
    np.testing.assert_allclose(events.jets.pt[0], [40, 30])
    assert events.weight.tolist() == [2, 3]


def test_an_unknown_weight_is_not_passed_over_in_silence(tree):
    path = tree("t", kinematics("jet_") | {"total_weight": [2.0, 3.0]})
    with pytest.raises(ValueError, match="total_weight"):
        lhcml.read(path)
    assert lhcml.read(path, branches={"weight": "total_weight"}).weight.tolist() == [2, 3]
    assert lhcml.read(path, branches={"weight": []}).weight.tolist() == [1, 1]
