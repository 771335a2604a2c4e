"""The default network: a token for each particle, and a small head for each of its channels.

Attention over a handful of particles costs a fraction of attention over all their channels. A head
sees its particle's token, that particle's earlier channels, and the step's context.
"""

import itertools

import torch
from torch import Tensor, nn

from lhcml.networks.attention import Transformer
from lhcml.networks.base import VALUE_FEATURES, ChannelNetwork, Fixed, Shape
from lhcml.phasespace.channels import ABSENT, Channel, Encoded
from lhcml.phasespace.tape import Draw

Rows = slice | Tensor
LEAST_SAVING = 0.2  # of a batch's work, for a split to be worth its extra calls


def _weights(*shape: int, inputs: float) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * inputs**-0.5)


class ParticleTransformer(ChannelNetwork):
    """Takes the channels in the phase space's own order, which their context needs."""

    token: Tensor
    first_channel: Tensor
    visible: Tensor
    local: Tensor
    anchor: Tensor
    gain: Tensor
    steps: Tensor

    def __init__(self, channels: list[Channel], slots: list[int], shape: Shape) -> None:
        super().__init__(channels, slots, shape)
        self.transformer = Transformer(shape.width, shape.blocks, shape.heads, shape.expansion)
        size, width = len(channels), shape.width
        owners = [(channel.collection, channel.rank) for channel in channels]
        self.starts = [i for i in range(size) if i == 0 or owners[i] != owners[i - 1]]
        self.length = len(self.starts)
        self.tokens = [sum(start <= i for start in self.starts) - 1 for i in range(size)]

        # All inputs lie in the rows of one pool: value features, context, then a row of ones and
        # one of zeros. Each head gathers its own, padded with the zeros.
        values = VALUE_FEATURES * size
        self.contexts = list(
            itertools.accumulate((len(c.context_mean) for c in channels), initial=values)
        )
        ones, zeros = self.contexts[-1], self.contexts[-1] + 1
        local = [
            [
                ones,
                *range(VALUE_FEATURES * self.starts[token], VALUE_FEATURES * i),
                *range(self.contexts[i], self.contexts[i + 1]),
            ]
            for i, token in enumerate(self.tokens)
        ]
        self.inputs = [len(rows) for rows in local]
        self.constant("local", [rows + [zeros] * (max(self.inputs) - len(rows)) for rows in local])
        self.constant("token", torch.eye(self.length)[self.tokens])
        self.constant("first_channel", self.starts)
        self.constant("steps", [[i] for i in range(size)])
        self.constant(
            "visible",
            [[[row < VALUE_FEATURES * start for row in range(values)]] for start in self.starts],
        )

        # Row 0 of the anchors is "none".
        self.anchor_offsets = list(itertools.accumulate((c.anchors for c in channels), initial=0))
        anchor, gain, bias = zip(*map(self.mixture.anchored, channels), strict=True)
        self.constant(
            "anchor",
            [
                [k and k + start for k in own]
                for own, start in zip(anchor, self.anchor_offsets, strict=False)
            ],
        )
        self.constant("gain", torch.stack(gain)[..., None])

        self.particle_embedding = nn.Parameter(0.1 * torch.randn(len(self.starts), 1, width))
        self.value_weight = _weights(len(self.starts), width, values, inputs=4 * values)
        self.local_weight = _weights(size, width, max(self.inputs), inputs=max(self.inputs))
        layers = range(shape.layers)
        self.hidden_weights = nn.ParameterList(
            _weights(size, width, width, inputs=width) for _ in layers
        )
        self.hidden_biases = nn.ParameterList(torch.zeros(size, width, 1) for _ in layers)
        self.output_weight = nn.Parameter(torch.zeros(size, 3 * shape.components, width))
        self.output_bias = nn.Parameter(torch.stack(bias)[..., None])

    def _embed(self, pool: Tensor, content: Tensor, tokens: Rows, rows: Rows) -> Tensor:
        """Tokens from the values of all earlier particles, which lie in these rows of the pool."""
        weight = (self.value_weight[tokens] * self.visible[tokens])[..., rows]
        earlier = pool[rows].T.expand(len(weight), -1, -1)
        return torch.baddbmm(content + self.particle_embedding[tokens], earlier, weight.mT)

    def _heads(self, x: Tensor, pool: Tensor, steps: Rows, inputs: int) -> Tensor:
        """Mixture parameters, (steps, 3 × components, events), from tokens, (steps, width, events).

        With events last, sums over a mixture's few components vectorise.
        """
        rows = self.local[steps, :inputs]
        local = pool.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        x = torch.baddbmm(x, self.local_weight[steps, :, :inputs], local).relu_()
        for weight, bias in zip(self.hidden_weights, self.hidden_biases, strict=True):
            x = x + torch.baddbmm(bias[steps], weight[steps], x).relu_()
        gain = self.gain[steps]
        return torch.baddbmm(self.output_bias[steps] * gain, self.output_weight[steps] * gain, x)

    def log_probs(self, batch: Encoded) -> Tensor:
        """Each channel's log density given the earlier ones: (channels, events)."""
        present = batch.state.T[self.first_channel] != ABSENT
        if present.device.type != "cpu" or present.all():  # a GPU needs fixed shapes more
            return self._log_probs(batch, slice(None), slice(None))
        result = torch.zeros(batch.state.T.shape)
        for rows in _groups(present):
            used = present[:, rows].any(1)
            if used.any():
                tokens, steps = used.nonzero()[:, 0], used[self.tokens].nonzero()[:, 0]
                part = Encoded(*(column[rows] for column in batch))
                result[steps[:, None], rows] = self._log_probs(part, tokens, steps)
        return result

    def _log_probs(self, batch: Encoded, tokens: Rows, steps: Rows) -> Tensor:
        """Of some channels, if the events have no particles but those of `tokens`."""
        value, state = batch.value.T.float().contiguous(), batch.state.T.contiguous()
        zeros = value.new_zeros(1, value.shape[1])
        features = self.value_features(self.steps, value, state).flatten(0, 1)
        pool = torch.cat([features, batch.context.T.float(), zeros + 1, zeros])
        rows: Rows = slice(VALUE_FEATURES * self.starts[-1])
        if isinstance(steps, Tensor):
            rows = (VALUE_FEATURES * steps[:, None] + torch.arange(VALUE_FEATURES)).flatten()
        x = self._embed(pool, self.embed_content(batch.content), tokens, rows)
        x = self.transformer(x, state[self.first_channel[tokens]] != ABSENT)
        x = torch.tensordot(self.token[steps][:, tokens], x.mT.contiguous(), 1)  # for each channel
        output = self._heads(x, pool, steps, max(self.inputs))
        anchors = torch.cat([zeros, batch.anchors.T])[self.anchor[steps]]
        return self.mixture.log_prob(output, self.steps[steps], anchors, value[steps], state[steps])

    def sampler(self, content: Tensor, uniform: Tensor, fixed: Fixed) -> Draw:
        """Draws channels in their order; those of a particle that no event has may be skipped."""
        events = len(content)
        present, embedded = self.present(content), self.embed_content(content)
        pool = uniform.new_zeros(self.contexts[-1] + 2, events)
        pool[-2] = 1
        all_anchors = uniform.new_zeros(self.anchor_offsets[-1] + 1, events)
        cache = self.transformer.new_cache(self.length, events, embedded)
        x = embedded

        def draw(i: int, context: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
            nonlocal x
            token, step = self.tokens[i], slice(i, i + 1)
            if i == self.starts[token]:
                x = self._embed(pool, embedded, slice(token, token + 1), slice(VALUE_FEATURES * i))
                x = self.transformer(x, present[self.first_channel], cache, token).mT.contiguous()
            pool[self.contexts[i] : self.contexts[i + 1]] = context
            all_anchors[self.anchor_offsets[i] + 1 : self.anchor_offsets[i + 1] + 1] = anchors
            output = self._heads(x, pool, step, self.inputs[i])
            offsets = all_anchors.index_select(0, self.anchor[i]) if len(anchors) else None
            value, state = fixed.get(i) or self.mixture.draw(output, i, offsets, uniform[i])
            state = state.masked_fill(~present[i], ABSENT)
            features = self.value_features(self.steps[step], value[None], state[None])
            pool[VALUE_FEATURES * i : VALUE_FEATURES * (i + 1)] = features[0]
            return value.to(context.device), state.to(context.device)

        return draw


def _groups(present: Tensor) -> list[Tensor]:
    """The events with common particles only, and the rest, split where that saves the most."""
    counts, events = present.sum(1), torch.arange(present.shape[1])
    rarest = counts[:, None].where(present, len(events)).amin(0)
    common = rarest >= counts[:, None]  # for each threshold
    work = common.sum(1) * ((counts >= counts[:, None]).sum(1) - counts.count_nonzero())
    if -work.min() < LEAST_SAVING * len(events) * counts.count_nonzero():
        return [events]
    return [events[common[work.argmin()]], events[~common[work.argmin()]]]
