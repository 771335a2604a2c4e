"""Any collection with any fields: read from each layout, carried along, and written back."""

import awkward as ak
import numpy as np
import pytest
import uproot
import vector
from helpers import any_final_state, assert_same, write_trees
from hypothesis import given
from hypothesis import strategies as st

import lhcml
from lhcml.events import identity, record

LOSSLESS = [("a.root", {}), ("a.root", {"rntuple": True}), ("a.parquet", {})]
JETS = {f"Jet_{x}": [[30.0, 40.0], []] for x in ("pt", "eta", "phi", "mass")} | {
    "Jet_phi": [[1.0, 2.0], []]
}
NANO = {
    "extra": ["Jet_*", "HLT_IsoMu2*"],
    "collections": ["Tau", "FatJet", "SV", "PV", "GenPart", "GenMET", "CorrT1METJet"],
}


@pytest.fixture
def tree(tmp_path):
    return lambda branches: write_trees(tmp_path / "tree.root", Events=branches)


@pytest.fixture(scope="module")
def nano(samples):
    return lhcml.read(samples / "nano_dy.root", **NANO)


@pytest.mark.parametrize("name", ["nano_dy.root", "nano_dy_rntuple.root", "nano_dy.parquet"])
def test_nanoaod_s_collections_keep_their_order_fields_and_types(samples, name):
    events, truth = (
        lhcml.read(samples / name, **NANO),
        uproot.open(samples / "nano_dy.root")["Events"],
    )
    for collection in NANO["collections"]:
        branches = truth.arrays(filter_name=f"{collection}_*")
        assert len(events[collection].fields) == len(branches.fields)
        for branch in branches.fields:
            field = branch.partition("_")[2]
            ours = events[collection][
                f"{field}_raw" if branch in ("SV_x", "SV_y", "SV_z") else field
            ]
            widened = str(branches[branch].type).replace("32", "64")
            assert str(ours.type) == (
                widened if field in record.KINEMATICS else str(branches[branch].type)
            )
            assert ours.tolist() == branches[branch].tolist()
    sv = vector.zip({x: truth[f"SV_{x}"].array() for x in record.KINEMATICS})
    assert ak.all(ak.isclose(events.SV.px, sv.px, rtol=1e-4))
    assert ak.all(
        ak.isclose(events.SV.deltaR(events.SV[:, ::-1]), sv.deltaR(sv[:, ::-1]), rtol=1e-4)
    )
    assert events.GenMET.ndim == events.PV.ndim == 1


def test_chunks_have_the_same_collections(samples, nano):
    assert_same(lhcml.concatenate(lhcml.iterate(samples / "nano_dy.root", step=25, **NANO)), nano)


def test_nanoaod_is_written_with_its_own_names_and_types(samples, nano, tmp_path):
    lhcml.write(nano, tmp_path / "a.root")
    original = uproot.open(samples / "nano_dy.root")["Events"].typenames()
    written = uproot.open(tmp_path / "a.root")["Events"].typenames()
    counters = {name for name in written if name[0] == "n"}
    assert counters <= original.keys()
    assert written.keys() >= {x for x in original if x.startswith(("SV_", "Tau_", "Jet_", "PV_"))}
    assert {x for x in written.keys() - counters if written[x] != original.get(x)} == {"Jet_btag"}
    assert_same(lhcml.read(tmp_path / "a.root", **NANO), nano)


def test_float32_is_written_only_where_it_loses_nothing(tree, tmp_path):
    events = lhcml.read(tree({k: ak.values_astype(x, np.float32) for k, x in JETS.items()}))
    shifted, path = ak.with_field(events, events.jets.pt + 0.1, ("jets", "pt")), tmp_path / "a.root"

    def types(written):
        lhcml.write(written, path)
        return [uproot.open(path)["Events"][x].typename for x in ("Jet_pt", "Jet_eta")]

    assert types(shifted) == ["double[]", "float[]"]
    assert lhcml.read(path).jets.pt.tolist() == shifted.jets.pt.tolist()
    assert types(record.with_attrs(shifted, provenance={"seed": 0})) == ["float[]", "float[]"]
    with pytest.warns(UserWarning, match="jets.pt is rounded"):
        types([events, shifted])


