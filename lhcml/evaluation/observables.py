"""Observables by name, as one number an event: NaN where the event lacks the objects."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import awkward as ak
import numpy as np
import vector

from lhcml.evaluation import copies
from lhcml.events import record
from lhcml.events.joining import field_names
from lhcml.events.record import KINEMATICS, LEPTON_MASS, LETTER, Events
from lhcml.events.weighting import thinned
from lhcml.phasespace.layout import roles_of

MOST_RANKS = 8  # of one collection get observables of their own
# Parton-level events balance exactly, and must agree whatever their rounding errors.
DECIMALS = 4
Function: TypeAlias = Callable[[Events], Any]
_SYMBOL = {"l": r"\mu", "e": "e", "a": r"\gamma", "j": "j"}
_QUANTITY = {
    "pt": ("p_{T,%s}", "GeV"),
    "eta": (r"\eta_{%s}", ""),
    "phi": (r"\phi_{%s}", ""),
    "m": ("m_{%s}", "GeV"),
}


class Sample:
    """Events, with their objects as padded arrays for quick observables."""

    def __init__(self, events: Events) -> None:
        self.events = events
        self.weight = record.weights(events)
        self._columns: dict[tuple[str, str], np.ndarray] = {}
        self._pairs: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.weight)

    @cached_property
    def keys(self) -> np.ndarray:
        """A number for each event that its copies share."""
        return copies.keys(self.events)

    def distinct(self) -> tuple["Sample", np.ndarray]:
        """The sample with an event's copies as one event, and each event's row in it."""
        events, rows = copies.merged(self.events, self.keys)
        return self if len(events) == len(self) else Sample(events), rows

    def subset(self, most: int) -> "Sample":
        """At most this many of the events, in random order, weighted to stand for all."""
        rows, weight = thinned(self.weight, most)
        return Sample(ak.with_field(ak.to_packed(self.events[rows]), weight, "weight"))

    def column(self, name: str, field: str, rank: int) -> np.ndarray:
        """One coordinate of one object."""
        if (name, field) not in self._columns:
            slots = min(int(record.count(self.events, name).max()), MOST_RANKS)
            values = (
                record.padded(self.events[name][field], slots, np.nan) if slots else np.zeros(0)
            )
            self._columns[name, field] = wrapped(values) if field == "phi" else values
        column = self._columns[name, field]
        return np.asarray(column[rank]) if rank < len(column) else np.full(len(self), np.nan)

    def pair(self, name: str) -> Any:
        """The summed four-momentum of a collection's two leading objects."""
        if name not in self._pairs:
            first, second = (
                vector.array({f: self.column(name, f, rank) for f in KINEMATICS})
                for rank in range(2)
            )
            self._pairs[name] = first.to_xyzt().add(second.to_xyzt())
        return self._pairs[name]

    @cached_property
    def total(self) -> Any:
        """The summed four-momentum of all objects."""
        sums = np.zeros((4, len(self)))
        for name in record.collections_of(self.events):
            flat = ak.flatten(self.events[name])
            p: Any = vector.array(
                {field: np.asarray(flat[field], np.float64) for field in KINEMATICS}
            ).to_xyzt()
            event = np.repeat(np.arange(len(self)), record.count(self.events, name))
            sums += [np.bincount(event, part, len(self)) for part in (p.px, p.py, p.pz, p.E)]
        return vector.array(dict(zip(("px", "py", "pz", "E"), sums, strict=True)))


@dataclass(frozen=True)
class Observable:
    """How to compute a quantity, and its name in mathtext; a user's function has none."""

    compute: Callable[[Sample], np.ndarray]
    symbol: str | None = None
    unit: str = ""


def wrapped(angle: np.ndarray) -> np.ndarray:
    """The same angle between -π and π; exactly back to back is always +π."""
    return np.asarray(angle - 2 * np.pi * np.rint((angle - 10.0**-DECIMALS) / (2 * np.pi)))


