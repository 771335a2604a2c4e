"""Cross sections that samples state, and whether two samples are runs of one process."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lhcml.events.tallies import Unknown

SIGMAS, SLACK = 5, 0.02  # two runs' cross sections agree within so many errors, plus this share
CLOSE = 0.2  # users' cross sections this near each other may be two figures for one process


class Process(NamedTuple):
    """A cross section in pb, and what tells its process from others.

    Attributes:
        cross_section: that of the sample before any selection.
        samples: the origins that are known to be of this process.
        states: its final states, the commonest first; none where a user gave the cross section.
        error: the cross section's.
        codes: the generator's numbers for its subprocesses.
        beams: names the colliding particles and their energies.
        card: names the generator's settings, where they are known.
        merged: that the figure precedes a shower's veto.
    """

    cross_section: float
    samples: Sequence[str]
    states: Sequence[str] = ()
    error: float = 0.0
    codes: Sequence[int] = ()
    beams: str = ""
    card: str = ""
    merged: bool = False


def process_of(facts: dict[str, Any]) -> Process | None:
    """The process that a source states."""
    return Process(*facts["process"]) if facts.get("process") else None


def same_process(a: Process, b: Process) -> bool:
    """True for runs of one process, which average; False for different ones, which add."""
    larger, gap = max(a.cross_section, b.cross_section), abs(a.cross_section - b.cross_section)
    alike = gap <= SIGMAS * math.hypot(a.error, b.error) + SLACK * larger
    other_codes = bool(a.codes and b.codes and set(a.codes).isdisjoint(b.codes))
    if not set(a.samples).isdisjoint(b.samples):
        if alike:
            return True
        doubt = "one holds a part of the other"
    elif not (a.states and b.states):
        if gap > CLOSE * larger:
            return False
        doubt = "nothing else tells them apart"
    elif a.beams != b.beams:
        doubt = "their beams differ"
    elif set(a.states).isdisjoint(b.states) or (other_codes and not alike):
        return False
    elif not alike or a.states[0] not in b.states or b.states[0] not in a.states:
        doubt = "they share final states"
    elif other_codes or (a.card and b.card and a.card != b.card):
        doubt = "the generator's settings differ"
    else:
        return True
    raise Unknown(
        "it is unclear whether these are runs of one process or different processes: two have "
        f"{a.cross_section:.6g} and {b.cross_section:.6g} pb, and {doubt}"
    )


def by_process(processes: Sequence[Process]) -> list[list[int]]:
    """The places of each process's runs."""
    groups: list[list[int]] = []
    for place, process in enumerate(processes):
        own = next((x for x in groups if same_process(processes[x[0]], process)), None)
        if own is None:
            groups.append([place])
        else:
            own.append(place)
    return groups
