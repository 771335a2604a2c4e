"""What every trained generator holds: a table of contents and a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from lhcml.events.books import Books
from lhcml.events.identity import digest
from lhcml.events.population import Population
from lhcml.events.record import Events
from lhcml.phasespace.contents import Contents
from lhcml.phasespace.objects import Layout
from lhcml.training import devices

Jets: TypeAlias = int | Sequence[int] | None
Given: TypeAlias = Mapping[str, float | Sequence[float | None]]
Source: TypeAlias = Callable[[int, torch.Generator], Events]  # so many events, from this noise
BATCH = 8192
MET_CONDITIONS = "@share"  # a source's attr: the share of the events that meet its conditions


@dataclass
class Fitted(ABC):
    """A generator's trained state."""

    layout: Layout
    contents: Contents
    network: nn.Module
    population: Population = field(kw_only=True)
    # The weight of contents that training lacked, over that of all the others.
    extrapolated: float = field(default=0.0, kw_only=True)

    @property
    def device(self) -> torch.device:
        """Where the network is."""
        return next(self.network.parameters()).device

    def batch(self) -> int:
        """How many events go through the network at once."""
        return BATCH

    def new_generator(self, seed: int) -> torch.Generator:
        """A source of noise on the device that does the kinematics."""
        return torch.Generator(devices.for_float64(self.device)).manual_seed(seed)

    def jet_counts(self) -> np.ndarray:
        """The number of jets in each row of the table of contents."""
        table = dict(zip(self.layout.slots, self.contents.table().numpy(), strict=True))
        return table.get("jets", np.zeros(len(self.contents.counts), np.int64))

    def multiplicities(self) -> dict[int, float]:
        """The probability of each number of jets."""
        shares = np.bincount(self.jet_counts(), self.contents.probabilities().numpy())
        return {jets: float(share) for jets, share in enumerate(shares) if share > 0}

    def shares(self, jets: Jets) -> Tensor:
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

    def run(self, name: str, size: int, jets: Jets, given: Given | None, met: float) -> Books:
        """The books of so many events. Of all with these jets, the share `met` meets `given`."""
        counts, shares = self.jet_counts(), self.shares(jets).numpy()
        weight, effective = np.array(self.contents.weights), np.array(self.contents.effective)
        asked, positive = np.bincount(counts, shares), weight.clip(0)
        variance = np.bincount(counts, positive**2 / effective.clip(1e-300))
        trained_on = np.bincount(counts, positive) ** 2 / variance.clip(1e-300)
        # Events with a given value are at least as uncertain as all those with their jets.
        generated = size * asked / asked.sum() / (met or 1)
        every = np.array_equal(shares > 0, weight > 0) and not self.extrapolated
        return self.population.run(
            name,
            size,
            met if every else met * float(asked.sum()) * (1 + self.extrapolated),
            generated,
            trained_on,
            None if every else np.flatnonzero(asked).tolist(),
            digest(sorted(given.items())) if given else None,
        )

    @abstractmethod
    def source(self, jets: Jets, given: Given | None) -> Source:
        """Draws events with these numbers of jets and under these conditions."""

    @abstractmethod
    def columns(self, events: Events) -> Sequence[Tensor]:
        """What the network takes for these training events."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Everything that was fitted but the network's weights."""
