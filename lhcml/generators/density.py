"""A trained density over events: a table of contents, a phase space and a network."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lhcml.events.record import Events
from lhcml.generators import preparation
from lhcml.networks.base import Autoregressive
from lhcml.phasespace.contents import Contents
from lhcml.phasespace.objects import Objects
from lhcml.phasespace.space import PhaseSpace
from lhcml.training import devices

CPU_BATCH = 8192  # events a pass: enough to hide the cost of each call
GPU_VALUES = 2**30  # about how many numbers a pass may hold on a GPU
MOST_ROUNDS = 200
ACCEPTANCE_EVENTS, FEWEST_ACCEPTANCE_EVENTS = 50_000, 200  # for all contents, and for each


@dataclass
class Density:
    """Draws events inside the cuts, and evaluates their density."""

    space: PhaseSpace
    contents: Contents
    network: Autoregressive

    @property
    def device(self) -> torch.device:
        """Where the network is."""
        return self.network.rank.device

    def batch(self) -> int:
        """How many events go through the network at once."""
        return (
            CPU_BATCH
            if self.device.type == "cpu"
            else GPU_VALUES // self.network.values_per_event()
        )

    def new_generator(self, seed: int) -> torch.Generator:
        """A source of noise on the device that does the kinematics."""
        return torch.Generator(devices.for_float64(self.device)).manual_seed(seed)

    def jet_counts(self) -> np.ndarray:
        """The number of jets in each row of the table of contents."""
        table = dict(zip(self.space.layout.slots, self.contents.table().numpy(), strict=True))
        return table.get("jets", np.zeros(len(self.contents.counts), np.int64))

    def multiplicities(self) -> dict[int, float]:
        """The probability of each number of jets."""
        shares = np.bincount(self.jet_counts(), self.contents.probabilities().numpy())
        return {jets: float(share) for jets, share in enumerate(shares) if share > 0}

    def shares(self, jets: int | Sequence[int] | None) -> Tensor:
        """The weight of each content, for events with one of these numbers of jets."""
        shares = self.contents.probabilities()
        if jets is None:
            return shares
        asked, known = np.atleast_1d(jets).tolist(), list(self.multiplicities())
        if not asked or any(number not in known for number in asked):
            raise ValueError(
                f"the model was trained on events with {known} jets, so it cannot give "
                f"jets={jets!r}"
            )
        return shares * torch.from_numpy(np.isin(self.jet_counts(), asked))

    @torch.inference_mode()
    def _propose(self, content: Tensor, generator: torch.Generator) -> tuple[Objects, Tensor]:
        """Events of this content, (collections, events), and which of them pass the cuts."""
        shape = (len(self.space.channels), 2, content.shape[1])
        uniform = torch.rand(shape, generator=generator, device=generator.device)
        draw = self.network.sampler(content.T.to(self.device), uniform.to(self.device))
        objects = self.space.decode(content, draw, generator)
        return objects, self.space.inside(objects)

    def draw(self, size: int, shares: Tensor, generator: torch.Generator) -> Objects:
        """Events inside the cuts.

        A rejected event is drawn again with the same content, so cuts do not change the mix.
        """
        chosen = shares.to(generator.device).multinomial(max(size, 1), True, generator=generator)
        content = self.contents.table().to(generator.device)[:, chosen[:size]]
        objects = Objects.empty(self.space.layout, content)
        pending = content.sum(0).argsort(stable=True)  # a pass skips slots that all its events lack
        for attempt in range(MOST_ROUNDS):
            if not len(pending):
                return objects
            rejected = []
            for rows in pending.split(self.batch()):
                # The last few events get many tries in one pass, which costs hardly more.
                tries = max(1, min(2 ** (attempt + 1) - 1, self.batch() // (4 * len(rows))))
                proposal, inside = self._propose(content[:, rows].repeat(1, tries), generator)
                passed, first = inside.view(tries, -1).byte().max(0)
                columns = first * len(rows) + torch.arange(len(rows), device=rows.device)
                objects[rows] = proposal if tries == 1 else proposal[columns]
                rejected.append(rows[passed == 0])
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
        passes = table.repeat_interleave(tries, 1).to(generator.device).split(self.batch(), 1)
        inside = torch.cat([self._propose(content, generator)[1] for content in passes])
        return inside.view(-1, tries).sum(1).clamp(min=1).cpu().double() / tries

    @torch.no_grad()
    def log_prob(self, events: Events) -> np.ndarray:
        """Log P(content) + log p(channels | content) + log |J| - log acceptance."""
        log_shares = (self.contents.probabilities() / self.acceptance).log()
        result = torch.full((len(events),), -math.inf, dtype=torch.float64)
        for start in range(0, len(events), preparation.CHUNK):
            objects = Objects.of(events[start : start + preparation.CHUNK], self.space.layout)
            rows = self.contents.rows(objects.content)
            inside = ((rows >= 0) & self.space.inside(objects)).nonzero()[:, 0]
            if not len(inside):
                continue
            encoded, log_jacobian = preparation.encode(self.space, objects[inside])
            columns = (column.to(self.device).split(self.batch() // 16) for column in encoded)
            loss = torch.cat(list(itertools.starmap(self.network, zip(*columns, strict=True))))
            result[start + inside] = log_shares[rows[inside]] + log_jacobian - loss.cpu()
        return result.nan_to_num(-math.inf, -math.inf, -math.inf).numpy()
