"""The text of a Les Houches event file (hep-ph/0609017), line by line: no XML parser sees it."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lhcml.events.identity import digest
from lhcml.formats.request import MOST_OBJECTS

Lines = Iterator[tuple[int, str]]  # with their numbers
COLUMNS = (0, 1, 6, 7, 8, 9, 10)  # IDUP, ISTUP and PUP: px, py, pz, E, m
STATUSES = (-9, -2, -1, 1, 2, 3)
FORTRAN_EXPONENT = str.maketrans("Dd", "ee")
EVENT_TAG = re.compile(r"(?:</event>\s*)?<event(?:\s[^>]*)?>\s*(.*)", re.IGNORECASE)
INIT_TAG = re.compile(r"<init(?:\s[^>]*)?>\s*(.*)", re.IGNORECASE)
SETTING = re.compile(r"([^#!=<]+?)\s*=\s*(\w+)")  # a line of MadGraph's run card
PROCESS_LINE = re.compile(r"(generate|add process) ")
OF_ONE_RUN = re.compile(r"seed|nevents|run_tag|req_acc|event_norm|nevt_job|npoints|niters")


class Header(NamedTuple):
    """What precedes the events.

    Attributes:
        beams: names the particles and their energies.
        strategy: |IDWTUP|.
        processes: XSECUP and XERRUP by LPRUP.
        settings: MadGraph's run card, in lower case.
        card: names its process, model parameters and cuts, or is empty.
    """

    beams: str
    strategy: int
    processes: dict[int, tuple[float, float]]
    settings: dict[str, str]
    card: str

    def setting(self, name: str) -> float:
        """A number in the run card, or 0."""
        try:
            return _number(self.settings.get(name, "0"))
        except ValueError:
            return 0.0


class Block(NamedTuple):
    """One event."""

    line: int
    process: int
    weight: float
    particles: list[tuple[int, str]]


def _number(word: str) -> float:
    return float(word.translate(FORTRAN_EXPONENT))


def header(lines: Lines) -> Header:
    """Read up to the end of the <init> block."""
    if not any("<leshouchesevents" in line.lower() for _, line in itertools.islice(lines, 100)):
        raise ValueError("it is no LHE file: it does not start with <LesHouchesEvents>")
    settings, card, in_model = dict[str, str](), "", False
    init: list[tuple[int, str]] | None = None
    for number, line in lines:
        low = line.lower()
        if tag := INIT_TAG.match(low):
            init, low = [], tag[1]
        if init is not None:
            init += [(number, low.partition("<")[0])] * bool(re.match(r"[-+.\d]", low))
            if "</init>" in low:
                return Header(*_init(init, number), settings, card)
            continue
        in_model = low.startswith("<slha") or (in_model and not low.startswith("</slha"))
        if (setting := SETTING.match(low[:200])) and not in_model:
            settings[setting[2]] = setting[1]
        if in_model or PROCESS_LINE.match(low) or (setting and not OF_ONE_RUN.search(setting[2])):
            card = digest(card, re.split("[#!]", low)[0].split())
    raise ValueError("it is truncated: it has no complete <init> block")


def _init(rows: list[tuple[int, str]], end: int) -> tuple[str, int, dict[int, tuple[float, float]]]:
    number = end
    try:
        number, first = rows[0]
        beams = [_number(word) for word in first.split()]
        processes = {}
        for number, line in rows[1 : 1 + int(beams[9])]:  # noqa: B007
            cross_section, error, _, code = map(_number, line.split()[:4])
            processes[int(code)] = cross_section, error
        return digest(beams[:4]), abs(int(beams[8])), processes
    except (ValueError, IndexError, OverflowError):
        raise ValueError(
            f"line {number}: <init> needs a line of 10 numbers, then 4 for each process"
        ) from None


def blocks(lines: Lines) -> Iterator[Block]:
    """The events that follow the header."""
    number = 0
    for number, line in lines:
        if line[0] != "<":
            continue
        if tag := EVENT_TAG.match(line):
            number, first = (number, tag[1]) if tag[1] else next(lines, (number, ""))
            try:
                count, code, weight, *_ = first.split()
                size, process, value = int(count), int(code), _number(weight)
            except ValueError:
                raise ValueError(
                    f"line {number}: expected an event's first line, found {first[:80]!r}"
                ) from None
            if not 0 <= size <= MOST_OBJECTS or not np.isfinite(value):
                raise ValueError(
                    f"line {number}: an event needs a finite weight and at most {MOST_OBJECTS:,} "
                    "particles"
                )
            yield Block(number, process, value, list(itertools.islice(lines, size)))
        elif "</leshouchesevents" in line.lower():
            if any(EVENT_TAG.match(rest) for _, rest in lines):
                raise ValueError(
                    f"line {number}: more events follow </LesHouchesEvents>; read the joined "
                    "files as a list"
                )
            return
    raise ValueError(f"it is truncated: it ends at line {number} without </LesHouchesEvents>")


def particles(lines: list[tuple[int, str]]) -> np.ndarray:
    """The particles' COLUMNS."""
    table = _numbers(lines)
    if len(odd := np.flatnonzero(~np.isin(table[:, 1], STATUSES))):
        raise ValueError(
            f"line {lines[odd[0]][0]}: the status {table[odd[0], 1]:g} is none of the standard's, "
            "so it is unclear whether the particle is in the final state, which is 1"
        )
    return table


def _numbers(lines: list[tuple[int, str]]) -> np.ndarray:
    """On failure, halving finds the line."""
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
