"""The default VAE: a decoder that gives each channel a density, and a learned latent density."""

import math

import torch
from torch import Tensor, nn

from lhcml.networks.base import CODE, VALUE_FEATURES, ChannelNetwork, Fixed, NetworkConfig
from lhcml.networks.latent import Latent, gaussian, perceptron
from lhcml.phasespace.channels import Channel, Encoded, hint_columns
from lhcml.phasespace.tape import Draw, Rows

HEAD_WIDTH, FLOW_CONTEXT = 24, 8
ALPHA_SHARE = 0.3  # takes the place of β in judging an α-VAE


class ChannelAutoencoder(ChannelNetwork):
    """A channel's head sees the decoded code, and the few numbers of its step's context."""

    matrices = ("shared_weight", "local_weight", "output_weight")
    local: Tensor
    cpu_batch = 16_384

    def __init__(
        self,
        channels: list[Channel],
        slots: dict[str, int],
        config: NetworkConfig,
        beta: float | None,
        alpha: float | None,
    ) -> None:
        super().__init__(channels, slots, config)
        size, hidden = len(channels), [config.width] * config.layers
        self.owners = [
            (list(slots).index(channel.collection), channel.rank) for channel in channels
        ]
        self.latent = Latent(config.latent, beta, alpha, FLOW_CONTEXT)
        self.flow_embedding = nn.Parameter(
            torch.zeros(len(self.multiplicity_embedding), FLOW_CONTEXT)
        )
        self.values = nn.Linear(VALUE_FEATURES * size, config.width)
        self.encoder = nn.Sequential(nn.ReLU(), perceptron(*hidden, 2 * config.latent))
        self.code = nn.Linear(config.latent, config.width)
        self.decoder = nn.Sequential(nn.ReLU(), perceptron(*hidden, HEAD_WIDTH))

        # Each head gathers its context from one pool, padded with the pool's last row, of zeros.
        context = hint_columns(channels)[0]
        most = max(map(len, context))
        rows = [[*own, *[context[-1].stop] * (most - len(own))] for own in context]
        self.constant("local", torch.tensor(rows, dtype=torch.int64))
        self.shared_weight = nn.Parameter(torch.randn(size, HEAD_WIDTH, HEAD_WIDTH) * 0.1)
        self.local_weight = nn.Parameter(torch.randn(size, HEAD_WIDTH, most) * 0.4)
        self.head_bias = nn.Parameter(torch.randn(size, HEAD_WIDTH, 1) * 0.3)
        self.output_weight = nn.Parameter(
            torch.zeros(size, 3 * self.mixture.components, HEAD_WIDTH)
        )
        initial = [
            self.mixture.initial_output(channel.head, self.mixture.components)
            for channel in channels
        ]
        self.output_bias = nn.Parameter(torch.stack(initial)[..., None])

    def posterior(self, *columns: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and width of each event's code."""
        batch = Encoded(*columns)
        features = self.value_features(self.steps, batch.value.T.float(), batch.state.T)
        x = self.values(features.flatten(0, 1).T) + self.embed_content(batch.content)
        return self.latent.posterior(self.encoder(x))

    def _decoded(self, code: Tensor, content: Tensor) -> Tensor:
        return self.decoder(self.code(code) + self.embed_content(content)).T.contiguous()

    def _heads(self, decoded: Tensor, context: Tensor, steps: slice) -> Tensor:
        """Mixture parameters, (steps, 3 × components, events)."""
        weight = self.shared_weight[steps]
        x = torch.addmm(self.head_bias[steps].flatten(0, 1), weight.flatten(0, 1), decoded)
        local = self.local_weight[steps, :, : context.shape[1]]
        x = torch.baddbmm(x.unflatten(0, weight.shape[:2]), local, context).relu_()
        return torch.baddbmm(self.output_bias[steps], self.output_weight[steps], x)

    def _terms(self, *columns: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """L_rec, the learned density's loss, and the codes' means and widths."""
        batch, (mean, width) = Encoded(*columns), self.posterior(*columns)
        code = mean + width * torch.randn_like(mean)
        value, state = batch.value.T.float().contiguous(), batch.state.T.contiguous()
        context = nn.functional.pad(batch.context.T.float(), (0, 0, 0, 1))[self.local]
        output = self._heads(self._decoded(code, batch.content), context, slice(None))
        reconstruction = -self.mixture.log_prob(output, self.steps, 0.0, value, state).sum(0)
        assert self.latent.flow is not None
        prior = self.latent.flow.log_prob(
            code.detach(), self.embed_content(batch.content, self.flow_embedding)
        )
        return reconstruction, -prior, mean, width

    def forward(self, *columns: Tensor) -> Tensor:
        """Has the gradient of the VAE's loss and of the latent density's, which spares the encoder.

        Its value, by which the best weights are chosen, is the β-VAE's loss with the divergence
        taken from the learned density, so that it tells when either overfits.
        """
        reconstruction, prior, mean, width = self._terms(*columns)
        trained = self.latent.objective(reconstruction, mean, width) + prior
        share = ALPHA_SHARE if self.latent.beta is None else self.latent.beta
        judged = (1 - share) * reconstruction + share * (prior - _entropy(width))
        return trained + (judged - trained).detach()

    def loss(self, *batch: Tensor) -> Tensor:
        """-ELBO under the learned latent density: a bound on the negative log density."""
        reconstruction, prior, _, width = self._terms(*batch)
        return reconstruction + prior - _entropy(width)

    def noise_rows(self) -> int:
        """The channels' noise, then the code's."""
        return len(self.names) + self.latent.size // 2 + 1

    def noise_used(self, most: list[int]) -> list[tuple[int, int]]:
        """The rows of the channels that any event has, and the code's."""
        used = [i for i, (collection, rank) in enumerate(self.owners) if most[collection] > rank]
        return [*((i, i + 1) for i in used), (len(self.names), self.noise_rows())]

    def conditioned(self, given: list[int], free: list[int], used: list[int]) -> ChannelNetwork:
        """Only ranges can be given."""
        if given:
            raise ValueError("a VAE draws all channels from one code: give ranges, not values")
        return self

    def codes(self, uniform: Tensor, content: Tensor) -> Tensor:
        """Codes for events of this content, from the chosen source."""
        return self.latent.draw(uniform, self.embed_content(content, self.flow_embedding))

    def sampler(self, content: Tensor, uniform: Tensor, fixed: Fixed) -> Draw:
        """Draws a code for each event, and then its channels."""
        noise = uniform[len(self.names) :].flatten(0, 1)
        if CODE in fixed:
            code = fixed[CODE][0] + fixed[CODE][1] * gaussian(noise[: self.latent.size])
        else:
            code = self.codes(noise, content)
        decoded = self._decoded(code, content)

        def draw(i: int, rows: Rows, context: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
            output = self._heads(
                decoded[:, rows], context.to(decoded.device)[None], slice(i, i + 1)
            )
            value, state = self.mixture.draw(output, i, None, uniform[i][:, rows])
            return value.to(context.device), state.to(context.device)

        return draw


def _entropy(width: Tensor) -> Tensor:
    return (width.clamp(min=1e-3).log() + math.log(math.tau * math.e) / 2).sum(1)
