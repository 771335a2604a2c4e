"""What every trained generator holds: a model of the counts, a space and a network."""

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
from lhcml.networks.bayesian import GaussianWeights
from lhcml.phasespace.counts import CountModel, quotient
from lhcml.phasespace.space import Space
from lhcml.training import devices

Jets: TypeAlias = int | Sequence[int] | None
Given: TypeAlias = Mapping[str, float | Sequence[float | None]]
Source: TypeAlias = Callable[[int, torch.Generator], Events]  # so many events, from this noise
BATCH = 8192
MET_CONDITIONS = "@share"  # a source's attr: the share of the events that meet its conditions


@dataclass
class Fitted(ABC):
    """A generator's trained state.

    Attributes:
        posterior: the spread of a Bayesian network's weights.
        left_out: the training events' fields that are not generated.
        float32: the fields that their files held in single precision, as generated ones will.
        extrapolated: the weight of contents that training lacked, over that of all the others.
    """

    space: Space
    network: nn.Module
    counts: CountModel
    population: Population
    posterior: GaussianWeights[Any] | None = None
    left_out: list[str] = field(default_factory=list)
    float32: list[str] = field(default_factory=list)
    extrapolated: float = 0.0

    @property
    def module(self) -> nn.Module:
        """What is trained and saved."""
        return self.posterior or self.network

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

    def multiplicities(self) -> dict[int, float]:
        """The probability of each number of jets."""
        shares = self.counts.marginal("jets")
        return {jets: float(share) for jets, share in enumerate(shares) if share > 0}

    def with_jets(self, jets: Jets) -> CountModel:
        """The counts of the events with one of these numbers of jets."""
        if jets is None:
            return self.counts
        asked, known = np.atleast_1d(jets).tolist(), list(self.multiplicities())
        if not asked or any(number not in known for number in asked):
            raise ValueError(
                f"the model was trained on events with {known} jets, so it cannot give "
                f"jets={jets!r}"
            )
        return self.counts.reweighted(np.isin(np.arange(len(self.counts.by_jets)), asked))

    def run(self, name: str, size: int, jets: Jets, given: Given | None, met: float) -> Books:
        """The books of so many events. Of all with these jets, the share `met` meets `given`."""
        counts, asked = self.counts, self.with_jets(jets).by_jets
        variance = (counts.variances * (counts.weights > 0)).sum(0)
        # Events with a given value are at least as uncertain as all those with their jets.
        generated = size * asked / asked.sum() / (met or 1)
        every = np.array_equal(asked, counts.by_jets) and not self.extrapolated
        share = float(asked.sum() / counts.by_jets.sum()) * (1 + self.extrapolated)
        return self.population.run(
            name,
            size,
            met if every else met * share,
            generated,
            quotient(counts.by_jets**2, variance),
            None if every else np.flatnonzero(asked).tolist(),
            digest(sorted(given.items())) if given else None,
        )

    @abstractmethod
    def source(self, jets: Jets) -> Source:
        """Draws events with these numbers of jets."""

    @abstractmethod
    def supported(self, events: Events) -> np.ndarray:
        """Which events the model could give."""

    @abstractmethod
    def log_prob(self, events: Events) -> np.ndarray:
        """Each event's log density or, for an autoencoder, minus its loss."""

    @abstractmethod
    def decoded(
        self, columns: Sequence[Tensor], code: tuple[Tensor, Tensor], noise: torch.Generator
    ) -> Events:
        """An autoencoder's events, from true ones and the means and widths of their codes."""
