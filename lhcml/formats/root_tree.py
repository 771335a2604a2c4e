"""Looking into a tree to learn what its branches hold."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import awkward as ak
import numpy as np

FIRST_LOOK, LATER_LOOKS = 1000, 500_000  # events
_TRIGGER = re.compile(r"HLT_|L1_[A-Z]\w{3}")


class Tree:
    """A TTree or an RNTuple. `contents` are its branches, less CMS's triggers and the counters."""

    def __init__(self, source: Any, names: Sequence[str]) -> None:
        self.source, self.names = source, names
        counters = {f"{letter}{name}" for name in names for letter in "nN"}
        self.contents = [name for name in names if not (name in counters or _TRIGGER.match(name))]
        self.first_chunk: Mapping[str, ak.Array] = {}  # once it is read, it saves reading twice
        self._types: dict[str, Any] = {}

    def _type(self, name: str) -> Any:
        if name not in self._types:
            try:
                self._types[name] = _type_of(self.source[name])
            except Exception:  # uproot has many ways to say that it cannot read a C++ class
                self._types[name] = None
        return self._types[name]

    def depth(self, name: str) -> int:
        """1 for a number an event, 2 for a list of numbers, and 0 for anything else."""
        kind = self._type(name)
        if isinstance(kind, ak.types.NumpyType):
            return 1
        numbers = isinstance(getattr(kind, "content", None), ak.types.NumpyType)
        return 2 if numbers and not kind.parameter("__array__") else 0

    def has_fixed_length(self, name: str) -> bool:
        """Whether the branch is an array such as `float[10]`."""
        return isinstance(self._type(name), ak.types.RegularType)

    def is_bool(self, name: str) -> bool:
        """Whether the branch holds True and False."""
        return str(self._type(name)).endswith("bool")

    def is_single(self, name: str) -> bool:
        """Whether the branch holds one number an event, be it in a list of one."""
        depth = self.depth(name)
        if depth != 2:
            return depth == 1
        return bool(ak.all(ak.num(self.source[name].array(entry_stop=FIRST_LOOK)) <= 1))

    def title(self, name: str) -> str:
        """The branch's description, if it has one."""
        return getattr(self.source[name], "title", "") if name in self.names else ""

    def values(self, name: str) -> Iterator[np.ndarray]:
        """A branch's numbers end to end, in pieces. The first is small, and is often enough."""
        total = self.source.num_entries
        starts = [0, *range(FIRST_LOOK, total, LATER_LOOKS)]
        for start, stop in zip(starts, [*starts[1:], total], strict=True):
            if name in self.first_chunk and len(self.first_chunk[name]) >= min(stop, total):
                piece = self.first_chunk[name][start:stop]
            else:
                piece = self.source[name].array(entry_start=start, entry_stop=stop)
            yield np.asarray(ak.flatten(piece, axis=None))

    def distinct(self, name: str) -> np.ndarray:
        """A branch's different numbers, in rising order."""
        return np.unique(np.concatenate([np.unique(piece) for piece in self.values(name)]))


def _type_of(branch: Any) -> Any:
    """The awkward type of one event's entry, without reading any."""
    if hasattr(branch, "interpretation"):
        return branch.interpretation.awkward_form(branch.file).type
    return branch.to_akform()[0].contents[0].type
