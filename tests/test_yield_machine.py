"""After any sequence of steps, `normalise` gives each event the yield that it stands for."""

import itertools
import shutil
import tempfile
from functools import cache
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from helpers import nanoaod, write_trees
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import lhcml
from lhcml.events.record import missing_momentum

SIZE, SUMS = 300, (700.0, 1100.0)  # of each of two skimmed files
ENDINGS = st.sampled_from([".parquet", ".parquet", ".root", ".csv"])
JOINS = st.sampled_from(["lhcml", "awkward", "one file", "two files"])
SEEDS = st.integers(0, 99)


def completed(events):
    """With a MET, which CSV needs."""
    return ak.with_field(events, missing_momentum(*np.ones((2, len(events)))), "met")


@cache
def skims():
    events = lhcml.datasets.zjets([1, 2])
    random = np.random.default_rng(0)
    events = completed(ak.Array(events[random.choice(len(events), 2 * SIZE, False)].layout))
    events["weight"] = random.uniform(0.5, 2, 2 * SIZE) * np.resize([1] * 19 + [-1], 2 * SIZE)
    return events[:SIZE], events[SIZE:]


def keys(events):
    """The muon's φ tells an event from all others, in any format and after any selection."""
    return np.asarray(events.muons.phi[:, 0]).round(9)


class Analysis(RuleBasedStateMachine):
    """`worth` holds what each event contributes to 1000 pb × 1 pb⁻¹, without any of the books."""

    def __init__(self):
        super().__init__()
        self.folder, self.numbers = Path(tempfile.mkdtemp()), itertools.count()

    def teardown(self):
        shutil.rmtree(self.folder)

    def path(self, ending):
        return self.folder / f"{next(self.numbers)}{ending}"

    def values(self, events):
        return np.array([self.worth[key] for key in keys(events)])

    def joined(self, parts, how, ending):
        if how in ("lhcml", "awkward"):
            return (lhcml if how == "lhcml" else ak).concatenate(parts)
        paths = [self.path(ending) for _ in (parts if how == "two files" else [parts])]
        for part, path in zip(parts if how == "two files" else [parts], paths, strict=True):
            lhcml.write(part, path)
        return lhcml.read(paths)

    @initialize(together=st.booleans())
    def read(self, together):
        paths = [
            write_trees(self.path(".root"), Events=nanoaod(x), Runs={"genEventSumw": [total]})
            for x, total in zip(skims(), SUMS, strict=True)
        ]
        self.events = lhcml.read(paths) if together else lhcml.concatenate(map(lhcml.read, paths))
        both = ak.concatenate(skims())
        self.worth = dict(zip(keys(both), 1000 * np.asarray(both.weight) / sum(SUMS), strict=True))

    @precondition(lambda self: len(self.events) > 80)
    @rule(how=st.sampled_from(["select", "mask", "slice"]))
    def cut(self, how):
        if how == "select":
            self.events = lhcml.select_zjets(self.events, lepton_pt=10, lepton_eta=4, mass=(1, 999))
        elif how == "mask":
            self.events = self.events[self.events.muons.pt[:, 0] > 35]
        else:
            self.events = self.events[len(self.events) // 5 :]

    @precondition(lambda self: len(self.events) > 80)
    @rule(side=st.integers(0, 1), seed=SEEDS)
    def keep_one_side_of_a_split(self, side, seed):
        total = self.values(self.events).sum()
        self.events = lhcml.split(self.events, test=0.4, seed=seed)[side]
        factor = total / self.values(self.events).sum()
        self.worth = {key: factor * value for key, value in self.worth.items()}

    @rule(cut=st.sampled_from(["masks", "slices", "split"]), how=JOINS, ending=ENDINGS, seed=SEEDS)
    def part_and_join(self, cut, how, ending, seed):
        events, forward = self.events, np.asarray(self.events.muons.eta[:, 0] > 0)
        parts = {
            "masks": lambda: [events[forward], events[~forward]],
            "slices": lambda: [events[9:], events[:9]],
            "split": lambda: list(lhcml.split(events, seed=seed)),
        }[cut]()
        self.events = self.joined(parts, how, ending)

    @rule(cross_section=st.floats(0.01, 1e4), luminosity=st.floats(1, 1e6))
    def normalise(self, **numbers):
        self.events = lhcml.normalise(self.events, **numbers)

    @rule(ending=ENDINGS, how=JOINS)
    def normalise_chunk_by_chunk(self, ending, how):
        lhcml.write(self.events, path := self.path(ending))
        chunks = lhcml.iterate(path, step=len(self.events) // 2 + 1)
        parts = [lhcml.normalise(chunk, cross_section=3, luminosity=7) for chunk in chunks]
        self.events = self.joined(parts, how, ending)

    @precondition(lambda self: len(self.events) > 100 and {1, 2} <= set(ak.num(self.events.jets)))
    @rule(asked=st.sampled_from([[None], [None, None], [1], [1, 2]]), how=JOINS, seed=SEEDS)
    def fit_and_sample(self, asked, how, seed):
        model = lhcml.JetGPT().fit(
            self.events[["muons", "jets", "weight"]], steps=1, progress=False
        )
        model.save(path := self.path(".safetensors"))
        model, worth = lhcml.load(path), self.values(self.events)
        by_jets = np.bincount(ak.num(self.events.jets), worth)
        runs = [completed(model.sample(150, seed=seed + k, jets=n)) for k, n in enumerate(asked)]
        self.worth = {
            key: (worth.sum() / len(asked) if jets is None else by_jets[jets]) / 150
            for jets, run in zip(asked, runs, strict=True)
            for key in keys(run)
        }
        self.events = self.joined(runs, how, ".parquet")
        if asked == [1, 2]:  # their weights are in different units until then
            self.events = lhcml.normalise(self.events, like=model)

    @rule(how=st.sampled_from(["lhcml", "one file", "two files"]), ending=ENDINGS)
    def an_overlap_is_refused(self, how, ending):
        twice = self.joined([self.events, self.events[:10]], how, ending)
        with pytest.raises(ValueError, match=r"twice|more events"):
            lhcml.normalise(twice, cross_section=1, luminosity=1)

    @invariant()
    def each_event_has_its_yield(self):
        scaled = lhcml.normalise(self.events, cross_section=1000, luminosity=1)
        np.testing.assert_allclose(scaled.weight, self.values(self.events), rtol=1e-6)


TestAnalysis = Analysis.TestCase
TestAnalysis.settings = settings(max_examples=20, stateful_step_count=9, phases=[Phase.generate])
