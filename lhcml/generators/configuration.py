"""All that a user chooses about a generator, in one frozen object."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from lhcml.generators.presets import Preset
from lhcml.networks.base import NetworkConfig
from lhcml.phasespace import orders
from lhcml.phasespace.cuts import CutsArgument
from lhcml.phasespace.orders import Order, Permutrain
from lhcml.phasespace.space import Resonances
from lhcml.training.loop import Recipe


def _plain(value: Any) -> Any:
    """A copy in JSON's own types, which compares equal after a saving."""

    def convert(x: Any) -> Any:
        return (
            dict(x) if isinstance(x, Mapping) else x.tolist() if hasattr(x, "tolist") else list(x)
        )

    return json.loads(json.dumps(value, default=convert))


@dataclass(frozen=True)
class Configuration:
    """A model's arguments. They are saved with it, and tell checkpoints and studies' fits apart."""

    preset: Preset
    fields: Sequence[str] | None = None
    cuts: CutsArgument | None = None
    resonances: Resonances = None
    order: Order | Permutrain | None = None
    bayesian: bool = False
    beta: float | None = None
    alpha: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.fields, str):
            object.__setattr__(self, "fields", [self.fields])
        for name in ("fields", "cuts", "resonances"):
            object.__setattr__(self, name, _plain(getattr(self, name)))
        if not isinstance(self.order, Permutrain | None):
            object.__setattr__(self, "order", orders.known(self.order))

    def __hash__(self) -> int:
        return hash(json.dumps(self.to_json(), sort_keys=True))

    def to_json(self) -> dict[str, Any]:
        """As plain values."""
        return asdict(self)

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "Configuration":
        """The inverse of `to_json`."""
        preset, order = state["preset"], state["order"]
        parts = (NetworkConfig(**preset["shape"]), Recipe(**preset["recipe"]))
        order = Permutrain(**order) if isinstance(order, dict) else order
        own: dict[str, Any] = {"preset": Preset(preset["coordinates"], *parts), "order": order}
        return cls(**state | own)
