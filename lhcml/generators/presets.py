"""The named configurations of JetGPT."""

from dataclasses import dataclass
from typing import Any

from lhcml.networks.base import Shape
from lhcml.training.loop import Recipe


@dataclass(frozen=True)
class Preset:
    """Coordinates ("physical" or "thesis"), the network's size, and how it is optimised."""

    coordinates: str
    shape: Shape
    recipe: Recipe

    def __post_init__(self) -> None:
        if self.coordinates not in ("physical", "thesis"):
            raise ValueError(
                f"coordinates must be 'physical' or 'thesis', not {self.coordinates!r}"
            )

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "Preset":
        """The inverse of `dataclasses.asdict`."""
        return cls(state["coordinates"], Shape(**state["shape"]), Recipe(**state["recipe"]))


PRESETS = {
    "default": Preset(
        "physical",
        Shape(width=48, blocks=1, heads=2, expansion=2, components=12, layers=2),
        Recipe(rate=1.5e-2, batch=512, gpu_batch=4096, decay_epochs=1),
    ),
    "large": Preset(
        "physical",
        Shape(width=96, blocks=2, heads=4, expansion=2, components=16, layers=3),
        Recipe(rate=1e-2, batch=512, gpu_batch=4096, decay_epochs=1),
    ),
    "thesis": Preset(
        "thesis",
        Shape(width=48, blocks=2, heads=4, expansion=4, components=16),
        Recipe(rate=3e-3, batch=256, gpu_batch=1024, decay_epochs=20),
    ),
}
