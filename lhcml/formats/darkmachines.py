"""The DarkMachines CSV format (arXiv:2105.14027), in MeV.

A line is `event ID; process ID; weight; MET; METphi; type, E, pT, eta, phi; type, ...`.
"""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.formats import text
from lhcml.formats.request import MOST_OBJECTS, Request, counted

MEV = 1e3
GROUP = 5  # fields before the objects, and in each object
TYPES = ("j", "b", "m-", "m+", "e-", "e+", "g")
TYPES_OF = {"muons": (2, 3), "electrons": (4, 5), "photons": (6, 6), "jets": (0, 1)}
CODES = {spelling: code for code, name in enumerate(TYPES) for spelling in (name, name.upper())}
PLAIN_NAME = re.compile(r"\w[\w .+-]*")  # neither a separator nor a spreadsheet's formula
NUMBER = re.compile(r"\s*[-+]?\.?\d[\d.]*(e[-+]?\d+)?\s*", re.IGNORECASE)
Row = tuple[int, list[str]]


def read(path: Path, request: Request) -> Iterator[Events]:
    """b-jets become tagged jets. The two IDs ride along as `event_id` and `process`."""
    for rows in text.in_chunks(_rows(path), request.step):
        try:
            yield counted(_events([fields for _, fields in rows]))
        except (ValueError, KeyError, OverflowError):
            for number, fields in rows:
                if problem := _problem(fields):
                    raise ValueError(f"line {number}: {problem}") from None
            raise


def _rows(path: Path) -> Iterator[Row]:
    """Each event's fields, whichever of ; , or a tab divides them. Lines of words come first."""
    started = False
    for number, line in text.lines(path):
        line = line.replace(";", ",").replace("\t", ",").replace('"', "").rstrip(", ")
        fields = line.split(",")
        if not line or (not started and sum(map(bool, map(NUMBER.fullmatch, fields))) < 2):
            continue
        started = True
        if len(fields) % GROUP or len(fields) > GROUP * (MOST_OBJECTS + 1):
            raise ValueError(
                f"line {number}: found {len(fields)} fields, and expected 5, then 5 for each of "
                "at most "
                f"{MOST_OBJECTS:,} objects; is the line cut off, or are decimals written with "
                "commas?"
            )
        yield number, fields
    if not started:
        raise ValueError(
            "it holds no line of the form 'event ID; process ID; weight; MET; METphi; "
            "j,E,pT,eta,phi; ...'"
        )


def _problem(fields: list[str]) -> str | None:
    """What is wrong with one event's fields."""
    for i, field in enumerate(fields):
        if i == 0 and not re.fullmatch(r"\s*[-+]?\d{1,18}\s*", field):
            return f"the event ID {field[:40]!r} is no whole number"
        if i and i % GROUP == 0 and field.strip() not in CODES:
            return f"unknown object type {field[:40]!r}; the types are {', '.join(TYPES)}"
        if i > 1 and i % GROUP:
            try:
                if not math.isfinite(float(field)):
                    return f"field {i + 1}, {field!r}, is not finite"
            except ValueError:
                return f"field {i + 1}, {field[:40]!r}, is no number"
    return None


def _events(rows: list[list[str]]) -> Events:
    objects = [field for fields in rows for field in fields[GROUP:]]
    weight, met, met_phi = head = np.array(
        [[fields[i] for fields in rows] for i in (2, 3, 4)], np.float64
    )
    energy, pt, eta, phi = body = np.array([objects[i::GROUP] for i in range(1, GROUP)], np.float64)
    if not (np.isfinite(head).all() and np.isfinite(body).all()):
        raise ValueError("a value is not finite")
    code = np.array([CODES[name.strip()] for name in objects[::GROUP]], np.int32)
    with np.errstate(over="ignore", invalid="ignore"):
        mass = np.sqrt(np.fmax(energy**2 - (pt * np.cosh(eta)) ** 2, 0))
    columns = {
        "pt": pt / MEV,
        "eta": eta,
        "phi": phi,
        "mass": mass / MEV,
        "btag": code == 1,
        "charge": 2 * (code % 2) - 1,
    }
    event = np.repeat(np.arange(len(rows)), [len(fields) // GROUP - 1 for fields in rows])
    kinds = {name: np.isin(code, codes) for name, codes in TYPES_OF.items()}
    return record.make_events(
        {
            **text.collections(columns, kinds, event, len(rows)),
            "met": record.missing_momentum(met / MEV, met_phi),
            "weight": weight,
            "event_id": np.array([int(fields[0]) for fields in rows], np.int64),
            "process": ak.Array([fields[1].strip() for fields in rows]),
        }
    )


def write(chunks: Iterable[Events], path: Path) -> None:
    """Jets first, then muons, electrons and photons. Other fields have no place in the format."""
    written = 0
    with path.open("wb") as file:
        for events in filter(len, chunks):
            record.require_usable(events)
            if "met" not in events.fields:
                raise ValueError(
                    "the DarkMachines format needs missing momentum, and these events have no 'met'"
                )
            ids = (
                np.asarray(events["event_id"])
                if "event_id" in events.fields
                else written + np.arange(len(events))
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
            met = events["met"]
            head = _joined(
                [
                    ids,
                    process,
                    record.weights(events),
                    MEV * np.asarray(met["pt"]),
                    np.asarray(met["phi"]),
                    "",
                ],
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
    if not written:
        raise ValueError("there are no events, and an empty CSV file could not be read back")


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
    tag = "btag" if name == "jets" else "charge"
    if name in record.LEPTON_MASS and tag not in flat.fields and len(flat):
        raise ValueError(f"the DarkMachines format needs charges, and these {name} have none")
    second = np.asarray(flat[tag]) > 0 if tag in flat.fields else np.zeros(len(pt), bool)
    kind = pa.array(TYPES).take(np.where(second, *TYPES_OF[name][::-1]))
    each = _joined(
        [_joined([kind, MEV * np.hypot(pt * np.cosh(eta), mass), MEV * pt, eta, phi], ","), ""], ";"
    )
    offsets = np.append(0, np.cumsum(ak.to_numpy(ak.num(objects)))).astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, each), "")
