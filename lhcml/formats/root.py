"""ROOT files: reading any known layout of TTree or RNTuple, and writing NanoAOD's."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot

from lhcml.events import identity, record
from lhcml.events.books import Books
from lhcml.events.joining import Joint
from lhcml.events.record import COLLECTIONS, OTHERS, Events
from lhcml.formats import checksums, notes, root_layouts, root_sums
from lhcml.formats.atomic import Kind
from lhcml.formats.request import SOURCE, Opened, Request
from lhcml.formats.root_plan import Plan
from lhcml.messages import listed

TREE, RUNS, NOTES = "Events", "Runs", "lhcml"
KNOWN_TREES = ("events", "delphes", "mini", "analysis")
PREFIX = {
    "muons": "Muon",
    "electrons": "Electron",
    "photons": "Photon",
    "jets": "Jet",
    OTHERS: "Other",
    "met": "MET",
}
LISTS = (*COLLECTIONS, OTHERS)
COMPRESSION = uproot.ZSTD(1)  # random float64 hardly compresses, so speed decides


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
        if key != TREE or "weight" in (request.branches or ()):
            stored = []
        tree, size = file[key], file[key].num_entries
        layout = _plan(tree, request, stored[0]["branches"] if stored else None)
        weight = layout.sources.get("weight", [])
        datasets = root_sums.datasets_of(tree, weight)

        def events(tree: Any, start: int, stop: int) -> Events:
            return layout.events(root_layouts.columns(tree, layout.names(), start, stop))

        def chunks(tree: Any) -> Iterator[Events]:
            for start, stop in request.spans(size):
                chunk = events(tree, start, stop)
                if datasets and len(datasets.rows) > 1:
                    chunk[SOURCE] = datasets.places(tree, start, stop)
                yield chunk

        def reopened() -> Iterator[Events]:
            with uproot.open(path, array_cache=None) as again:
                yield from chunks(again[key])

        passes = request.twice(reopened if request.step else lambda: chunks(tree))
        head = events(tree, 0, identity.PROBE) if request.step else next(iter(passes[0]))
        head = head[[field for field in head.fields if field != SOURCE]]
        if stored:
            opened = notes.opened(stored, name, size, head, passes)
        else:
            distinct = identity.distinct(head)
            if datasets:
                each = list(datasets.tallies(distinct=distinct))
            else:
                weights = _weights(tree, layout) if request.step else [record.weights(head)]
                origin = identity.digest(name, key)
                each = [root_sums.tally_of(file, tree, origin, weight, weights, distinct=distinct)]
            opened = Opened(Books.new(each), size, head, passes[1])
    opened.unmatched = layout.unmatched
    return opened


def _plan(tree: Any, request: Request, own: Mapping[str, str] | None) -> Plan:
    """A tree without events is what an empty skim leaves, often without any objects' branches."""
    try:
        return root_layouts.plan(tree, request, None if request.branches else own)
    except ValueError:
        if tree.num_entries or not (names := root_layouts.branch_names(tree)):
            raise
        return Plan({"weight": names[:1]})


def _weights(tree: Any, layout: Plan) -> Iterator[np.ndarray]:
    """The weights alone, which takes far less time than the events."""
    alone = Plan({key: x for key, x in layout.sources.items() if key == "weight"})
    for start, stop in Request(root_sums.STEP).spans(tree.num_entries):
        branches = root_layouts.columns(tree, alone.names(), start, stop)
        yield record.weights(alone.events(branches)) if branches else np.ones(stop - start)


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
    branches, tree = _branch_names(first), None
    with uproot.recreate(path, compression=COMPRESSION) as file:
        for events in itertools.chain([first], chunks):
            columns = _identifiers(first_event, len(events)) | _columns(events, branches, rntuple)
            first_event += len(events)
            if tree is None and rntuple:
                tree = file.mkrntuple(TREE, ak.zip(columns, depth_limit=1).layout.form)
            elif tree is None:
                tree = file.mktree(TREE, {name: x.type.content for name, x in columns.items()})
            if len(events):
                tree.extend(columns)
        if runs := root_sums.runs_of(joint.books):
            file.mktree(RUNS, {name: x.dtype for name, x in runs.items()}).extend(runs)
        file.compression = None
        file[NOTES] = notes.of_joint(joint, branches=branches, seal=checksums.BLANK)


def _branch_names(events: Events) -> dict[str, str]:
    """The branch for each field: "jets.pt" goes to "Jet_pt"."""
    names: dict[str, str] = {}
    for name in events.fields:
        if name in PREFIX:
            names |= {f"{name}.{field}": f"{PREFIX[name]}_{field}" for field in events[name].fields}
        elif (
            events[name].fields
            or events[name].ndim > 2
            or "?" in str(events[name].type)
            or "option" in str(events[name].type)
        ):
            raise ValueError(
                f"the field '{name}', of type {events[name].type.content}, does not fit in a "
                "flat tree: write .parquet"
            )
        else:
            names[name] = "genWeight" if name == "weight" else name
    taken = [
        *names.values(),
        *(f"n{PREFIX[name]}" for name in LISTS if name in events.fields),
    ]
    if clashes := sorted({name for name in taken if taken.count(name) > 1}):
        raise ValueError(f"two fields would both be the branch {clashes[0]}: rename or remove one")
    return names


def _identifiers(first: int, size: int) -> dict[str, ak.Array]:
    """The numbering that NanoAOD's readers insist on, for events that bring none of their own."""
    ones = ak.Array(np.ones(size, np.uint32))
    numbers = ak.Array(np.arange(first, first + size, dtype=np.uint64))
    return {"run": ones, "luminosityBlock": ones, "event": numbers}


def _columns(events: Events, branches: Mapping[str, str], rntuple: bool) -> dict[str, ak.Array]:
    """What to fill. A TTree takes each collection as a list of records, to share one counter."""
    columns = {}
    for key, branch in branches.items():
        name, _, field = key.partition(".") if key not in events.fields else (key, "", "")
        if name not in LISTS:
            columns[branch] = ak.to_packed(events[name][field] if field else events[name])
        elif rntuple:
            columns[f"n{PREFIX[name]}"] = ak.values_astype(ak.num(events[name]), np.int32)
            columns[branch] = ak.to_packed(events[name][field])
        elif PREFIX[name] not in columns:
            columns[PREFIX[name]] = ak.to_packed(ak.without_parameters(events[name]))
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
