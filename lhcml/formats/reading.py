"""`read` and `iterate`, for whichever format a file's name says."""

import importlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lhcml.events import joining
from lhcml.events.books import PLACE, Books
from lhcml.events.identity import digest
from lhcml.events.record import Events
from lhcml.events.tallies import Tally, Unknown
from lhcml.formats import mixing
from lhcml.formats.paths import ENDINGS, Listed, Paths, each_once, ending
from lhcml.formats.request import BY_NAME, Opened, Request
from lhcml.messages import LONGEST_REFUSAL, clipped

MATCHED = "@matched"  # the files that a pattern brought, which no write of their events replaces
OPTIONS = {
    "root": (*BY_NAME, "tree"),
    "parquet": BY_NAME,
    "csv_file": BY_NAME,
    "lhe": ("invisible",),
}


def read(
    paths: Paths,
    *,
    extra: str | Sequence[str] = (),
    collections: str | Sequence[str] = (),
    tree: str | None = None,
    branches: Mapping[str, str | Sequence[str]] | None = None,
    unit: str | None = None,
    combine: str | None = None,
    invisible: Sequence[int] | None = None,
) -> Events:
    """All events of a file, a glob or a list of them, in GeV and without any selection.

    Each file is read once, however often it is named.

    Args:
        paths: .root, .parquet, .npy, .csv or .lhe files; the last two may be gzipped.
        extra: further branches or columns, by name or pattern: `["HLT_IsoMu*", "Muon_tightId"]`.
        collections: further collections under the file's own names, with all their flat fields:
            `["FatJet", "GenMET"]` gives `events.FatJet` and `events.GenMET`.
        tree: the ROOT tree, where a file has several.
        branches: for trees and tables with other names, a mapping such as
            `{"muons.px": ["px1", "px2"], "weight": "w", ...}`. A collection may also name its
            branches' prefix, as in `{"muons": "MuonTight"}`; a tag its cut, as in
            `{"jets.btag": "jet_DL1r > 2.2"}`; and `[]` means none.
        unit: "GeV" or "MeV", for trees and tables whose format does not say.
        combine: "average" for LHE files that are runs of one process, or "add" for different
            processes, where the files do not tell.
        invisible: the PDG IDs of new particles in LHE files that count as missing momentum.
    """
    request = Request(None, extra, collections, tree, branches, unit, combine, invisible)
    files = _Files(paths, request)
    return files.books.onto(joining.end_to_end(list(files.chunks())), files.attrs)


def iterate(
    paths: Paths,
    *,
    step: int = 100_000,
    select: Callable[[Events], Events] | None = None,
    **options: Any,
) -> Iterator[Events]:
    """The events of `read`, at most `step` at a time, each chunk passed through `select`.

    A chunk is a slice of all the files: it normalises to its own part of their yield. Join the
    chunks with `lhcml.concatenate`, or hand them to `write`. `options` are those of `read`.
    """
    if step < 1:
        raise ValueError(f"step must be at least 1, not {step}")
    files = _Files(paths, Request(step, **options))
    chunks = (
        files.books.onto(chunk, files.attrs | {PLACE: (files.name, step, number)})
        for number, chunk in enumerate(files.chunks())
    )
    return chunks if select is None else map(select, chunks)


class _Files:
    """A list of files as one sample: their books together, and their chunks with equal fields."""

    def __init__(self, paths: Paths, request: Request) -> None:
        listed = each_once(paths)
        self.name = digest([file.name for file in listed])
        self.files = _without_skims({file: _open(file, request) for file in listed})
        opened = list(self.files.values())
        for pattern, complaint in opened[0].unmatched.items():
            if all(pattern in file.unmatched for file in opened):
                raise ValueError(f"cannot read {next(iter(self.files)).path}: {complaint}")
        self.factors, joint = mixing.in_proportion(opened, request.combine), joining.Joint()
        for place, file in self.files.items():
            ancestors = file.books.each(_as_ancestor)
            own = Tally("file", place.name, {"parent": True, "events": file.size})
            apart = None if file.ours else place.name  # two of our files may overlap
            joint.add(ancestors | Books.new([own]), file.attrs | {PLACE: apart})
        self.books = joint.books
        self.attrs = {key: x for key, x in (joint.attrs or {}).items() if key != PLACE}
        if matched := tuple(str(x.path.resolve()) for x in self.files if x.matched):
            self.attrs[MATCHED] = matched
        self.optional = joining.optional_fields(file.head for file in opened)
        heads = [
            (str(place.path), joining.completed(file.head[:0], self.optional))
            for place, file in self.files.items()
            if file.size
        ]
        for path, head in heads[1:]:
            joining.require_same_fields(heads[0][1], head, (heads[0][0], path))

    def chunks(self) -> Iterator[Events]:
        """Without books. A file without events gives none, unless all are so."""
        filled = [item for item in self.files.items() if item[1].size]
        for place, file in filled or list(self.files.items())[:1]:
            with _named(place.path):
                for chunk in file.chunks:
                    weighted = mixing.weighted(chunk, file, self.factors)
                    yield joining.completed(weighted, self.optional)


def _as_ancestor(tally: Tally) -> Tally:
    return tally._replace(facts={}) if tally.kind == "file" else tally


def _open(file: Listed, request: Request) -> Opened:
    path = file.path
    if (known := ending(path)) is None:
        raise ValueError(f"cannot read {path}: its name must end in one of {', '.join(ENDINGS)}")
    with _named(path):
        request.refuse_all_but(OPTIONS.get(ENDINGS[known], ()), f"{known} files")
        module = importlib.import_module(f"lhcml.formats.{ENDINGS[known]}")
        return module.read(path, file.name, request)


def _without_skims(files: dict[Listed, Opened]) -> dict[Listed, Opened]:
    """A pattern may also match a file that was made from its other matches, and adds no event."""
    paths, kept = {file.name: file.path for file in files}, {}
    for place, file in files.items():
        ancestors = file.books.all("file")
        if not (sources := [paths[x.origin] for x in ancestors if x.origin in paths]):
            kept[place] = file
            continue
        made = f"{place.path} was made from {sources[0]}"
        if not place.matched or any(x.facts and x.origin not in paths for x in ancestors):
            raise ValueError(f"{made}, so events would come twice: read only one of them")
        warnings.warn(f"{made}, and is left out so that no event comes twice", stacklevel=4)
    return kept


@contextmanager
def _named(path: Path) -> Iterator[None]:
    """The libraries below raise many types on damaged input; all get the file's name."""
    try:
        yield
    except (MemoryError, PermissionError, Warning):
        raise
    except Exception as error:
        cause = (
            str(error)
            if type(error) in (ValueError, Unknown)
            else f"it is truncated, damaged or of another format ({error})"
        )
        raise ValueError(f"cannot read {path}: {clipped(cause, LONGEST_REFUSAL)}") from error
