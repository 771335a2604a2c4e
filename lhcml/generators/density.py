"""A trained density over events: a table of contents, a phase space and a network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from lhcml.events.record import Events
from lhcml.generators import preparation
from lhcml.generators.conditions import Conditional
from lhcml.generators.fitted import Fitted, Given, Jets, Source
from lhcml.networks.base import ChannelNetwork, Fixed
from lhcml.phasespace.objects import Objects
from lhcml.phasespace.space import PhaseSpace
from lhcml.training import devices

T = TypeVar("T")
GPU_VALUES = 2**30  # about how many numbers a pass may hold on a GPU
MOST_ROUNDS, CHUNK = 200, 65_536
ACCEPTANCE_EVENTS, FEWEST_ACCEPTANCE_EVENTS = 50_000, 200  # for all contents, and for each


@dataclass
class Density(Fitted):
    """Draws events inside the cuts, and evaluates their density."""

    network: ChannelNetwork
    space: PhaseSpace
    shrunk: int = 1  # by how much a lack of GPU memory has cut the batch

    def batch(self) -> int:
        """How many events go through the network at once."""
        on_gpu = GPU_VALUES // self.network.values_per_event()
        return (self.network.cpu_batch if self.device.type == "cpu" else on_gpu) // self.shrunk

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

    def to_json(self) -> dict[str, Any]:
        """The phase space and the table of contents."""
        return {"space": self.space.to_json(), "contents": asdict(self.contents)}

    def columns(self, events: Events) -> Sequence[Tensor]:
        """The events' channels, dequantised."""
        encoded, log_jacobian = preparation.encode(self.space, events, dequantise=True)
        if not log_jacobian.isfinite().all():
            raise ValueError(
                "some events have a charge, tag or mass that the first fit never saw: train a "
                "new model on all events"
            )
        return encoded

    def source(self, jets: Jets, given: Given | None) -> Source:
        """Draws events with these numbers of jets and under these conditions."""
        shares = self.shares(jets)
        if given:
            return Conditional(self, shares, given).draw
        return lambda size, noise: self.fill(self.contents.draw(shares, size, noise), noise, {})

    def noise(self, content: Tensor, generator: torch.Generator) -> Tensor:
        """What the network needs to draw events of this content."""
        uniform = torch.empty(
            self.network.noise_rows(), 2, content.shape[1], device=generator.device
        )
        for start, stop in self.network.noise_used(content.amax(1).tolist()):
            uniform[start:stop].uniform_(generator=generator)
        return uniform.to(self.device)

    @torch.inference_mode()
    def _propose(
        self, content: Tensor, generator: torch.Generator, fixed: Fixed
    ) -> tuple[Objects, Tensor]:
        """Events of this content, (collections, events), and which of them pass the cuts."""
        noise = self.noise(content, generator)
        draw = self.network.sampler(content.T.to(self.device), noise, fixed)
        objects = self.space.decode(content, draw, generator)
        return objects, self.space.inside(objects)

    def fill(self, content: Tensor, generator: torch.Generator, fixed: Fixed) -> Events:
        """Events of these contents, inside the cuts.

        A rejected event is drawn again with the same content, so cuts do not change the mix.
        """
        order = _alike_together(content)
        objects = Objects.empty(self.layout, content[:, order])
        pending = torch.arange(len(order), device=order.device)

        def attempt(most: int, part: slice, generator: torch.Generator) -> Tensor:
            # The last few events get many tries in one pass, which costs hardly more.
            rows = pending[part]
            tries = max(1, min(most, self.batch() // (4 * len(rows))))
            tried = order[rows].repeat(tries)
            own = {i: (a[tried], b[tried]) for i, (a, b) in fixed.items()}
            proposal, inside = self._propose(content[:, tried], generator, own)
            passed, first = inside.view(tries, -1).byte().max(0)
            columns = first * len(rows) + torch.arange(len(rows), device=rows.device)
            proposal = proposal.trimmed()
            objects[part if most == 1 else rows] = proposal if tries == 1 else proposal[columns]
            return rows[passed == 0]

        for number in range(MOST_ROUNDS):
            if not len(pending):
                return objects.to_events(self.layout, order.argsort())
            rejected = self.passes(len(pending), partial(attempt, 2 ** (number + 1) - 1), generator)
            pending = torch.cat(rejected)
        raise RuntimeError(
            f"almost no generated event passes the cuts ({self.space.cuts}): "
            "train for longer, or loosen them with cuts="
        )

    @cached_property
    def acceptance(self) -> Tensor:
        """For each content, the share of the network's events that pass the cuts."""
        generator, table = self.new_generator(0), self.contents.table()
        tries = max(ACCEPTANCE_EVENTS // table.shape[1], FEWEST_ACCEPTANCE_EVENTS)

        def share(tries: int) -> Tensor:
            content = table.repeat_interleave(tries, 1).to(generator.device)
            inside = self.passes(
                content.shape[1], lambda x, own: self._propose(content[:, x], own, {})[1], generator
            )
            return torch.cat(inside).view(-1, tries).sum(1).clamp(min=1).cpu().double() / tries

        rough = share(tries // 16)  # is precise enough where next to nothing is rejected
        return rough if rough.mean() > 0.997 else share(tries)

    @torch.no_grad()
    def network_loss(self, encoded: Sequence[Tensor]) -> Tensor:
        """The network's negative log density of each event's channels, on the CPU."""
        parts = zip(*(x.to(self.device).split(self.batch() // 8) for x in encoded), strict=True)
        return torch.cat([self.network.loss(*part) for part in parts]).cpu()

    def supported(self, events: Events) -> np.ndarray:
        """Which events have a known content and pass the cuts."""
        chunks = preparation.padded_chunks(events, self.layout)
        found = [(self.contents.rows(x.content) >= 0) & self.space.inside(x) for x in chunks]
        return torch.cat(found).numpy()

    def log_prob(self, events: Events) -> np.ndarray:
        """Log P(content) + log p(channels | content) + log |J| - log acceptance."""
        log_shares = (self.contents.probabilities() / self.acceptance).log()
        result = torch.full((len(events),), -math.inf, dtype=torch.float64)
        for rows in torch.from_numpy(np.flatnonzero(self.supported(events))).split(CHUNK):
            if len(rows):
                encoded, log_jacobian = preparation.encode(self.space, events[rows.numpy()])
                log_share = log_shares[self.contents.rows(encoded.content.T)]
                result[rows] = log_share + log_jacobian - self.network_loss(encoded)
        return result.nan_to_num(-math.inf, -math.inf, -math.inf).numpy()


def _alike_together(content: Tensor) -> Tensor:
    """An order of the events in which a pass can skip the slots that all its events lack."""
    order = torch.arange(content.shape[1], device=content.device)
    for counts in content[content.sum(1).argsort(descending=True)]:  # the rarest objects decide
        order = order[counts[order].argsort(stable=True)]
    return order