def test_physlite(samples):
    path = samples / "PHYSLITE_example.root"
    events = lhcml.read(
        path, collections=["TruthMuons", "AnalysisLargeRJets"], extra="AnalysisJetsAuxDyn.*"
    )
    counts = [ak.count(events[x].pt) for x in ("jets", "electrons", "muons", "photons")]
    assert (len(events), counts, "met" in events.fields) == (100, [881, 134, 5, 292], False)
    assert ak.sum(events.jets.pt) == pytest.approx(37_933.25)
    assert ak.sum(events.weight) == pytest.approx(1.24537e9, rel=1e-5)
    truth = uproot.open(path)["CollectionTree"]
    assert ak.all(ak.isclose(events.TruthMuons.px * 1e3, truth["TruthMuonsAuxDyn.px"].array()))
    fat = truth["AnalysisLargeRJetsAuxDyn.m"].array()
    assert ak.all(ak.isclose(events.AnalysisLargeRJets.mass * 1e3, fat))
    assert ak.sum(events.jets.NumTrkPt500) == ak.sum(
        truth["AnalysisJetsAuxDyn.NumTrkPt500"].array()
    )
    with pytest.raises(ValueError, match="GhostTrack holds whole objects"):
        lhcml.read(path, extra="AnalysisJetsAuxDyn.GhostTrack")


def test_delphes_s_lists_of_one_are_records(tree):
    branches = {f"GenJet.{x}": [[30.0, 40.0], []] for x in ("PT", "Eta", "Phi", "Mass", "T")}
    branches |= {"GenJet_size": [2, 0], "ScalarHT.HT": [[7.0], [8.0]]}
    branches |= {"GenMissingET.MET": [[9.0], [4.0]], "GenMissingET.Phi": [[0.0], [0.0]]}
    events = lhcml.read(tree(branches), collections=["GenJet", "GenMissingET", "ScalarHT"])
    assert events.GenJet.fields == ["pt", "eta", "phi", "mass", "T"]
    assert (events.GenMissingET.px.tolist(), events.ScalarHT.HT.tolist()) == ([9, 4], [7, 8])


def test_nosys_names_in_mev(tree):
    taus = {"tau_pt_NOSYS": [[3e4], []], "tau_eta": [[0.0], []], "tau_phi": [[1.0], []]}
    taus |= {"tau_e_NOSYS": [[5e4], []], "tau_select_NOSYS": [[True], []], "tau_m2": [[4], []]}
    with pytest.raises(ValueError, match="unit='MeV'"):
        lhcml.read(tree(taus), collections="tau")
    (tau,) = lhcml.read(tree(taus), collections="tau", unit="MeV").tau[0].tolist()
    assert tau == {"pt": 30, "eta": 0, "phi": 1, "mass": 40, "select": True, "m2": 4}


def test_further_collections_in_slots(tree):
    slots = {f"fat{k}_{x}": [1.5, 0.5] for k in (1, 2) for x in ("pt", "eta", "phi", "d2")}
    slots |= {"fat1_pt": [300.0, 250.0], "fat2_pt": [400.0, -999.0], "nTau": [1, 0]}
    slots |= {f"Tau_{x}": np.full((2, 3), 2.0 + (x == "pt")) for x in ("pt", "eta", "phi")}
    events = lhcml.read(tree(JETS | slots), collections=["fat", "Tau"])
    assert (events.fat.pt.tolist(), events.fat.d2[0].tolist()) == ([[300, 400], [250]], [1.5, 1.5])
    assert events.Tau.pt.tolist() == [[3], []]


def test_objects_without_eta(tree):
    path = tree({"jet_pt": [[3.0, 4.0], []], "jet_phi": [[0.0, 0.0], []]})
    with pytest.raises(ValueError, match=r"Pass branches=\{'jets.eta': \[\]\}"):
        lhcml.read(path)
    assert lhcml.read(path, branches={"jets.eta": []}).jets.px.tolist() == [[4, 3], []]


