"""Flat tables in CSV and Parquet, which are read by their names as ROOT trees are."""

import gzip

import awkward as ak
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, write_trees, yield_of
from hypothesis import given
from hypothesis import strategies as st

import lhcml
from lhcml.events import record

DIMUONS = """Run,mu1_pt,mu1_eta,mu1_phi,mu1_q,mu1_iso,mu2_pt,mu2_eta,mu2_phi,mu2_q,mu2_iso,weight
7,20.5,0.5,1.5,1,0.25,30.5,-0.5,-1.5,-1,0.75,2.5
8,40.5,0.5,1.5,-1,0.5,,,,,,-1
"""
FEATURES = {"lepton_pt": [1.5, 2.5], "met": [3.5, 4.5], "n_jets": [1, 2], "kind": ["a", "b"]}
SAVED = {
    "plain": str,
    "crlf and bom": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", ", "),
    "title and empty rows": lambda text: "Dimuons,of 2011\n\n" + text + "," * 11 + "\n \n",
    "index": lambda text: "," + text.replace("\n7", "\n0,7").replace("\n8", "\n1,8"),
}


@pytest.fixture(params=["csv", "csv.gz", "parquet", "root"])
def table(request, tmp_path):
    def write(columns):
        path, frame = tmp_path / f"table.{request.param}", pd.DataFrame(columns)
        if request.param == "root":
            return write_trees(path, t=columns)
        frame.to_parquet(path) if request.param == "parquet" else frame.to_csv(path, index=False)
        return path

    return write


@pytest.fixture
def read(tmp_path):
    def from_text(text, **options):
        (tmp_path / "a.csv").write_bytes(text.encode())
        return lhcml.read(tmp_path / "a.csv", **options)

    return from_text


def test_a_table_of_features(table):
    path = table(FEATURES | {"weight": [2.0, -1.0]})
    for events in (lhcml.read(path), lhcml.concatenate(lhcml.iterate(path, step=1))):
        assert events[1].tolist() == {
            "lepton_pt": 2.5,
            "met_raw": 4.5,
            "n_jets": 2,
            "kind": "b",
            "weight": -1,
        }
        assert (str(events.n_jets.type), events.attrs["sum_of_weights"]) == ("2 * int64", 1)


def test_every_kind_of_table_is_asked_the_same_questions(table):
    jets = {"jet1_pt": [3e4, 4e4], "jet1_eta": [0.0, 1.0], "jet1_phi": [1.0, 2.0]}
    path = table(jets | {"jet1_m": [0.0, 0.0], "total_weight": [2.0, 3.0], "ht": [1.0, 2.0]})
    with pytest.raises(ValueError, match=r"branches=\{'weight': 'total_weight'\}, unit='MeV'"):
        lhcml.read(path)
    events = lhcml.read(path, branches={"weight": "total_weight"}, unit="MeV", extra="ht")
    assert (events.jets.pt.tolist(), events.weight.tolist()) == ([[30], [40]], [2, 3])
    assert events.ht.tolist() == [1, 2]


def test_text_is_neither_a_weight_nor_a_momentum(table):
    with pytest.raises(ValueError, match="weight holds text"):
        lhcml.read(table(FEATURES | {"weight": ["heavy", "light"]}))
    with pytest.raises(ValueError, match="mu_phi holds string, not numbers"):
        lhcml.read(table({"mu_pt": [1.0, 2.0], "mu_eta": [0.0, 0.0], "mu_phi": ["up", "down"]}))


@pytest.mark.parametrize("how", SAVED)
def test_tables_as_people_save_them(read, how):
    events = read(SAVED[how](DIMUONS), extra="*")
    assert events.muons[["pt", "charge", "iso"]].tolist() == [
        [{"pt": 30.5, "charge": -1, "iso": 0.75}, {"pt": 20.5, "charge": 1, "iso": 0.25}],
        [{"pt": 40.5, "charge": -1, "iso": 0.5}],
    ]
    assert (events.weight.tolist(), events.Run.tolist()) == ([2.5, -1], [7, 8])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DIMUONS.replace("40.5", "4O.5"), "mu1_pt holds numbers, but '4O.5' in data row 2"),
        (DIMUONS.replace("mu2_iso", "Run"), "line 1: two columns are called 'Run'"),
        (DIMUONS[:-5], "Expected 12 columns"),
        (DIMUONS.replace("1.5,-1,0.5", "1.5,,0.5"), "mu1_q is empty"),
        (DIMUONS.partition("\n")[2], "needs a header"),
        ("a\tb\n1,234\t5\n", "'1,234' may have a decimal comma or mark thousands"),
        ("a,b\nGeV,rad\n1,2\n3,4\n", "a holds numbers, but 'GeV' in data row 1"),
    ],
    ids=range(7),
)
def test_a_bad_table_names_the_cause(read, text, message):
    with pytest.raises(ValueError, match=f"a.csv: .*{message}"):
        read(text)


