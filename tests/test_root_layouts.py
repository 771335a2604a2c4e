"""Other people's ROOT trees, written here by their formats' own rules."""

import re
from unittest import mock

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
        for x in ("PILEUP", "ELE", "MUON", "ZVERTEX", "BTAG")
    }
    events = lhcml.read(tree(name, branches), extra=["lep_isTightID"])
    assert events.muons[["pt", "charge", "isTightID"]].tolist() == [
        [{"pt": 30, "charge": 1, "isTightID": True}],
        [],
    ]
    assert events.electrons.pt.tolist() == [[40], []]
    assert (events.jets.mass[0].tolist(), events.jets.btag[0].tolist()) == ([30, 40], [False, True])
    assert (events.met.pt[0], events.met.phi[0]) == (12, 1)
    assert events.weight.tolist() == ([1, 1] if collisions else [0.125, -1])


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


def answered(path, question, **options):
    """The events, read with the arguments that the refusal gives."""
    with pytest.raises(ValueError, match=question) as refusal:
        lhcml.read(path, **options)
    assert len(str(refusal.value)) < 1000
    pasted = re.search(r"Pass ((branches=\{.*\})?(, )?(unit='MeV')?)", str(refusal.value))[1]
    return lhcml.read(path, **options | eval(f"dict({pasted})"))


def flat(pattern, number, pt, **others):
    """One object an event, whose branches are named like "jet{n}_{q}"."""
    values = {"pt": pt, "eta": [0.5, 0.5], "phi": [1.0, 1.0], **others}
    return {pattern.format(n=number, q=name): column for name, column in values.items()}


JETS = kinematics("jet_")
MET = {"met_pt": [10.0, 20.0], "met_phi": [1.0, 2.0]}
DELPHES = ("PT", "Eta", "Phi", "Mass")


@pytest.mark.parametrize(
    ("pattern", "kind"),
    [
        ("MuonTight.{}", "muons"),
        ("goodElectrons_{}", "electrons"),
        ("ph_{}", "photons"),
        ("JetPUPPI.{}", "jets"),
        ("jet_{}_NOSYS", "jets"),
        ("Jets.fCoordinates.f{}", "jets"),
        ("mu{}", "muons"),
        ("tightmu_{}", "muons"),
    ],
)
def test_the_only_candidate_for_a_collection_is_read(tree, pattern, kind):
    branches = kinematics("", ("Pt", "Eta", "Phi", "M"))
    events = lhcml.read(tree("t", {pattern.format(q): x for q, x in branches.items()}))
    assert events[kind].pt.tolist() == [[40, 30], []]


def test_several_candidates_are_asked_about(tree):
    branches = kinematics("MuonLoose.", DELPHES[:3]) | kinematics("MuonTight.", DELPHES[:3], 2)
    branches |= kinematics("Jet.", DELPHES) | kinematics("JetPUPPI.", DELPHES, 3)
    path = tree("Delphes", branches | {"MuonTight.D0": [[1, 2], []], "JetPUPPI.BTag": [[1, 2], []]})
    events = answered(path, "MuonLoose, MuonTight may be its muons")
    assert (events.muons.pt[0, 0], events.jets.pt[0, 0]) == (40, 40)
    assert "btag" not in events.jets.fields
    events = lhcml.read(
        path, branches={"muons": "MuonTight", "jets": "JetPUPPI"}, extra="MuonTight.*"
    )
    assert events.muons[["pt", "D0"]][0].tolist() == [{"pt": 80, "D0": 2}, {"pt": 60, "D0": 1}]
    assert events.jets[["pt", "btag"]][0, 1].tolist() == {"pt": 90, "btag": True}
    assert lhcml.read(path, branches={"muons": []}).fields == ["jets", "weight"]
    with pytest.raises(ValueError, match=r"'Muon'; for muons, there are .*MuonTight"):
        lhcml.read(path, branches={"muons": "Muon"})


def test_other_collections_are_left_until_they_are_named(tree):
    branches = kinematics("Muon_") | {"GenMET_pt": [1.0, 2.0], "GenMET_phi": [0.0, 0.0]}
    for name in ("FatJet", "GenJet", "JetAK8", "Tau", "LowPtElectron", "FsrPhoton", "truth_el"):
        branches |= kinematics(f"{name}_", unit=2)
    path = tree("t", branches | {"sum_jet_pt": [1.0, 2.0], "dphi_met": [1.0, 2.0], "m_W": [8, 9]})
    assert lhcml.read(path).fields == ["muons", "weight"]
    events = lhcml.read(path, branches={"jets": "GenJet", "met": "GenMET"})
    assert (events.jets.pt[0, 0], events.met.pt[1]) == (80, 2)


