"""Les Houches event files as events: partons become jets, and invisible particles the MET."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import awkward as ak
import numpy as np

from lhcml.events import identity, record
from lhcml.events.books import Books
from lhcml.events.record import KINEMATICS, OTHERS, Events
from lhcml.formats import lhe_text, text
from lhcml.formats.lhe_text import Block
from lhcml.formats.lhe_weights import Weights
from lhcml.formats.request import Opened, Request
from lhcml.messages import listed

PARTONS, UNDECAYED = (1, 2, 3, 4, 5, 21), (6, 15, 23, 24, 25)
# Neutrinos; then the PDG's graviton, dark matter, sneutrinos, lightest neutralino and gravitino.
INVISIBLE = (12, 14, 16, 18, 39, 51, 52, 53, 1000012, 1000014, 1000016, 1000022, 1000039)
MOST_STATES = 64


class _Chunk(NamedTuple):
    events: Events
    process: np.ndarray
    states: Counter[str]


def read(path: Path, name: str, request: Request) -> Opened:
    """The weights depend on the whole file, so it takes two passes."""

    def chunks() -> Iterator[_Chunk]:
        lines = text.lines(path)
        lhe_text.header(lines)
        for number, blocks in enumerate(text.in_chunks(lhe_text.blocks(lines), request.step)):
            yield _chunk(blocks, request.invisible, identity.PROBE - number * len(blocks))

    weights, head = Weights(lhe_text.header(text.lines(path))), None
    (survey, again), states, others = request.twice(chunks), Counter[str](), Counter[int]()
    for events, process, own_states in survey:
        head = events[: identity.PROBE] if head is None else head
        weights.add(process, record.weights(events))
        states += own_states
        others.update(np.abs(np.asarray(ak.flatten(events[OTHERS]["pdgId"]))).tolist())
    assert head is not None
    if others:
        counts = listed(f"{count:,} of PDG ID ±{code}" for code, count in others.most_common())
        warnings.warn(
            f"{path}: final-state particles that fit no collection are in events.{OTHERS}, which "
            f"selections do not use: {counts}",
            stacklevel=6,
        )
    factors = weights.factors() or dict.fromkeys(weights.sums, 1.0)

    def finished(events: Events, process: np.ndarray) -> Events:
        codes, place = np.unique(process, return_inverse=True)
        factor = np.array([factors[code] for code in codes.tolist()])[place]
        events = ak.with_field(events, record.weights(events) * factor, "weight")
        return events if others else ak.without_field(events, OTHERS)

    commonest = [state for state, _ in states.most_common(MOST_STATES)]
    tally = weights.tally(name, commonest, identity.distinct(head))
    scaled = (finished(*chunk[:2]) for chunk in again)
    blank = finished(head[:0], np.zeros(0, np.int64))
    return Opened(Books.new([tally]), tally.facts["events"], blank, scaled)


def _chunk(blocks: list[Block], invisible: Sequence[int] | None, probed: int) -> _Chunk:
    """The events, with the final states of the first `probed`."""
    table = lhe_text.particles([line for block in blocks for line in block.particles])
    sizes = np.array([len(block.particles) for block in blocks], np.int64)
    final = table[:, 1] == 1
    code, _, px, py, pz, energy, mass = table[final].T
    event, kind = np.repeat(np.arange(len(blocks)), sizes)[final], np.abs(code).astype(np.int64)
    if len(empty := np.flatnonzero(np.bincount(event, minlength=len(blocks)) == 0)):
        raise ValueError(f"line {blocks[empty[0]].line}: the event has no final-state particle")
    columns = record.from_cartesian(energy, px, py, pz)
    columns |= {"mass": mass, "charge": -np.sign(code).astype(np.int32), "btag": kind == 5}
    kinds = {
        "muons": kind == 13,
        "electrons": kind == 11,
        "photons": kind == 22,
        "jets": np.isin(kind, PARTONS),
    }
    unseen = np.isin(kind, [*INVISIBLE, *np.abs(np.ravel(() if invisible is None else invisible))])
    other = ~np.any([unseen, *kinds.values()], 0)
    if invisible is None and (new := np.setdiff1d(kind[other], UNDECAYED).tolist()):
        raise ValueError(
            f"it is unclear whether final-state particles of PDG ID {listed(map(str, new))} are "
            f"missing momentum: pass invisible={new[:8]}, or invisible=[] if they are not"
        )
    x, y = (np.bincount(event[unseen], p[unseen], len(blocks)) for p in (px, py))
    fields = text.collections(
        columns, {k: v & ~unseen for k, v in kinds.items()}, event, len(blocks)
    )
    own = {field: columns[field][other] for field in KINEMATICS}
    fields[OTHERS] = record.collection(
        own | {"pdgId": code[other].astype(np.int32)},
        np.bincount(event[other], minlength=len(blocks)),
    )
    fields["met"] = record.missing_momentum(np.hypot(x, y), np.arctan2(y, x))
    events = record.make_events({**fields, "weight": [block.weight for block in blocks]})
    process = np.array([block.process for block in blocks], np.int64)
    light = np.where(kinds["jets"] & (kind != 5), 21, code).astype(np.int64)
    return _Chunk(events, process, _states(light[event < probed], event[event < probed]))


def _states(code: np.ndarray, event: np.ndarray) -> Counter[str]:
    """How often each list of particles is an event's final state."""
    ordered = code[np.lexsort((code, event))]
    each = np.split(ordered, np.flatnonzero(np.diff(event)) + 1) if len(code) else []
    return Counter(" ".join(map(str, codes)) for codes in each)
