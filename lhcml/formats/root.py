"""ROOT files: reading any known layout of TTree or RNTuple, and writing NanoAOD's."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot

from lhcml.events import identity
from lhcml.events.joining import Joint
from lhcml.events.record import Events
from lhcml.events.schema import Column, Schema
from lhcml.formats import branches, checksums, notes
from lhcml.formats.atomic import Kind
from lhcml.formats.columns import opening, sums
from lhcml.formats.columns.source import Batch, Source
from lhcml.formats.request import Opened, Request
from lhcml.messages import listed

TREE, RUNS, NOTES = "Events", "Runs", "lhcml"
KNOWN_TREES = ("events", "delphes", "mini", "analysis", "collectiontree")
COMPRESSION = uproot.ZSTD(1)  # random float64 hardly compresses, so speed decides


class _Tree(Source):
    """A TTree's branches at any depth, as Delphes splits them, or an RNTuple's top fields."""

    def __init__(self, file: Any, key: str) -> None:
        self.file, self.tree = file, file[key]
        self.is_ttree = hasattr(self.tree, "branches")
        options = {"full_paths": False} if self.is_ttree else {"recursive": False}
        super().__init__(self.tree.keys(**options), self.tree.num_entries)

    def batches(self, names: Sequence[str], step: int | None) -> Iterator[Batch]:
        for start, stop in Request(step).spans(self.size):
            yield {x: self.tree[x].array(entry_start=start, entry_stop=stop) for x in names}

    def _type_of(self, name: str) -> Any:
        if name.endswith(".fBits"):  # ROOT's own, and of varying size
            return None
        branch = self.tree[name]
        if self.is_ttree:
            return branch.interpretation.awkward_form(branch.file).type
        return branch.to_akform()[0].contents[0].type

    def title(self, name: str) -> str:
        return getattr(self.tree[name], "title", "") if name in self.names else ""

    def runs(self) -> dict[str, float]:
        if RUNS not in self.file or not hasattr(self.file[RUNS], "num_entries"):
            return {}
        runs = _Tree(self.file, RUNS)
        batch = next(runs.batches([x for x in runs.names if x.startswith("genEvent")], None))
        totals = {name.rstrip("_"): float(ak.sum(values)) for name, values in batch.items()}
        return {name: x for name, x in totals.items() if np.isfinite(x)}

    def beside(self) -> list[str]:
        return self.file.keys(cycle=False)


def _batches(path: Path, key: str, names: Sequence[str], step: int | None) -> Iterator[Batch]:
    with uproot.open(path, array_cache=None) as file:
        yield from _Tree(file, key).batches(names, step)


def read(path: Path, name: str, request: Request) -> Opened:
    """Events from the branches that the file's layout needs."""
    with path.open("rb") as raw:
        if raw.read(4) != b"root":
            raise ValueError("it is no ROOT file")
    with uproot.open(path, array_cache=None) as file:
        if path.stat().st_size < file.file.fEND:
            raise ValueError(
                f"it is truncated: {path.stat().st_size:,} of {file.file.fEND:,} bytes are there"
            )
        stored, key = _notes(file, path), _tree_name(file, request.tree)
        stored = stored if key == TREE else []
        own = {
            Column(*field.split(".", 1)) if "." in field and field != x else Column(None, field): x
            for field, x in (stored[0]["branches"] if stored else {}).items()
        }
        origin, again = name if stored else identity.digest(name, key), partial(_batches, path, key)
        return opening.opened(_Tree(file, key), again, origin, request, stored, own)


def _notes(file: Any, path: Path) -> list[dict[str, Any]]:
    """Our notes, if we wrote the file. hadd keeps each input's as a cycle."""
    keys = file.keys(recursive=False)
    stored = [notes.parsed(str(file[key])) for key in keys if key.startswith(f"{NOTES};")]
    untouched = set(keys) <= {f"{name};1" for name in (TREE, RUNS, NOTES)}
    if stored and untouched and "seal" in stored[0]:
        checksums.verify(path, stored[0]["seal"])
    return stored


