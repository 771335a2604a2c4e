"""The VAE as published: 19 slots of objects, decoded straight from the code."""

from collections.abc import Sequence
from dataclasses import dataclass

import awkward as ak
import numpy as np
import torch
from torch import Tensor

from lhcml.events import record
from lhcml.events.joining import end_to_end
from lhcml.events.record import Events
from lhcml.generators.autoencoding import VAE
from lhcml.generators.fitted import Fitted, Jets, Source
from lhcml.networks.base import NetworkConfig
from lhcml.networks.slot_autoencoder import SlotAutoencoder
from lhcml.phasespace.slots import SlotSpace

MOST_ROUNDS = 200


@dataclass
class Slots(Fitted):
    """The paper's network and inputs."""

    space: SlotSpace
    network: SlotAutoencoder

    @torch.no_grad()
    def events_of(self, code: Tensor) -> Events:
        """Decode. Each slot takes its likeliest kind."""
        parts = zip(*map(self.network.decode, code.split(self.batch())), strict=True)
        met, logits, features = (torch.cat(part).cpu() for part in parts)
        return self.space.events_of(met.numpy(), logits.max(1).indices.numpy(), features.numpy())

    def source(self, jets: Jets) -> Source:
        """Decodes random codes. Object counts are the decoder's, so `jets` holds by rejection."""
        self.with_jets(jets)

        def draw(size: int, generator: torch.Generator) -> Events:
            latent, parts = self.network.latent, []
            for _ in range(MOST_ROUNDS):
                shape = (latent.size + 1, size if jets is None else max(size, self.batch()))
                uniform = torch.rand(shape, generator=generator, device=generator.device)
                events = self.events_of(latent.draw(uniform.to(self.device)))
                parts.append(
                    events if jets is None else events[np.isin(record.count(events, "jets"), jets)]
                )
                if sum(map(len, parts)) >= size:
                    return ak.to_packed(end_to_end(parts)[:size])
            raise RuntimeError(f"almost no decoded event has {jets} jets")

        return draw

    def decoded(
        self, columns: Sequence[Tensor], code: tuple[Tensor, Tensor], noise: torch.Generator
    ) -> Events:
        """Events from the means and widths of true ones' codes."""
        spread = torch.randn(code[0].shape, generator=noise, device=noise.device)
        return self.events_of(code[0] + code[1] * spread.to(self.device))

    def supported(self, events: Events) -> np.ndarray:
        """All events."""
        return self.space.holds(events)

    @torch.no_grad()
    def log_prob(self, events: Events) -> np.ndarray:
        """Minus each event's loss."""
        parts = (
            self.space.columns(events[i : i + self.batch()])
            for i in range(0, len(events), self.batch())
        )
        losses = [self.network(*(x.to(self.device) for x in columns)) for columns in parts]
        return -torch.cat(losses).cpu().double().numpy()


class PaperVAE(VAE):
    """What `BetaVAE` and `AlphaVAE` give for `preset="paper"`: four-vectors and tags only."""

    state_type, sources = Slots, ("gaussian", "mixture")

    def _network(self, space: SlotSpace, config: NetworkConfig) -> SlotAutoencoder:
        return SlotAutoencoder(config, self.beta, self.alpha)
