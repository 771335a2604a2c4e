"""The sum of weights before any skim, as NanoAOD, ATLAS Open Data and other files hold it."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lhcml.events.books import Books, counted
from lhcml.events.books import source as known_sum
from lhcml.events.identity import digest
from lhcml.events.population import ASK
from lhcml.events.processes import Process
from lhcml.events.tallies import Tally
from lhcml.events.weighting import effective_size
from lhcml.formats.columns.source import Batch, Source
from lhcml.messages import listed

ATLAS_SUMS = ("SumWeights", "sum_of_weights")
ATLAS_CROSS_SECTIONS = (("XSection",), ("xsec", "filteff", "kfac"))  # factors, in pb
CHANNEL = "channelNumber"
LIKE_A_SUM = re.compile(
    r"sum_?(of)?_?(gen|mc|event)?_?w(eight|gt|$|2)|cutbookkeeper", re.IGNORECASE
)
STEP = 2**20


class Datasets:
    """ATLAS repeats a whole dataset's figures in each of its events, in all of its files."""

    def __init__(self, source: Source) -> None:
        names = source.names
        self.factors = next((x for x in ATLAS_CROSS_SECTIONS if set(x) <= set(names)), ())
        stored = [name for name in ATLAS_SUMS if name in names][:1]
        self.branches = [*stored, *self.factors, *[CHANNEL] * (CHANNEL in names)]
        batches = source.batches(self.branches, STEP) if stored and source.size else ()
        self.rows = sorted({row for batch in batches for row in self._runs(batch)[0]})

    def _runs(self, batch: Batch) -> tuple[list[tuple[float, ...]], np.ndarray]:
        """The different figures, and each event's place among them."""
        columns = [batch[name] for name in self.branches]
        table = np.nan_to_num(np.array(columns, np.float64)).T
        firsts = np.flatnonzero(np.append(True, (table[1:] != table[:-1]).any(1))[: len(table)])
        rows, place = np.unique(table[firsts], axis=0, return_inverse=True)
        return list(map(tuple, rows.tolist())), np.repeat(place, np.diff([*firsts, len(table)]))

    def places(self, batch: Batch) -> np.ndarray:
        """Each event's dataset, as its place in `tallies`."""
        rows, place = self._runs(batch)
        return np.array([self.rows.index(row) for row in rows], np.int64)[place]

    def tallies(self, **facts: Any) -> Iterator[Tally]:
        """One for each dataset, under a name that all its files share."""
        for row in self.rows:
            name, cross_section = digest(row), float(np.prod(row[1 : 1 + len(self.factors)]))
            state = f"ATLAS {row[-1]:g}" if CHANNEL in self.branches else name
            stated = self.factors and cross_section > 0
            process = Process(cross_section, [name], [state]) if stated else None
            yield known_sum(name, row[0], process=process, **facts)


def datasets_of(source: Source, weight: list[str]) -> Datasets | None:
    """A source's ATLAS datasets, if it has such figures and they are for the weight in use."""
    found = Datasets(source) if "mcWeight" in weight else None
    return found if found and found.rows and min(row[0] for row in found.rows) > 0 else None


def tally_of(
    source: Source, name: str, weight: list[str], weights: Iterable[np.ndarray], **facts: Any
) -> Tally:
    """NanoAOD's sum from `Runs`; else that of the `weights`, unless the file shows it is a skim.

    `weight` lists the branches that the weights are the product of.
    """
    names, runs, size = source.names, source.runs(), source.size
    if runs.get("genEventSumw") and ("genWeight" in weight or not size):
        total = runs["genEventSumw"]
        facts |= {"effective": effective_size(total, runs.get("genEventSumw2"))}
        return known_sum(name, total, events=size, count=runs.get("genEventCount"), **facts)
    candidates = [*source.beside(), *(x for x in names if "." not in x and weight)]
    if runs.get("genEventSumw"):
        facts["unknown"] = "the sum in the file's Runs is that of genWeight, not of these weights"
    elif "genWeight" in names and size:
        facts["unknown"] = "this NanoAOD file has no sums in Runs, and may have been skimmed"
    elif others := [x for x in candidates if LIKE_A_SUM.search(x)]:
        facts["unknown"] = f"the file may hold the sum from before a skim in {listed(others)}"
    if "unknown" in facts:
        facts["unknown"] += ASK
    return counted(name, weights, **facts)


def runs_of(books: Books) -> dict[str, np.ndarray] | None:
    """The one entry of our `Runs` tree, where the sum is known. Unknown squares are NaN."""
    if (sums := books.known_sums()) is None:
        return None
    count, squares = 0.0, 0.0
    for total in sums:
        facts = total.facts
        count += total.fraction * (facts.get("count") or facts.get("events") or 0)
        squares += total.amount**2 / (total.fraction * (facts.get("effective") or np.nan))
    return {
        "run": np.array([1], np.uint32),
        "genEventCount": np.array([round(count)], np.int64),
        "genEventSumw": np.array([sum(total.amount for total in sums)]),
        "genEventSumw2": np.array([squares]),
    }