def _trees(file: Any) -> list[str]:
    return [
        name
        for name, kind in file.classnames(cycle=False).items()
        if kind in ("TTree", "TNtuple", "TNtupleD") or "RNTuple" in kind
    ]


def _tree_name(file: Any, wanted: str | None) -> str:
    trees = _trees(file)
    matches = [
        name
        for name in trees
        if (name == wanted if wanted else name.lower() in KNOWN_TREES or len(trees) == 1)
    ]
    if len(matches) != 1:
        problem = (
            f"it has no tree {wanted!r}" if wanted else "it is unclear which tree holds the events"
        )
        raise ValueError(
            f"{problem}; pass tree= with one of [{listed(map(repr, trees), 10)}]"
            if trees
            else "it holds no TTree or RNTuple"
        )
    return str(matches[0])


def write(
    chunks: Iterator[Events], path: Path, joint: Joint, first_event: int, rntuple: bool = False
) -> None:
    """NanoAOD's trees and names, with one counter a collection, and our notes beside them."""
    first = next(chunks)
    names, narrow, tree = branches.names(first), branches.single_precision(first), None
    if rntuple and (dotted := [x for x, name in names.items() if "." in name]):
        raise ValueError(f"an RNTuple has no names with a dot: rename '{dotted[0]}'")
    with uproot.recreate(path, compression=COMPRESSION) as file:
        for events in itertools.chain([first], chunks):
            columns = _identifiers(first_event, len(events)) | _columns(
                events, names, narrow, rntuple
            )
            first_event += len(events)
            if tree is None and rntuple:
                tree = file.mkrntuple(TREE, ak.zip(columns, depth_limit=1).layout.form)
            elif tree is None:
                types = {name: x.type.content for name, x in columns.items()}
                tree = file.mktree(TREE, types)
            if len(events):
                tree.extend(columns)
        if runs := sums.runs_of(joint.books):
            file.mktree(RUNS, {name: x.dtype for name, x in runs.items()}).extend(runs)
        file.compression = None
        fields = {str(column): name for column, name in names.items()}
        file[NOTES] = notes.of_joint(joint, branches=fields, seal=checksums.BLANK)


def _identifiers(first: int, size: int) -> dict[str, ak.Array]:
    """The numbering that NanoAOD's readers insist on, for events that bring none of their own."""
    ones = ak.Array(np.ones(size, np.uint32))
    numbers = ak.Array(np.arange(first, first + size, dtype=np.uint64))
    return {"run": ones, "luminosityBlock": ones, "event": numbers}


def _columns(
    events: Events, names: Mapping[Column, str], narrow: set[Column], rntuple: bool
) -> dict[str, ak.Array]:
    """What to fill. A TTree takes each collection as a list of records, to share one counter."""
    columns = {
        name: ak.to_packed(branches.narrowed(events, x) if x in narrow else x.of(events))
        for x, name in names.items()
    }
    schema = Schema.of(events)
    for x in (x for x, dtype in schema.columns().items() if dtype == "float16"):
        columns[names[x]] = ak.values_astype(columns[names[x]], np.float32)  # ROOT has no such type
    for collection in schema.lists:
        prefix, own = branches.prefix(collection), {}
        for name in (name for x, name in names.items() if x.collection == collection):
            own[name] = ak.from_regular(columns.pop(name))
        if rntuple:
            columns |= {f"n{prefix}": ak.values_astype(ak.num(events[collection]), np.int32)} | own
        else:
            columns[prefix] = ak.zip({x.removeprefix(f"{prefix}_"): own[x] for x in own})
    return columns


def _has_no_tree(path: Path) -> bool:
    try:
        with uproot.open(path) as file:
            return not _trees(file)
    except (OSError, ValueError):
        return False


HISTOGRAMS = Kind("histograms", _has_no_tree)


def write_histograms(histograms: Mapping[str, Any], path: Path, attrs: Mapping[str, Any]) -> None:
    """TH1D objects with their variances; a "/" in a name makes a directory."""
    with uproot.recreate(path) as file:
        file.update(histograms)
        file[NOTES] = notes.text(attrs)