@pytest.mark.parametrize(
    ("branches", "question", "fields"),
    [
        (kinematics("ScoutingMuon_"), "ScoutingMuon may be its muons", ["muons", "jets"]),
        (kinematics("el_", ("pt", "eta")), "'electrons.phi' must be named", ["jets"]),
        (kinematics("lep_"), "no type", ["muons", "jets"]),
        (kinematics("bjet_"), "bjet may mark b jets", ["jets"]),
        ({"btag": [[1, 0], []]}, "btag may mark b jets", ["jets"]),
        ({"MET": [10.0, 20.0]}, "'met.phi' must be named", ["jets"]),
        ({"CaloMET_pt": [1.0, 2.0], "CaloMET_phi": [1.0, 2.0]}, "CaloMET may", ["jets", "met"]),
        ({"muon_p4": ["whole", "objects"]}, "muon may be its muons", ["jets"]),
    ],
)
def test_what_cannot_be_read_as_it_is_is_asked_about(tree, branches, question, fields):
    assert answered(tree("t", JETS | branches), question).fields == [*fields, "weight"]


def test_a_flat_tree_s_object_without_a_direction_is_asked_about(tree):
    branches = flat("mu{n}_{q}", "p", [50.0, 40.0]) | {"mum_pt": [9.0, 9.0]}
    assert answered(tree("t", branches), "mum may be").muons.pt.tolist() == [[50], [40]]


def test_a_missing_field_can_be_named_alone(tree):
    path = tree("t", kinematics("jet_", ("pt", "eta", "phi")) | {"met": [1.0, 2.0], "a": [3, 1]})
    events = answered(path, "neither a mass nor an energy", branches={"met.phi": "a"}, extra="met")
    assert events.jets.mass.tolist() == [[0, 0], []]
    assert events.met.tolist() == [{"pt": 1, "phi": 3}, {"pt": 2, "phi": 1}]
    assert events.met_raw.tolist() == [1, 2]


def test_leptons_give_the_flavour_that_has_no_branches_of_its_own(tree):
    path = tree("t", kinematics("mu_", unit=2) | kinematics("lep_") | {"lep_id": [[13, -11], []]})
    events = lhcml.read(path)
    assert (events.muons.pt[0].tolist(), events.electrons.pt[0].tolist()) == ([80, 60], [40])
    assert lhcml.read(path, branches={"muons": []}).fields == ["electrons", "weight"]
    assert lhcml.read(path, branches={"leptons": "lep"}).muons.pt[0].tolist() == [30]


@pytest.mark.parametrize(
    ("pattern", "ranks"),
    [
        ("{kind}{n}_{q}", (1, 10)),
        ("{kind}_{q}_{n}", (0, 1)),
        ("{q}_{kind[0]}{n}", (1, 2)),
        ("{n}_{kind}_{q}", ("lead", "sublead")),
    ],
)
def test_flat_trees_with_a_branch_for_each_object(tree, pattern, ranks):
    jet, lep = (pattern.format(kind=kind, n="{n}", q="{q}") for kind in ("jet", "lep"))
    branches = flat(jet, ranks[0], [50.0, 40.0], m=[5.0, 5.0], btag=[0.0, 1.0])
    branches |= flat(jet, ranks[1], [30.0, -999.0], m=[5.0, -999.0], btag=[1.0, -999.0])
    branches |= flat(lep, ranks[0], [25.0, 26.0], pdgId=[13, -11])
    branches |= flat(lep, ranks[1], [15.0, 0.0], pdgId=[-13, 0])
    events = lhcml.read(tree("t", branches))
    assert events.jets.pt.tolist() == [[50, 30], [40]]
    assert events.jets.btag.tolist() == [[False, True], [True]]
    assert (events.muons.pt.tolist(), events.electrons.pt.tolist()) == ([[25, 15], []], [[], [26]])


