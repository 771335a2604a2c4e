"""A trained density over events: a model of the counts, a phase space and a network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from lhcml.events.record import Events
from lhcml.generators.acceptance import Acceptance
from lhcml.generators.fitted import Fitted, Jets, Source
from lhcml.networks.base import CODE, ChannelNetwork, Fixed
from lhcml.phasespace.objects import Objects, content_of
from lhcml.phasespace.space import PhaseSpace
from lhcml.training import devices

T = TypeVar("T")
CPU_VALUES, GPU_VALUES = 2**27, 2**30  # about how many numbers a pass may hold
MOST_ROUNDS, MOST_IN_VAIN = 200, 20


@dataclass
class Density(Fitted):
    """Draws events inside the cuts, and evaluates their density."""

    space: PhaseSpace
    network: ChannelNetwork
    shrunk: int = 1  # by how much a lack of GPU memory has cut the batch

    def batch(self) -> int:
        """How many events go through the network at once."""
        each = self.network.values_per_event()
        on_cpu = min(self.network.cpu_batch, CPU_VALUES // each)
        return (on_cpu if self.device.type == "cpu" else GPU_VALUES // each) // self.shrunk

    def passes(
        self, size: int, run: Callable[[slice, torch.Generator], T], generator: torch.Generator
    ) -> list[T]:
        """`run` on each batch of so many rows, with noise of its own.

        A CPU runs a batch on each core. When a GPU's memory runs out, the batch is halved.
        """
        while True:
            batches = [slice(i, min(i + self.batch(), size)) for i in range(0, size, self.batch())]
            sources = devices.spawn(generator, len(batches))
            try:
                return devices.side_by_side(
                    run, list(zip(batches, sources, strict=True)), self.device
                )
            except torch.OutOfMemoryError:
                if self.batch() < 128:
                    raise
                self.shrunk *= 2

    def source(self, jets: Jets) -> Source:
        """Draws events with these numbers of jets."""
        counts = self.with_jets(jets)
        return lambda size, noise: self.fill(counts.draw(size, noise), noise, {})

    def decoded(
        self, columns: Sequence[Tensor], code: tuple[Tensor, Tensor], noise: torch.Generator
    ) -> Events:
        """An autoencoder's events, with the contents of true ones."""
        return self.fill(columns[0].T.to(noise.device), noise, {CODE: code})

    def noise(self, content: Tensor, generator: torch.Generator) -> Tensor:
        """What the network needs to draw events of this content."""
        uniform = torch.empty(
            self.network.noise_rows(), 2, content.shape[1], device=generator.device
        )
        for start, stop in self.network.noise_used(content.amax(1).tolist()):
            uniform[start:stop].uniform_(generator=generator)
        return uniform.to(self.device)

    @torch.inference_mode()
    def propose(
        self, content: Tensor, generator: torch.Generator, fixed: Fixed
    ) -> tuple[Objects, Tensor]:
        """Events of this content, (collections, events), and which of them pass the cuts."""
        noise = self.noise(content, generator)
        draw = self.network.sampler(content.T.to(self.device), noise, fixed)
        objects = self.space.decode(content, draw, generator)
        return objects, self.space.cuts.passes(objects, self.space.layout)

    def fill(self, content: Tensor, generator: torch.Generator, fixed: Fixed) -> Events:
        """Events of these contents, inside the cuts.

        A rejected event is drawn again with the same content, so cuts do not change the mix.
        """
        order = _alike_together(content)
        objects = Objects.empty(self.space.layout, content[:, order])
        pending = torch.arange(len(order), device=order.device)

        def attempt(most: int, part: slice, generator: torch.Generator) -> Tensor:
            # The last few events get many tries in one pass, which costs hardly more.
            rows = pending[part]
            tries = max(1, min(most, self.batch() // (4 * len(rows))))
            tried = order[rows].repeat(tries)
            own = {i: (a[tried], b[tried]) for i, (a, b) in fixed.items()}
            proposal, inside = self.propose(content[:, tried], generator, own)
            passed, first = inside.view(tries, -1).byte().max(0)
            columns = first * len(rows) + torch.arange(len(rows), device=rows.device)
            proposal = proposal.trimmed()
            objects[part if most == 1 else rows] = proposal if tries == 1 else proposal[columns]
            return rows[passed == 0]

        left = []
        for number in range(MOST_ROUNDS):
            left.append(len(pending))
            if left.count(len(pending)) > MOST_IN_VAIN:
                break
            if not len(pending):
                return objects.to_events(self.space.layout, order.argsort())
            rejected = self.passes(len(pending), partial(attempt, 2 ** (number + 1) - 1), generator)
            pending = torch.cat(rejected)
        raise RuntimeError(
            f"almost no generated event passes the cuts ({self.space.cuts}): "
            "train for longer, or loosen them with cuts="
        )

    @cached_property
    def acceptance(self) -> Acceptance:
        """The share of the network's events that pass the cuts."""
        generator = self.new_generator(0)

        def inside(content: Tensor) -> Tensor:
            def run(rows: slice, own: torch.Generator) -> Tensor:
                return self.propose(content[:, rows], own, {})[1]

            return torch.cat(self.passes(content.shape[1], run, generator))

        return Acceptance.measured(self.counts, inside, generator, len(self.space.channels))

    @torch.no_grad()
    def network_loss(self, encoded: Sequence[Tensor]) -> Tensor:
        """The network's negative log density of each event's channels, on the CPU."""
        parts = zip(*(x.to(self.device).split(self.batch() // 8) for x in encoded), strict=True)
        return torch.cat([self.network.loss(*part) for part in parts]).cpu()

    def supported(self, events: Events) -> np.ndarray:
        """Which events have a possible content, and lie in the phase space."""
        possible = self.counts.cells(content_of(events, self.space.layout)) >= 0
        return np.asarray(possible & self.space.holds(events))

    def log_prob(self, events: Events) -> np.ndarray:
        """Log P(content) + log p(channels | content) + log |J| - log acceptance."""
        result = torch.full((len(events),), -math.inf, dtype=torch.float64)
        for rows in torch.from_numpy(np.flatnonzero(self.supported(events))).split(
            8 * self.batch()
        ):
            if len(rows):
                encoded, log_jacobian = self.space.encode_events(events[rows.numpy()])
                content = encoded.content.T
                log_share = self.counts.log_prob(content) - np.log(self.acceptance.of(content))
                result[rows] = (
                    torch.from_numpy(log_share) + log_jacobian - self.network_loss(encoded)
                )
        return result.nan_to_num(-math.inf, -math.inf, -math.inf).numpy()


def _alike_together(content: Tensor) -> Tensor:
    """An order of the events in which a pass can skip the slots that all its events lack."""
    order = torch.arange(content.shape[1], device=content.device)
    for counts in content[content.sum(1).argsort(descending=True)]:  # the rarest objects decide
        order = order[counts[order].argsort(stable=True)]
    return order
