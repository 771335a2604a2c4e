"""β-VAE and α-VAE: variational autoencoders as event generators."""

import math
from collections.abc import Sequence

import torch

from lhcml.generators.autoencoding import VAE
from lhcml.generators.configuration import Configuration
from lhcml.generators.paper_vae import PaperVAE
from lhcml.generators.presets import VAE_PRESETS, Preset, named
from lhcml.phasespace.cuts import CutsArgument


def _start(model: VAE, configuration: Configuration, device: str | torch.device | None) -> None:
    """Initialise the model; with the paper's preset, as a `PaperVAE`."""
    if configuration.preset.coordinates == "slots":
        if configuration.cuts:
            raise ValueError("the paper's preset knows no cuts")
        model.__class__ = PaperVAE
    VAE.__init__(model, configuration, device)


class BetaVAE(VAE):
    """Minimises (1 - β) L_rec + β L_KL.

    Args:
        beta: from 0 to 1; by default 0.4, or 0.001 in the paper's preset.
        preset: "default", which generates from noise, or "paper".
        cuts: as for `JetGPT`.
        device: "cuda", "mps" or "cpu"; by default the first of them that is there.
        fields: as for `JetGPT`.
    """

    def __init__(
        self,
        beta: float | None = None,
        preset: str | Preset = "default",
        cuts: CutsArgument | None = None,
        device: str | torch.device | None = None,
        fields: Sequence[str] | None = None,
    ) -> None:
        preset = named(preset, VAE_PRESETS)
        beta = float((0.001 if preset.coordinates == "slots" else 0.4) if beta is None else beta)
        if not 0 <= beta <= 1:
            raise ValueError(f"beta must lie between 0 and 1, not {beta}")
        _start(self, Configuration(preset, fields, cuts, beta=beta), device)


class AlphaVAE(VAE):
    """Adds Gaussian noise of the width α to the codes, and has no KL term.

    Args:
        alpha: 0 or more; by default 0.5, or 0.2 in the paper's preset.
        preset: "default", which generates from noise, or "paper".
        cuts: as for `JetGPT`.
        device: "cuda", "mps" or "cpu"; by default the first of them that is there.
        fields: as for `JetGPT`.
    """

    def __init__(
        self,
        alpha: float | None = None,
        preset: str | Preset = "default",
        cuts: CutsArgument | None = None,
        device: str | torch.device | None = None,
        fields: Sequence[str] | None = None,
    ) -> None:
        preset = named(preset, VAE_PRESETS)
        alpha = float((0.2 if preset.coordinates == "slots" else 0.5) if alpha is None else alpha)
        if not 0 <= alpha < math.inf:
            raise ValueError(f"alpha, the width of the noise, must be 0 or more, not {alpha}")
        _start(self, Configuration(preset, fields, cuts, alpha=alpha), device)
