"""Les Houches event files (hep-ph/0609017), read line by line: no XML parser sees them."""

import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.formats import text
from lhcml.formats.request import MOST_OBJECTS, Request, counted

PARTONS, NEUTRINOS = (1, 2, 3, 4, 5, 21), (12, 14, 16)
COLUMNS = (0, 1, 6, 7, 8, 9, 10)  # IDUP, ISTUP and PUP: px, py, pz, E, m
FORTRAN_EXPONENT = str.maketrans("Dd", "ee")
EVENT_TAG = re.compile(r"(?:</event>\s*)?<event(?:\s[^>]*)?>\s*(.*)", re.IGNORECASE)


class _Block(NamedTuple):
    weight: float
    particles: list[tuple[int, str]]  # numbered lines


def read(path: Path, request: Request) -> Iterator[Events]:
    """Final-state partons become jets, and neutrinos the missing momentum."""
    others: Counter[int] = Counter()
    for blocks in text.in_chunks(_blocks(text.lines(path)), request.step):
        yield counted(_events(blocks, others))
    if others:
        listed = ", ".join(f"{count:,} of PDG ID ±{code}" for code, count in others.most_common())
        warnings.warn(
            f"{path}: final-state particles that fit no collection are left out: {listed}",
            stacklevel=2,
        )


def _blocks(lines: Iterator[tuple[int, str]]) -> Iterator[_Block]:
    if not any("<leshouchesevents" in line.lower() for _, line in itertools.islice(lines, 100)):
        raise ValueError("it is no LHE file: it does not start with <LesHouchesEvents>")
    if not any("</init>" in line.lower() for _, line in lines):
        raise ValueError("it is truncated: it has no complete <init> block")
    number = 0
    for number, line in lines:
        if line[0] != "<":
            continue
        if tag := EVENT_TAG.match(line):
            number, header = (number, tag[1]) if tag[1] else next(lines, (number, ""))
            try:
                count, _, weight, *_ = header.split()
                size, value = int(count), float(weight.translate(FORTRAN_EXPONENT))
            except ValueError:
                raise ValueError(
                    f"line {number}: expected an event's first line, found {header[:80]!r}"
                ) from None
            if not 0 <= size <= MOST_OBJECTS or not np.isfinite(value):
                raise ValueError(
                    f"line {number}: an event needs a finite weight and at most {MOST_OBJECTS:,} "
                    "particles"
                )
            yield _Block(value, list(itertools.islice(lines, size)))
        elif "</leshouchesevents" in line.lower():
            if any(EVENT_TAG.match(rest) for _, rest in lines):
                raise ValueError(
                    f"line {number}: more events follow </LesHouchesEvents>; read the joined "
                    "files as a list"
                )
            return
    raise ValueError(f"it is truncated: it ends at line {number} without </LesHouchesEvents>")


def _numbers(lines: list[tuple[int, str]]) -> np.ndarray:
    """The particles' COLUMNS; on failure, halving finds the line."""
    if not lines:
        return np.zeros((0, len(COLUMNS)))
    joined = "\n".join([line for _, line in lines]).replace("D", "e").replace("d", "e")
    try:
        table = np.loadtxt(joined.split("\n"), usecols=COLUMNS, ndmin=2, comments=None)
        if np.isfinite(table).all():
            return table
    except ValueError:
        pass
    if len(lines) == 1:
        raise ValueError(
            f"line {lines[0][0]}: expected a particle's 13 numbers, found {lines[0][1][:80]!r}"
        )
    return np.concatenate([_numbers(lines[: len(lines) // 2]), _numbers(lines[len(lines) // 2 :])])


def _events(blocks: list[_Block], others: Counter[int]) -> Events:
    table = _numbers([line for block in blocks for line in block.particles])
    event = np.repeat(np.arange(len(blocks)), [len(block.particles) for block in blocks])
    final = table[:, 1] == 1
    code, _, px, py, pz, energy, mass = table[final].T
    event, kind = event[final], np.abs(code)
    columns = record.from_cartesian(energy, px, py, pz)
    columns |= {"mass": mass, "charge": -np.sign(code).astype(np.int32), "btag": kind == 5}
    kinds = {
        "muons": kind == 13,
        "electrons": kind == 11,
        "photons": kind == 22,
        "jets": np.isin(kind, PARTONS),
    }
    unseen = np.isin(kind, NEUTRINOS)
    others.update(kind[~np.any([unseen, *kinds.values()], 0)].astype(int).tolist())
    x, y = (np.bincount(event[unseen], p[unseen], len(blocks)) for p in (px, py))
    fields = text.collections(columns, kinds, event, len(blocks))
    met = record.missing_momentum(np.hypot(x, y), np.arctan2(y, x))
    return record.make_events({**fields, "met": met, "weight": [block.weight for block in blocks]})
