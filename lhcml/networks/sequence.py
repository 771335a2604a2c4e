"""The thesis's network: a token for each channel, in any order."""

import copy
from typing import Self

import torch
from torch import Tensor, nn

from lhcml.networks.attention import Transformer
from lhcml.networks.base import VALUE_FEATURES, ChannelNetwork, Fixed, NetworkConfig
from lhcml.phasespace import orders
from lhcml.phasespace.channels import ABSENT, Channel, Encoded
from lhcml.phasespace.tape import Draw


class ChannelTransformer(ChannelNetwork):
    """A token sums embeddings of the previous value, of the channel to predict and of the content.

    Each event takes the channels that it has, in `order`, and is padded at the end. With `linear`,
    one linear map embeds all values, as in the thesis; otherwise each channel has its own, over
    all value features. Context and anchors hold for one order only, so they are not used.
    """

    matrices, outputs = ("output_weight",), ("output_weight", "output_bias")
    order: Tensor

    def __init__(
        self,
        channels: list[Channel],
        slots: dict[str, int],
        config: NetworkConfig,
        order: orders.Order,
        linear: bool,
    ) -> None:
        super().__init__(channels, slots, config)
        self.transformer = Transformer(config.width, config.blocks, config.heads, config.expansion)
        self.channels = channels
        self.constant("order", self._indices(order))
        self.length, self.linear = len(channels), linear
        self.value_embedding = nn.Linear(
            2 if linear else VALUE_FEATURES * len(channels), config.width, bias=False
        )
        nn.init.normal_(self.value_embedding.weight, std=0.5)
        self.channel_embedding = nn.Embedding(len(channels), config.width)
        self.norm = nn.LayerNorm(config.width)
        self.output_weight = nn.Parameter(torch.zeros(3 * self.mixture.components, config.width))
        initial = [
            self.mixture.initial_output(channel.head, self.mixture.components)
            for channel in channels
        ]
        self.output_bias = nn.Parameter(torch.stack(initial))

    def _indices(self, order: orders.Order) -> list[int]:
        return [self.names.index(name) for name in orders.resolve(order, self.channels)]

    def sequence(self) -> list[int]:
        """The channels in the order in which they are drawn."""
        return self.order.tolist()

    def reordered(self, order: orders.Order) -> Self:
        """A copy that takes the channels in another order."""
        other = copy.deepcopy(self)
        other.order = self.order.new_tensor(self._indices(order))
        return other

    def _embed_values(self, channel: Tensor, value: Tensor, state: Tensor) -> Tensor:
        features = self.value_features(channel, value, state).mT
        if self.linear:
            return self.value_embedding(features[..., :2])
        table = self.value_embedding.weight.T.reshape(len(self.order), -1)
        own = nn.functional.embedding(channel, table).unflatten(2, (VALUE_FEATURES, -1))
        return (features[..., None] * own).sum(2)

    def _output(self, x: Tensor, channel: Tensor) -> Tensor:
        bias = nn.functional.embedding(channel, self.output_bias)
        return (nn.functional.linear(self.norm(x), self.output_weight) + bias).mT.contiguous()

    def log_probs(self, batch: Encoded) -> Tensor:
        """Each channel's log density given the earlier ones: (channels, events)."""
        return self._log_probs(batch, self.order[:, None])

    def _log_probs(self, batch: Encoded, order: Tensor) -> Tensor:
        """In an order of shape (channels, 1) or (channels, events)."""
        present = batch.state.T != ABSENT
        channel = _steps(order, present)
        parts = (
            channel,
            batch.value.T.float().gather(0, channel),
            batch.state.T.gather(0, channel),
        )
        if channel.device.type != "cpu" or present.all():
            by_step = self._by_step(batch.content, *parts)
        else:  # short events skip most of their padding; a GPU needs fixed shapes more
            length, by_step = present.sum(0).clamp(min=1), torch.zeros_like(parts[1])
            short = 2 * length <= length.min() + length.max()
            for rows in (x.nonzero()[:, 0] for x in (short, ~short) if x.any()):
                steps = slice(int(length[rows].max()))
                by_step[steps, rows] = self._by_step(
                    batch.content[rows], *(x[steps, rows] for x in parts)
                )
        return torch.zeros_like(by_step).scatter(0, channel, by_step)

    def _by_step(self, content: Tensor, channel: Tensor, value: Tensor, state: Tensor) -> Tensor:
        previous = self._embed_values(channel[:-1], value[:-1], state[:-1])
        x = nn.functional.pad(previous, (0, 0, 0, 0, 1, 0))
        x = self.transformer(x + self.channel_embedding(channel) + self.embed_content(content))
        return self.mixture.log_prob(self._output(x, channel), channel, 0.0, value, state)

    def sampler(self, content: Tensor, uniform: Tensor, fixed: Fixed) -> Draw:
        """Draws all channels at once, and hands them out in whatever order they are asked for."""
        present, embedded = self.present(content), self.embed_content(content)
        sequence, steps = _steps(self.order[:, None], present), int(present.sum(0).max())
        values, states = torch.zeros_like(uniform[:, 0]), torch.zeros_like(sequence)
        cache = self.transformer.new_cache(steps, len(content), embedded)
        x = embedded
        for step in range(steps):
            channel = sequence[step : step + 1]
            x = self.transformer(x + self.channel_embedding(channel), None, cache, step)
            value, state = self.mixture.draw(self._output(x, channel), channel, None, uniform[step])
            for i, given in fixed.items():
                value, state = (
                    x.where(channel[0] == i, y) for x, y in zip(given, (value, state), strict=True)
                )
            values.scatter_(0, channel, value[None])
            states.scatter_(0, channel, state[None])
            x = embedded + self._embed_values(channel, value[None], state[None])
        states.masked_fill_(~present, ABSENT)
        return lambda i, rows, hints, _: (
            values[i, rows].to(hints.device),
            states[i, rows].to(hints.device),
        )


def _steps(order: Tensor, present: Tensor) -> Tensor:
    """Each event's channel at each step, the absent ones last: (steps, events)."""
    order = order.expand_as(present)
    return order.gather(0, (~present.gather(0, order)).byte().argsort(dim=0, stable=True))
