"""What the text formats share: numbered lines, and objects sorted into collections."""

import gzip
import itertools
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import awkward as ak
import numpy as np
import pyarrow as pa

from lhcml.events import record
from lhcml.events.schema import KINEMATICS, species

LONGEST_LINE = 1_000_000  # characters
CHUNK = 20_000  # events parsed at once: their text takes far more room than their numbers
T = TypeVar("T")
# The first weight of our own files has more digits than anyone else writes. So a file shows that
# it had notes, even where they were not copied with it.
OUR_WEIGHT, OUR_FORMAT = re.compile(r"\b\d\.\d{21}e[-+]\d+"), "{:.21e}"


def opener(path: Path) -> Any:
    """The `open` for a file that may be gzipped."""
    return gzip.open if re.search(r"\.gz(\.\d+)*$", path.name, re.IGNORECASE) else open


def lines(path: Path, blanks: str | None = None) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    with opener(path)(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE:
                raise ValueError(
                    f"line {number} is longer than the limit of {LONGEST_LINE:,} characters"
                )
            if stripped := line.strip(blanks):
                yield number, stripped


def weights(values: np.ndarray, first: bool) -> pa.Array:
    """A chunk's weights as text. The `first` chunk's begin with OUR_FORMAT."""
    cells = pa.array(values).cast(pa.string())
    return (
        pa.concat_arrays([pa.array([OUR_FORMAT.format(values[0])]), cells[1:]]) if first else cells
    )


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
        own = species(name)
        mine = {field: columns[field][mask] for field in (*KINEMATICS, own.tag) if field}
        if own.mass is not None:
            mine["mass"] = np.full(len(mine["pt"]), own.mass)
        fields[name] = record.collection(mine, np.bincount(event[mask], minlength=size))
    return fields