def test_a_standard_collection_gets_its_fields(tree):
    path = tree(JETS | {"Jet_area": [[1.0, 2.0], []], "Jet_E": [[9.0, 9.0], []]})
    for options in ({"collections": "Jet"}, {"extra": "*"}):
        events = lhcml.read(path, **options)
        assert events.fields == ["jets", "weight"]
        assert events.jets.fields == ["pt", "eta", "phi", "mass", "area"]
    assert lhcml.read(path, extra="Jet_E").jets.E_raw.tolist() == [[9, 9], []]


def test_an_unknown_collection_is_named_beside_those_there_are(tree, tmp_path):
    path = tree(JETS | {"PV_x": [0.0, 1.0], "PV_y": [0.0, 1.0]})
    with pytest.raises(ValueError, match=r"no collection 'Tau'; it has Jet, PV$"):
        lhcml.read(path, collections=["Tau"])
    lhcml.write(lhcml.read(path, collections="PV"), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=r"no collection 'Tau'; it has jets, PV$"):
        lhcml.read(tmp_path / "a.parquet", collections=["PV", "Tau"])


def test_text_and_nested_fields_come_when_they_are_named(tmp_path):
    odd = {"Tau_name": [["a"], []], "Tau_hits": [[[1, 2]], []]}
    with uproot.recreate(tmp_path / "t.root") as file:
        file.mkrntuple("t", ak.Array(JETS | odd | {"Tau_pt": [[5.0], []]}))
    assert lhcml.read(tmp_path / "t.root", collections="Tau").Tau.fields == ["pt"]
    for name, values in odd.items():
        events = lhcml.read(tmp_path / "t.root", collections="Tau", extra=name)
        with pytest.raises(ValueError, match=rf"'Tau\.{name[4:]}'.*write \.parquet"):
            lhcml.write(events, tmp_path / "a.root")
        lhcml.write(events, tmp_path / "a.parquet")
        assert lhcml.read(tmp_path / "a.parquet").Tau[name[4:]].tolist() == values


@pytest.mark.parametrize(("name", "options"), LOSSLESS)
@given(
    size=st.integers(0, 9),
    single=st.booleans(),
    alone=st.booleans(),
    kinematics=st.sets(st.sampled_from(record.KINEMATICS)),
    types=st.dictionaries(
        st.sampled_from(["x", "rho", "tau", "E", "tau21", "n_hits", "weight", "count"]),
        st.sampled_from(["bool", "uint8", "int16", "int64", "float32", "float64"]),
        min_size=1,
    ),
)
def test_a_made_up_collection_reads_back_whole(
    tmp_path_factory, name, options, size, single, alone, kinematics, types
):
    random, path = np.random.default_rng(size), tmp_path_factory.mktemp("files") / name
    counts = np.ones(9, int) if single else random.integers(0, 4, 9)
    types = {x: "float64" for x in record.KINEMATICS if x in kinematics} | types
    columns = {x: random.uniform(0, 3, counts.sum()).astype(kind) for x, kind in types.items()}
    events = any_final_state(9)
    events["Gizmo"] = (
        record.single(columns) if single else record.collection(columns, counts, False)
    )
    events = events[["Gizmo", "weight"] if alone else events.fields][:size]
    lhcml.write([events[:2], events[2:]], path, **options)
    assert_same(lhcml.read(path), events)
    if name == "a.root":
        ours = {x for x in uproot.open(path)["Events"].keys() if "Gizmo" in x}  # noqa: SIM118
        assert ours == {f"Gizmo_{x}" for x in types} | (set() if single else {"nGizmo"})


@pytest.mark.parametrize(("name", "options"), LOSSLESS)
def test_momenta_in_other_coordinates_keep_their_behaviours(three_jets, tmp_path, name, options):
    events = three_jets[:9]
    columns = {x: getattr(events.jets, x) for x in ("px", "py", "pz", "E")}
    events["Fat"], events["Z"] = vector.zip(columns | {"n": 3}), ak.sum(events.muons, axis=1)
    lhcml.write(events, tmp_path / name, **options)
    back = lhcml.read(tmp_path / name)
    assert back.Fat.fields == [*record.KINEMATICS, "n"]
    assert ak.all(ak.isclose(back.Fat.px, columns["px"]))
    assert ak.all(ak.isclose(back.Z.mass, events.Z.mass))