@pytest.mark.parametrize(
    "names",
    [
        ("met_met", "met_phi"),
        ("MET", "METPhi"),
        ("missing_energy", "missing_energy_phi"),
        ("pfMET", "pfMETphi"),
        ("met_met_NOSYS", "met_phi_NOSYS"),
        ("etmiss", "etmiss_phi"),
        ("PuppiMissingET.MET", "PuppiMissingET.Phi"),
        ("met_tst_et", "met_tst_phi"),
    ],
)
def test_names_of_the_missing_momentum(tree, names):
    events = lhcml.read(tree("t", JETS | dict(zip(names, MET.values(), strict=True))))
    assert events.met.tolist() == [{"pt": 10, "phi": 1}, {"pt": 20, "phi": 2}]


def test_a_placeholder_is_no_missing_momentum(tree):
    events = lhcml.read(tree("t", JETS | {"met_mpx": [3.0, -999.0], "met_mpy": [4.0, -999.0]}))
    np.testing.assert_equal(events.met.pt.tolist(), [5, np.nan])


@pytest.mark.parametrize("filler", [-999.0, -1.0, 0.0, np.nan, 999.0, 9999.0])
@pytest.mark.parametrize("names", [("pt", "eta", "phi", "m"), ("px", "py", "pz", "e")])
def test_padding_is_no_object_and_hides_no_unit(tree, filler, names):
    branches = {f"jet_{name}": np.full((2, 4), filler) for name in (*names, "jvt")}
    for column, first in zip(branches.values(), ([5e4, 4e4], 0, 0, 6e4, [1, 2]), strict=True):
        column[:, 0] = first
    events = answered(tree("t", branches), "typically above", extra="jet_jvt")
    assert (events.jets.pt.tolist(), events.jets.jvt.tolist()) == ([[50], [40]], [[1], [2]])


def test_an_array_of_fixed_length_ends_at_its_counter(tree):
    branches = {name: np.array([column[0]] * 2) for name, column in JETS.items()}
    assert lhcml.read(tree("t", branches | {"nJets": [2, 1]})).jets.pt.tolist() == [[40, 30], [30]]


def test_a_damaged_object_is_not_taken_for_padding(tree):
    events = lhcml.read(tree("t", JETS | {"jet_pt": [[30.0, np.nan], []]}))
    assert ak.num(events.jets).tolist() == [2, 0]


@pytest.mark.parametrize("step", [1, 5000])
def test_the_unit_does_not_depend_on_the_chunks(tree, step):
    def jets(pt):
        return {name: pt if name == "jet_pt" else ak.ones_like(pt) for name in JETS}

    path = tree("t", jets(ak.Array([[6000.0], [50.0], [40.0]])))
    assert lhcml.concatenate(lhcml.iterate(path, step=step)).jets.pt[0, 0] == 6000
    path = tree("t", jets(ak.Array([[]] * 1500 + [[4e3], [5e4], [6e4]])))
    with pytest.raises(ValueError, match="unit='MeV'"):
        next(lhcml.iterate(path, step=step))


def test_the_unit_of_the_missing_momentum_is_checked(tree):
    met = MET | {"met_pt": [1e4, 2e4]}
    assert answered(tree("t", JETS | met), "differ in their unit").fields == ["jets", "weight"]
    no_jets = {name: ak.Array(column)[:, :0] for name, column in JETS.items()}
    assert answered(tree("t", no_jets | met), "its met is typically").met.pt.tolist() == [10, 20]


def test_atlas_names_in_gev_stay_in_gev(tree):
    branches = kinematics("jet_", ("pt", "eta", "phi", "E")) | {"mcWeight": [1.0, 1.0]}
    assert lhcml.read(tree("t", branches)).jets.pt[0, 0] == 40


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ({"weight_SM": [2.0, 3.0], "luminosityBlock": [1, 1]}, [2, 3]),
        ({"genWeight": [5.0, -5.0], "weight": [2.0, 3.0]}, [2, 3]),
        ({"genWeight": [5.0, -5.0], "weight_central": [2.0, 2.0]}, [2, 2]),
        ({"genWeight": [5.0, -5.0], "puWeightUp": [9.0, 9.0], "puWeight": [2.0, 3.0]}, [10, -15]),
        ({"genWeight": [5.0, -5.0], "genWeight_nlo": [2.0, 3.0]}, [5, -5]),
        ({"Generator_weight": [2.0, 3.0]}, [2, 3]),
        ({"evt_wgt": [2.0, 3.0]}, [2, 3]),
        ({"mcEventWeights": [[2.0, 3.0], [2.0, 3.0]]}, [1, 1]),
    ],
)
def test_weights_in_doubt_are_asked_about(tree, weights, expected):
    assert answered(tree("t", JETS | weights), "weight").weight.tolist() == expected


