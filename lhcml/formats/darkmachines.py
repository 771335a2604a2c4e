"""The DarkMachines CSV format (arXiv:2105.14027), in MeV.

A line is `event ID; process ID; weight; MET; METphi; type, E, pT, eta, phi; type, ...`.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lhcml.events import identity, kinematics, record
from lhcml.events.books import Books, counted
from lhcml.events.record import Events
from lhcml.events.schema import LEPTONS, STANDARD, species
from lhcml.formats import notes, text
from lhcml.formats.request import MOST_OBJECTS, Opened, Request

MEV = 1e3
LINE = "'event ID; process ID; weight; MET; METphi; j,E,pT,eta,phi; ...'"
GROUP = 5  # fields before the objects, and in each object
TYPES = ("j", "b", "m-", "m+", "e-", "e+", "g")
TYPES_OF = {"muons": (2, 3), "electrons": (4, 5), "photons": (6, 6), "jets": (0, 1)}
PLAIN_NAME = re.compile(r"\w[\w .+-]*")  # neither a separator nor a spreadsheet's formula
NUMBER = re.compile(r" *[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)? *", re.IGNORECASE | re.ASCII)
HEADER = re.compile(r"event.?id,process.?id,[^,]*weight,met,met.?phi", re.IGNORECASE)
WITH_OBJECTS = re.compile(  # the start of such a line, however its fields are divided
    r"\W*\d+[;,\t].*[\d.]{0}(j|b|g|[me][-+])({0}[-+.\de]+){{4}}".format('[" ]*[;,\t][" ]*'),
    re.IGNORECASE,
)


def read(
    path: Path, name: str, request: Request, stored: Sequence[Mapping[str, Any]], ours: bool
) -> Opened:
    """b-jets become tagged jets. The two IDs ride along as `event_id` and `process`."""
    passes = request.twice(lambda: _chunks(path, request.step))
    head = next(iter(_chunks(path, identity.PROBE) if request.step else passes[0]))
    if stored:
        return notes.opened(stored, name, stored[0]["events"], head, passes)
    if len(head) and not ours and not any(record.count(head, x).any() for x in TYPES_OF):
        raise ValueError(
            f"its first {len(head):,} lines have five fields and no object, as in {LINE}. A "
            "table of anything else needs a header"
        )
    weights = _weights(path) if request.step else map(record.weights, passes[0])
    tally = counted(name, weights, distinct=identity.distinct(head))
    return Opened(Books.new([tally]), tally.facts["events"], head, passes[1])


def _chunks(path: Path, step: int | None) -> Iterator[Events]:
    for rows in text.in_chunks(_rows(path), step):
        try:
            yield _events([line for _, line in rows])
        except ValueError:
            for number, line in rows:
                if problem := _problem(line.split(",")):
                    raise ValueError(f"line {number}: {problem}") from None
            raise


def _weights(path: Path) -> Iterator[np.ndarray]:
    """The weights alone. A line that has none is left for `_chunks` to describe."""
    for rows in text.in_chunks(_rows(path), None):
        words = (line.split(",", 3)[2] for _, line in rows)
        yield np.array([word if NUMBER.fullmatch(word) else 0 for word in words], np.float64)


def _rows(path: Path) -> Iterator[tuple[int, str]]:
    """Each event's line, with commas for whichever of ; , or a tab divides its fields.

    Titles and headers, which hold hardly a number, may come first.
    """
    started = False
    for number, line in text.lines(path):
        line = line.replace(";", ",").replace("\t", ",").replace('"', "").strip(", ")
        started = started or sum(bool(NUMBER.fullmatch(field)) for field in line.split(",")) > 1
        if not (line and started):
            continue
        if "\0" in line:
            raise ValueError(f"line {number}: it is damaged, or no UTF-8 text")
        fields = line.count(",") + 1
        if fields % GROUP or fields > GROUP * (MOST_OBJECTS + 1):
            raise ValueError(
                f"line {number}: found {fields} fields, and expected 5, then 5 for each of at most "
                f"{MOST_OBJECTS:,} objects; is it cut off, or are decimals written with commas? "
                "A flat table needs a header"
            )
        yield number, line
    if not started:
        raise ValueError(f"it holds no line of the form {LINE}, and no header over rows of numbers")


def _problem(fields: list[str]) -> str | None:
    """What is wrong with one event's fields."""
    if not re.fullmatch(r" *[-+]?[0-9]{1,18} *", fields[0]):
        return f"the event ID {fields[0][:40]!r} is no whole number"
    for i, field in enumerate(fields[2:], 2):
        if i % GROUP == 0 and field.strip(" ").lower() not in TYPES:
            return f"unknown object type {field[:40]!r}; the types are {', '.join(TYPES)}"
        if i % GROUP and not (NUMBER.fullmatch(field) and math.isfinite(float(field))):
            return f"field {i + 1}, {field[:40]!r}, is no finite number"
    return None


