"""Generators that are a network over the channels of a phase space."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from lhcml.events import record
from lhcml.events.identity import digest
from lhcml.events.population import OLD_GENERATOR, Population
from lhcml.events.record import Events
from lhcml.generators import preparation
from lhcml.generators.base import Generator
from lhcml.generators.density import Density
from lhcml.generators.presets import Preset
from lhcml.networks.base import ChannelNetwork
from lhcml.phasespace.contents import Contents
from lhcml.phasespace.cuts import Cuts, CutsArgument
from lhcml.phasespace.objects import MOST_OBJECTS
from lhcml.phasespace.space import PhaseSpace
from lhcml.training import devices
from lhcml.training.batches import Data
from lhcml.training.loop import Recipe

NARROWEST_WITH_NEGATIVE_WEIGHTS = 0.05


class ChannelGenerator(Generator[Density]):
    """Finds cuts and channels in its first training events, and keeps to them."""

    def __init__(
        self,
        preset: Preset,
        cuts: CutsArgument | None,
        resonances: Sequence[Sequence[Any]] | None,
        device: str | torch.device | None,
    ) -> None:
        super().__init__(device)
        self.preset, self._given_cuts, self._resonances = preset, cuts, resonances
        self._space: PhaseSpace | None = None

    @property
    def channels(self) -> list[str]:
        """The channels' names, in the order in which they are generated."""
        network = self._fitted.network
        return [network.names[i] for i in network.sequence()]

    @property
    def cuts(self) -> Cuts:
        """The cuts that every generated event passes."""
        return self._fitted.space.cuts

    def settings(self) -> dict[str, Any]:
        """All that a training's result depends on but its events, budget and seed."""
        return super().settings() | {"cuts": self._given_cuts, "resonances": self._resonances}

    def use_space(self, space: PhaseSpace) -> None:
        """Take these cuts and channels in the first fit, as models that are to compare may."""
        self._space = space

    @abstractmethod
    def _network(self, space: PhaseSpace) -> ChannelNetwork:
        """An untrained network for these channels."""

    def _density(
        self, space: PhaseSpace, contents: Contents, population: Population, seed: int
    ) -> Density:
        with devices.seeded(seed):
            network = self._network(space).to(self.device)
        return Density(space.layout, contents, network, space, population=population)

    def _prepare(self, events: Events, seed: int) -> tuple[Density, Data]:
        if self._state is not None:
            space = self._state.space
        else:
            space = self._space or preparation.new_space(
                events, self.preset.coordinates, self._given_cuts, self._resonances
            )
            if record.weights(events).min() < 0:
                shape = replace(self.preset.shape, narrowest=NARROWEST_WITH_NEGATIVE_WEIGHTS)
                self.preset = replace(self.preset, shape=shape)
        return preparation.training_data(
            events,
            preparation.inside_cuts(events, space, self._state is None or bool(self._given_cuts)),
            space.layout,
            self._state,
            lambda contents, population: self._density(space, contents, population, seed),
        )

    def _recipe(self) -> Recipe:
        return self.preset.recipe

    def _notes(self) -> list[str]:
        return [f"Cuts: {self.cuts}"]

    def _arguments(self) -> dict[str, Any]:
        return {"preset": asdict(self.preset)}

    def _state_from(self, configuration: dict[str, Any], stored: int) -> Density:
        space = preparation.SPACES[self.preset.coordinates].from_json(configuration["space"])
        slots = space.layout.slots.values()
        if min(slots) < 0 or sum(slots) > MOST_OBJECTS or len(space.channels) > 8 * MOST_OBJECTS:
            raise RuntimeError(f"it declares {space.layout.slots} objects")
        require_stored(lambda: self._network(space), stored)
        return self._density(space, *stored_sample(configuration), seed=0)


class Autoregressive(ChannelGenerator):
    """The transformers, which have an exact density."""

    def log_prob(self, events: Events) -> np.ndarray:
        """The log density of each event, -∞ outside the support."""
        record.require_usable(events)
        return self._fitted.log_prob(events)

    def anomaly_score(self, events: Events) -> np.ndarray:
        """-`log_prob`: the larger, the less like the training events; ∞ outside the support."""
        return -self.log_prob(events)

    def trainable(self, events: Events) -> Events:
        """The events that a further fit would use. A warning counts those outside the cuts."""
        record.require_usable(events, "training events")
        return events[
            preparation.inside_cuts(events, self._fitted.space) & (record.weights(events) != 0)
        ]


def stored_sample(configuration: dict[str, Any]) -> tuple[Contents, Population]:
    """What a model file holds of its training events. Formats 1 and 2 have only their contents."""
    contents = Contents(**configuration["contents"])
    if "population" in configuration:
        return contents, Population(**configuration["population"])
    weight = math.fsum(contents.weights)
    return contents, Population.unrecorded(digest(contents.weights), weight, OLD_GENERATOR)


def require_stored(build: Callable[[], torch.nn.Module], stored: int) -> None:
    """Refuse a file whose configuration needs more weights than it holds, before making them."""
    with torch.device("meta"):
        declared = sum(p.numel() for p in build().parameters())
    if declared > stored:
        raise RuntimeError(f"it declares {declared:,} weights, and holds {stored:,}")
