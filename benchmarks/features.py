"""Each feature through the library, the command line and its widget: time and peak memory.

A case runs at its usual size and at ten times that, each in a new process. Setting up is not
timed, but its memory counts.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import isolated, peak_megabytes, tiled, timed

import lhcml
from lhcml.events import record

QUIET = {"progress": False}
LHCML = Path(sys.executable).with_name("lhcml")


def zjets(size, seed=0):
    return tiled(lhcml.datasets.zjets(3), size, seed)


def table(size):
    return lhcml.resonance_table(tiled(lhcml.datasets.resonances(), size))


def trained(model, events):
    return model.fit(events[:20_000], steps=100, **QUIET)


def first_step(size, _):
    events = zjets(size)
    return lambda: lhcml.JetGPT().fit(events, steps=1, **QUIET)


def sampling(new, whole_events=False, **options):
    def case(size, _):
        model = trained(new(), lhcml.datasets.darkmachines() if whole_events else zjets(20_000))
        model.sample(100, **options)
        return lambda: model.sample(size, seed=0, **options)

    return case


def particles(size, most=150):
    """Events of 75 to 150 particles with a type."""
    random = np.random.default_rng(0)
    counts = random.integers(most // 2, most + 1, size)
    n = counts.sum()
    columns = {"pt": 1 + random.exponential(5, n), "eta": random.normal(size=n)}
    columns |= {"phi": random.uniform(-np.pi, np.pi, n), "pdgId": random.choice([22, 130, 211], n)}
    return record.make_events({"PF": record.collection(columns, counts)})


def crowded_fit(size, _):
    events = particles(size)
    return lambda: lhcml.JetGPT().fit(events, steps=10, **QUIET)


def crowded_sampling(size, _):
    model = lhcml.JetGPT().fit(particles(1000), steps=40, **QUIET)
    return lambda: model.sample(size, seed=0)


def comparing(size, _):
    events, generated = zjets(size), lhcml.pretrained().sample(size, jets=3, seed=0)
    return lambda: lhcml.compare(events, generated).table


def reweighting(size, _):
    events, generated = zjets(200_000), lhcml.pretrained().sample(size, jets=3, seed=0)
    return lambda: lhcml.unweight(lhcml.reweight(generated, events))


def tabulating(size, _):
    events = tiled(lhcml.datasets.resonances(), size)
    return lambda: lhcml.resonance_table(events)


def classifying(name):
    def case(size, _):
        rows = table(size)
        return lambda: lhcml.classifier(name).fit(rows).predict_proba(rows)

    return case


def limits(size, _):
    rows = table(size)
    return lambda: lhcml.expected_limits(rows, "logistic")


def hepmass(size, folder):
    rows = np.random.default_rng(0).normal(size=(10_000, 27))
    block = "".join(
        f"{k % 2:.18e}," + ",".join(f"{x:.18e}" for x in row) + ",7.5e+02\n"
        for k, row in enumerate(rows)
    )
    with open(folder / "all.csv", "w") as file:
        print("# label", *(f"f{i}" for i in range(27)), "mass", sep=",", file=file)
        file.writelines([block] * (size // 10_000))
    return lambda: lhcml.read_hepmass(folder / "all.csv")


def command(line, events=0):
    def case(size, folder):
        if events:
            for seed, name in enumerate(["in.parquet", "other.parquet"][:events]):
                lhcml.write(zjets(size, seed), folder / name)
        words = [LHCML, *line.format(size=size).split()]
        return lambda: subprocess.run(words, cwd=folder, check=True, capture_output=True)

    return case


def importing(*_):
    return lambda: subprocess.run([sys.executable, "-c", "import lhcml"], check=True)


def redrawing(new, control):
    """The median of a few changes of one control, after a first."""

    def case(size, _):
        widget = new(size)
        chosen, seconds = getattr(widget, control), []
        for step in range(1, 8):
            start = time.perf_counter()
            if hasattr(chosen, "options"):
                chosen.index = step % min(len(chosen.options), 7)
            else:
                chosen.value += chosen.step
            seconds.append(time.perf_counter() - start)
        assert not widget.message.value
        return statistics.median(seconds)

    return case


def explorer(size):
    return lhcml.compare(zjets(size), {"Train": zjets(size, 1), "Other": zjets(size, 2)}).explore()


def classifiers(view):
    return lambda size: lhcml.studies.compare_classifiers(
        table(size), ["logistic", "bdt"], **QUIET
    ).explore(view)


def study(name):
    return lambda _: lhcml.studies.shipped(name).explore()


CASES = {  # each with its usual size; None where there is no size
    "import lhcml": (importing, None),
    "lhcml --help": (command("--help"), None),
    "fit, to the first step": (first_step, 2_000_000),
    "sample, JetGPT": (sampling(lhcml.JetGPT), 100_000),
    "sample, 20 Bayesian replicas": (
        sampling(lambda: lhcml.JetGPT(bayesian=True), replicas=20),
        100_000,
    ),
    "sample, one Bayesian replica": (
        sampling(lambda: lhcml.JetGPT(bayesian=True), replicas=1),
        100_000,
    ),
    "sample, given a value": (sampling(lhcml.JetGPT, given={"pt_j1": 300}), 100_000),
    "sample, two-fold": (sampling(lhcml.TwoFoldGPT), 100_000),
    "sample tt̄, JetGPT": (sampling(lhcml.JetGPT, True), 50_000),
    "sample tt̄, β-VAE": (sampling(lhcml.BetaVAE, True), 100_000),
    "sample tt̄, the paper's β-VAE": (
        sampling(lambda: lhcml.BetaVAE(preset="paper"), True),
        100_000,
    ),
    "150 objects, ten steps": (crowded_fit, 5000),
    "150 objects, sample": (crowded_sampling, 2000),
    "compare": (comparing, 100_000),
    "reweight and unweight": (reweighting, 100_000),
    "resonance_table": (tabulating, 140_000),
    "bdt, fit and score": (classifying("bdt"), 100_000),
    "parameterised-nn, fit and score": (classifying("parameterised-nn"), 100_000),
    "expected_limits": (limits, 50_000),
    "read_hepmass": (hepmass, 700_000),
    "lhcml simulate ttbar": (command("simulate ttbar --events {size} -o out.root"), 2000),
    "lhcml train --steps 10": (
        command("train in.parquet --steps 10 -o out.safetensors", 1),
        200_000,
    ),
    "lhcml sample zjets": (command("sample zjets --events {size} -o out.root"), 100_000),
    "lhcml compare": (command("compare in.parquet other.parquet", 2), 100_000),
    "lhcml study orderings": (
        command("study orderings --scale {size} --seeds 1 --preset thesis"),
        4000,
    ),
    "redraw, comparison": (redrawing(explorer, "observable"), 100_000),
    "redraw, orderings": (redrawing(study("orderings"), "observable"), None),
    "redraw, joint training": (redrawing(study("joint"), "observable"), None),
    "redraw, VAE scans": (redrawing(study("vaes"), "observable"), None),
    "redraw, ROC curves": (redrawing(classifiers("curves"), "mass"), 14_000),
    "redraw, threshold": (redrawing(classifiers("threshold"), "threshold"), 14_000),
}


def measure(name, size):
    with tempfile.TemporaryDirectory() as folder:
        work = CASES[name][0](size, Path(folder))
        seconds = timed(work)[1] if callable(work) else work
    children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    return seconds, children if name.startswith(("lhcml", "import")) else peak_megabytes()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", default=[""], help="run the cases whose names hold these"
    )
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    for name, (_, usual) in CASES.items():
        if any(part in name for part in options.only):
            cells = [f"{usual:,}" if usual else ""]
            for size in [usual, 10 * usual] if usual else [None]:
                seconds, peak = isolated(options.threads, measure, name, size)
                cells += [f"{seconds:.3g}", f"{peak:.0f}"]
            print("|", name, "|", " | ".join(cells), "|", flush=True)
