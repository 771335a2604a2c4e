"""Our own files: round trips, atomic writes, lists and chunks."""

import json
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import any_final_state, assert_same
from hypothesis import given
from hypothesis import strategies as st

import lhcml

STORED = Path(__file__).parent / "stored"
LOSSLESS = [("events.root", {}), ("EVENTS.ROOT", {"rntuple": True}), ("events.parquet", {})]


def with_extras(events):
    events = ak.with_field(events, events.jets.pt > 50, ("jets", "tight"))
    events = ak.with_field(events, events.met.pt / 2, ("met", "significance"))
    events["weight"] = np.resize([0.5, -2.0, 0.0], len(events))
    events["run"] = np.arange(len(events), dtype=np.uint32)
    events["scales"] = events.jets.eta * 2
    return events


@pytest.mark.parametrize(("name", "options"), LOSSLESS)
@given(size=st.integers(0, 30), seed=st.integers(0, 99))
def test_read_returns_what_was_written(tmp_path_factory, name, options, size, seed):
    path, events = (
        tmp_path_factory.mktemp("files") / name,
        with_extras(any_final_state(30, seed))[:size],
    )
    events.attrs["provenance"] = {"seed": seed}
    lhcml.write(events, path, **options)
    back = lhcml.read(path)
    assert_same(back, events)
    assert back.attrs["provenance"] == {"seed": seed}


def test_root_files_are_ttrees_with_nanoaod_names(mixed, tmp_path):
    lhcml.write(mixed, tmp_path / "z.root")
    with uproot.open(tmp_path / "z.root") as file:
        assert file.classnames(cycle=False)["Events"] == "TTree"
        kinematics = [
            f"{name}_{field}" for name in ("Muon", "Jet") for field in ("pt", "eta", "phi", "mass")
        ]
        assert set(file["Events"].keys()) == {
            "nMuon",
            "nJet",
            "Muon_charge",
            "genWeight",
            "run",
            "luminosityBlock",
            "event",
            *kinematics,
        }
        assert file["Events"]["nJet"].array().tolist() == ak.num(mixed.jets).tolist()
        assert json.loads(file["lhcml"])["lhcml"] == lhcml.__version__


@pytest.mark.parametrize("name", ["events_v1.root", "events_v1.parquet"])
def test_format_1_files_still_open(name):
    assert_same(
        lhcml.read(STORED / name)[:20][["muons", "jets"]],
        lhcml.datasets.zjets(1)[:20][["muons", "jets"]],
    )


def test_npy_layout(three_jets, tmp_path):
    events, path = three_jets[:100], tmp_path / "z.npy"
    lhcml.write([events[:30], events[30:]], path)
    table = np.load(path)
    np.testing.assert_allclose(
        table[:, 8:12],
        np.transpose([getattr(events.jets[:, 0], x) for x in ("E", "px", "py", "pz")]),
    )
    np.save(path, table[:, [*range(8), *range(16, 20), *range(8, 16)]])  # jets may be unsorted
    back = lhcml.read(path)
    assert ak.almost_equal(back.jets, events.jets, atol=1e-4)
    np.testing.assert_allclose(back.muons.eta, events.muons.eta)


def test_npy_refuses_what_it_cannot_hold(mixed, tmp_path):
    path = tmp_path / "z.npy"
    with pytest.raises(ValueError, match=r"one jet multiplicity.*\[0, 1, 2, 3\]"):
        lhcml.write(mixed, path)
    with pytest.raises(ValueError, match="weights differ"):
        lhcml.write(ak.with_field(mixed[:10], np.arange(10.0), "weight"), path)
    assert not list(tmp_path.iterdir())
    np.save(path, np.array([{"a": 1}]), allow_pickle=True)
    with pytest.raises(ValueError, match=r"z\.npy"):
        lhcml.read(path)


@pytest.mark.parametrize("name", ["z.root", "z.parquet", "z.npy", "z.csv"])
def test_a_failed_write_leaves_the_old_file(three_jets, tmp_path, name):
    def failing():
        yield any_final_state(10) if name == "z.csv" else three_jets[:10]
        raise OSError("No space left on device")

    (tmp_path / name).write_text("old")
    with pytest.raises(OSError, match="No space"):
        lhcml.write(failing(), tmp_path / name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "old")]


@pytest.mark.parametrize("name", ["z.root", "z.parquet", "z.npy"])
@pytest.mark.parametrize("damage", ["empty", "truncated", "other format"])
def test_a_bad_file_in_a_list_is_named(three_jets, tmp_path, name, damage):
    good, bad = tmp_path / name, tmp_path / f"bad_{name}"
    lhcml.write(three_jets[:500], good)
    content = good.read_bytes()
    bad.write_bytes(
        {"empty": b"", "truncated": content[: len(content) // 2], "other format": b"text\n" * 99}[
            damage
        ]
    )
    with pytest.raises(ValueError, match=f"cannot read .*bad_{name}: "):
        lhcml.read([good, bad])


def test_paths(mixed, tmp_path):
    for k in range(3):
        lhcml.write(
            mixed[10 * k : 10 * k + 10],
            tmp_path / f"part[{k}].root" if k == 2 else tmp_path / f"part{k}.root",
        )
    assert_same(lhcml.read(tmp_path / "part*.root"), mixed[:30])
    assert len(lhcml.read(str(tmp_path / "part[2].root"))) == 10
    lhcml.write(mixed[:5][["muons", "weight"]], tmp_path / "bare.root")
    with pytest.raises(ValueError, match=r"only .*part0.root has jets.eta"):
        lhcml.read([tmp_path / "part0.root", tmp_path / "bare.root"])
    with pytest.raises(FileNotFoundError, match="no file"):
        lhcml.read(tmp_path / "none*.root")
    with pytest.raises(FileNotFoundError, match=r"folder .*missing does not exist"):
        lhcml.write(mixed, tmp_path / "missing" / "z.root")
    with pytest.raises(ValueError, match="must end in"):
        lhcml.write(mixed, tmp_path / "z.lhe")


@pytest.mark.parametrize(("name", "options"), LOSSLESS)
def test_a_skim_in_chunks_equals_one_in_memory(mixed, tmp_path, name, options):
    source, skim = tmp_path / name, tmp_path / f"skim_{name}"
    lhcml.write(ak.Array(mixed.layout), source, **options)
    lhcml.write(lhcml.iterate(source, step=1700, select=lhcml.select_zjets), skim, **options)
    expected = lhcml.select_zjets(lhcml.read(source))
    for events in (lhcml.read(skim), lhcml.concatenate(lhcml.iterate(skim, step=1000))):
        assert_same(events, expected)
        np.testing.assert_allclose(lhcml.cutflow(events), lhcml.cutflow(expected))
        assert events.attrs["sum_of_weights"] == pytest.approx(ak.sum(mixed.weight))
