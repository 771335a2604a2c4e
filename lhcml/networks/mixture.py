"""The output density of a channel: a mixture of Gaussians and point masses.

p(z) = Σₖ wₖ N(z; μₖ + aₖ, σₖ), where aₖ is an optional anchor. A channel's first components stand
for its atoms. On a circle, a Gaussian is cut off opposite its mean and renormalised, so it turns
uniform as σ grows.
"""

import math

import torch
from torch import Tensor, nn

from lhcml.phasespace.channels import SMOOTH, Channel

UNBOUNDED = 1e4  # the period of a channel that has none
NEVER = -1e4  # a log weight that vanishes, and keeps gradients finite
WIDEST = 4.0
ANCHORED_SHARE = 2 / 3  # of a mixture's components, at most
ANCHOR_SLACK = 0.05  # an anchor's first component moves this much slower, so it can stay narrow


class Mixture(nn.Module):
    """Turns a network's outputs, (steps, 3 × components, events), into densities and draws.

    `channel` says which channel each step is, as (steps, 1) or (steps, events).
    """

    period: Tensor
    atoms: Tensor
    usable: Tensor
    number: Tensor
    triangle: Tensor

    def __init__(self, channels: list[Channel], components: int, narrowest: float) -> None:
        super().__init__()
        self.components, self.narrowest = components, narrowest
        self.kinds = [(channel.kind, len(channel.atoms)) for channel in channels]
        columns = {
            "period": [math.tau if c.kind == "periodic" else UNBOUNDED for c in channels],
            "atoms": [float(len(c.atoms)) for c in channels],
            "usable": [
                float(len(c.atoms) if c.kind == "categorical" else components) for c in channels
            ],
            "number": [[float(k + 1)] for k in range(components)],
            "triangle": [[float(k <= i) for k in range(components)] for i in range(components)],
        }
        for name, column in columns.items():
            self.register_buffer(name, torch.tensor(column), persistent=False)

    def initial_output(self, channel: Channel, free: int) -> Tensor:
        """Outputs that give about the channel's marginal, so that a short training is not lopsided.

        The first `free` components hold the atoms and spread out; the rest sit on their anchors.
        """
        atoms, periodic = len(channel.atoms), channel.kind == "periodic"
        spread = max(free - atoms, 1)
        quantiles = (torch.arange(spread) + 0.5) / spread
        means, weights = torch.zeros(self.components), torch.full((self.components,), 0.015)
        places = math.tau * (quantiles - 0.5) if periodic else 0.8 * torch.special.ndtri(quantiles)
        means[atoms : atoms + spread] = places
        weights[atoms : atoms + spread] = 1 / spread
        weights *= max(1 - sum(channel.shares), 1e-4)
        weights[:atoms] = torch.tensor(channel.shares).clamp(min=1e-4)
        widths = torch.full_like(means, 1.0 if periodic else 0.65)
        widths[free:] = 0.3
        widths[free : free + channel.anchors] = 0.08
        return torch.cat([weights.log(), means, (widths / WIDEST).logit()])

    def anchored(self, channel: Channel) -> tuple[list[int], Tensor, Tensor]:
        """Each component's anchor, from 1 on, or 0; and the gain and first value of each output.

        The last components take the anchors in turn.
        """
        anchored = min(2 * channel.anchors, int(ANCHORED_SHARE * self.components))
        free, gain = self.components - anchored, torch.ones(3, self.components)
        gain[1, free : free + channel.anchors] = ANCHOR_SLACK
        anchors = [0] * free + [1 + k % channel.anchors for k in range(anchored)]
        return anchors, gain.flatten(), self.initial_output(channel, free)

    def _width(self, raw: Tensor) -> Tensor:
        """√2 σ."""
        return raw.sigmoid() * (WIDEST * math.sqrt(2)) + self.narrowest * math.sqrt(2)

    def _logits(self, raw: Tensor, channel: Tensor) -> Tensor:
        return raw + NEVER * (self.number > self.usable[channel][:, None])

    def log_prob(
        self, output: Tensor, channel: Tensor, anchors: Tensor | float, value: Tensor, state: Tensor
    ) -> Tensor:
        """The log density of each step's value, (steps, events); 0 where it is absent."""
        logits, means, widths = output.float().chunk(3, 1)
        log_weight = self._logits(logits, channel).log_softmax(1)
        period, sharpness = self.period[channel][:, None], self._width(widths).reciprocal()
        distance = (value[:, None] - anchors) - means
        distance = distance - period * (distance.detach() / period).round()
        height = sharpness / (sharpness * (period / 2)).clamp(max=4).erf()
        gaussian = height.log() - (distance * sharpness).square()
        smooth = state == SMOOTH
        is_atom = self.number <= self.atoms[channel][:, None]
        matches = torch.where(smooth[:, None], ~is_atom, self.number == state[:, None])
        terms = torch.addcmul(log_weight, gaussian, smooth[:, None].float()).masked_fill(
            ~matches, NEVER
        )
        return (terms.logsumexp(1) - smooth * (math.log(math.pi) / 2)) * (state >= SMOOTH)

    def draw(
        self, output: Tensor, channel: Tensor | int, anchors: Tensor | None, uniform: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One step's values and states, from two uniform numbers an event.

        With one channel for all events, given as a number, whatever its kind lacks is skipped.
        """
        logits, means, widths = output[0].float().chunk(3)
        kind, atoms = self.kinds[channel] if isinstance(channel, int) else (None, None)
        if not isinstance(channel, int):
            logits, channel = self._logits(logits[None], channel)[0], channel[0]
        elif kind == "categorical":
            logits = logits[:atoms]
        below = self.triangle[: len(logits), : len(logits)] @ logits.softmax(0)  # beats cumsum
        pick = (uniform[0] * below[-1] - below[:-1]).sign_().relu_().sum(0, keepdim=True).long()
        if kind == "categorical":
            return pick[0] + 1.0, pick[0] + 1
        mean = (means if anchors is None else means + anchors).gather(0, pick)[0]
        width, quantile = self._width(widths.gather(0, pick)[0]), 2 * uniform[1] - (1 - 2**-24)
        if kind == "continuous":
            value = mean.addcmul_(width, quantile.erfinv_())
        else:
            period = self.period[channel]
            value = mean.addcmul_(width, (quantile * (period / 2 / width).erf_()).erfinv_())
            value -= period * (value / period).round_()
        if atoms == 0:
            return value, torch.zeros_like(pick[0])
        state = (pick[0] + 1) * (pick[0] < self.atoms[channel])
        return torch.where(state == SMOOTH, value, state), state