@pytest.mark.parametrize("simulated", [False, True])
def test_nanoaod_s_other_weights_and_missing_momenta_raise_no_question(tree, simulated):
    branches = kinematics("Jet_") | {"PFCands_puppiWeight": [[1.0], [1.0]]}
    numbers = ["L1PreFiringWeight_Nom", "CaloMET_pt", "CaloMET_phi", "PuppiMET_pt", "PuppiMET_phi"]
    if simulated:
        numbers += ["Generator_weight", "LHEWeight_originalXWGTUP", "btagWeight_CSVV2"]
        numbers += ["TauSpinner_weight_cp_0", "MET_fiducialGenPt", "MET_fiducialGenPhi"]
        branches |= {"genWeight": [2.0, -2.0], "PSWeight": [[1.0, 2.0], [1.0, 2.0]]}
        branches |= {"skimRescaleGenWeight": [50.0, 50.0]}
    branches |= {name: [0.5, 0.7] for name in numbers}
    events = lhcml.read(tree("Events", branches | {"PFMET_pt": [7.0, 8.0], "PFMET_phi": [1, 1]}))
    assert events.weight.tolist() == ([2, -2] if simulated else [1, 1])
    assert events.met.pt.tolist() == [7, 8]


def test_delphes_s_variations_raise_no_question(tree):
    weights = {"Event.Weight": [[2.0], [3.0]], "Weight.Weight": [[1.0], [1.0]]}
    weights |= {"Weight_size": [1, 1], "Jet.TauWeight": [[1.0, 1.0], []]}
    path = tree("Delphes", kinematics("Jet.", DELPHES) | weights)
    assert lhcml.read(path).weight.tolist() == [2, 3]


def test_one_answer_settles_an_analysistop_tree(tree):
    branches = kinematics("ljet_", unit=9e3) | {"met_met": [1e4, 2e4], "met_phi": [0.0, 0.0]}
    for name in ("el_", "jet_"):
        branches |= kinematics(name, ("pt", "eta", "phi", "e"), 1e3)
    branches |= {"jet_DL1r": [[3.0, 1.0], []], "jet_isbtagged_DL1r_70": [[1, 0], []]}
    branches |= {"jet_isbtagged_DL1r_85": [[1, 1], []], "weight_mc": [2.0, -2.0]}
    branches |= {f"weight_{x}": [0.5, 1.0] for x in ("pileup", "pileup_UP", "bTagSF_DL1r_70")}
    events = answered(tree("nominal", branches), "may be its b tag.*may weight.*typically above")
    assert events.jets[["pt", "btag"]][0].tolist() == [
        {"pt": 40, "btag": False},
        {"pt": 30, "btag": True},
    ]
    assert (events.met.pt.tolist(), events.weight.tolist()) == ([10, 20], [1, -2])


@pytest.mark.parametrize(
    "tags",
    [
        {"jet_MV1": [[0.78, 0.79], []]},
        {"jet_btag": [[-1, 1], []]},
        {"jet_b": [[0, 1], []]},
        {"jet_isB": [[False, True], []], "jet_btagSF": [[0.9, 1.1], []]},
        {"jet_GN2v01": [[0.1, 3.0], []], "jet_GN2v01_FixedCutBEff_77_select": [[0, 1], []]},
        {"Jet_btag": [[1.7, 1.8], []], "Jet_ID": [[True, True], []]}
        | {"NPrimaryVertices": [1, 1], "triggerIsoMu24": [True, True]},
    ],
)
def test_b_tags_that_need_no_question(tree, tags):
    assert lhcml.read(tree("t", JETS | tags)).jets.btag.tolist() == [[True, False], []]


@pytest.mark.parametrize(
    ("name", "values"),
    [("jet_btag", [0.1, 0.9]), ("jet_DL1r", [-2.5, 3.0]), ("jet_btag_bin", [0, 4])],
)
def test_an_unknown_discriminant_needs_its_cut(tree, name, values):
    path = tree("t", JETS | {name: [values, []]})
    assert "btag" not in answered(path, f"'jets.btag': '{name} > 0.5'", extra=name).jets.fields
    events = lhcml.read(path, branches={"jets.btag": f"{name} > 0.5"})
    assert events.jets.btag.tolist() == [[True, False], []]
    with pytest.raises(ValueError, match="takes 'branch' or 'branch > number'"):
        lhcml.read(path, branches={"jets.btag": f"{name} >= 0.5"})


