"""Drawing events from a network through a phase space, with rejection at the cuts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lhcml.networks.base import Autoregressive
from lhcml.phasespace.objects import Objects
from lhcml.phasespace.space import PhaseSpace

CPU_BATCH = 4096  # events a pass: activations stay in the cache
GPU_VALUES = 2**30  # about how many numbers a pass may hold on a GPU
MOST_ROUNDS = 1000
ACCEPTANCE_EVENTS = 20_000


@dataclass
class Sampler:
    """Draws events on the generator's device."""

    space: PhaseSpace
    network: Autoregressive
    generator: torch.Generator

    def batch(self) -> int:
        """How many events go through the network at once."""
        if self.generator.device.type == "cpu":
            return CPU_BATCH
        return GPU_VALUES // self.network.values_per_event()

    @torch.no_grad()
    def _propose(self, content: Tensor) -> tuple[Objects, Tensor]:
        """Events of this content, (collections, events), and which of them pass the cuts."""
        shape = (len(self.space.channels), 2, content.shape[1])
        uniform = torch.rand(shape, generator=self.generator, device=self.generator.device)
        device = self.network.rank.device
        draw = self.network.sampler(content.T.to(device), uniform.to(device))
        objects = self.space.decode(content, draw, self.generator)
        return objects, self.space.inside(objects)

    def draw(self, content: Tensor) -> Objects:
        """One event inside the cuts for each column of `content`.

        A rejected event is drawn again with the same content, so cuts do not change the mix.
        """
        objects = Objects.empty(self.space.layout, content)
        pending = content.sum(0).argsort(
            stable=True
        )  # a pass skips slots that none of its events has
        for _ in range(MOST_ROUNDS):
            rejected = []
            for rows in pending.split(self.batch()):
                objects[rows], inside = self._propose(content[:, rows])
                rejected.append(rows[~inside])
            pending = torch.cat(rejected)
            if not len(pending):
                return objects
        raise RuntimeError(
            f"almost no generated event passes the cuts ({self.space.cuts}): "
            "train for longer, or loosen them with cuts="
        )

    def acceptance(self, content: Tensor) -> float:
        """The share of the network's events of one content, (collections,), that pass the cuts."""
        passes = content[:, None].expand(-1, ACCEPTANCE_EVENTS).split(self.batch(), 1)
        return max(sum(int(self._propose(part)[1].sum()) for part in passes), 1) / ACCEPTANCE_EVENTS
