"""Permutrain: the token-a-channel network, trained on many orders at once."""

import math

import torch
from torch import Tensor, nn

from lhcml.networks.base import NetworkConfig
from lhcml.networks.sequence import ChannelTransformer
from lhcml.phasespace.channels import Channel, Encoded
from lhcml.phasespace.orders import Permutrain


class PermutedTransformer(ChannelTransformer):
    """A token also embeds which channel its value belongs to, since the order no longer tells."""

    pool: Tensor

    def __init__(
        self,
        channels: list[Channel],
        slots: dict[str, int],
        config: NetworkConfig,
        how: Permutrain,
        linear: bool,
    ) -> None:
        super().__init__(channels, slots, config, how.exclude or "fix0", linear)
        self.how = how
        self.previous_embedding = nn.Embedding(len(channels), config.width)
        allowed = math.factorial(len(channels)) - (how.exclude is not None)
        if (how.orders or 1) > allowed:
            raise ValueError(f"{len(channels)} channels allow {allowed} orders, not {how.orders}")
        pool = self.order.new_zeros(
            0 if self.order.device.type != "meta" else how.orders or 0, len(channels)
        )
        while len(pool) < (how.orders or 0):
            pool = torch.cat([pool, self._random(how.orders or 0).T]).unique(dim=0)
        self.register_buffer("pool", pool[torch.randperm(len(pool))[: how.orders or 0]])

    def _random(self, number: int) -> Tensor:
        """(channels, orders). The excluded one has its first two channels swapped."""
        orders = torch.rand(len(self.order), number, device=self.order.device).argsort(0)
        if self.how.exclude is None:
            return orders
        swapped = torch.cat([orders[:2].flip(0), orders[2:]])
        return torch.where((orders == self.order[:, None]).all(0), swapped, orders)

    def _embed_values(self, channel: Tensor, value: Tensor, state: Tensor) -> Tensor:
        return super()._embed_values(channel, value, state) + self.previous_embedding(channel)

    def forward(self, *columns: Tensor) -> Tensor:
        """One loss an event, in orders drawn for each event or for the batch."""
        batch = Encoded(*columns)
        number = len(batch.value) if self.how.per == "event" or not self.training else 1
        if self.how.orders is None:
            return -self._log_probs(batch, self._random(number)).sum(0)
        chosen = torch.randint(self.how.orders, (number,), device=self.pool.device)
        return -self._log_probs(batch, self.pool[chosen].T).sum(0)

    def conditioned(self, given: list[int], free: list[int], used: list[int]) -> ChannelTransformer:
        """This network in an order that starts with the given channels that can.

        The others' ranges depend on earlier steps of the walk, so the rest keeps the walk's order.
        """
        if not given:
            return self
        rest = self.sequence() if len(free) == len(given) else range(len(self.names))
        return self.reordered([self.names[i] for i in (*free, *(i for i in rest if i not in free))])
