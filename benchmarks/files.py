"""Reading, writing, sampling to a file and comparing, each beside its peer, with peak memory."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import uproot
from common import isolated, peak_megabytes, tiled, timed

import lhcml
from lhcml.events import record

LHE_PARTICLE = " {} {} 0 0 0 0 {:+.10e} {:+.10e} {:+.10e} {:.10e} {:.10e} 0.0000e+00 9.0000e+00\n"


def make_files(folder, size):
    """The shipped events, tiled: as compressed float32 NanoAOD, CSV and, a fifth as many, LHE."""
    events = lhcml.datasets.zjets(3)
    events["met"] = record.missing_momentum(events.jets.mass[:, 0], events.jets.phi[:, 0])
    events = tiled(events, size)
    lhcml.write(events, folder / "events.csv")
    lhcml.write(events, folder / "ours.root")
    columns = {
        "Muon": events.muons,
        "Jet": events.jets,
        "MET_pt": events.met.pt,
        "MET_phi": events.met.phi,
    }
    flat = {f"mu{k + 1}_{x}": events.muons[x][:, k] for k in (0, 1) for x in record.KINEMATICS}
    ak.to_dataframe(ak.Array(flat)).to_csv(folder / "table.csv", index=False, float_format="%.6g")
    lhcml.write(events, folder / "ours.parquet")
    columns = {
        name: ak.values_astype(ak.without_parameters(x), np.float32) for name, x in columns.items()
    }
    with uproot.recreate(folder / "nano.root") as file:
        tree = file.mktree("Events", {name: x.type.content for name, x in columns.items()})
        for start in range(0, size, 20_000):
            tree.extend({name: x[start : start + 20_000] for name, x in columns.items()})
    blocks = []
    for event in events[:100]:
        rows = [
            (code, 1, p.px, p.py, p.pz, p.E, p.mass)
            for code, p in zip((13, -13, 21, 21, 1), [*event.muons, *event.jets], strict=True)
        ]
        rows = [(21, -1, 0, 0, pz, 500, 0) for pz in (500, -500)] + rows
        blocks.append(
            "<event>\n 7 1 1.0 91.2 0.0078 0.118\n"
            + "".join(LHE_PARTICLE.format(*row) for row in rows)
            + "</event>\n"
        )
    start = '<LesHouchesEvents version="3.0">\n'
    start += "<init>\n2212 2212 6500 6500 0 0 0 0 -4 1\n1 0 1 1\n</init>\n"
    (folder / "events.lhe").write_text(
        start + "".join(blocks) * (size // 500) + "</LesHouchesEvents>\n"
    )


def bare_uproot(folder):
    tree = uproot.open(folder / "nano.root")["Events"]
    return len(tree.arrays(filter_name=["Muon_*", "Jet_*", "MET_*"]))


def pylhe_reader(folder):
    import pylhe

    return len(pylhe.to_awkward(pylhe.LHEFile.fromfile(folder / "events.lhe").events))


def in_chunks(path):
    return sum(map(len, lhcml.iterate(path)))


def compared(folder):
    events = lhcml.read(folder / "nano.root")
    lhcml.compare(events, {"Other": tiled(events, len(events), seed=1)}).table.to_string()
    return len(events)


CASES = {
    "ROOT, bare uproot": bare_uproot,
    "ROOT, read": lambda folder: len(lhcml.read(folder / "nano.root")),
    "ROOT, iterate": lambda folder: in_chunks(folder / "nano.root"),
    "LHE, pylhe.to_awkward": pylhe_reader,
    "LHE, read": lambda folder: len(lhcml.read(folder / "events.lhe")),
    "LHE, iterate": lambda folder: in_chunks(folder / "events.lhe"),
    "our ROOT, read": lambda folder: len(lhcml.read(folder / "ours.root")),
    "our Parquet, read": lambda folder: len(lhcml.read(folder / "ours.parquet")),
    "CSV table, pandas": lambda folder: len(pd.read_csv(folder / "table.csv")),
    "CSV table, read": lambda folder: len(lhcml.read(folder / "table.csv")),
    "CSV, read": lambda folder: len(lhcml.read(folder / "events.csv")),
    "CSV, iterate": lambda folder: in_chunks(folder / "events.csv"),
    "ROOT, read and select_zjets": lambda folder: lhcml.select_zjets(
        lhcml.read(folder / "nano.root")
    ).attrs["events_read"],
    "ROOT, read and compare": compared,
}


def measure(case, folder):
    """Events a second and peak memory. Quick cases run again, so that imports do not count."""
    size, seconds = timed(CASES[case], folder)
    peak = peak_megabytes()
    if seconds < 4:
        seconds = min(timed(CASES[case], folder)[1] for _ in range(3))
    return size, seconds, peak


def in_memory(size):
    model = lhcml.pretrained("zjets")
    return size, timed(model.sample, size, seed=0)[1], peak_megabytes()


def through_the_command_line(size, folder):
    import resource

    command = [
        Path(sys.executable).with_name("lhcml"),
        "sample",
        "zjets",
        "--events",
        str(size),
        "--output",
        folder / "z.root",
    ]
    seconds = timed(subprocess.run, command, check=True, capture_output=True)[1]
    return size, seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--only", default="", help="run the cases whose names hold this")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, size = Path(name), options.events
        runs = {case: (measure, case, folder) for case in CASES}
        runs["sample, in memory"] = (in_memory, size)
        runs["sample, command line"] = (through_the_command_line, size, folder)
        runs["sample, command line, ten times"] = (through_the_command_line, 10 * size, folder)
        if not options.only.startswith("sample"):
            isolated(1, make_files, folder, size)
        for case in filter(lambda case: options.only in case, runs):
            events, seconds, peak = isolated(1, *runs[case])
            print(
                f"{case:32}{events:>11,} events {seconds:7.2f} s {events / seconds:>11,.0f}/s "
                f"{peak:6.0f} MB",
                flush=True,
            )
