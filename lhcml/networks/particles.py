"""Transformers with a token for each particle, whose weights all particles of a kind share.

Attention over a handful of particles costs a fraction of attention over all their channels. Each
channel then has a small head, which sees its particle's token, that particle's earlier channels,
and the step's context. Tensors have the events last, so that sums over a mixture vectorise.
"""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lhcml.networks.attention import Transformer
from lhcml.networks.base import VALUE_FEATURES, ChannelNetwork, Fixed, NetworkConfig
from lhcml.networks.heads import AttentionHeads, Heads, ResidualHeads, random_weights, rows_of
from lhcml.phasespace.channels import ABSENT, Channel, Encoded, hint_columns
from lhcml.phasespace.tape import Rows

FOLLOWING = 4  # a particle is told how many of its collection follow, up to this less 1
TOKEN_CHANNELS = 24  # a particle with more takes several tokens


class Particles(NamedTuple):
    """A batch's particles of one kind, along the last axis."""

    token: Tensor
    event: Tensor
    channel: Tensor  # (steps, particles), as are the values and states
    value: Tensor
    state: Tensor
    pool: Tensor  # their heads' inputs


class ParticleTransformer(ChannelNetwork):
    """Takes the channels in the phase space's own order, which their context needs.

    A token sums embeddings of the content, of its slot, of how many particles follow, of the
    previous particle, and of all earlier ones, of which those beyond `config.ranks` count less.
    The first `config.direct` channels also reach each kind through weights of its own. Slots
    beyond `config.ranks`, or beyond those of the training, take the last one's embedding.
    """

    matrices = ("value_weight",)
    firsts: Tensor
    places: Tensor
    damping: Tensor
    visible: Tensor
    kind_of: Tensor

    def __init__(
        self,
        channels: list[Channel],
        slots: dict[str, int],
        config: NetworkConfig,
        heads: type[Heads] = ResidualHeads,
    ) -> None:
        slots = {name: min(size, config.ranks) for name, size in slots.items()}
        super().__init__(channels, slots, config)
        self.tokens = []  # each one's channels
        for _, group in itertools.groupby(range(len(channels)), lambda i: channels[i].label):
            own = list(group)
            self.tokens += [own[k : k + TOKEN_CHANNELS] for k in range(0, len(own), TOKEN_CHANNELS)]
        self.length, self.columns = len(self.tokens), hint_columns(channels)
        self.transformer = Transformer(config.width, config.blocks, config.heads, config.expansion)
        self.inner = Transformer(
            config.width, config.layers * (heads is AttentionHeads), 1, config.expansion
        )
        kinds: dict[object, list[int]] = {}
        for token, own in enumerate(self.tokens):
            kinds.setdefault(tuple(channels[i].head for i in own), []).append(token)
        self.kinds: Any = nn.ModuleList()
        for tokens in kinds.values():
            numbers = [self.tokens[token] for token in tokens]
            kind = heads([channels[i] for i in numbers[0]], self.mixture, config, self.inner)
            kind.constant("members", tokens)
            kind.constant("channels", numbers)
            kind.constant("hints", list(map(self._hints, numbers)))
            self.kinds.append(kind)
        self.where = {  # each channel's token, kind and step
            i: (token, kind, step)
            for kind, tokens in enumerate(kinds.values())
            for token in tokens
            for step, i in enumerate(self.tokens[token])
        }
        firsts = [channels[own[0]] for own in self.tokens]
        starts = dict(zip(slots, itertools.accumulate(slots.values(), initial=0), strict=False))
        self.constant("firsts", [own[0] for own in self.tokens])
        self.constant(
            "places", [starts[x.collection] + min(x.rank, slots[x.collection] - 1) for x in firsts]
        )
        self.constant("damping", [min(1.0, config.ranks / (x.rank + 1)) ** 2 for x in firsts])
        self.place_embedding = nn.Parameter(0.1 * torch.randn(sum(slots.values()), config.width))
        self.following_embedding = nn.Parameter(torch.zeros(FOLLOWING, config.width))
        self.direct = min(config.direct, len(channels))
        if self.direct:
            values = VALUE_FEATURES * self.direct
            self.value_weight = random_weights(len(kinds), config.width, values, inputs=4 * values)
            self.constant("kind_of", [self.where[own[0]][1] for own in self.tokens])
            self.constant(
                "visible", torch.arange(values) < VALUE_FEATURES * self.firsts[:, None, None]
            )

    def _hints(self, numbers: list[int]) -> list[int]:
        """Where these channels' context and anchors lie, with the two tables side by side."""
        context, anchors = self.columns
        shared = dict.fromkeys(column for i in numbers for column in context[i])
        return [*shared, *(context[-1].stop + column for i in numbers for column in anchors[i])]

    def embed_places(self, content: Tensor, tokens: Tensor) -> Tensor:
        """What tokens, (places, events) or (places, 1), hold before any values."""
        first = self.firsts[tokens].expand(-1, len(content))
        following = content.T.gather(0, self.collection[first]) - self.rank[first, 0] - 1
        table = torch.cat([self.following_embedding, self.place_embedding])
        chosen = table.new_zeros(*first.shape, len(table))
        rows = [following.clamp(0, FOLLOWING - 1), FOLLOWING + self.places[tokens].expand_as(first)]
        return chosen.scatter_(2, torch.stack(rows, 2), 1.0) @ table

    def embed_direct(self, features: Tensor, tokens: slice) -> Tensor:
        """(tokens, events, width), from the first channels' value features."""
        weight = self.value_weight[self.kind_of[tokens]] * self.visible[tokens]
        return features.T @ weight.mT

    def _particles(self, kind: Heads, batch: Encoded, hints: Tensor, wanted: Tensor) -> Particles:
        """Those of one kind in a batch. A GPU takes the absent ones too, for its fixed shapes."""
        members, events = wanted.shape
        flat = torch.arange(members * events, device=wanted.device)
        flat = flat[wanted.flatten()] if wanted.device.type == "cpu" else flat
        member, event = flat // events, flat % events
        channel = kind.channels[member].T
        value, state = batch.value[event, channel].float(), batch.state[event, channel]
        features = self.value_features(kind.channels[0, :, None], value, state).flatten(0, 1)
        own = hints.index_select(1, kind.hints.flatten()).view(events * members, -1)
        own = own.index_select(0, event * members + member).T
        ones = torch.ones_like(value[:1])
        pool = torch.cat([features, own, ones, 0 * ones])
        return Particles(kind.members[member], event, channel, value, state, pool)

    def _tokens(self, batch: Encoded, order: Tensor, summaries: Tensor) -> Tensor:
        """The transformer's input, (places, events, width), for the tokens in this order."""
        previous, earlier = F.pad(summaries, (0, 0, 0, 0, 1, -1)).chunk(2, 2)
        adjacent = (order - order.roll(1, 0) == 1)[..., None].float()
        x = self.embed_places(batch.content, order) + self.embed_content(batch.content)
        x = torch.addcmul(x + earlier.cumsum(0), previous, adjacent)
        if not self.direct:
            return x
        first = (column[:, : self.direct].T for column in (batch.value.float(), batch.state))
        features = self.value_features(self.steps[: self.direct], *first).flatten(0, 1)
        return x + self.embed_direct(features, slice(None)).gather(0, order[..., None].expand_as(x))

    def log_probs(self, batch: Encoded) -> Tensor:
        """Each channel's log density given the earlier ones: (channels, events)."""
        present, on_cpu = batch.state[:, self.firsts].T != ABSENT, batch.state.device.type == "cpu"
        # Each event's particles move to the front, so that attention needs no mask.
        order = (~present).byte().argsort(dim=0, stable=True)
        position, events = order.argsort(0), order.shape[1]
        order = order[: max(int(present.sum(0).max()), 1)] if on_cpu else order
        hints = torch.cat([batch.context.float(), batch.anchors], 1)
        summaries, found = hints.new_zeros(order.numel(), 2 * self.config.width), []
        for kind in self.kinds:
            if not on_cpu or present[kind.members].any():
                own = self._particles(kind, batch, hints, present[kind.members])
                place = position[own.token, own.event] * events + own.event
                summaries.index_copy_(0, place, kind.summarised(own.pool, self.damping[own.token]))
                found.append((kind, own, place))
        x = self._tokens(batch, order, summaries.unflatten(0, order.shape))
        x, result = self.transformer(x).flatten(0, 1), hints.new_zeros(batch.state.T.shape)
        for kind, own, place in found:
            output = kind(x.index_select(0, place).T, own.pool, None, None)
            anchors, steps = rows_of(own.pool, kind.anchor), kind.channels[0, :, None]
            result[own.channel, own.event] = self.mixture.log_prob(
                output, steps, anchors, own.value, own.state, kind.ordinal
            )
        return result

    def sampler(self, content: Tensor, uniform: Tensor, fixed: Fixed) -> "Sampler":
        """Draws channels in their order; those of a particle that no event has may be skipped."""
        return Sampler(self, content, uniform, fixed)


