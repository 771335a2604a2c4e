"""Other tools' files that state cross sections, weighted so that together they are one sample."""

from collections.abc import Mapping, Sequence

import awkward as ak
import numpy as np

from lhcml.events.processes import Process, by_process, process_of
from lhcml.events.record import Events, weights
from lhcml.events.tallies import Tally, Unknown
from lhcml.formats.request import SOURCE, Opened


def in_proportion(files: Sequence[Opened], combine: str | None) -> dict[str, float]:
    """The factor on each source's weights, which is also entered in the files' books.

    Runs of one process average, and different processes add, to their cross sections in pb. A
    single source stays as it is.
    """
    if combine not in (None, "average", "add"):
        raise ValueError(f"combine must be 'average' or 'add', not {combine!r}")
    sources = {x.origin: x for file in files if not file.ours for x in file.books.all("sum")}
    tallies = [x for x in sources.values() if process_of(x.facts)]
    if combine and len(tallies) < max(len(sources), 1):
        raise ValueError("combine= is for files that each state a cross section")
    if len(tallies) < 2:
        return {}
    factors, pooled = dict[str, float](), dict[str, Process]()
    for group in _groups([Process(*x.facts["process"]) for x in tallies], combine):
        runs = [tallies[k] for k in group]
        processes = [Process(*run.facts["process"]) for run in runs]
        sizes = np.array([run.facts.get("effective") or run.amount for run in runs])
        parts = sizes / sizes.sum() * [process.cross_section for process in processes]
        process = processes[0]._replace(
            cross_section=float(parts.sum()), merged=any(x.merged for x in processes)
        )
        if combine:  # the user's word replaces whatever else would tell them apart
            name = runs[0].origin
            process = Process(process.cross_section, [name], [name], merged=process.merged)
        factors |= {run.origin: part / run.amount for run, part in zip(runs, parts, strict=True)}
        pooled |= {run.origin: process for run in runs}

    def entered(tally: Tally) -> Tally:
        if tally.kind != "sum" or tally.origin not in factors:
            return tally
        facts = tally.facts | {"process": pooled[tally.origin]}
        return tally.scaled(float(factors[tally.origin]))._replace(facts=facts)

    for file in (file for file in files if not file.ours):
        file.books = file.books.each(entered)
    return factors


def _groups(processes: list[Process], combine: str | None) -> list[list[int]]:
    places = list(range(len(processes)))
    if combine:
        return [places] if combine == "average" else [[k] for k in places]
    try:
        return by_process(processes)
    except Unknown as doubt:
        raise Unknown(f"{doubt}. Pass combine='average' or combine='add'") from None


def weighted(chunk: Events, file: Opened, factors: Mapping[str, float]) -> Events:
    """A file's chunk with those factors, and without the column that says whose each event is."""
    place: np.ndarray | int = 0
    if SOURCE in chunk.fields:
        place, chunk = np.asarray(chunk[SOURCE]), ak.without_field(chunk, SOURCE)
    if file.ours or not factors:
        return chunk
    own = np.array([factors.get(origin, 1.0) for origin in file.books.origins()])
    return ak.with_field(chunk, weights(chunk) * own[place], "weight")
