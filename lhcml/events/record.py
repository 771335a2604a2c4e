"""The event record: an awkward array with `vector` behaviours, in GeV."""

import itertools
import re
import warnings
from collections.abc import Container, Mapping
from typing import Any, TypeAlias

import awkward as ak
import numpy as np
import vector

from lhcml.events.schema import KINEMATICS as KINEMATICS
from lhcml.events.schema import Schema
from lhcml.messages import listed

vector.register_awkward()

Events: TypeAlias = ak.Array

OTHERS = "others"  # an LHE file's visible particles that fit no collection, with their `pdgId`
# The other names that `vector` takes for coordinates. A field of such a name gets the ending RAW.
RESERVED = (*"xyztEeMm", "px", "py", "pz", "rho", "theta", "tau", "energy")
RAW = "_raw"
FLOAT32 = "float32"  # in `attrs`: the float64 fields that the events' file held in float32


def single(columns: Mapping[str, Any], rename: bool = True) -> ak.Array:
    """Records with float64 kinematics, and the `vector` behaviours that those allow.

    A field with a RESERVED name gets the ending RAW or, without `rename`, costs the behaviours.

    >>> vertex = single({"pt": [5.0], "phi": [0.0], "x": [0.1]})
    >>> vertex.px.tolist(), vertex.x_raw.tolist()
    ([5.0], [0.1])
    """
    size = len(list(itertools.takewhile(columns.__contains__, ("pt", "phi", "eta", "mass"))))
    size = 0 if size == 2 and "mass" in columns else size  # `vector` has no mass without an η
    size *= rename or set(columns).isdisjoint(RESERVED)
    flat = {
        name + RAW * (size > 1 and name in RESERVED): (
            np.asarray(values, np.float64) if name in KINEMATICS else values
        )
        for name, values in columns.items()
    }
    if len(flat) < len(columns):
        raise ValueError(f"two of the fields {list(columns)} differ only in the ending {RAW}")
    return ak.zip(flat, with_name=f"Momentum{size}D" if size > 1 else None, depth_limit=1)


def collection(
    columns: Mapping[str, Any], counts: Any = None, sort: bool = True, rename: bool = True
) -> ak.Array:
    """Lists of objects as in `single`, with `sort` by falling pT where they have one.

    `columns` hold one list an event or, with `counts`, all objects end to end.
    """
    if counts is None:
        counts = ak.num(next(iter(columns.values())))
        columns = {name: ak.flatten(values) for name, values in columns.items()}
    counts = np.asarray(counts, np.int64)
    pt = np.asarray(columns.get("pt", ()) if sort else (), np.float64)
    rising = pt[1:] > pt[:-1]
    starts = np.cumsum(counts)
    rising[starts[(starts > 0) & (starts < len(pt))] - 1] = False
    if rising.any():
        within = ak.argsort(ak.unflatten(pt, counts), ascending=False, stable=True)
        order = np.asarray(ak.flatten(within)) + np.repeat(starts - counts, counts)
        columns = {name: values[order] for name, values in columns.items()}
    return ak.unflatten(single(columns, rename), counts)


def polar(events: Events) -> Events:
    """With pt, eta, phi and mass for momenta in other coordinates, as `vector.zip` makes them."""
    for name in events.fields:
        objects = events[name]
        other = "pt" not in objects.fields and isinstance(objects, vector.Momentum)
        if other and not re.search(r"\?|option", str(objects.type)):
            columns = {x: getattr(objects, x) for x in KINEMATICS if hasattr(type(objects), x)}
            columns |= {x: objects[x] for x in objects.fields if x not in RESERVED}
            kind = objects.layout.purelist_parameter("__record__")
            events = ak.with_field(
                events, ak.zip(columns, depth_limit=objects.ndim, with_name=kind), name
            )
    return events


def from_cartesian(
    energy: Any, px: Any, py: Any, pz: Any, mass: float | None = None
) -> dict[str, np.ndarray]:
    """Columns for `collection`, in float64. Without a known mass, a negative m² gives 0."""
    energy, px, py, pz = (np.asarray(x, np.float64) for x in (energy, px, py, pz))
    pt = np.hypot(px, py)
    masses = (
        np.sqrt(np.maximum(energy**2 - pt**2 - pz**2, 0))
        if mass is None
        else np.full_like(pt, mass)
    )
    return {
        "pt": pt,
        "eta": np.arcsinh(pz / np.maximum(pt, 1e-12)),
        "phi": np.arctan2(py, px),
        "mass": masses,
    }


