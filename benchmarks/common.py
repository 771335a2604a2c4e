"""What the benchmarks share: their events, their scorer, and a fresh process for each run."""

import importlib.util
import os
import resource
import tempfile
import time
from pathlib import Path

import awkward as ak
import loky
import numpy as np

import lhcml


class Bench:
    """Training and test events of one multiplicity, and a scorer.

    By default these are the shipped events and `lhcml.compare`. An outside `folder` gives
    `train_3j.npy`, `test_3j.npy` and an independent `score.py` instead.
    """

    def __init__(self, folder: Path | None, jets: int = 3) -> None:
        self.folder, self.jets = folder, jets
        if folder:
            self.train, self.test = (
                lhcml.read(folder / f"{part}_{jets}j.npy") for part in ("train", "test")
            )
        else:
            self.train, self.test = lhcml.split(
                self._as_npy(lhcml.datasets.zjets(jets), lhcml.read), test=0.15
            )

    @staticmethod
    def _as_npy(events, load):
        """Through the .npy layout, which has no charges, so that all generators learn the same."""
        with tempfile.TemporaryDirectory() as folder:
            lhcml.write(events, Path(folder, "events.npy"))
            return load(Path(folder, "events.npy"))

    def score(self, generated, copies: bool = False) -> dict:
        """AUC, mean χ²/bin, the share outside the cuts, the worst tail and, if asked, copying."""
        if self.folder is None:
            samples = {"Generated": generated} | ({"Train": self.train} if copies else {})
            summary = lhcml.compare(self.test, samples).summary["Generated"]
            rows = {
                "auc": "AUC",
                "chi2_mean": "mean χ²/bin",
                "outside_cuts": "outside cuts",
                "tail_sigma": "worst tail σ",
            }
            return {
                key: summary[row]
                for key, row in (rows | ({"memorised": "memorised"} if copies else {})).items()
            }
        spec = importlib.util.spec_from_file_location("score", self.folder / "score.py")
        scorer = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(scorer)
        ours, test = (self._as_npy(events, scorer.load) for events in (generated, self.test))
        result = scorer.score(ours, test)
        if copies:
            result["memorised"] = scorer.memorised(
                ours, test, self._as_npy(self.train, scorer.load)
            )
        return result


def timed(function, *arguments, **options):
    """A call's result and its seconds."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def peak_megabytes() -> float:
    """This process's peak resident memory, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def isolated(threads: int, function, *arguments):
    """Call a function in a new process with this many threads, so that peak memory is its own."""
    limits = {
        **os.environ,
        **dict.fromkeys(
            ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads)
        ),
    }
    with loky.ProcessPoolExecutor(1, env=limits) as executor:
        return executor.submit(function, *arguments).result()


def tiled(events, size, seed=0):
    """So many events, each turned about the beam by its own angle, so that none is a copy."""
    random = np.random.default_rng(seed)
    rows = np.resize(random.permutation(len(events)), size)
    events = ak.to_packed(ak.Array(events.layout)[rows])
    angle = random.uniform(0, 2 * np.pi, size)
    for name in (name for name in events.fields if "phi" in events[name].fields):
        events[name, "phi"] = (events[name, "phi"] + angle) % (2 * np.pi) - np.pi
    return events
