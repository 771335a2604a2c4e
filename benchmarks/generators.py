"""JetGPT beside its peers on 3-jet events: quality against training time, speed and memory.

Every run has one core and a process of its own. `--tune` scans the flows' settings instead.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
from common import Bench, isolated, peak_megabytes, timed
from peers import Flow, FlowSettings, pythia_rate

import lhcml
from lhcml.display.style import COLOURS, new_figure

COUPLING = FlowSettings(coupling=True, transforms=6, hidden=64, rate=6e-3)
AUTOREGRESSIVE = FlowSettings(coupling=False, transforms=3, hidden=128, rate=6e-3)
SCAN = [
    FlowSettings(coupling, *size)
    for size in ((5, 128, 3e-3), (3, 128, 6e-3), (6, 64, 6e-3))
    for coupling in (True, False)
]
# name: (a preset, or a flow's settings and coordinates; seconds of training)
CONTENDERS = {
    "JetGPT default": ("default", (6, 12, 24, 60)),
    "JetGPT thesis": ("thesis", (60,)),
    "Coupling flow": ((COUPLING, "thesis"), (60, 240)),
    "Autoregressive flow": ((AUTOREGRESSIVE, "thesis"), (60, 240)),
    "Coupling flow, our coordinates": ((COUPLING, "physical"), (60,)),
    "Autoregressive flow, our coordinates": ((AUTOREGRESSIVE, "physical"), (60,)),
}
EVENTS = 32_768


def run(name, recipe, seconds, seed, folder):
    """Train, sample and score one generator."""
    if recipe is None:
        return {
            "generator": name,
            "seconds": 0,
            "seed": seed,
            "sampled/s": pythia_rate(seed),
            "peak MB": peak_megabytes(),
        }
    bench = Bench(folder)
    if isinstance(recipe, str):
        model = lhcml.JetGPT(recipe, device="cpu").fit(
            bench.train, minutes=seconds / 60, seed=seed, progress=False
        )
        seen = model.history.events[-1]
        model.sample(4096)
    else:
        model = Flow(*recipe).fit(bench.train, seconds / 60, seed)
        seen = model.seen
        model.choose_batch()
    generated, sampling = timed(model.sample, EVENTS, seed=seed)
    speed = {
        "trained/s": seen / seconds,
        "sampled/s": EVENTS / sampling,
        "peak MB": peak_megabytes(),
    }
    return {"generator": name, "seconds": seconds, "seed": seed, **speed, **bench.score(generated)}


def report(results: pd.DataFrame, output: Path) -> None:
    """Print means and spreads over the seeds, and plot the AUC against training time."""
    columns = ["auc", "chi2_mean", "outside_cuts", "trained/s", "sampled/s", "peak MB"]
    table = results.groupby(["generator", "seconds"])[columns].agg(["mean", "std"])
    print(table.to_string(float_format="{:.4g}".format))
    with new_figure(7.5, 4.6) as figure:
        figure.set_layout_engine("constrained")
        axes = figure.subplots()
        drawn = [name for name in CONTENDERS if name in table.index]
        for name, colour, marker in zip(drawn, COLOURS, "osD^vP", strict=False):
            auc = table.loc[name]["auc"]
            axes.errorbar(
                auc.index, auc["mean"], auc["std"], marker=marker, color=colour, label=name
            )
        axes.axhline(0.5, color="black", linewidth=0.8, linestyle="--")
        axes.set(
            xscale="log", xlabel="Training time on one core [s]", ylabel="AUC against true events"
        )
        axes.legend(frameon=False, fontsize=10, loc="upper left")
    (output / "auc_against_time.png").write_bytes(figure.png())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=Path, help="a folder of outside events and their scorer")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=1, help="runs at a time, one core each")
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--output", type=Path, default=Path("out"))
    options = parser.parse_args()
    if options.tune:
        jobs = [(str(settings), (settings, "thesis"), 120, 0) for settings in SCAN]
    else:
        entries = {**CONTENDERS, "Pythia 8": (None, (0,))}
        jobs = [
            (name, recipe, seconds, seed)
            for seed in range(options.seeds)
            for name, (recipe, times) in entries.items()
            for seconds in times
        ]
        jobs.sort(key=lambda job: -job[2])

    def launch(job):
        result = isolated(1, run, *job, options.events)
        print(json.dumps(result), flush=True)
        return result

    with ThreadPoolExecutor(options.workers) as pool:
        results = pd.DataFrame(pool.map(launch, jobs))
    if not options.tune:
        options.output.mkdir(exist_ok=True)
        results.to_csv(options.output / "generators.csv", index=False)
        report(results, options.output)


if __name__ == "__main__":
    main()
