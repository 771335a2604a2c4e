"""From training events to a fitted phase space and the tensors that the loop trains on."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.phasespace.channels import Encoded
from lhcml.phasespace.cuts import Cuts, CutsArgument
from lhcml.phasespace.objects import MOST_OBJECTS, PT, Layout, Objects
from lhcml.phasespace.physical import PhysicalSpace
from lhcml.phasespace.space import PhaseSpace
from lhcml.phasespace.thesis import ThesisSpace

SPACES: dict[str, type[PhaseSpace]] = {"physical": PhysicalSpace, "thesis": ThesisSpace}
FEWEST_EVENTS = 20
CHUNK = 16_384


def new_space(
    events: Events,
    coordinates: str,
    cuts: CutsArgument | None,
    resonances: Sequence[Sequence[str]] | None,
) -> PhaseSpace:
    """A phase space with the events' layout and cuts; its channels are yet to be fitted."""
    layout = Layout.of(events)
    if not any(layout.slots.values()):
        raise ValueError("the events hold no objects at all")
    if coordinates == "thesis":
        layout = ThesisSpace.layout_for(layout)
    if sum(layout.slots.values()) > MOST_OBJECTS:
        raise ValueError(
            f"the fullest events have {layout.slots} objects, and a model takes {MOST_OBJECTS} in "
            "all: apply a pT cut, or keep the leading objects"
        )
    objects = Objects.of(events, layout)
    found = Cuts.infer(objects, layout, cuts)
    if coordinates == "thesis":
        return ThesisSpace.of(objects, layout, found)
    return PhysicalSpace.of(objects, layout, found, resonances)


def training_set(events: Events, space: PhaseSpace) -> tuple[Objects, np.ndarray]:
    """The dequantised events that can be learned from, and their weights."""
    objects, weight = Objects.of(events, space.layout), record.weights(events)
    for name in record.collections_of(events):
        if name in objects.values and (
            empty := int(((objects.values[name][PT] <= 0) & objects.present(name)).sum())
        ):
            raise ValueError(
                f"{empty} {name} have a pT of 0 or less: remove padding before training"
            )
    inside = torch.cat(
        [space.inside(objects[i : i + CHUNK]) for i in range(0, len(objects), CHUNK)]
    ).numpy()
    if not inside.all():
        warnings.warn(
            f"{int((~inside).sum())} of {len(inside)} events lie outside the model's cuts "
            f"({space.cuts}) and are left out of training",
            stacklevel=3,
        )
    keep = inside & (weight != 0)
    if keep.sum() < FEWEST_EVENTS:
        raise ValueError(
            f"training needs at least {FEWEST_EVENTS} events of non-zero weight inside the cuts; "
            f"there are {int(keep.sum())}"
        )
    if not keep.all():
        objects, weight = objects[torch.from_numpy(keep)], weight[keep]
    objects.dequantise(torch.Generator().manual_seed(0))
    return objects, weight


def encode(space: PhaseSpace, objects: Objects) -> tuple[Encoded, Tensor]:
    """Compact channels and log Jacobians, computed a chunk at a time."""
    dtypes = (torch.int64, torch.float32, torch.int8, torch.float16, torch.float32)
    columns: list[Tensor] = []
    for start in range(0, len(objects), CHUNK):
        encoded, log_jacobian = space.encode(objects[start : start + CHUNK])
        parts = (*encoded, log_jacobian)
        columns = columns or [
            part.new_empty(len(objects), *part.shape[1:], dtype=dtype)
            for part, dtype in zip(parts, (*dtypes, torch.float64), strict=True)
        ]
        for column, part in zip(columns, parts, strict=True):
            column[start : start + CHUNK] = part
    return Encoded(*columns[:-1]), columns[-1]
