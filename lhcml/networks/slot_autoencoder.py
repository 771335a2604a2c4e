"""The paper's VAE: three inputs and outputs, with cross-entropy and squared error."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lhcml.networks.base import NetworkConfig
from lhcml.networks.latent import Latent, perceptron
from lhcml.phasespace.slots import SLOTS

KINDS, FEATURES = 8, 4
SIZES = (2, SLOTS * KINDS, SLOTS * FEATURES)


class SlotAutoencoder(nn.Module):
    """Takes MET and its φ, each slot's kind (0 is empty), and its E, pT, η and φ, standardised."""

    def __init__(self, config: NetworkConfig, beta: float | None, alpha: float | None) -> None:
        super().__init__()
        self.config, hidden = config, [config.width] * config.layers
        self.encoder = perceptron(sum(SIZES), *hidden, 2 * config.latent)
        self.latent = Latent(config.latent, beta, alpha, None)
        self.decoder = perceptron(config.latent, *hidden, sum(SIZES))

    def posterior(self, met: Tensor, kinds: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and width of each event's code."""
        mask = kinds[..., None] == torch.arange(KINDS, device=kinds.device)
        x = torch.cat([met, mask.flatten(1).float(), features.flatten(1)], 1)
        return self.latent.posterior(self.encoder(x))

    def codes(self, uniform: Tensor, content: Tensor) -> Tensor:
        """Codes from the chosen source. They set the content, and do not depend on it."""
        return self.latent.draw(uniform)

    def decode(self, code: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """MET, the kinds' logits and the features."""
        met, logits, features = self.decoder(code).split(SIZES, 1)
        return met, logits.unflatten(1, (KINDS, SLOTS)), features.unflatten(1, (SLOTS, FEATURES))

    def forward(self, met: Tensor, kinds: Tensor, features: Tensor) -> Tensor:
        """One loss an event. L_rec is summed over all outputs."""
        mean, width = self.posterior(met, kinds, features)
        new_met, logits, new_features = self.decode(mean + width * torch.randn_like(mean))
        squares = (new_met - met).square().sum(1) + (new_features - features).square().sum((1, 2))
        entropy = F.cross_entropy(logits, kinds.long(), reduction="none").sum(1)
        return self.latent.objective(squares + entropy, mean, width)