def _difference(field: str, a: tuple[str, int], b: tuple[str, int], sample: Sample) -> np.ndarray:
    difference = sample.column(a[0], field, a[1]) - sample.column(b[0], field, b[1])
    return wrapped(difference) if field == "phi" else np.asarray(difference)


def _balance(sample: Sample) -> np.ndarray:
    met = vector.array({f: np.asarray(sample.events["met"][f]) for f in ("pt", "phi")})
    return np.asarray(np.hypot(sample.total.px + met.px, sample.total.py + met.py))  # type: ignore[attr-defined]


def _scalar_sum(names: list[str], sample: Sample) -> Any:
    return sum(
        ak.sum(sample.events[name]["pt"], axis=1) for name in names if name in sample.events.fields
    )


def _leading_energy(sample: Sample) -> np.ndarray:
    pt, eta, mass = (sample.column("jets", field, 0) for field in ("pt", "eta", "mass"))
    return np.asarray(np.hypot(pt * np.cosh(eta), mass))


def _leading_tagged(field: str, sample: Sample) -> np.ndarray:
    jets = sample.events["jets"]
    return np.asarray(
        record.padded(jets[field][ak.values_astype(jets["btag"], bool)], 1, np.nan)[0]
    )


def _of_roles(roles: Sequence[int], field: str, sample: Sample) -> Any:
    jets = sample.events["jets"]
    chosen = jets[sum(jets["role"] == role for role in roles) > 0][list(KINEMATICS)]
    return getattr(ak.sum(ak.with_name(chosen, "Momentum4D"), axis=1), field)