def _events(lines: list[str]) -> Events:
    split = pc.split_pattern(pa.array(lines, pa.large_string()), ",")
    fields, offsets = pc.ascii_trim(split.flatten(), " "), np.asarray(split.offsets)
    heads = offsets[:-1]
    objects = np.setdiff1d(np.arange(0, offsets[-1], GROUP), heads, assume_unique=True)

    def numbers(positions: np.ndarray, kind: str = "float64") -> np.ndarray:
        values = np.asarray(pc.ascii_ltrim(fields.take(positions), "+").cast(kind))
        if not np.isfinite(values).all():
            raise ValueError("a value is not finite")
        return values

    weight, met, met_phi = (numbers(heads + i) for i in range(2, GROUP))
    energy, pt, eta, phi = (numbers(objects + i) for i in range(1, GROUP))
    types = pc.index_in(pc.ascii_lower(fields.take(objects)), pa.array(TYPES, pa.large_string()))
    if types.null_count:
        raise ValueError("an object's type is unknown")
    code = np.asarray(types)
    with np.errstate(all="ignore"):
        mass = np.abs(energy) * np.sqrt(np.fmax(1 - (pt * np.cosh(eta) / energy) ** 2, 0))
    columns = {"pt": pt / MEV, "eta": eta, "phi": phi, "mass": mass / MEV}
    columns |= {"btag": code == 1, "charge": 2 * (code % 2) - 1}
    event = np.repeat(np.arange(len(lines)), np.diff(offsets) // GROUP - 1)
    kinds = {name: np.isin(code, codes) for name, codes in TYPES_OF.items()}
    return record.make_events(
        {
            **text.collections(columns, kinds, event, len(lines)),
            "met": record.missing_momentum(met / MEV, met_phi),
            "weight": weight,
            "event_id": numbers(heads, "int64"),
            "process": ak.drop_none(ak.from_arrow(fields.take(heads + 1))),
        }
    )


def write(chunks: Iterable[Events], path: Path, first_event: int) -> None:
    """Jets first, then muons, electrons and photons. Other fields have no place in the format."""
    written = 0
    with path.open("wb") as file:
        for events in filter(len, chunks):
            events = record.usable(events, used=STANDARD)
            if "met" not in events.fields:
                raise ValueError(
                    "the DarkMachines format needs missing momentum, and these events have no 'met'"
                )
            record.require_only(
                events, [*STANDARD, "event_id", "process"], "the DarkMachines format"
            )
            ids = (
                np.asarray(events["event_id"])
                if "event_id" in events.fields
                else first_event - 1 + written + np.arange(len(events))
            )
            process = (
                ak.to_arrow(events["process"], extensionarray=False)
                if "process" in events.fields
                else pa.array(["lhcml"] * len(events))
            )
            for name in pc.unique(process).to_pylist():
                if not PLAIN_NAME.fullmatch(str(name)):
                    raise ValueError(
                        f"the process name {name!r} would not stay text in a CSV file: use "
                        "letters, digits and . _ + -"
                    )
            met, weights = events["met"], text.weights(record.weights(events), not written)
            head = _joined(
                [ids, process, weights, MEV * np.asarray(met["pt"]), np.asarray(met["phi"]), ""],
                ";",
            )
            names = [
                name for name in ("jets", "muons", "electrons", "photons") if name in events.fields
            ]
            lines = _joined([head, *(_objects(name, events[name]) for name in names), "\n"], "")
            file.write(
                pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer()
            )
            written += len(events)


def _joined(columns: list[Any], separator: str) -> pa.Array:
    parts = [
        column if isinstance(column, str) else pa.array(column).cast(pa.string())
        for column in columns
    ]
    return pc.binary_join_element_wise(*parts, separator)


def _objects(name: str, objects: ak.Array) -> pa.Array:
    """Each event's objects of one collection, as text."""
    flat = ak.flatten(objects)
    pt, eta, phi, mass = (np.asarray(flat[field], np.float64) for field in record.KINEMATICS)
    tag, energy = species(name).tag, kinematics.energy(pt, pt * np.sinh(eta), mass)
    if name in LEPTONS and tag not in flat.fields and len(flat):
        raise ValueError(f"the DarkMachines format needs charges, and these {name} have none")
    second = np.asarray(flat[tag]) > 0 if tag in flat.fields else np.zeros(len(pt), bool)
    kind = pa.array(TYPES).take(np.where(second, *TYPES_OF[name][::-1]))
    each = _joined([_joined([kind, MEV * energy, MEV * pt, eta, phi], ","), ""], ";")
    offsets = np.append(0, np.cumsum(ak.to_numpy(ak.num(objects)))).astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, each), "")
