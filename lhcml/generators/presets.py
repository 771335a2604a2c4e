"""The named configurations of the generators."""

from collections.abc import Mapping
from dataclasses import dataclass

from lhcml.networks.base import NetworkConfig
from lhcml.training.loop import Recipe


@dataclass(frozen=True)
class Preset:
    """Coordinates, as in one of the named presets; the network's size; and its optimisation."""

    coordinates: str
    shape: NetworkConfig
    recipe: Recipe


def named(preset: str | Preset, presets: Mapping[str, Preset]) -> Preset:
    """The preset itself, or the one of this name."""
    if not isinstance(preset, Preset) and preset not in presets:
        raise ValueError(f"unknown preset {preset!r}; the presets are {', '.join(presets)}")
    chosen = preset if isinstance(preset, Preset) else presets[preset]
    if chosen.coordinates not in (known := sorted({x.coordinates for x in presets.values()})):
        raise ValueError(f"coordinates must be {' or '.join(known)}, not {chosen.coordinates!r}")
    return chosen


PRESETS = {
    "default": Preset(
        "physical",
        NetworkConfig(width=48, blocks=1, heads=2, expansion=2, components=12, layers=2, direct=12),
        Recipe(rate=1.3e-2, batch=512, gpu_batch=4096, decay_epochs=1),
    ),
    "large": Preset(
        "physical",
        NetworkConfig(width=96, blocks=2, heads=4, expansion=2, components=16, layers=3, direct=12),
        Recipe(rate=1e-2, batch=512, gpu_batch=4096, decay_epochs=1),
    ),
    "thesis": Preset(
        "thesis",
        NetworkConfig(width=48, blocks=2, heads=4, expansion=4, components=16),
        Recipe(rate=3e-3, batch=256, gpu_batch=1024, decay_epochs=20),
    ),
}
TWO_FOLD_PRESETS = {
    "default": Preset(
        "physical",
        NetworkConfig(width=24, blocks=1, heads=2, expansion=1, components=12, layers=1),
        Recipe(rate=1.5e-2, batch=256, gpu_batch=4096, decay_epochs=2),
    ),
    "large": Preset(
        "physical",
        NetworkConfig(width=96, blocks=2, heads=4, expansion=2, components=16, layers=2),
        Recipe(rate=1e-2, batch=512, gpu_batch=4096, decay_epochs=2),
    ),
}
VAE_PRESETS = {
    "default": Preset(
        "plain",
        NetworkConfig(width=96, blocks=0, heads=1, expansion=1, components=6, layers=2, latent=12),
        Recipe(rate=6e-3, batch=512, gpu_batch=4096, decay_epochs=3),
    ),
    "paper": Preset(
        "slots",
        NetworkConfig(width=192, blocks=0, heads=1, expansion=1, components=6, layers=2, latent=32),
        Recipe(rate=2e-3, batch=512, gpu_batch=1024, decay_epochs=100),
    ),
}
