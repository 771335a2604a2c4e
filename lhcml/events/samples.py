"""Splitting a sample, and scaling it to a yield."""

import math
from typing import Protocol

import awkward as ak
import numpy as np

from lhcml.events.record import Events, require_record, weights, with_attrs


class Trained(Protocol):
    """A model that remembers its training events' summed weight."""

    @property
    def total_weight(self) -> float: ...  # noqa: D102


def split(events: Events, test: float = 0.3, seed: int = 0) -> tuple[Events, Events]:
    """Shuffle events into a training and a test set; `test` is the latter's share.

    Weights stay as they are. Each part records its share of the sum of weights, so `normalise`
    scales either one to the full yield.
    """
    require_record(events)
    size = round(test * len(events)) if 0 < test < 1 else 0
    if not 0 < size < len(events):
        raise ValueError(
            "test must be a share between 0 and 1 that leaves both parts some of the "
            f"{len(events)} events, not {test!r}"
        )
    order = np.random.default_rng(seed).permutation(len(events))

    def part(rows: np.ndarray) -> Events:
        chosen = ak.to_packed(events[rows])
        if "sum_of_weights" not in events.attrs:
            return chosen
        total = weights(events).sum()
        share = weights(chosen).sum() / total if total else len(rows) / len(events)
        return with_attrs(chosen, sum_of_weights=float(share * events.attrs["sum_of_weights"]))

    return part(order[size:]), part(order[:size])


def normalise(
    events: Events,
    *,
    cross_section: float | None = None,
    luminosity: float | None = None,
    like: Events | Trained | None = None,
) -> Events:
    """The same events, with weights scaled to a yield.

    With a cross section in pb and a luminosity in pb⁻¹, weights are multiplied by σ L / Σw. The
    sum is that from before any skim or selection where `read` or `select_zjets` recorded it, and
    the events' own otherwise. With `like`, the weights sum to those of other events or of a
    model's training set.
    """
    require_record(events)
    weight = weights(events)
    if like is not None and cross_section is None and luminosity is None:
        target = weights(like).sum() if isinstance(like, ak.Array) else like.total_weight
        total = weight.sum()
    elif like is None and cross_section is not None and luminosity is not None:
        if not (0 < cross_section < math.inf and 0 < luminosity < math.inf):
            raise ValueError(
                f"cross_section and luminosity must be positive, not {cross_section} and "
                f"{luminosity}"
            )
        if len(events) > events.attrs.get("events_read", len(events)):
            raise ValueError(
                "these are more events than their recorded sum of weights belongs to: join samples "
                "with lhcml.concatenate, or read their files in one call"
            )
        target, total = cross_section * luminosity, events.attrs.get("sum_of_weights", weight.sum())
    else:
        raise ValueError("give either cross_section= and luminosity=, or like=")
    if not total > 0:
        raise ValueError(f"the weights sum to {total:g}, so they cannot be scaled to a yield")
    factor = float(target / total)
    scaled = ak.with_field(events, weight * factor, "weight")
    flow = [
        {**row, "weight": row["weight"] * factor, "variance": row["variance"] * factor**2}
        for row in events.attrs.get("cutflow", [])
    ]
    changed: dict[str, object] = {"cutflow": flow} if flow else {}
    if "sum_of_weights" in events.attrs:
        changed["sum_of_weights"] = events.attrs["sum_of_weights"] * factor
    return with_attrs(scaled, **changed)