def test_numbers_that_are_read_as_text_are_named(read):
    with pytest.warns(UserWarning, match=r"b is read as text: '\(2.5\)'"):
        assert read("a,b\n1.5,(2.5)\n2.5,(3.5)\n").b.tolist() == ["(2.5)", "(3.5)"]


def test_a_column_s_type_fits_the_whole_file(tmp_path):
    rows = f"1,{'x' * 1000}\n" * 5000  # more than one block
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(f"a,b\n{rows}0.5,y\n".encode(), 1))
    chunks = list(lhcml.iterate(tmp_path / "a.csv.gz", step=3000))
    assert {str(chunk.a.type.content) for chunk in chunks} == {"float64"}
    assert sum(ak.sum(chunk.a) for chunk in chunks) == 5000.5


def test_parquet_s_nulls_and_categories(tmp_path):
    columns = {"a": [1.5, None], "kind": pd.Categorical(["x", None]), "n": pd.array([None, 2])}
    pd.DataFrame(columns).to_parquet(tmp_path / "a.parquet")
    events = lhcml.read(tmp_path / "a.parquet")
    assert str(events.type) == "2 * {a: float64, kind: string, n: float64, weight: float64}"
    np.testing.assert_equal(events[["a", "kind"]][1].tolist(), {"a": np.nan, "kind": ""})


def test_cms_s_dimuon_table(samples):
    path = samples / "Zmumu_Run2011A.csv"
    with pytest.raises(ValueError, match=r"Pass branches=\{'muons': \['1', '2'\]\}"):
        lhcml.read(path)
    events, truth = (
        lhcml.read(path, branches={"muons": ["1", "2"]}, extra="iso*"),
        pd.read_csv(path),
    )
    assert (len(events), ak.sum(events.muons.pt)) == (10_583, pytest.approx(815_026.85))
    leading = np.where(truth.pt1 >= truth.pt2, truth.iso1, truth.iso2)
    np.testing.assert_allclose(events.muons.iso[:, 0], leading)
    assert lhcml.read(path, branches={"muons": []}).fields == [*truth.columns, "weight"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.root"])
@given(words=st.lists(st.text('a0é ,;."\n', max_size=4), min_size=1, max_size=6))
def test_features_read_back_whole(tmp_path_factory, name, words):
    random, path = np.random.default_rng(len(words)), tmp_path_factory.mktemp("tables") / name
    kinds = ("bool", "uint8", "int64", "float32", "float64")
    columns = {f"x_{kind}": random.uniform(0, 9, len(words)).astype(kind) for kind in kinds}
    columns |= {"jet_pt": columns["x_float64"], "weight": random.normal(size=len(words))}
    events = record.make_events(columns | {"word": ak.Array(words)})
    lhcml.write([events[:2], events[2:]], path)
    assert_same(lhcml.read(path), events)


def test_a_table_keeps_its_sums_beside_it(table, tmp_path):
    lhcml.write(lhcml.read(table(FEATURES))[:1], tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a.csv").kind.tolist() == ["a"]
    assert yield_of(lhcml.read(tmp_path / "a.csv")) == 500
    (tmp_path / "a.csv.lhcml").unlink()
    with pytest.raises(ValueError, match=r"a\.csv\.lhcml, .* is missing"):
        yield_of(lhcml.read(tmp_path / "a.csv"))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"note": ["fine", "=1+1"]}, r"'=1\+1', in the field 'note', would not stay text"),
        ({"@sum": [1, 2]}, "would not stay text"),
        ({"scales": [[1.0], []]}, "'scales', of type var \\* float64, fits in no cell"),
    ],
)
def test_what_is_no_safe_cell_is_refused(tmp_path, columns, message):
    with pytest.raises(ValueError, match=message):
        lhcml.write(ak.Array(columns), tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())
