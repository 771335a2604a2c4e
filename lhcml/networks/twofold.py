"""The two-fold network: a transformer across particles, and a small one within each."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lhcml.networks.attention import Transformer
from lhcml.networks.base import VALUE_FEATURES, ChannelNetwork, Fixed, Shape
from lhcml.phasespace.channels import ABSENT, Channel, Encoded
from lhcml.phasespace.shared import part_of
from lhcml.phasespace.tape import Draw

FOLLOWING = 4  # a particle is told how many of its kind follow, up to this less 1


class Kind(nn.Module):
    """What all particles of one kind share: how their components go in and come out."""

    anchor: Tensor
    gain: Tensor
    earlier: Tensor

    def __init__(self, network: ChannelNetwork, channels: list[Channel]) -> None:
        super().__init__()
        size, width = len(channels), network.shape.width
        self.values, self.context = (
            VALUE_FEATURES * size,
            max(len(c.context_mean) for c in channels),
        )
        inputs = self.values + self.context
        anchor, gain, bias = zip(*map(network.mixture.anchored, channels), strict=True)
        self.register_buffer("anchor", torch.tensor(anchor), persistent=False)
        self.register_buffer("gain", torch.stack(gain)[:, None], persistent=False)
        rows = torch.arange(inputs)
        earlier = (rows < VALUE_FEATURES * torch.arange(size)[:, None]) | (rows >= self.values)
        self.register_buffer("earlier", earlier[..., None], persistent=False)
        self.summary = nn.Linear(self.values, 2 * width, bias=False)
        self.input_weight = nn.Parameter(torch.randn(size, inputs, width) * inputs**-0.5)
        self.input_bias = nn.Parameter(0.5 * torch.randn(size, 1, width))
        self.hidden_weight = nn.Parameter(torch.randn(size, width, width) * width**-0.5)
        self.output_weight = nn.Parameter(torch.zeros(size, width, len(bias[0])))
        self.output_bias = nn.Parameter(torch.stack(bias)[:, None])

    def tokens(self, particle: Tensor, values: Tensor, context: Tensor, steps: slice) -> Tensor:
        """(components, particles, width), from each particle's own earlier values and context."""
        inputs = torch.cat([values.expand(len(context), -1, -1), context], 2)
        weight = self.input_weight[steps] * self.earlier[steps]
        return torch.baddbmm(particle + self.input_bias[steps], inputs, weight).relu_()

    def output(self, x: Tensor, steps: slice) -> Tensor:
        """Mixture parameters, (components, 3 × mixture components, particles)."""
        x, gain = x + torch.bmm(x, self.hidden_weight[steps]).relu_(), self.gain[steps]
        return torch.baddbmm(
            (self.output_bias[steps] * gain).mT, (self.output_weight[steps] * gain).mT, x.mT
        )


