"""From training events to a fitted phase space and the data that the loop trains on."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import awkward as ak
import numpy as np
import torch
from torch import Tensor

from lhcml.events import record
from lhcml.events.oversampling import variances
from lhcml.events.population import Population
from lhcml.events.record import Events
from lhcml.events.weighting import require_spread
from lhcml.generators.refitting import State, continued
from lhcml.phasespace.channels import Encoded
from lhcml.phasespace.contents import Contents
from lhcml.phasespace.cuts import Cuts, CutsArgument, quantities
from lhcml.phasespace.objects import MOST_OBJECTS, Layout, Objects, content_of
from lhcml.phasespace.physical import PhysicalSpace
from lhcml.phasespace.plain import PlainSpace
from lhcml.phasespace.shared import SharedSpace
from lhcml.phasespace.space import PhaseSpace
from lhcml.phasespace.thesis import ThesisSpace
from lhcml.training.batches import Data

SPACES: dict[str, type[PhaseSpace]] = {
    "physical": PhysicalSpace,
    "plain": PlainSpace,
    "shared": SharedSpace,
    "thesis": ThesisSpace,
}
FEWEST_EVENTS, MOST_TRIMMED = 20, 0.05
MOST_FITTED = 300_000  # events shape the cuts and channels, with the most extreme of the rest
CHUNK = 16_384


def padded_chunks(events: Events, layout: Layout) -> Iterator[Objects]:
    """The events, padded a few at a time."""
    for start in range(0, len(events), 8 * CHUNK):
        objects = Objects.of(ak.to_packed(events[start : start + 8 * CHUNK]), layout)
        yield from (objects[i : i + CHUNK] for i in range(0, len(objects), CHUNK))


def _representative(events: Events, layout: Layout) -> Events:
    """A random part of a large sample, with each content and the extremes of each quantity."""
    if len(events) <= MOST_FITTED:
        return events
    rows = [np.random.default_rng(0).choice(len(events), MOST_FITTED, replace=False)]
    for number, objects in enumerate(padded_chunks(events, layout)):
        found = [Contents.firsts(objects.content)]
        for quantity in quantities(layout).values():
            values, exists = quantity(objects)
            extremes = torch.stack([values, -values]).masked_fill(~exists, -torch.inf)
            found.append(extremes.amax(1).argmax(1).numpy())
        rows.append(number * CHUNK + np.concatenate(found))
    return ak.to_packed(events[np.unique(np.concatenate(rows))])


def layout_of(events: Events) -> Layout:
    """The training events' layout."""
    layout = Layout.of(events)
    if not any(size for name, size in layout.slots.items() if name != "met"):
        raise ValueError("the events hold no objects at all")
    return layout


def new_space(
    events: Events,
    coordinates: str,
    cuts: CutsArgument | None,
    resonances: Sequence[Sequence[Any]] | None,
) -> PhaseSpace:
    """A phase space with the events' layout, cuts and channels."""
    layout = SPACES[coordinates].layout_for(layout_of(events), events, resonances)
    if sum(layout.slots.values()) > MOST_OBJECTS:
        raise ValueError(
            f"the fullest events have {layout.slots} objects, and a model takes {MOST_OBJECTS} in "
            "all: apply a pT cut, or keep the leading objects"
        )
    for name in record.collections_of(events):
        if name in layout.slots and (empty := ak.count_nonzero(events[name]["pt"] <= 0)):
            raise ValueError(
                f"{empty} {name} have a pT of 0 or less: remove padding before training"
            )
    events = _representative(events, layout)
    objects, weight = Objects.of(events, layout), record.weights(events)
    space = SPACES[coordinates].of(objects, layout, Cuts.infer(objects, layout, cuts), resonances)
    keep = space.inside(objects) & torch.from_numpy(weight != 0)
    _require_enough(int(keep.sum()))
    if not keep.all():
        objects, weight = objects[keep], weight[keep.numpy()]
    objects.dequantise(torch.Generator().manual_seed(0))
    size = np.abs(weight)
    return space.fit(objects, Contents.of(objects.content, size).levelled(objects.content, size))


def _require_enough(usable: int) -> None:
    if usable < FEWEST_EVENTS:
        raise ValueError(
            f"training needs at least {FEWEST_EVENTS} events of non-zero weight inside the cuts; "
            f"there are {usable}"
        )


def inside_cuts(events: Events, space: PhaseSpace, chosen: bool = True) -> np.ndarray:
    """Which events the space holds. A warning counts the others.

    Cuts that were found in other events, and not `chosen` for these, may only trim them.
    """
    inside = torch.cat([space.inside(part) for part in padded_chunks(events, space.layout)]).numpy()
    size = np.abs(record.weights(events))
    if not chosen and size[~inside].sum() > MOST_TRIMMED * size.sum() and (~inside).sum() > 3:
        raise ValueError(
            f"{size[~inside].sum() / size.sum():.0%} of the events lie outside the cuts of the "
            f"first fit ({space.cuts}), and could never be generated: train a new model, or "
            "select model.trainable(events)"
        )
    if not inside.all():
        warnings.warn(
            f"{int((~inside).sum())} of {len(inside)} events lie outside the model's cuts "
            f"({space.cuts}) and are left out of training",
            stacklevel=4,
        )
    return inside


def training_data(
    events: Events,
    usable: np.ndarray | bool,
    layout: Layout,
    old: State | None,
    new: Callable[[Contents, Population], State],
) -> tuple[State, Data]:
    """A new state, or the old one continued; and the events' data.

    Events are encoded when the loop asks for them, so a large sample never is all at once.
    """
    signed = record.weights(events)
    rows = np.flatnonzero(usable & (signed != 0))
    _require_enough(len(rows))
    content = content_of(events, layout)[:, rows]
    contents = Contents.of(content, signed[rows], variances(events)[rows])
    require_spread(signed[rows], "training events")
    if old is None:
        state = new(contents, Population.of(events, math.fsum(contents.weights)))
    else:
        state = continued(old, events, contents)
    weight = contents.levelled(content, signed[rows])
    return state, Data(weight, lambda chosen: state.columns(events[rows[chosen.numpy()]]))


def encode(space: PhaseSpace, events: Events, dequantise: bool = False) -> tuple[Encoded, Tensor]:
    """Compact channels and log Jacobians, computed a chunk at a time."""
    dtypes = (torch.int64, torch.float32, torch.int8, torch.float16, torch.float32)
    columns: list[Tensor] = []
    generator = torch.Generator().manual_seed(0)
    for number, objects in enumerate(padded_chunks(events, space.layout)):
        if dequantise:
            objects.dequantise(generator)
        encoded, log_jacobian = space.encode(objects)
        parts = (*encoded, log_jacobian)
        columns = columns or [
            part.new_empty(len(events), *part.shape[1:], dtype=dtype)
            for part, dtype in zip(parts, (*dtypes, torch.float64), strict=True)
        ]
        for column, part in zip(columns, parts, strict=True):
            column[number * CHUNK : (number + 1) * CHUNK] = part
    return Encoded(*columns[:-1]), columns[-1]
