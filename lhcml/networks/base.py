"""What the networks over channels share: their size, embeddings and interface."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lhcml.networks.mixture import Mixture
from lhcml.phasespace.channels import ABSENT, SMOOTH, Channel, Encoded
from lhcml.phasespace.tape import Draw
from lhcml.training.modules import Module

VALUE_FEATURES = 4
Fixed: TypeAlias = Mapping[int, tuple[Tensor, Tensor]]  # channels that are given: value and state
CODE = -1  # under this key, it holds the means and widths of true events' codes for an autoencoder


@dataclass(frozen=True)
class NetworkConfig:
    """The size of a network."""

    width: int
    blocks: int
    heads: int
    expansion: int  # of the blocks' feed-forward layers
    components: int  # of each mixture
    layers: int = 0  # between a particle's token and each of its channels' outputs
    narrowest: float = 0.005  # the least σ of a component
    latent: int = 0  # the size of a VAE's code
    ranks: int = 6  # later objects of a collection share the last one's embeddings
    direct: int = 0  # so many of the first channels have weights to each kind of token

    def __post_init__(self) -> None:
        limits = {"width": (4, 2048), "blocks": (0, 48), "heads": (1, 64), "expansion": (1, 8)}
        limits |= {"components": (6, 256), "layers": (0, 16), "latent": (0, 512)}
        limits |= {"ranks": (1, 512), "direct": (0, 512)}
        for name, (low, high) in limits.items():
            if not low <= getattr(self, name) <= high:
                raise ValueError(
                    f"{name} must lie between {low} and {high}, not {getattr(self, name)}"
                )
        if self.latent % 2:
            raise ValueError(f"the size of the code must be even, not {self.latent}")
        if self.width % self.heads:
            raise ValueError(
                f"the width, {self.width}, must be a multiple of the {self.heads} heads"
            )


class ChannelNetwork(Module, ABC):
    """A model of the channels, given the event's content."""

    collection: Tensor
    rank: Tensor
    periodic: Tensor
    first_count: Tensor
    most: Tensor
    steps: Tensor
    length: int = 1  # in tokens
    cpu_batch = 8192  # most events a pass: enough to hide the cost of each call

    def __init__(self, channels: list[Channel], slots: dict[str, int], config: NetworkConfig):
        super().__init__()
        self.config, self.names = config, [channel.name for channel in channels]
        self.mixture = Mixture([x.head for x in channels], config.components, config.narrowest)
        starts = list(itertools.accumulate((size + 1 for size in slots.values()), initial=0))
        self.multiplicity_embedding = nn.Parameter(torch.zeros(starts[-1], config.width))
        self.constant("first_count", starts[:-1])
        self.constant("most", list(slots.values()))
        self.constant("collection", [list(slots).index(channel.collection) for channel in channels])
        self.constant("rank", [[channel.rank] for channel in channels])
        self.constant("periodic", [channel.head.kind == "periodic" for channel in channels])
        self.constant("steps", [[i] for i in range(len(channels))])

    def present(self, content: Tensor) -> Tensor:
        """Which channels each event has: (channels, events)."""
        return content.T[self.collection] > self.rank

    def embed_content(self, content: Tensor, table: Tensor | None = None) -> Tensor:
        """(events, width), from how many objects of each kind there are."""
        table = self.multiplicity_embedding if table is None else table
        chosen = table.new_zeros(len(content), len(table)).scatter_(
            1, content.minimum(self.most) + self.first_count, 1.0
        )
        return F.linear(chosen, table.T)

    def value_features(self, channel: Tensor, value: Tensor, state: Tensor) -> Tensor:
        """(steps, VALUE_FEATURES, events): smooth across ±π for angles, and 0 where absent."""
        sin, cos = value.sin(), value.cos()
        first = torch.where(self.periodic[channel], 2 * cos * cos - 1, value.clamp(-6, 6))
        return (
            torch.stack([first, (state > SMOOTH).to(value.dtype), sin, cos], 1)
            * (state != ABSENT)[:, None]
        )

    def values_per_event(self) -> int:
        """About how many float32 numbers' worth of memory sampling needs for each event."""
        return (2 * self.config.blocks * self.length + 12) * self.config.width + 40 * len(self.rank)

    def noise_rows(self) -> int:
        """How many pairs of uniform numbers `sampler` takes for each event."""
        return len(self.names)

    def noise_used(self, most: list[int]) -> list[tuple[int, int]]:
        """The ranges of those rows that events with at most these counts of objects need."""
        return [(0, self.noise_rows())]

    def sequence(self) -> list[int]:
        """The channels in the order in which they are drawn."""
        return list(range(len(self.names)))

    def forward(self, *batch: Tensor) -> Tensor:
        """What training minimises, for each event."""
        return self.loss(*batch)

    def loss(self, *batch: Tensor) -> Tensor:
        """The negative log density of each event's channels."""
        return -self.log_probs(Encoded(*batch)).sum(0)

    def log_probs(self, batch: Encoded) -> Tensor:
        """Each channel's log density given the earlier ones: (channels, events)."""
        raise NotImplementedError

    def conditioned(self, given: list[int], free: list[int], used: list[int]) -> "ChannelNetwork":
        """The network that draws the other `used` channels once the `given` ones have values.

        `free` are those of them whose ranges depend on no drawn channel.
        """
        start = [i for i in self.sequence() if i in used][: len(given)]
        if set(start) != set(given):
            late, first = ([self.names[i] for i in part] for part in (given, start))
            raise ValueError(
                f"a model of fixed order takes values for the start of its order, here {first}, "
                f"and not for {late}: it has not learned earlier channels from later ones. Give a "
                "range, or train with order=Permutrain()"
            )
        return self

    @abstractmethod
    def sampler(self, content: Tensor, uniform: Tensor, fixed: Fixed) -> Draw:
        """Draws channels for events of this content, from noise of shape (rows, 2, events)."""