@pytest.mark.parametrize(("field", "rntuple"), [("m [GeV]", False), ("a.b", True)])
def test_a_name_that_root_cannot_read_is_refused(tmp_path, field, rntuple):
    with pytest.raises(ValueError, match="rename"):
        lhcml.write(ak.Array({field: [1.0]}), tmp_path / "a.root", rntuple=rntuple)


def test_parquet_keeps_records_that_are_no_collection(tmp_path):
    events = any_final_state(20)
    events["first"] = ak.firsts(ak.without_parameters(events.jets))
    events["mixed"] = ak.zip({"a": events.weight, "b": events.jets.pt}, depth_limit=1)
    lhcml.write(events, tmp_path / "a.parquet")
    assert lhcml.read(tmp_path / "a.parquet").tolist() == events.tolist()


@pytest.mark.parametrize("name", ["a.csv", "a.npy"])
def test_a_format_without_room_for_a_collection_refuses_it(three_jets, tmp_path, name):
    events = any_final_state(9) if name == "a.csv" else three_jets[:9]
    with pytest.raises(ValueError, match="no place for FatJet"):
        lhcml.write(ak.with_field(events, events.jets, "FatJet"), tmp_path / name)


def test_chunks_of_other_types_are_not_cut_down(tmp_path):
    chunks = [ak.with_field(any_final_state(3), x, "score") for x in (1, 0.5)]
    with pytest.raises(ValueError, match="score is int64 in the first chunk and float64"):
        lhcml.write(chunks, tmp_path / "a.root")


def test_selections_carry_collections_along(nano):
    nano = ak.with_field(nano, np.arange(len(nano)), "row")
    for selected in (lhcml.select_zjets(nano), lhcml.select_lepton_jets(nano, jets=1, btags=0)):
        assert len(selected)
        assert_same(selected[NANO["collections"]], nano[selected.row][NANO["collections"]])
    with pytest.raises(ValueError, match=r"only part 1 has PV\.z"):
        lhcml.concatenate([nano, ak.without_field(nano, ("PV", "z"))])


def test_the_z_frame_boosts_whatever_has_a_direction(three_jets):
    events = three_jets[:50]
    jets, z = events.jets[:, ::-1], events.muons[:, 0] + events.muons[:, 1]
    columns = {x: jets[x] for x in record.KINEMATICS} | {"x": jets.pt}
    events["Fat"] = record.collection(columns, sort=False)
    events["Track"] = record.collection({x: jets[x] for x in ("pt", "eta", "phi")}, sort=False)
    events["Lead"], events["Z"] = events.jets[:, 0], z
    events["GenMET"] = record.missing_momentum(z.pt, z.phi)
    events["PV"] = record.single({"z": z.pt})
    boosted = lhcml.to_z_frame(events)
    massless = vector.zip({"pt": jets.pt, "eta": jets.eta, "phi": jets.phi, "mass": 0 * jets.pt})
    for name, lab in (("Fat", jets), ("Track", massless), ("Lead", events.jets[:, 0])):
        assert ak.all(ak.isclose(boosted[name].pz, lab.boostCM_of_p4(z).pz))
        assert boosted[name].type == events[name].type
    assert boosted.Fat.x_raw.tolist() == jets.pt.tolist()
    assert ak.max(boosted.Z.p) < 1e-6
    assert ("GenMET" in boosted.fields, boosted.PV.tolist()) == (False, events.PV.tolist())


def test_copies_among_further_objects_and_among_features(random):
    tracks = record.collection({"pt": random.random(40)}, np.full(40, 1))
    features = {name: random.random(40) for name in "abc"}
    for fields, copies in (({"Track": tracks}, 5), (features, 5), ({"n": np.arange(40) % 3}, 0)):
        events = record.make_events(fields)
        assert identity.copies(ak.concatenate([events, events[:5]])) == copies
    tables = [record.make_events({"a": random.random(9)}) for _ in range(2)]
    assert identity.fingerprint(tables[0]) != identity.fingerprint(tables[1])


def test_a_format_names_the_fields_that_it_drops(tmp_path):
    events = ak.with_field(any_final_state(20), 1.5, "density")
    events["jets", "area"] = 0.5
    with pytest.warns(UserWarning, match=r"drops density, jets\.area;"):
        lhcml.write(events, tmp_path / "a.csv")
