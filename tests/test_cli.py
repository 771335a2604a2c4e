import subprocess
import sys

import awkward as ak
import pytest
from typer.testing import CliRunner

import lhcml
from lhcml import cli

pytestmark = pytest.mark.usefixtures("rough_estimates")


def run(*words):
    result = CliRunner().invoke(cli.app, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_from_simulation_to_comparison(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(
        "simulate",
        "zjets",
        "--jets",
        0,
        "--jets",
        1,
        "--events",
        200,
        "--events",
        100,
        "-o",
        "true.parquet",
    )
    assert "Cuts:" in run("train", "true.parquet", "--steps", 5, "-o", "model.safetensors")
    run(
        "sample",
        "model.safetensors",
        "--events",
        400,
        "--seed",
        7,
        "--jets",
        0,
        "--output",
        "z.root",
    )
    generated = lhcml.read("z.root")
    assert ak.array_equal(
        generated,
        lhcml.load("model.safetensors").sample(400, seed=7, jets=0),
        same_content_types=False,
    )
    assert generated.attrs["provenance"]["seed"] == 7
    assert "χ²/bin m_ll" in run(
        "compare",
        "true.parquet",
        "z.root",
        "--jets",
        0,
        "--plots",
        "plots",
        "--histograms",
        "h.root",
    )
    assert (tmp_path / "plots" / "m_ll.png").exists()
    assert (tmp_path / "h.root").exists()


def test_whole_events_from_a_vae_into_several_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("train", "stop", "--model", "beta-vae", "--steps", 2, "-o", "vae.safetensors")
    run("sample", "vae.safetensors", "--events", 101, "--files", 2, "-o", "stop.csv")
    assert [len(lhcml.read(f"stop_00{k}.csv")) for k in (0, 1)] == [51, 50]
    assert not list(tmp_path.glob("*.checkpoints"))


def test_a_study_on_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lhcml.write(lhcml.datasets.zjets(3)[:300], "z.parquet")
    options = ["--scale", 200, "--seeds", 1, "--preset", "thesis", "--workers", 1]
    output = run("study", "orderings", "--events", "z.parquet", *options, "-o", "study.json.gz")
    assert "on one seed" in output
    assert len(lhcml.studies.load("study.json.gz").results) == len(
        list(tmp_path.glob("studies/v1/*"))
    )


def test_sampling_the_pretrained_model(tmp_path):
    run("sample", "zjets", "--events", 50, "--output", tmp_path / "z.root")
    assert len(lhcml.read(tmp_path / "z.root")) == 50


def test_notebooks_are_copied_but_never_overwritten(tmp_path):
    run("notebooks", tmp_path)
    edited = next(tmp_path.glob("01*.ipynb"))
    edited.write_text("mine")
    run("notebooks", tmp_path)
    assert edited.read_text() == "mine"


def test_lab_binds_to_localhost_and_leaves_the_token_on(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr("os.execv", lambda _, words: calls.append(words))
    run("lab", tmp_path, "--no-browser")
    assert "--ip=127.0.0.1" in calls[0]
    assert not any("token" in word.lower() for word in calls[0] if str(tmp_path) not in word)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sample nothing --events 1 -o z.root", "no model file"),
        ("sample zjets --events 1 -o z.txt", "must end in"),
        ("train zjets -o missing/model.safetensors", "folder missing does not exist"),
        ("train old.root -o old.root", "is an event file"),
        ("compare old.root old.root --histograms old.root", "one of the inputs"),
    ],
)
def test_errors_take_one_line_and_lose_nothing(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.root").write_text("old")
    monkeypatch.setattr(sys, "argv", ["lhcml", *words.split()])
    with pytest.raises(SystemExit, match=message):
        cli.main()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.root", "old")]


def test_importing_loads_nothing_heavy():
    heavy = {"torch", "sklearn", "matplotlib", "awkward"}
    code = f"import sys, lhcml, lhcml.cli; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_options_for_reading(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    muons = lhcml.datasets.zjets(0).muons[:60]
    columns = {f"{x}{k + 1}": muons[x][:, k] for k in (0, 1) for x in ("pt", "eta", "phi")}
    lhcml.write(ak.Array(columns), "table.parquet")
    options = ["--branches", "{'muons': ['1', '2']}", "--unit", "GeV"]
    lhcml.write(ak.Array({"muons": muons}), "ours.root")
    assert "ours.root" in run("compare", "table.parquet", "ours.root", *options)
    with pytest.raises(ValueError, match="no collection 'Tau'"):
        run("compare", "table.parquet", "ours.root", *options, "--collections", "Tau")