class TwoFoldTransformer(ChannelNetwork):
    """No weight belongs to one slot but a small embedding, so it runs on any number of them.

    `slots` are those of the training; later slots take the last one's embedding.
    """

    most: Tensor
    steps: Tensor
    firsts: Tensor
    places: Tensor

    def __init__(self, channels: list[Channel], slots: list[int], shape: Shape) -> None:
        super().__init__(channels, slots, shape)
        self.outer = Transformer(shape.width, shape.blocks, shape.heads, shape.expansion)
        self.inner = Transformer(shape.width, shape.layers, 1, shape.expansion)
        groups = itertools.groupby(
            range(len(channels)), lambda i: (channels[i].collection, channels[i].rank)
        )
        self.particles = [list(group) for _, group in groups]
        self.length = len(self.particles)
        keys = [tuple(part_of(channels[i]) for i in own) for own in self.particles]
        distinct = list(dict.fromkeys(keys))
        self.kind_of = [distinct.index(key) for key in keys]
        self.members = [
            [p for p, k in enumerate(self.kind_of) if k == n] for n in range(len(distinct))
        ]
        self.kinds = nn.ModuleList(
            Kind(self, [channels[i] for i in self.particles[x[0]]]) for x in self.members
        )
        self.place_embedding = nn.Parameter(0.1 * torch.randn(sum(slots), shape.width))
        self.following_embedding = nn.Parameter(torch.zeros(FOLLOWING, shape.width))
        firsts = [channels[own[0]] for own in self.particles]
        self.constant(
            "places",
            [sum(slots[: c.collection]) + min(c.rank, slots[c.collection] - 1) for c in firsts],
        )
        self.constant("firsts", [own[0] for own in self.particles])
        self.constant("most", slots)
        self.constant("steps", [[i] for i in range(len(channels))])

        # Rows of the batch's context and anchors for each kind, (components, members, rows). The
        # row after the last holds zeros.
        contexts = list(itertools.accumulate((len(c.context_mean) for c in channels), initial=0))
        anchors = list(itertools.accumulate((c.anchors for c in channels), initial=0))
        for number, members in enumerate(self.members):
            table = list(zip(*(self.particles[p] for p in members), strict=True))
            size = self._kind(number).context
            plans = [self.mixture.anchored(channels[row[0]])[0] for row in table]
            self.constant(f"channels_{number}", table)
            self.constant(f"members_{number}", members)
            self.constant(
                f"context_{number}",
                [
                    [
                        [*range(contexts[i], contexts[i + 1]), *[contexts[-1]] * size][:size]
                        for i in row
                    ]
                    for row in table
                ],
            )
            self.constant(
                f"anchors_{number}",
                [
                    [[anchors[i] + k - 1 if k else anchors[-1] for i in row] for k in plan]
                    for row, plan in zip(table, plans, strict=True)
                ],
            )

    def _kind(self, number: int) -> Kind:
        return self.kinds[number]  # type: ignore[return-value]

    def _starts(self, content: Tensor) -> Tensor:
        """What each particle's token holds before any values: (particles, events, width)."""
        following = content.T[self.collection[self.firsts]] - self.rank[self.firsts] - 1
        chosen = following.clamp(0, FOLLOWING - 1)[..., None] == torch.arange(
            FOLLOWING, device=content.device
        )
        start = (
            self.embed_content(content.minimum(self.most)) + self.place_embedding[self.places, None]
        )
        return start + chosen.float() @ self.following_embedding

    def log_probs(self, batch: Encoded) -> Tensor:
        """Each channel's log density given the earlier ones: (channels, events)."""
        value, state = batch.value.T.float(), batch.state.T
        features, present = (
            self.value_features(self.steps, value, state),
            state[self.firsts] != ABSENT,
        )
        own, summaries = [], value.new_zeros(self.length, value.shape[1], 2 * self.shape.width)
        for number in range(len(self.kinds)):
            own.append(
                features[self.get_buffer(f"channels_{number}")].permute(1, 3, 0, 2).flatten(2)
            )
            summaries[self.get_buffer(f"members_{number}")] = self._kind(number).summary(own[-1])
        last, summed = summaries.chunk(2, 2)
        earlier = F.pad((last + summed.cumsum(0))[:-1], (0, 0, 0, 0, 1, 0))
        particles = self.outer(self._starts(batch.content) + earlier, present)
        context, anchors = (F.pad(x.float(), (0, 1)) for x in (batch.context, batch.anchors))
        result = torch.zeros_like(value)
        for number, values in enumerate(own):
            channel, members = (
                self.get_buffer(f"{name}_{number}") for name in ("channels", "members")
            )
            if value.device.type == "cpu":  # only the particles that are there
                member, event = present[members].nonzero().T
            else:
                flat = torch.arange(len(members) * value.shape[1], device=value.device)
                member, event = flat // value.shape[1], flat % value.shape[1]
            kind, channel = self._kind(number), channel[:, member]
            rows = self.get_buffer(f"context_{number}")[:, member]
            local = context.take(rows + context.shape[1] * event[:, None])
            x = kind.tokens(
                particles[members[member], event], values[member, event], local, slice(None)
            )
            rows = self.get_buffer(f"anchors_{number}")[:, :, member]
            offsets = anchors.take(rows + anchors.shape[1] * event)
            output = kind.output(self.inner(x), slice(None))
            result[channel, event] = self.mixture.log_prob(
                output, channel[:, :1], offsets, value[channel, event], state[channel, event]
            )
        return result

    def sampler(self, content: Tensor, uniform: Tensor, fixed: Fixed) -> Draw:
        """Draws channels in their order; those of a particle that no event has may be skipped."""
        events, present, starts = len(content), self.present(content), self._starts(content)
        where = {i: (p, k) for p, own in enumerate(self.particles) for k, i in enumerate(own)}
        outer = self.outer.new_cache(self.length, events, starts)
        inner = self.inner.new_cache(max(map(len, self.particles)), events, starts)
        particle = values = last = summed = torch.zeros_like(starts[0])
        finished = -1

        def draw(i: int, context: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
            nonlocal particle, values, last, summed, finished
            p, k = where[i]
            kind, step = self._kind(self.kind_of[p]), slice(k, k + 1)
            if k == 0:
                x = starts[p] + summed + last * (finished == p - 1)
                particle = self.outer(x[None], present[self.firsts], outer, p)[0]
                values = x.new_zeros(events, kind.values)
            local = F.pad(context.T.to(starts.device), (0, kind.context - len(context)))
            output = kind.output(
                self.inner(kind.tokens(particle, values, local[None], step), None, inner, k), step
            )
            offsets = F.pad(anchors.to(starts.device), (0, 0, 1, 0))[kind.anchor[k]]
            value, state = fixed.get(i) or self.mixture.draw(output, i, offsets, uniform[i])
            state = state.masked_fill(~present[i], ABSENT)
            features = self.value_features(self.steps[i : i + 1], value[None], state[None])
            values[:, VALUE_FEATURES * k : VALUE_FEATURES * (k + 1)] = features[0].T
            if i == self.particles[p][-1]:
                last, more = kind.summary(values).chunk(2, 1)
                summed, finished = summed + more, p
            return value.to(context.device), state.to(context.device)

        return draw
