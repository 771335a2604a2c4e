"""JetGPT: an autoregressive transformer as an event generator."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.generators.calibration import calibrated_scale
from lhcml.generators.channelled import Autoregressive
from lhcml.generators.density import Density
from lhcml.generators.fitted import Given, Jets, Source
from lhcml.generators.presets import PRESETS, Preset, named
from lhcml.generators.replicas import from_each
from lhcml.networks.base import ChannelNetwork
from lhcml.networks.bayesian import GaussianWeights
from lhcml.networks.particles import ParticleTransformer
from lhcml.networks.permuted import PermutedTransformer
from lhcml.networks.sequence import ChannelTransformer
from lhcml.phasespace import orders
from lhcml.phasespace.cuts import CutsArgument
from lhcml.phasespace.orders import Order, Permutrain
from lhcml.phasespace.space import PhaseSpace
from lhcml.training import devices
from lhcml.training.loop import Training


class JetGPT(Autoregressive):
    """An autoregressive transformer that learns a weighted sample of events and generates more.

    With an order, `sample` and `log_prob` take `order=` to use another one. That suits a
    permutrained model; any other was not trained for it, and gives wrong events.

    A Bayesian model's `sample` takes `replicas=`: so many draws of the weights each give an equal
    share of the events, with their number in the field `replica`. Without it, the mean weights do.

    Args:
        preset: "default", "large" (for a GPU and large samples), "thesis", or a `Preset`.
        order: "fix0", "fix1", "fix4", a list of channel names, or a `Permutrain`. The thesis
            preset takes fix0 unless told otherwise. With the other presets, an order replaces the
            fast network by one with a token for each channel.
        cuts: overrides the cuts found in the training events, as in
            `{"pt_j": 30, "eta_l": 2.5, "m_ll": (80, 100), "dr_j_j": None}`.
        resonances: pairs that get their own mass and decay angles, as in `[("l1", "l2")]`.
            By default, muons or electrons that only come in twos. Where jets have a `role`, also
            groups of roles, which may be nested, as in `[(W_QUARK,), (W_QUARK, HADRONIC_B)]`.
        device: "cuda", "mps" or "cpu"; by default the first of them that is there.
        bayesian: give the network Gaussian weights, whose spread is the training's uncertainty.
    """

    def __init__(
        self,
        preset: str | Preset = "default",
        order: Order | Permutrain | None = None,
        cuts: CutsArgument | None = None,
        resonances: Sequence[Sequence[Any]] | None = None,
        device: str | torch.device | None = None,
        bayesian: bool = False,
    ) -> None:
        super().__init__(named(preset, PRESETS), cuts, resonances, device)
        self.bayesian = bool(bayesian)
        self._posterior: GaussianWeights[ChannelNetwork] | None = None
        if self.preset.coordinates == "thesis":
            order = "fix0" if order is None else order
            if resonances:
                raise ValueError("the thesis preset has no coordinates for resonances")
        self.order = (
            order if order is None or isinstance(order, Permutrain) else orders.known(order)
        )

    def _describe(self) -> str:
        channels = f", {len(self.channels)} channels" if self._state else ""
        return f"{self.preset.coordinates} coordinates{channels}" + ", Bayesian" * self.bayesian

    def _network(self, space: PhaseSpace) -> ChannelNetwork:
        arguments = (space.channels, list(space.layout.slots.values()), self.preset.shape)
        if self.order is None:
            return ParticleTransformer(*arguments)
        if isinstance(self.order, Permutrain):
            return PermutedTransformer(*arguments, self.order, space.linear)
        return ChannelTransformer(*arguments, self.order, space.linear)

    def _module(self, state: Density) -> torch.nn.Module:
        if not self.bayesian:
            return state.network
        if self._posterior is None or self._posterior.network is not state.network:
            self._posterior = GaussianWeights(state.network)
        self._posterior.events = sum(state.contents.effective)
        return self._posterior

    def _finish(self, training: Training) -> None:
        if self._posterior is not None:
            scale = calibrated_scale(self._fitted, self._posterior, training.batches.data)
            self._posterior.scale.fill_(scale)

    def _replica(self, number: int) -> Density:
        """The density under one draw of the weights, and of the contents' shares."""
        if self._posterior is None:
            raise ValueError(
                "only JetGPT(bayesian=True) has replicas; lhcml.bootstrap makes others"
            )
        with devices.own_noise(self.device):
            devices.seed_noise(self.device, number)
            network = self._posterior.replica()
        return replace(
            self._fitted, network=network, contents=self._fitted.contents.resampled(number)
        )

    def _in_order(self, density: Density, order: Order | None) -> Density:
        if order is None:
            return density
        if not isinstance(density.network, ChannelTransformer):
            raise ValueError(
                "the default network has one order built in: train with JetGPT(order=...) to use "
                "another"
            )
        return replace(density, network=density.network.reordered(order))

    def _source(
        self,
        jets: Jets,
        given: Given | None,
        order: Order | None = None,
        replicas: int | None = None,
    ) -> Source:
        if replicas is None:
            return self._in_order(self._fitted, order).source(jets, given)
        self._fitted.shares(jets)
        return from_each(
            lambda k: self._in_order(self._replica(k), order).source(jets, given), replicas
        )

    def log_prob(self, events: Events, order: Order | None = None) -> np.ndarray:
        """The log density of each event, -∞ outside the support.

        The measure is ∏ dpT dη dφ over all objects, times dm for jets, in GeV. Object counts,
        charges, tags and values that repeat exactly enter with their probabilities.
        """
        record.require_usable(events)
        return self._in_order(self._fitted, order).log_prob(events)

    def _arguments(self) -> dict[str, Any]:
        order = asdict(self.order) if isinstance(self.order, Permutrain) else self.order
        return super()._arguments() | {"order": order, "bayesian": self.bayesian}

    @classmethod
    def _from_arguments(cls, configuration: dict[str, Any], device: str | None) -> Self:
        order = configuration["order"]
        order = Permutrain(**order) if isinstance(order, dict) else order
        return cls(
            Preset.from_json(configuration["preset"]),
            order,
            device=device,
            bayesian=configuration.get("bayesian", False),
        )