class Sampler:
    """A pass of a `ParticleTransformer` over a batch, one channel at a time."""

    def __init__(
        self, network: ParticleTransformer, content: Tensor, uniform: Tensor, fixed: Fixed
    ):
        self.network, self.content, self.uniform, self.fixed = network, content, uniform, fixed
        self.present = network.present(content)[network.firsts]
        self.earlier = network.embed_content(content)
        self.previous = torch.zeros_like(self.earlier)  # the summary of each event's last particle,
        self.last = torch.zeros_like(content[:, 0])  # and that particle's token
        self.cache = network.transformer.new_cache(network.length, len(content), uniform)
        self.direct = uniform.new_zeros(VALUE_FEATURES * network.direct, len(content))

    def __call__(
        self, i: int, rows: Rows, context: Tensor, anchors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The values and states of channel `i`, in those rows."""
        network, (token, number, step) = self.network, self.network.where[i]
        kind = network.kinds[number]
        if step == 0:
            self._begin(token, kind, rows)
        pool, own = self.pool, kind.context_rows
        if step == 0 or own[step] != own[step - 1]:
            pool[own[step].start : own[step].stop] = context
        pool[kind.anchor_rows[step].start : kind.anchor_rows[step].stop] = anchors
        output = kind(self.x, pool, step, self.inner)
        offsets = pool.index_select(0, kind.anchor[step]) if len(anchors) else None
        value, state = network.mixture.draw(output, i, offsets, self.uniform[i][:, rows])
        if i in self.fixed:
            value, state = (x[rows] for x in self.fixed[i])
        state = state.masked_fill(~self.present[token, rows], ABSENT)
        features = network.value_features(network.steps[i : i + 1], value[None], state[None])[0]
        pool[VALUE_FEATURES * step : VALUE_FEATURES * (step + 1)] = features
        if i < network.direct:
            self.direct[VALUE_FEATURES * i : VALUE_FEATURES * (i + 1), rows] = features
        if step == kind.size - 1 and token < network.length - 1:
            previous, more = kind.summarised(pool, network.damping[token]).chunk(2, 1)
            self.earlier[rows] += more
            self.previous[rows], self.last[rows] = previous, token
        return value.to(context.device), state.to(context.device)

    def _begin(self, token: int, kind: Heads, rows: Rows) -> None:
        """Make a particle's token, and the pool for its heads."""
        network = self.network
        x = network.embed_places(self.content[rows], network.firsts.new_full((1, 1), token))
        x += self.earlier[rows] + self.previous[rows] * (self.last[rows, None] == token - 1)
        if network.direct:
            x += network.embed_direct(self.direct[:, rows], slice(token, token + 1))
        x = network.transformer(x, self.present[:, rows], self.cache, token, rows)
        self.x = x[0].T.contiguous()
        self.pool = x.new_zeros(kind.zeros + 1, self.x.shape[1])
        self.pool[kind.ones] = 1
        self.inner = kind.new_cache(self.x)