def missing_momentum(pt: Any, phi: Any, **others: Any) -> ak.Array:
    """The `met` field."""
    return single({"pt": pt, "phi": phi, **others})


def make_events(fields: Mapping[str, Any], attrs: Mapping[str, Any] | None = None) -> Events:
    """Events from collections and per-event columns. Weights default to 1."""
    size = len(next(iter(fields.values())))
    weight = np.asarray(fields["weight"], np.float64) if "weight" in fields else np.ones(size)
    return ak.Array(ak.zip({**fields, "weight": weight}, depth_limit=1), attrs=dict(attrs or {}))


def weights(events: Events) -> np.ndarray:
    """One weight an event; 1 where the events carry none."""
    if "weight" not in events.fields:
        return np.ones(len(events))
    return np.asarray(events["weight"], np.float64)


def count(events: Events, name: str) -> np.ndarray:
    """The number of objects of one collection in each event; 0 where there is no such list."""
    if name not in events.fields or events[name].ndim == 1:
        return np.zeros(len(events), np.int64)
    return np.asarray(ak.num(events[name]))


def padded(values: ak.Array, slots: int, fill: float = 0.0) -> np.ndarray:
    """The first `slots` entries of each event's list, as an array of shape (slots, events)."""
    counts = np.asarray(ak.num(values))
    flat = np.append(np.asarray(ak.flatten(values), np.float64), fill)
    rank = np.arange(slots)[:, None]
    return flat[np.where(rank < counts, np.cumsum(counts) - counts + rank, -1)]


def with_attrs(events: Events, **attrs: Any) -> Events:
    """The same events with further `attrs`; the original keeps its own."""
    return ak.Array(events.layout, attrs={**events.attrs, **attrs})


def require_record(events: Any, what: str = "events") -> None:
    """Refuse anything that is not an array of event records."""
    if not isinstance(events, ak.Array) or not events.fields or events.ndim != 1:
        raise TypeError(
            f"{what} must be an awkward array of events, as lhcml.read or lhcml.datasets give, "
            f"not {type(events).__name__}"
        )


def require_only(events: Events, held: Container[str], layout: str) -> None:
    """Refuse objects that a file's layout has no place for, and warn of such fields.

    `held` names its collections, with their four-vectors and tags, and its fields of the event.
    """
    schema = Schema.of(events)
    for name, own in schema.collections.items():
        if name not in held and (own.single or count(events, name).any()):
            raise ValueError(f"{layout} has no place for {name}; write .root instead")
    lost = [x for x in schema.fields if x not in held and x != "weight"]
    for name, own in ((k, x) for k, x in schema.collections.items() if k in held):
        lost += [f"{name}.{x}" for x in own.fields if x not in (*KINEMATICS, own.species.tag)]
    if lost:
        warnings.warn(f"{layout} drops {listed(lost, 6)}; .root keeps all fields", stacklevel=2)


def usable(events: Any, what: str = "events", used: Container[str] | None = None) -> Events:
    """The events in `polar` coordinates, unless there are none, or some are not finite.

    With `used`, only those collections count, and they need whole four-vectors.
    """
    require_record(events, what)
    if len(events) == 0:
        raise ValueError(f"{what}: there are no events")
    events = polar(events)
    problems: dict[str, Any] = {"weight is NaN or infinite": ~np.isfinite(weights(events))}
    for name, own in Schema.of(events).collections.items():
        if used is None or name in used:
            needed = () if used is None else ("pt", "phi") if own.single else KINEMATICS
            if missing := [field for field in needed if field not in own.fields]:
                raise ValueError(f"{what}: {name} have no field '{missing[0]}'")
            if not own.single:
                problems[f"{name} is None"] = ak.is_none(events[name][next(iter(own.fields))])
            for field in own.kinematics:
                values = events[name][field]
                state = "None, " * ("?" in str(values.type)) + "NaN or infinite"
                problems[f"{name}.{field} is {state}"] = ~np.isfinite(
                    ak.fill_none(values, np.nan, -1)
                )
    for problem, where in problems.items():
        if ak.any(where):
            bad = np.flatnonzero(np.asarray(where if where.ndim == 1 else ak.any(where, axis=1)))
            raise ValueError(
                f"{what}: {problem} in {len(bad)} of {len(events)} events, first in event {bad[0]}"
            )
    return events
