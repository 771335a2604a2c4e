"""The heads that turn a particle's token into the densities of its channels."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from lhcml.networks.attention import Transformer
from lhcml.networks.base import VALUE_FEATURES, NetworkConfig
from lhcml.networks.mixture import Mixture
from lhcml.phasespace.channels import Channel, hint_columns
from lhcml.training.modules import Module


def random_weights(*shape: int, inputs: float) -> nn.Parameter:
    """Gaussian, with a variance of 1 / inputs."""
    return nn.Parameter(torch.randn(shape) * inputs**-0.5)


class Heads(Module):
    """One head for each channel of the particles of one kind.

    A particle's inputs are the rows of one pool: its channels' value features, their context and
    anchors, a row of ones and a row of zeros.
    """

    outputs = ("output_weight", "output_bias")
    members: Tensor  # the network's tokens of this kind
    channels: Tensor  # (members, steps)
    hints: Tensor  # (members, rows): their columns in a batch's context and anchors
    anchor: Tensor
    gain: Tensor
    ordinal: Tensor

    def __init__(
        self, own: list[Channel], mixture: Mixture, config: NetworkConfig, inner: Transformer
    ):
        super().__init__()
        width = config.width
        self.size, self.values = len(own), VALUE_FEATURES * len(own)
        context, anchors = hint_columns(own)
        first_anchor = self.values + context[-1].stop
        self.context_rows = [range(self.values + x.start, self.values + x.stop) for x in context]
        self.anchor_rows = [range(first_anchor + x.start, first_anchor + x.stop) for x in anchors]
        self.ones = self.anchor_rows[-1].stop
        self.zeros = self.ones + 1
        anchor, gain, bias = zip(*(mixture.anchored(x.head) for x in own), strict=True)
        choices = [[self.zeros, *rows] for rows in self.anchor_rows]
        self.constant("anchor", [[x[k] for k in ks] for x, ks in zip(choices, anchor, strict=True)])
        self.constant("gain", torch.stack(gain)[..., None])
        self.constant("ordinal", [k for k, x in enumerate(own) if x.head.kind == "ordinal"])
        self.summary = nn.Linear(self.values, 2 * width, bias=False)
        self.summary.weight.data *= 0.3
        self.output_weight = nn.Parameter(torch.zeros(len(own), len(bias[0]), width))
        self.output_bias = nn.Parameter(torch.stack(bias)[..., None])

    def forward(self, x: Tensor, pool: Tensor, step: int | None, cache: Tensor | None) -> Tensor:
        """Mixture parameters, (steps, 3 × components, particles), of all steps or one.

        `x` are the particles' tokens, (width, particles).
        """
        steps = slice(None) if step is None else slice(step, step + 1)
        x, gain = self.hidden(x, pool, steps, cache), self.gain[steps]
        return torch.baddbmm(self.output_bias[steps] * gain, self.output_weight[steps] * gain, x)

    def summarised(self, pool: Tensor, factor: Tensor) -> Tensor:
        """What the next particle and all later ones are told of these: (particles, 2 × width)."""
        return self.summary((pool[: self.values] * factor).T)

    @abstractmethod
    def hidden(self, x: Tensor, pool: Tensor, steps: slice, cache: Tensor | None) -> Tensor:
        """The last layer's input: (steps, width, particles)."""

    def new_cache(self, like: Tensor) -> Tensor | None:
        """What one step keeps for the next, in sampling."""
        return None


class ResidualHeads(Heads):
    """Each head is a residual perceptron."""

    matrices = ("local_weight", "hidden_weights", "output_weight")
    local: Tensor

    def __init__(
        self, own: list[Channel], mixture: Mixture, config: NetworkConfig, inner: Transformer
    ):
        super().__init__(own, mixture, config, inner)
        size, width, layers = self.size, config.width, range(config.layers)
        local = [
            [self.ones, *range(VALUE_FEATURES * k), *rows]
            for k, rows in enumerate(self.context_rows)
        ]
        self.inputs, most = list(map(len, local)), max(map(len, local))
        self.constant("local", [rows + [self.zeros] * (most - len(rows)) for rows in local])
        self.local_weight = random_weights(size, width, most, inputs=max(most, 32))
        self.hidden_weights = nn.ParameterList(
            random_weights(size, width, width, inputs=width) for _ in layers
        )
        self.hidden_biases = nn.ParameterList(torch.zeros(size, width, 1) for _ in layers)

    def hidden(self, x: Tensor, pool: Tensor, steps: slice, cache: Tensor | None) -> Tensor:
        """The last layer's input: (steps, width, particles)."""
        inputs = max(self.inputs[steps])
        local = rows_of(pool, self.local[steps, :inputs])
        x = torch.baddbmm(x, self.local_weight[steps, :, :inputs], local).relu_()
        for weight, bias in zip(self.hidden_weights, self.hidden_biases, strict=True):
            x = x + torch.baddbmm(bias[steps], weight[steps], x).relu_()
        return x


class AttentionHeads(Heads):
    """The two-fold model's: a particle's channels attend to each other, in one transformer."""

    matrices = ("input_weight", "hidden_weight", "output_weight")
    local: Tensor

    def __init__(
        self, own: list[Channel], mixture: Mixture, config: NetworkConfig, inner: Transformer
    ):
        super().__init__(own, mixture, config, inner)
        size, width, most = self.size, config.width, max(map(len, self.context_rows))
        local = [
            [row if row < VALUE_FEATURES * k else self.zeros for row in range(self.values)]
            + [*rows, *[self.zeros] * (most - len(rows))]
            for k, rows in enumerate(self.context_rows)
        ]
        self.constant("local", local)
        self.shared = [inner]  # in a list, since the network owns it
        self.input_weight = random_weights(size, len(local[0]), width, inputs=len(local[0]))
        self.input_bias = nn.Parameter(0.5 * torch.randn(size, 1, width))
        self.hidden_weight = random_weights(size, width, width, inputs=width)

    def hidden(self, x: Tensor, pool: Tensor, steps: slice, cache: Tensor | None) -> Tensor:
        """The last layer's input: (steps, width, particles)."""
        local = rows_of(pool, self.local[steps]).mT
        x = torch.baddbmm(x.T + self.input_bias[steps], local, self.input_weight[steps]).relu_()
        x = self.shared[0](x, None, cache, steps.start or 0)
        return (x + torch.bmm(x, self.hidden_weight[steps]).relu_()).mT

    def new_cache(self, like: Tensor) -> Tensor:
        """The inner transformer's keys and values."""
        return self.shared[0].new_cache(self.size, like.shape[1], like)


def rows_of(pool: Tensor, rows: Tensor) -> Tensor:
    """`pool[rows]`, but quicker."""
    return pool.index_select(0, rows.flatten()).unflatten(0, rows.shape)
