"""ROOT files: reading any known layout of TTree or RNTuple, and writing NanoAOD's."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot

from lhcml.events.joining import joined_attrs
from lhcml.events.record import COLLECTIONS, Events
from lhcml.formats import root_layouts
from lhcml.formats.request import Request, counted, read_notes, with_notes, write_notes

TREE, NOTES = "Events", "lhcml"
KNOWN_TREES = ("events", "delphes", "mini", "analysis")
PREFIX = {
    "muons": "Muon",
    "electrons": "Electron",
    "photons": "Photon",
    "jets": "Jet",
    "met": "MET",
}
COMPRESSION = uproot.ZSTD(1)  # random float64 hardly compresses, so speed decides


def read(path: Path, request: Request) -> Iterator[Events]:
    """Events from the branches that the file's layout needs."""
    with path.open("rb") as raw:
        if raw.read(4) != b"root":
            raise ValueError("it is no ROOT file")
    with uproot.open(path, array_cache=None) as file:
        if path.stat().st_size < file.file.fEND:
            raise ValueError(
                f"it is truncated: {path.stat().st_size:,} of {file.file.fEND:,} bytes are there"
            )
        name = _tree_name(file, request.tree)
        tree, total = file[name], file[name].num_entries
        notes = _notes(file) if name == TREE and not request.branches else None
        layout = root_layouts.plan(tree, request, notes and notes["branches"])
        whole_sum = root_layouts.sum_before_skim(file, tree, request)
        for start, stop in request.spans(total):
            events = layout.events(root_layouts.columns(tree, layout.names(), start, stop))
            if notes:
                yield with_notes(events, notes, start, total)
            else:
                yield counted(
                    events, whole_sum and whole_sum * ((stop - start) / total if total else 1)
                )


def _notes(file: Any) -> dict[str, Any] | None:
    """Our notes, if we wrote the file. hadd keeps each input's as a cycle, and those add up."""
    cycles = [read_notes(str(file[key])) for key in file.keys(filter_name=NOTES, recursive=False)]
    return (
        {**cycles[0], "attrs": joined_attrs([notes["attrs"] for notes in cycles])}
        if cycles
        else None
    )


def _tree_name(file: Any, wanted: str | None) -> str:
    classes = file.classnames(cycle=False)
    trees = [
        name
        for name, kind in classes.items()
        if kind in ("TTree", "TNtuple", "TNtupleD") or "RNTuple" in kind
    ]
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
            f"{problem}; pass tree= with one of {trees}"
            if trees
            else "it holds no TTree or RNTuple"
        )
    return str(matches[0])


def write(chunks: Iterator[Events], path: Path, rntuple: bool = False) -> None:
    """A tree with NanoAOD's names and one counter a collection, and our notes beside it."""
    first = next(chunks)
    branches = _branch_names(first)
    attrs: list[dict[str, Any]] = []
    written = 0
    with uproot.recreate(path, compression=COMPRESSION) as file:
        for events in itertools.chain([first], chunks):
            columns = _identifiers(written, len(events)) | _columns(events, branches, rntuple)
            written += len(events)
            if not attrs:
                if rntuple:
                    tree = file.mkrntuple(TREE, ak.zip(columns, depth_limit=1).layout.form)
                else:
                    tree = file.mktree(
                        TREE, {name: column.type.content for name, column in columns.items()}
                    )
            if len(events):
                tree.extend(columns)
            attrs.append(dict(events.attrs))
        file[NOTES] = write_notes(attrs, branches=branches)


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
        *(f"n{PREFIX[name]}" for name in COLLECTIONS if name in events.fields),
    ]
    if clashes := sorted({name for name in taken if taken.count(name) > 1}):
        raise ValueError(f"two fields would both be the branch {clashes[0]}: rename or remove one")
    return names


def _identifiers(before: int, size: int) -> dict[str, ak.Array]:
    """The numbering that NanoAOD's readers insist on, for events that bring none of their own."""
    ones = ak.Array(np.ones(size, np.uint32))
    numbers = ak.Array(np.arange(before + 1, before + size + 1, dtype=np.uint64))
    return {"run": ones, "luminosityBlock": ones, "event": numbers}


def _columns(events: Events, branches: Mapping[str, str], rntuple: bool) -> dict[str, ak.Array]:
    """What to fill. A TTree takes each collection as a list of records, to share one counter."""
    columns = {}
    for key, branch in branches.items():
        name, _, field = key.partition(".") if key not in events.fields else (key, "", "")
        if name not in COLLECTIONS:
            columns[branch] = ak.to_packed(events[name][field] if field else events[name])
        elif rntuple:
            columns[f"n{PREFIX[name]}"] = ak.values_astype(ak.num(events[name]), np.int32)
            columns[branch] = ak.to_packed(events[name][field])
        elif PREFIX[name] not in columns:
            columns[PREFIX[name]] = ak.to_packed(ak.without_parameters(events[name]))
    return columns


def write_histograms(histograms: Mapping[str, Any], path: Path, notes: str) -> None:
    """TH1D objects with their variances; a "/" in a name makes a directory."""
    with uproot.recreate(path) as file:
        file.update(histograms)
        file[NOTES] = notes
