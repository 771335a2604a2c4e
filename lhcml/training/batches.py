"""The events of a training: held-out ones, and batches of the rest in bounded memory."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lhcml.training import devices

VALIDATION_SHARE, MOST_VALIDATION = 0.1, 8000
WINDOW_BYTES = 2**29  # on a CPU; a GPU gives a quarter of its memory


@dataclass(frozen=True)
class Data:
    """One weight an event, and a function from row numbers to those events' tensors.

    Events that `cost` several usual ones come in smaller batches.
    """

    weight: Tensor
    columns: Callable[[Tensor], Sequence[Tensor]]
    cost: int = 1

    @classmethod
    def of(cls, weight: Tensor, *columns: Tensor) -> "Data":
        """Tensors that are in memory already."""
        return cls(weight, lambda rows: [column[rows] for column in columns])


class Batches:
    """Holds a window of the training events on the device: all of them, where they fit.

    The weight is the last of the columns in `held_out` and `window`.
    """

    def __init__(self, data: Data, size: int, device: torch.device) -> None:
        self.data, self.device, self.mean_weight = data, device, data.weight.mean()
        # The same events are held out whatever the seed, so a second fit never validates on
        # what the first one trained on.
        rows = torch.randperm(len(data.weight), generator=torch.Generator().manual_seed(0))
        held_out = min(math.ceil(VALIDATION_SHARE * len(rows)), MOST_VALIDATION // data.cost)
        self.held_out, self.rows = self._load(rows[:held_out]), rows[held_out:]
        self.size = min(max(size // data.cost, 1), max(len(self.rows) // 20, 64), len(self.rows))
        room = WINDOW_BYTES
        if device.type == "cuda":
            room = torch.cuda.get_device_properties(device).total_memory // 4
        row_bytes = sum(column[0].nbytes for column in self.held_out)
        self.windows = math.ceil(len(self.rows) / max(room // row_bytes, 2 * self.size))
        length = math.ceil(len(self.rows) / self.windows)
        self.window = (
            self._load(self.rows)
            if self.windows == 1
            else [column.new_empty(length, *column.shape[1:]) for column in self.held_out]
        )

    def _load(self, rows: Tensor) -> list[Tensor]:
        weight = (self.data.weight[rows] / self.mean_weight).float()
        return [column.to(self.device) for column in (*self.data.columns(rows), weight)]

    def each(self, seed: int, skip: int) -> Iterator[Tensor]:
        """Rows of `window` for each step after the first `skip`, reshuffled every epoch."""
        home = devices.for_float64(self.device) if self.windows == 1 else torch.device("cpu")
        generator = torch.Generator(home).manual_seed(seed)
        for _ in itertools.count():
            order = torch.randperm(len(self.rows), generator=generator, device=home)
            for part in order.tensor_split(self.windows):
                steps = len(part) // self.size
                if skip < steps:
                    if self.windows > 1:
                        for column, new in zip(
                            self.window, self._load(self.rows[part]), strict=True
                        ):
                            column[: len(part)] = new
                        part = torch.arange(len(part))
                    yield from part[: steps * self.size].to(self.device).view(steps, -1)[skip:]
                skip = max(skip - steps, 0)
