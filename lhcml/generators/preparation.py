"""From training events to a space, a model of the counts, and the data that the loop trains on."""

import math
import warnings
from collections.abc import Container, Sequence

import numpy as np
import torch
from torch import Tensor

from lhcml.events import record
from lhcml.events.oversampling import variances
from lhcml.events.population import Population
from lhcml.events.record import Events
from lhcml.events.schema import STANDARD
from lhcml.events.weighting import require_spread
from lhcml.generators.configuration import Configuration
from lhcml.generators.fitted import Fitted
from lhcml.generators.refitting import continued
from lhcml.phasespace.counts import CountModel, levelled
from lhcml.phasespace.cuts import Cuts
from lhcml.phasespace.layout import Layout, padding
from lhcml.phasespace.objects import Objects, content_of
from lhcml.phasespace.physical import PhysicalSpace, PlainSpace
from lhcml.phasespace.slots import SlotSpace
from lhcml.phasespace.space import Space, require_enough
from lhcml.phasespace.thesis import ThesisSpace
from lhcml.training.batches import Data

SPACES: dict[str, type[Space]] = {
    "physical": PhysicalSpace,
    "plain": PlainSpace,
    "thesis": ThesisSpace,
    "slots": SlotSpace,
}
MOST_TRIMMED = 0.05
USUAL_VALUES = 64  # of an event; fuller ones train in smaller batches


def new_space(events: Events, configuration: Configuration) -> Space:
    """The space with the events' layout, cuts and channels."""
    layout = Layout.of(events, configuration.fields)
    if not layout.slots:
        raise ValueError(f"the events hold nothing to learn: their fields are {events.fields}")
    for own in (own for name, own in layout.schema.collections.items() if name in STANDARD):
        for field, bad in padding(events, own).items():
            raise ValueError(
                f"{own.name}.{field} has {len(bad)} values such as {bad[0]:g}, which no object can "
                "have: remove the padding"
            )
    kind = SPACES[configuration.preset.coordinates]
    return kind.fitted(events, layout, configuration.cuts, configuration.resonances)


def inside_cuts(events: Events, space: Space, chosen: Container[str] | None = None) -> np.ndarray:
    """Which events the space holds. A warning counts the others.

    If it was fitted to other events, all but the `chosen` cuts may only trim these.
    """
    inside, size = space.holds(events), np.abs(record.weights(events))
    if chosen is not None and not inside.all():
        cuts = Cuts({name: x for name, x in space.cuts.bounds.items() if name in chosen})
        parts = [cuts.passes(x, space.layout) for x in Objects.chunks(events, space.layout)]
        size = size * torch.cat(parts).numpy()
        if (lost := size[~inside].sum() / (size.sum() or 1)) > MOST_TRIMMED and (~inside).sum() > 3:
            raise ValueError(
                f"{lost:.0%} of the events lie outside the cuts of the first fit "
                f"({space.limits(events[~inside])}), and could never be generated: train a new "
                "model, or select model.trainable(events)"
            )
    if not inside.all():
        warnings.warn(
            f"{int((~inside).sum())} of {len(inside)} events lie outside the model's cuts "
            f"({space.limits(events[~inside])}) and are left out of training",
            stacklevel=4,
        )
    return inside


def training_data(
    events: Events, usable: np.ndarray, space: Space, old: Fitted | None, ragged: bool
) -> tuple[CountModel, Population, Data]:
    """The counts and the yield, new or continued from an `old` fit; and the events' data.

    Events are encoded when the loop asks for them, so a large sample never is all at once. Unless
    the training is `ragged`, as on a CPU, an absent object costs as much as any other.
    """
    rows, layout = np.flatnonzero(usable & (record.weights(events) != 0)), space.layout
    require_enough(len(rows))
    content, weight = content_of(events, layout)[:, rows], record.weights(events)[rows]
    if weight.sum() <= 0:
        raise ValueError(f"the weights sum to {weight.sum():g}; a density needs a positive sum")
    require_spread(weight, "training events")
    if old is not None and weight[unknown := old.counts.cells(content) < 0].sum() > 0:
        found = dict(zip(layout.slots, content[:, unknown.argmax()].tolist(), strict=True))
        raise ValueError(
            f"the first fit had no events with { {k: found[k] for k in layout.schema.lists} }: "
            "train a new model on all of them"
        )
    fits = (torch.tensor([*layout.slots.values()]) >= content.T).all(1).numpy()
    counts = CountModel.of(
        layout.slots, content[:, fits], weight[fits], variances(events)[rows][fits]
    )
    if old is None:
        population = Population.of(events, math.fsum(weight))
    else:
        counts, population = continued(old, events, counts)
    cell = counts.cells(content)
    if (cell < 0).any():
        warnings.warn(
            f"{int((cell < 0).sum())} events have object counts whose weights sum to 0 or less; no "
            "such events will be generated",
            stacklevel=4,
        )
    rows, weight = rows[cell >= 0], levelled(weight[cell >= 0], cell[cell >= 0])
    sizes = [len(layout.rows[name]) for name in layout.slots]
    mean, most = np.array([content.double().mean(1).tolist(), [*layout.slots.values()]]) @ sizes
    cost = int(np.clip((max(mean, most / 4) if ragged else most) // USUAL_VALUES, 1, 64))

    def columns(chosen: Tensor) -> Sequence[Tensor]:
        return space.columns(events[rows[chosen.numpy()]])

    return counts, population, Data(torch.from_numpy(weight), columns, cost)
