"""JetGPT: an autoregressive transformer as an event generator."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.generators.base import Generator
from lhcml.generators.calibration import calibrated_scale
from lhcml.generators.conditions import source_of
from lhcml.generators.configuration import Configuration
from lhcml.generators.density import Density
from lhcml.generators.fitted import Given, Jets, Source
from lhcml.generators.presets import PRESETS, Preset, named
from lhcml.generators.replicas import from_each
from lhcml.networks.base import ChannelNetwork, NetworkConfig
from lhcml.networks.particles import ParticleTransformer
from lhcml.networks.permuted import PermutedTransformer
from lhcml.networks.sequence import ChannelTransformer
from lhcml.phasespace.cuts import CutsArgument
from lhcml.phasespace.orders import Order, Permutrain
from lhcml.phasespace.space import PhaseSpace, Resonances
from lhcml.training import devices
from lhcml.training.batches import Data


class JetGPT(Generator):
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
        fields: which fields to generate, as in `["jets.nCharged", "HLT_*"]`; by default all numbers
            but identifiers and bookkeeping. Objects keep their four-vectors and tags, which are
            all that `[]` gives. Name collections, as in `["jets", "met"]`, to drop the others.
    """

    def __init__(
        self,
        preset: str | Preset = "default",
        order: Order | Permutrain | None = None,
        cuts: CutsArgument | None = None,
        resonances: Resonances = None,
        device: str | torch.device | None = None,
        bayesian: bool = False,
        fields: Sequence[str] | None = None,
    ) -> None:
        preset = named(preset, PRESETS)
        if preset.coordinates == "thesis":
            order = "fix0" if order is None else order
            if resonances:
                raise ValueError("the thesis preset has no coordinates for resonances")
        super().__init__(
            Configuration(preset, fields, cuts, resonances, order, bool(bayesian)), device
        )

    @property
    def order(self) -> Order | Permutrain | None:
        """The order that the model trains in; None for the default network's own."""
        return self.configuration.order

    def _network(self, space: PhaseSpace, config: NetworkConfig) -> ChannelNetwork:
        arguments = (space.channels, space.layout.slots, config)
        if self.order is None:
            return ParticleTransformer(*arguments)
        if isinstance(self.order, Permutrain):
            return PermutedTransformer(*arguments, self.order, space.linear)
        return ChannelTransformer(*arguments, self.order, space.linear)

    def _finish(self, data: Data) -> None:
        if (posterior := self._fitted.posterior) is not None:
            posterior.scale.fill_(calibrated_scale(self._fitted, posterior, data))

    def _replica(self, number: int) -> Density:
        """The density under one draw of the weights, and of the counts' probabilities."""
        state: Density = self._fitted
        if state.posterior is None:
            raise ValueError(
                "only JetGPT(bayesian=True) has replicas; lhcml.bootstrap makes others"
            )
        with devices.own_noise(self.device):
            devices.seed_noise(self.device, number)
            network = state.posterior.replica()
        return replace(state, network=network, counts=state.counts.resampled(number))

    def _in_order(self, density: Density, order: Order | None) -> Density:
        if order is None:
            return density
        if not isinstance(density.network, ChannelTransformer):
            raise ValueError(
                "the default network has one order built in: train with JetGPT(order=...) to use "
                "another"
            )
        return replace(density, network=density.network.reordered(order))

    def _request(
        self,
        jets: Jets,
        given: Given | None,
        order: Order | None = None,
        replicas: int | None = None,
    ) -> tuple[Density, Source]:
        def source(state: Density) -> Source:
            return source_of(self._in_order(state, order), jets, given)

        if replicas is None:
            return self._fitted, source(self._fitted)
        return self._fitted, from_each(lambda k: source(self._replica(k)), replicas)

    def log_prob(self, events: Events, order: Order | None = None) -> np.ndarray:
        """The log density of each event, -∞ outside the support.

        The measure is ∏ dpT dη dφ over all objects, times dm for jets, in GeV, and dx for each real
        field. Counts, categories, bits and point masses enter with their probabilities.
        """
        events = record.usable(events)
        return self._in_order(self._fitted, order).log_prob(events)