def test_a_discriminant_is_not_taken_for_a_flag(tree):
    with pytest.raises(ValueError, match=r"no flag.*'score > 0\.5'"):
        lhcml.read(tree("t", JETS | {"score": [[0.1, 0.9], []]}), branches={"jets.btag": "score"})


@pytest.mark.parametrize(
    ("tagger", "cut", "run", "others", "title"),
    [
        ("DeepFlavB", 0.2598, 278770, [], ""),
        ("DeepFlavB", 0.2489, 278769, [], ""),
        ("DeepFlavB", 0.3033, 300000, ["Jet_btagDeepC"], ""),
        ("DeepB", 0.4506, 300000, ["Jet_btagDeepC"], "with 106X (2017) training"),
        ("UParTAK4B", 0.1610, 320000, ["Jet_btagPNetB"], ""),
        ("PNetB", 0.2605, 360000, ["Jet_btagUParTAK4B"], ""),
        (
            "CSVV2",
            0.8,
            1,
            ["Jet_btagDeepFlavB", "HLT_PFHT450_SixJet40_PFBTagCSV0p72"],
            "106X (2018)",
        ),
        ("DeepFlavB", 0.2598, 1, ["HLT_IsoTkMu24"], "with 106X (2016APV) training"),
        ("DeepFlavB", 0.3040, 1, ["HLT_PFHT380_SixPFJet32"], ""),
        ("DeepFlavB", 0.2770, 1, ["HLT_PFHT450_SixPFJet36_PFBTagDeepCSV_1p59"], "for pre-UL"),
        ("PNetB", 0.1917, 1, ["HLT_PFHT400_SixPFJet32_PNet2BTagMean0p50"], ""),
        ("UParTAK4B", 0.1272, 1, ["Jet_btagPNetB"], ""),
    ],
)
def test_nanoaod_s_working_point_follows_the_campaign(tree, tagger, cut, run, others, title):
    branches = kinematics("Jet_") | {f"Jet_btag{tagger}": [[cut - 5e-5, cut + 5e-5], []]}
    branches |= {name: [True, True] if "HLT" in name else [[-9.0, -9.0], []] for name in others}
    path = tree("Events", branches | {"run": [run, run], "Jet_puId": [[7, 7], []]})
    # uproot cannot write a branch's title.
    with mock.patch.object(uproot.TBranch, "title", title):
        assert lhcml.read(path).jets.btag.tolist() == [[True, False], []]


def test_each_run_has_its_own_working_point_in_any_chunk(tree):
    branches = {name: [[1.0]] * 3 for name in kinematics("Jet_")}
    path = tree(
        "Events", branches | {"Jet_btagPNetB": [[0.25]] * 3, "run": [360000, 356000, 367000]}
    )
    for events in (lhcml.read(path), lhcml.concatenate(lhcml.iterate(path, step=1))):
        assert events.jets.btag.tolist() == [[False], [True], [True]]


def test_refusals_are_short_whatever_the_names(tree):
    long = "x" * 200
    branches = {f"{long}{i}_weight": [1.0, 2.0] for i in range(25)}
    for options in ({}, {"branches": {"weight": "w"}}):
        with pytest.raises(ValueError, match=r"may weight|no branch") as refusal:
            lhcml.read(tree("t", branches), **options)
        assert len(str(refusal.value)) < 1000
    for kind in ("muon", "electron", "photon"):
        branches |= kinematics(f"{kind}_{long}_", ("pt", "eta", "phi"), 1e3)
    assert answered(tree("t", branches), "may be its muons").muons.pt[0, 0] == 40


def test_an_rntuple_is_asked_the_same_questions(tmp_path):
    branches = JETS | {"jet_isB": [[0, 1], []], "genWeight": [5.0, 5.0], "weight": [2.0, 3.0]}
    with uproot.recreate(tmp_path / "t.root") as file:
        file.mkrntuple("t", ak.Array(branches))
    events = answered(tmp_path / "t.root", "genWeight, weight may")
    assert (events.weight.tolist(), events.jets.btag[0].tolist()) == ([2, 3], [True, False])
