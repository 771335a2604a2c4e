"""Several processes: torchrun, a Dask cluster, and kills."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import safetensors.numpy
import torch
from helpers import assert_same

import lhcml
from lhcml import cli
from lhcml.generators import acceptance

RANKS = """
import json, sys, torch, lhcml
from lhcml.training import ranks
from lhcml.training.schedule import Budget

events, model = lhcml.datasets.zjets(1)[:1500], lhcml.JetGPT(device="cpu")
stepper = model.training(events, Budget(), 0).stepper
torch.manual_seed(0)
for p in stepper.module.parameters():
    p.data += 0.05 * torch.randn_like(p)
gradients = torch.cat([g.flatten() for g in stepper.gradients()])
if ranks.own() == 1:
    Budget.seconds = lambda self: 0.0  # its own clock would never end the training
model = lhcml.JetGPT(device="cpu").fit(events, minutes=0.015, progress=False)
weights = sum(float(p.detach().sum()) for p in model._fitted.network.parameters())
result = {"gradients": gradients.tolist(), "steps": model.history.step, "weights": weights}
json.dump(result, open(f"{ranks.count()}_{ranks.own()}.json", "w"))
"""
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]
LHCML = str(Path(sys.executable).with_name("lhcml"))


def test_two_ranks_have_one_process_gradients_and_stop_together(tmp_path, monkeypatch):
    (tmp_path / "ranks.py").write_text(RANKS)
    options = {
        "cwd": tmp_path,
        "check": True,
        "timeout": 200,
        "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    }
    subprocess.run([*TORCHRUN, "ranks.py"], **options)
    monkeypatch.chdir(tmp_path)
    exec(RANKS, {})
    one, first, second = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("1_0", "2_0", "2_1")
    )
    assert first == second
    torch.testing.assert_close(
        torch.tensor(first["gradients"]), torch.tensor(one["gradients"]), atol=1e-4, rtol=1e-3
    )
    subprocess.run(
        [
            *TORCHRUN,
            "--no-python",
            LHCML,
            "train",
            "zjets",
            "--jets",
            "5",
            "--steps",
            "3",
            "-o",
            "m.safetensors",
        ],
        **options,
    )
    assert lhcml.load(tmp_path / "m.safetensors").history.step == [3]


def test_a_killed_training_resumes_and_ends_with_the_same_model(tmp_path, monkeypatch):
    lhcml.write(lhcml.datasets.zjets(0)[:3000], tmp_path / "events.parquet")
    eager = "import lhcml.cli, lhcml.training.loop as x; x.CHECKPOINT_SECONDS = 1; lhcml.cli.main()"

    def command(output):
        return [
            sys.executable,
            "-c",
            eager,
            "train",
            "events.parquet",
            "--steps",
            "300",
            "--order",
            "permutrain",
            "--device",
            "cpu",
            "-o",
            output,
        ]

    with subprocess.Popen(command("broken.safetensors"), cwd=tmp_path) as process:
        while not (found := list(tmp_path.glob("*.checkpoints/*.safetensors"))):
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    assert not (tmp_path / "broken.safetensors").exists()
    seconds = lhcml.formats.model_file.read(found[0])[1]["history"]["seconds"]
    subprocess.run(command("broken.safetensors"), cwd=tmp_path, check=True)
    monkeypatch.chdir(tmp_path)
    cli.app(command("whole.safetensors")[3:], standalone_mode=False)
    broken, whole = (
        safetensors.numpy.load_file(tmp_path / f"{x}.safetensors") for x in ("broken", "whole")
    )
    assert all((broken[name] == whole[name]).all() for name in whole)
    assert lhcml.load(tmp_path / "broken.safetensors").history.seconds[: len(seconds)] == seconds
    assert not list(tmp_path.glob("*.checkpoints"))


WRITER = """
import os, resource, signal, sys, lhcml
events = lhcml.datasets.zjets(5)
def chunks():
    yield events
    os.kill(os.getpid(), signal.SIGKILL)
if sys.argv[2] == "full":
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
lhcml.write(events if sys.argv[2] == "full" else chunks(), sys.argv[1])
"""


@pytest.mark.parametrize(
    ("name", "fault"), [("z.root", "full"), ("z.parquet", "full"), ("z.root", "kill")]
)
def test_a_full_disk_or_a_kill_leaves_the_old_file_whole(name, fault, tmp_path):
    (tmp_path / name).write_text("old")
    result = subprocess.run(
        [sys.executable, "-c", WRITER, tmp_path / name, fault], capture_output=True
    )
    assert (
        b"File too large" in result.stderr
        if fault == "full"
        else result.returncode == -signal.SIGKILL
    )
    assert (tmp_path / name).read_text() == "old"
    assert [path.name for path in tmp_path.glob("*" if fault == "full" else "[!.]*")] == [name]


@pytest.mark.usefixtures("rough_estimates")
def test_a_dask_cluster_gives_the_same_results_though_a_worker_dies(model, tmp_path):
    from distributed import Client, LocalCluster

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        LocalCluster(**options, local_directory=str(tmp_path)) as cluster,
        Client(cluster) as client,
    ):
        executor = client.get_executor()
        simulated = lhcml.simulate(
            "ttbar", events=300, executor=executor, workers=2, progress=False
        )
        assert_same(simulated, lhcml.simulate("ttbar", events=300, workers=1, progress=False))

        class Dying(type(model)):
            def stream(self, n, **options):
                yield from super().stream(n, **options)
                if os.getpid() != parent and not (tmp_path / "died").exists():
                    (tmp_path / "died").touch()
                    os.kill(os.getpid(), signal.SIGKILL)

        parent, dying = os.getpid(), Dying()
        vars(dying).update(vars(model))
        paths = lhcml.sample_to_files(
            dying, 1000, tmp_path / "z.root", files=3, seed=1, executor=executor
        )
        rough = {k: x for k, x in vars(acceptance).items() if k.startswith("EVENTS")}
        client.wait_for_workers(2)
        client.run(lambda: vars(acceptance).update(rough))
        study = lhcml.studies.run(
            "orderings",
            lhcml.datasets.zjets(3)[:300],
            scale=200,
            seeds=1,
            presets=["thesis"],
            folder=tmp_path,
            executor=executor,
            progress=False,
        )
    assert (tmp_path / "died").exists()
    assert paths == sorted(tmp_path.glob("*.root"))
    (tmp_path / "local").mkdir()
    local = lhcml.sample_to_files(
        model, 1000, tmp_path / "local" / "z.root", files=3, seed=1, workers=1
    )
    assert_same(lhcml.read(paths), lhcml.read(local), 1e-4)
    assert len(set(lhcml.read(paths).muons.pt[:, 0].tolist())) == 1000
    fit = lhcml.studies.thesis.ORDERINGS.fits(
        study.data, lhcml.studies.design.Scale(200), "thesis"
    )[1]
    (label,) = study.add_live(fit, progress=False)
    there, here = study.runs.set_index("label").loc[label, "NLL"]
    assert there == pytest.approx(here, abs=1e-3)


def test_ctrl_c_ends_the_jobs_of_a_single_worker(mixed, monkeypatch):
    monkeypatch.setattr("lhcml.training.stepper.Stepper.step", lambda _: signal.raise_signal(2))
    with pytest.raises(KeyboardInterrupt):
        lhcml.bootstrap(lhcml.JetGPT(), mixed[:200], members=2, steps=5, workers=1)