def standard(reference: Sample) -> dict[str, Observable]:
    """The observables that the reference's collections allow."""
    events, found = reference.events, {}
    counts = {name: record.count(events, name) for name in record.collections_of(events)}

    def add(
        name: str, symbol: str, unit: str, compute: Callable[..., Any], *arguments: Any
    ) -> None:
        found[name] = Observable(
            lambda sample: np.asarray(compute(*arguments, sample), np.float64).round(DECIMALS),
            symbol,
            unit,
        )

    for name in LEPTON_MASS:
        if name in counts and counts[name].max() > 1:
            pair, symbol = LETTER[name] * 2, " ".join([_SYMBOL[LETTER[name]]] * 2)
            add(f"m_{pair}", f"m_{{{symbol}}}", "GeV", lambda k, s: s.pair(k).mass, name)
            add(f"pt_{pair}", f"p_{{T,{symbol}}}", "GeV", lambda k, s: s.pair(k).pt, name)
            add(f"y_{pair}", f"y_{{{symbol}}}", "", lambda k, s: s.pair(k).rapidity, name)
    objects = [
        (name, rank) for name in counts for rank in range(min(counts[name].max(), MOST_RANKS))
    ]
    label = {(name, rank): f"{LETTER[name]}{rank + 1}" for name, rank in objects}
    symbols = {key: _SYMBOL[text[0]] + " " + text[1:] for key, text in label.items()}
    for key in objects:
        for (prefix, (form, unit)), field in zip(_QUANTITY.items(), KINEMATICS, strict=True):
            if field != "mass" or key[0] == "jets":  # the others' masses are constants
                add(
                    f"{prefix}_{label[key]}",
                    form % symbols[key],
                    unit,
                    lambda k, f, s: s.column(k[0], f, k[1]),
                    key,
                    field,
                )
    for a, b in itertools.combinations(objects, 2):
        if ((counts[a[0]] > a[1]) & (counts[b[0]] > b[1])).any():
            both = f"{symbols[a]},{symbols[b]}"
            add(
                f"dr_{label[a]}_{label[b]}",
                rf"\Delta R_{{{both}}}",
                "",
                lambda a, b, s: np.hypot(_difference("eta", a, b, s), _difference("phi", a, b, s)),
                a,
                b,
            )
            if a[1] == 0 and a[0] in (objects[0][0], b[0]):
                add(
                    f"dphi_{label[a]}_{label[b]}",
                    rf"\Delta\phi_{{{both}}}",
                    "",
                    _difference,
                    "phi",
                    a,
                    b,
                )
    for name, count in counts.items():
        if count.min() < count.max():
            add(
                f"n_{name}",
                rf"N_\mathrm{{{name}}}",
                "",
                lambda k, s: record.count(s.events, k),
                name,
            )
    if "met" in events.fields and ak.any(events["met"]["pt"] > 0):
        add("pt_met", r"p_T^\mathrm{miss}", "GeV", lambda s: s.events["met"]["pt"])
        add("phi_met", r"\phi^\mathrm{miss}", "", lambda s: s.events["met"]["phi"])
        add(
            "balance_met",
            r"|\vec{p}_{T,\mathrm{all}} + \vec{p}_T^\mathrm{\,miss}|",
            "GeV",
            _balance,
        )
        add("st", "S_T", "GeV", _scalar_sum, list(counts))
        if ("jets", 0) in objects:
            add("ht", "H_T", "GeV", _scalar_sum, ["jets"])
            add("e_j1", "E_{j 1}", "GeV", _leading_energy)
            add(
                "dphi_j1_met",
                r"\Delta\phi_{j 1,\mathrm{miss}}",
                "",
                lambda s: wrapped(s.column("jets", "phi", 0) - np.asarray(s.events["met"]["phi"])),
            )
    if "jets" in counts and "btag" in events.jets.fields and ak.any(events.jets.btag):
        add("n_btags", "N_b", "", lambda s: ak.sum(s.events.jets.btag, axis=1))
        for field in ("pt", "eta"):
            form, unit = _QUANTITY[field]
            add(f"{field}_btag1", form % "b 1", unit, _leading_tagged, field)
    roles = roles_of(events)
    for role in sorted({role for role in roles if roles.count(role) > 1}):  # as a W, and a top
        for group in sorted({tuple(sorted({role, other})) for other in roles}, key=len):
            name = "_".join(map(str, group))
            for field, (form, unit) in (("mass", _QUANTITY["m"]), ("pt", _QUANTITY["pt"])):
                symbol = form % (r"\mathrm{roles}\ " + name.replace("_", ","))
                add(
                    f"{field.replace('mass', 'm')}_role_{name}",
                    symbol,
                    unit,
                    _of_roles,
                    group,
                    field,
                )
    add("pt_all", r"p_{T,\mathrm{all}}", "GeV", lambda s: s.total.pt)
    add("m_all", r"m_\mathrm{all}", "GeV", lambda s: s.total.mass)
    return found


def shared(reference: Sample, others: Sequence[Events]) -> dict[str, Observable]:
    """The reference's standard observables, less those that another sample has no field for."""
    needs = {"met.pt": "_met", "jets.btag": "_btag", "jets.role": "_role"}
    lacking = [
        part for field, part in needs.items() if any(field not in field_names(x) for x in others)
    ]
    return {k: v for k, v in standard(reference).items() if not any(part in k for part in lacking)}


def custom(name: str, function: Function) -> Observable:
    """A user's function of the events, which may give None where it does not apply."""

    def compute(sample: Sample) -> np.ndarray:
        values = ak.Array(function(sample.events))
        if values.ndim != 1 or len(values) != len(sample) or values.fields:
            raise ValueError(
                f"the observable {name!r} must give one number an event, not {values.type}"
            )
        column = np.asarray(ak.fill_none(values, np.nan), np.float64)
        return np.where(np.isfinite(column), column, np.nan)

    return Observable(compute)


def matrix(
    sample: Sample, observables: Mapping[str, Observable], names: Sequence[str] | None = None
) -> np.ndarray:
    """(events, observables)."""
    return np.stack([observables[name].compute(sample) for name in names or observables], 1)
