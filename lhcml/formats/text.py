"""What the text formats share: numbered lines, and objects sorted into collections."""

import gzip
import itertools
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

import awkward as ak
import numpy as np

from lhcml.events import record
from lhcml.events.record import LEPTON_MASS

LONGEST_LINE = 1_000_000  # characters
CHUNK = 20_000  # events parsed at once: their text takes far more room than their numbers
T = TypeVar("T")


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    opener = gzip.open if re.search(r"\.gz(\.\d+)*$", path.name, re.IGNORECASE) else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE:
                raise ValueError(
                    f"line {number} is longer than the limit of {LONGEST_LINE:,} characters"
                )
            if stripped := line.strip():
                yield number, stripped


def in_chunks(items: Iterator[T], step: int | None) -> Iterator[list[T]]:
    """Lists of at most `step` items; one empty list where there are none at all."""
    size = min(step or CHUNK, CHUNK)
    yield list(itertools.islice(items, size))
    while chunk := list(itertools.islice(items, size)):
        yield chunk


def collections(
    columns: Mapping[str, np.ndarray], kinds: Mapping[str, np.ndarray], event: np.ndarray, size: int
) -> dict[str, ak.Array]:
    """Sort objects, given end to end with their event's number, by the masks in `kinds`."""
    fields = {}
    for name, mask in kinds.items():
        own = (*record.KINEMATICS, *{"jets": ["btag"], "photons": []}.get(name, ["charge"]))
        mine = {field: columns[field][mask] for field in own}
        if name != "jets":
            mine["mass"] = np.full(len(mine["pt"]), LEPTON_MASS.get(name, 0.0))
        fields[name] = record.collection(mine, np.bincount(event[mask], minlength=size))
    return fields
