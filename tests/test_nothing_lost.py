"""No input is replaced, no event is read twice, and no damaged file gives numbers."""

import shutil
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import any_final_state, assert_same, nanoaod, write_trees, yield_of

import lhcml
from lhcml import cli
from lhcml.training.stepper import Stepper


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(monkeypatch):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["lhcml", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code

    return run


def test_a_result_replaces_only_its_own_kind(model, mixed, resonances, command):
    lhcml.write(mixed[:60], "h_0.root")
    lhcml.write(mixed[60:120], "h_1.root")
    comparison, before = (
        lhcml.compare(mixed[:60], mixed[60:120], only="m_ll"),
        Path("h_0.root").read_bytes(),
    )
    writers = {
        "m.bin": model.save,
        "c.bin": lhcml.classifier("logistic").fit(resonances[:300]).save,
        "h.root": comparison.write,
        "s.gz": lhcml.studies.load(Path(__file__).parent / "stored" / "study_v1.json.gz").save,
    }
    for name, write in writers.items():
        with pytest.raises(FileExistsError, match="would be lost"):
            write("h_0.root")
        write(name)
        write(name)
    assert "would be lost" in command("compare h_0*.root h_1.root --histograms h_0.root")
    assert Path("h_0.root").read_bytes() == before


def test_an_interrupted_training_leaves_the_old_model(model, mixed, command, monkeypatch):
    lhcml.write(mixed[::20], "z.parquet")
    model.save("model.safetensors")
    before, step = Path("model.safetensors").read_bytes(), Stepper.step

    def interrupted(self):
        if self.optimiser.steps > 3:
            raise KeyboardInterrupt
        step(self)

    monkeypatch.setattr(Stepper, "step", interrupted)
    assert command("train z.parquet --steps 99 -o model.safetensors") == 130
    assert Path("model.safetensors").read_bytes() == before
    assert lhcml.load("model.interrupted.safetensors").history.step[-1] < 9


def test_a_series_of_files_replaces_the_whole_last_one(model, mixed):
    for files in (4, 2):
        lhcml.sample_to_files(model, 41, "z.root", files=files, workers=1)
    paths = sorted(map(str, Path().iterdir()))
    assert paths == ["z_000.root", "z_001.root"]
    numbers = uproot.concatenate(dict.fromkeys(paths, "Events"), ["event"])["event"]
    assert numbers.tolist() == list(range(1, 42))
    assert yield_of(lhcml.read(paths), like=model) == pytest.approx(ak.sum(mixed.weight))
    for own in (mixed[:5], model.sample(5), lhcml.read("z_000.root")[:5]):
        lhcml.write(own, "z_500.root")
        with pytest.raises(FileExistsError, match=r"z_500\.root .* was not written as one"):
            lhcml.sample_to_files(model, 41, "z.root", files=2, workers=1)
        assert len(lhcml.read("z_500.root")) == 5


def test_each_file_is_read_once():
    lhcml.write(any_final_state(10), "a.root")
    Path("link.root").symlink_to("a.root")
    assert len(lhcml.read(["a.root", "./a.root", "*.root"])) == 10
    shutil.copy("a.root", "copy.root")
    with pytest.warns(UserWarning, match="copy.root is a copy of a.root"):
        assert len(lhcml.read("*.root")) == 10


@pytest.mark.parametrize("ours", [True, False])
def test_a_skim_that_matches_its_own_glob_stays_the_same(mixed, ours):
    for k in (0, 1):
        events = ak.Array(mixed[k::40].layout)
        lhcml.write(events, f"{k}.root") if ours else write_trees(
            f"{k}.root", Events=nanoaod(events)
        )
    lhcml.write(lhcml.iterate("*.root", select=lhcml.select_zjets), "skim.root")
    first = lhcml.read("skim.root")
    with pytest.warns(UserWarning, match="skim.root was made from 0.root, and is left out"):
        lhcml.write(lhcml.iterate("*.root", select=lhcml.select_zjets), "skim.root")
    assert_same(lhcml.read("skim.root"), first)
    for paths in (["0.root", "1.root", "skim.root"], "[1s]*.root"):
        with pytest.raises(ValueError, match="events would come twice"):
            lhcml.read(paths)
    with pytest.raises(ValueError, match="would replace one of their inputs"):
        lhcml.write(lhcml.select_zjets(lhcml.read("[01].root")), "1.root")


@pytest.mark.parametrize(
    "name", ["z.root", "n.root", "z.parquet", "z.npy", "z.csv", "m.safetensors"]
)
def test_a_zeroed_block_is_always_noticed(model, three_jets, name):
    if name[0] == "m":
        model.save(name)
    else:
        events = any_final_state(200) if name == "z.csv" else three_jets[:200]
        lhcml.write(events, name, rntuple=name[0] == "n")
    content = Path(name).read_bytes()
    for start in np.linspace(0, len(content) - 600, 14).astype(int):
        damaged = bytearray(content)
        damaged[start : start + 512] = bytes(512)
        if damaged != content:
            Path(name).write_bytes(damaged)
            with pytest.raises(ValueError, match=name):
                (lhcml.load if name[0] == "m" else lhcml.read)(name)


def test_a_file_that_root_has_added_to_still_opens(mixed):
    lhcml.write(mixed[:20], "z.root")
    with uproot.update("z.root") as file:
        file["remark"] = "mine"
    assert len(lhcml.read("z.root")) == 20


def test_triggers_that_a_file_lacks_never_fired():
    for k, triggers in enumerate([["HLT_A"], ["HLT_A", "HLT_B"]]):
        fired = {name: [True, True] for name in triggers} | {"Flag_" + triggers[-1]: [True, True]}
        write_trees(f"{k}.root.1", Events=nanoaod(any_final_state(2, k)) | fired)
    for extra in ("HLT_*", "HLT_B"):
        for events in (
            lhcml.read("*.root.1", extra=extra),
            lhcml.concatenate(lhcml.iterate("*.1", extra=extra)),
        ):
            assert events.HLT_B.tolist() == [False, False, True, True]
    with pytest.raises(ValueError, match="no branch 'HLT_C'"):
        lhcml.read("*.root.1", extra="HLT_C")
    with pytest.raises(ValueError, match=r"only 0.root.1 has Flag_HLT_A"):
        lhcml.read("*.root.1", extra="Flag_*")


@pytest.mark.parametrize("columns", [("px", "py", "pz", "E"), ("pt", "eta", "phi", "mass")])
def test_npy_columns_in_another_order_are_refused(three_jets, columns):
    particles = [three_jets[name][:50, k] for name in ("muons", "jets") for k in (0, 1)]
    np.save("z.npy", np.transpose([getattr(x, name) for x in particles for name in columns]))
    with pytest.raises(ValueError, match="must be E, px, py, pz"):
        lhcml.read("z.npy")
