"""The thesis's network: a token for each channel, in any order."""

import torch
from torch import Tensor, nn

from lhcml.networks.base import VALUE_FEATURES, Autoregressive, Shape
from lhcml.phasespace.channels import ABSENT, Channel, Encoded
from lhcml.phasespace.tape import Draw


class ChannelTransformer(Autoregressive):
    """A token sums embeddings of the previous value, of the channel to predict and of the content.

    Each event takes the channels that it has, in `order`, and is padded at the end. With `linear`,
    one linear map embeds all values, as in the thesis; otherwise each channel has its own, over
    all value features. Context and anchors hold for one order only, so they are not used.
    """

    order: Tensor

    def __init__(
        self,
        channels: list[Channel],
        slots: list[int],
        shape: Shape,
        order: list[int],
        linear: bool,
    ) -> None:
        super().__init__(channels, slots, shape)
        self.constant("order", order)
        self.length, self.linear = len(order), linear
        self.value_embedding = nn.Linear(
            2 if linear else VALUE_FEATURES * len(channels), shape.width, bias=False
        )
        nn.init.normal_(self.value_embedding.weight, std=0.5)
        self.channel_embedding = nn.Embedding(len(channels), shape.width)
        self.norm = nn.LayerNorm(shape.width)
        self.output_weight = nn.Parameter(torch.zeros(3 * shape.components, shape.width))
        initial = [self.mixture.initial_output(channel, shape.components) for channel in channels]
        self.output_bias = nn.Parameter(torch.stack(initial))

    def _sequence(self, present: Tensor) -> Tensor:
        """Each event's channel at each step: (steps, events)."""
        return self.order[(~present[self.order]).byte().argsort(dim=0, stable=True)]

    def _embed_values(self, channel: Tensor, value: Tensor, state: Tensor) -> Tensor:
        features = self.value_features(channel, value, state).mT
        if self.linear:
            return self.value_embedding(features[..., :2])
        own = channel[..., None] == torch.arange(len(self.order), device=channel.device)
        return self.value_embedding((own[..., None] * features[..., None, :]).flatten(2))

    def _output(self, x: Tensor, channel: Tensor) -> Tensor:
        bias = nn.functional.embedding(channel, self.output_bias)
        return (nn.functional.linear(self.norm(x), self.output_weight) + bias).mT.contiguous()

    def log_probs(self, batch: Encoded) -> Tensor:
        """Each channel's log density given the earlier ones: (channels, events)."""
        channel = self._sequence(batch.state.T != ABSENT)
        value, state = batch.value.T.float().gather(0, channel), batch.state.T.gather(0, channel)
        previous = self._embed_values(channel[:-1], value[:-1], state[:-1])
        x = nn.functional.pad(previous, (0, 0, 0, 0, 1, 0))
        x = self.transformer(
            x + self.channel_embedding(channel) + self.embed_content(batch.content)
        )
        by_step = self.mixture.log_prob(self._output(x, channel), channel, 0.0, value, state)
        return torch.zeros_like(by_step).scatter(0, channel, by_step)

    def sampler(self, content: Tensor, uniform: Tensor) -> Draw:
        """Draws all channels at once, and hands them out in whatever order they are asked for."""
        present, embedded = self.present(content), self.embed_content(content)
        sequence, steps = self._sequence(present), int(present.sum(0).max())
        values, states = torch.zeros_like(uniform[:, 0]), torch.zeros_like(sequence)
        cache = self.transformer.new_cache(steps, len(content), embedded)
        x = embedded
        for step in range(steps):
            channel = sequence[step : step + 1]
            x = self.transformer(x + self.channel_embedding(channel), None, cache, step)
            value, state = self.mixture.draw(self._output(x, channel), channel, None, uniform[step])
            values.scatter_(0, channel, value[None])
            states.scatter_(0, channel, state[None])
            x = embedded + self._embed_values(channel, value[None], state[None])
        states.masked_fill_(~present, ABSENT)
        return lambda i, context, _: (values[i].to(context.device), states[i].to(context.device))
