"""A source of named columns, and the looks into it that tell what they hold."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import awkward as ak
import numpy as np

Batch: TypeAlias = Mapping[str, ak.Array]
FIRST_LOOK, LATER_LOOKS = 1000, 500_000  # events
_TRIGGER = re.compile(r"HLT_|L1_[A-Z]\w{3}")


def squashed(name: str) -> str:
    """A name without case and separators."""
    return name.lower().replace("_", "").replace(".", "")


class Source(ABC):
    """`contents` are its columns, less CMS's triggers and the counters."""

    def __init__(self, names: Sequence[str], size: int) -> None:
        self.names, self.size = names, size
        counters = {f"{letter}{name}" for name in names for letter in "nN"}
        self.contents = [name for name in names if not (name in counters or _TRIGGER.match(name))]
        self.first_chunk: Batch = {}  # once it is read, it saves reading twice
        self._types: dict[str, Any] = {}

    @abstractmethod
    def batches(self, names: Sequence[str], step: int | None) -> Iterator[Batch]:
        """These columns, whole or at most `step` events at a time. There is always a first."""

    @abstractmethod
    def _type_of(self, name: str) -> Any: ...

    def title(self, name: str) -> str:
        """The column's description, if it has one."""
        return ""

    def runs(self) -> dict[str, float]:
        """NanoAOD's sums from before any skim, where the file has them."""
        return {}

    def beside(self) -> list[str]:
        """The names of whatever else the file holds."""
        return []

    @cached_property
    def spellings(self) -> dict[str, list[str]]:
        """The `contents` by their squashed names."""
        found: dict[str, list[str]] = {}
        for name in self.contents:
            found.setdefault(squashed(name.replace("fCoordinates.f", "")), []).append(name)
        return found

    def type(self, name: str) -> Any:
        """The awkward type of one event's entry; None if it cannot be read."""
        if name not in self._types:
            try:
                self._types[name] = self._type_of(name)
            except Exception:  # uproot has many ways to say that it cannot read a C++ class
                self._types[name] = None
        return self._types[name]

    def depth(self, name: str) -> int:
        """1 for a number an event, 2 for a list of numbers, and 0 for anything else."""
        found = re.fullmatch(r"((var|\d+) \* )?(bool|u?int\d+|float\d+)", str(self.type(name)))
        return 1 + bool(found[1]) if found else 0

    def is_list(self, name: str) -> bool:
        """Whether the column holds a list of anything for each event."""
        return bool(re.match(r"(var|\d+) \* ", str(self.type(name))))

    def has_fixed_length(self, name: str) -> bool:
        """Whether the column is an array such as `float[10]`."""
        return isinstance(self.type(name), ak.types.RegularType)

    def is_bool(self, name: str) -> bool:
        """Whether the column holds True and False."""
        return str(self.type(name)).endswith("bool")

    def is_single(self, name: str) -> bool:
        """Whether the column holds one number an event, be it in a list of one."""
        depth = self.depth(name)
        return bool(ak.all(ak.num(self._head(name)) <= 1)) if depth == 2 else depth == 1

    def _head(self, name: str) -> ak.Array:
        if name in self.first_chunk and len(self.first_chunk[name]) >= min(FIRST_LOOK, self.size):
            return self.first_chunk[name][:FIRST_LOOK]
        return next(self.batches([name], FIRST_LOOK))[name]

    def values(self, name: str) -> Iterator[np.ndarray]:
        """A column's numbers end to end: the first few, which are often enough, and then all."""
        head = self._head(name)
        yield np.asarray(ak.flatten(head, axis=None))
        for batch in self.batches([name], LATER_LOOKS) if len(head) < self.size else ():
            yield np.asarray(ak.flatten(batch[name], axis=None))

    def distinct(self, name: str) -> np.ndarray:
        """A column's different numbers, in rising order."""
        return np.unique(np.concatenate([np.unique(piece) for piece in self.values(name)]))
