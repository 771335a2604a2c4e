"""The output density of a channel: a mixture of Gaussians and point masses.

p(z) = Σₖ wₖ N(z; μₖ + aₖ, σₖ), where aₖ is an optional anchor. A channel's first components stand
for its atoms. On a circle, a Gaussian is cut off opposite its mean and renormalised, so it turns
uniform as σ grows. An ordinal channel has logistic components, and each of its atoms takes their
probability within its bin (as in PixelCNN++, arXiv:1701.05517).
"""

import itertools
import math

import torch
from torch import Tensor
from torch.nn import functional as F

from lhcml.phasespace.channels import SMOOTH, Head
from lhcml.training.modules import Module

UNBOUNDED = 1e4  # the period of a channel that has none
NEVER = -1e4  # a log weight that vanishes, and keeps gradients finite
WIDEST = 4.0
LOGISTIC = 1.702 * math.sqrt(2)  # over √2 σ, the slope of the logistic nearest a Gaussian's
ANCHORED_SHARE = 2 / 3  # of a mixture's components, at most
ANCHOR_SLACK = 0.05  # an anchor's first component moves this much slower, so it can stay narrow


def _masses(head: Head) -> int:
    """How many components stand for atoms."""
    return 0 if head.kind == "ordinal" else len(head.atoms)


class Mixture(Module):
    """Turns a network's outputs, (steps, 3 × components, events), into densities and draws.

    `channel` says which channel each step is, as (steps, 1) or (steps, events).
    """

    period: Tensor
    atoms: Tensor
    usable: Tensor
    number: Tensor
    triangle: Tensor
    bins: Tensor
    first_bin: Tensor

    def __init__(self, heads: list[Head], components: int, narrowest: float) -> None:
        super().__init__()
        components = max([components, *(len(x.atoms) + 2 for x in heads if x.kind == "continuous")])
        self.components, self.narrowest, self.heads = components, narrowest, heads
        self.constant("period", [math.tau if x.kind == "periodic" else UNBOUNDED for x in heads])
        self.constant("atoms", [float(_masses(x)) for x in heads])
        self.constant(
            "usable",
            [float(len(x.atoms) if x.kind == "categorical" else components) for x in heads],
        )
        self.constant("number", torch.arange(1.0, components + 1)[:, None])
        self.constant("triangle", torch.ones(components, components).tril())
        ordinal = [head for head in dict.fromkeys(heads) if head.kind == "ordinal"]
        firsts = itertools.accumulate((len(head.atoms) for head in ordinal), initial=0)
        self.ordinals = {
            x: (first, len(x.atoms)) for x, first in zip(ordinal, firsts, strict=False)
        }
        self.constant("first_bin", [self.ordinals.get(head, [-1])[0] for head in heads])
        if ordinal:
            start, centre, end = torch.cat([head.bins for head in ordinal], 1)
            self.constant(
                "bins", torch.stack([start, end, (end - start).clamp(min=1e-12), centre]).float()
            )

    def initial_output(self, head: Head, free: int) -> Tensor:
        """Outputs that give about the channel's marginal, so that a short training is not lopsided.

        The first `free` components hold the atoms and spread out; the rest sit on their anchors.
        """
        atoms, periodic = _masses(head), head.kind == "periodic"
        spread = max(free - atoms, 1)
        quantiles = (torch.arange(spread) + 0.5) / spread
        means, weights = torch.zeros(self.components), torch.full((self.components,), 0.015)
        places = math.tau * (quantiles - 0.5) if periodic else 0.8 * torch.special.ndtri(quantiles)
        means[atoms : atoms + spread] = places
        weights[atoms : atoms + spread] = 1 / spread
        weights *= max(1 - sum(head.shares[:atoms]), 1e-4)
        weights[:atoms] = torch.tensor(head.shares[:atoms]).clamp(min=1e-4)
        widths = torch.full_like(means, 1.0 if periodic else 0.65)
        widths[free:] = 0.3
        widths[free : free + len(head.anchors)] = 0.08
        return torch.cat([weights.log(), means, (widths / WIDEST).logit()])

    def anchored(self, head: Head) -> tuple[list[int], Tensor, Tensor]:
        """Each component's anchor, from 1 on, or 0; and the gain and first value of each output.

        The last components take the anchors in turn.
        """
        anchored = min(2 * len(head.anchors), int(ANCHORED_SHARE * self.components))
        anchored = min(anchored, self.components - _masses(head))
        free, gain = self.components - anchored, torch.ones(3, self.components)
        gain[1, free : free + len(head.anchors)] = ANCHOR_SLACK
        anchors = [0] * free + [1 + k % len(head.anchors) for k in range(anchored)]
        return anchors, gain.flatten(), self.initial_output(head, free)

    def _width(self, raw: Tensor) -> Tensor:
        """√2 σ."""
        return raw.sigmoid() * (WIDEST * math.sqrt(2)) + self.narrowest * math.sqrt(2)

    def _logits(self, raw: Tensor, channel: Tensor) -> Tensor:
        return raw + NEVER * (self.number > self.usable[channel][:, None])

    def log_prob(
        self,
        output: Tensor,
        channel: Tensor,
        anchors: Tensor | float,
        value: Tensor,
        state: Tensor,
        ordinal: Tensor | None = None,
    ) -> Tensor:
        """The log density of each step's value, (steps, events); 0 where it is absent.

        `ordinal` may list the only steps that can be of that kind.
        """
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
        result = terms.logsumexp(1) - smooth * (math.log(math.pi) / 2)
        if self.ordinals and (ordinal is None or len(ordinal)):
            steps = torch.arange(len(result), device=result.device) if ordinal is None else ordinal
            first = self.first_bin[channel[steps]]
            own = (x.index_select(0, steps) for x in (log_weight, means, sharpness))
            binned = self._bin_log_prob(first + state[steps] - 1, *own)
            result = result.index_copy(0, steps, binned.where(first >= 0, result[steps]))
        return result * (state >= SMOOTH)

    def _bin_log_prob(
        self, index: Tensor, log_weight: Tensor, means: Tensor, sharpness: Tensor
    ) -> Tensor:
        """By σ(b) - σ(a) = σ(b) σ(-a) (1 - exp(a - b)), which has no cancellation."""
        start, end, size = self.bins[:3, index.clamp(0, self.bins.shape[1] - 1)[:, None]]
        slope = LOGISTIC * sharpness
        inside = F.logsigmoid((end - means) * slope) + F.logsigmoid((means - start) * slope)
        return (log_weight + inside + (-(-size * slope).expm1()).log()).logsumexp(1)

    def draw(
        self, output: Tensor, channel: Tensor | int, anchors: Tensor | None, uniform: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One step's values and states, from two uniform numbers an event.

        With one channel for all events, given as a number, whatever its kind lacks is skipped.
        """
        logits, means, widths = output[0].float().chunk(3)
        head = self.heads[channel] if isinstance(channel, int) else None
        kind, atoms = (head.kind, len(head.atoms)) if head else (None, None)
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
        ordinals = {} if kind not in (None, "ordinal") else self.ordinals
        place = mean + (2 / LOGISTIC) * width * quantile.atanh() if ordinals else mean
        if head in ordinals:
            return self._binned(place, *ordinals[head])
        if kind == "continuous":
            value = mean.addcmul_(width, quantile.erfinv_())
        else:
            period = self.period[channel]
            value = mean.addcmul_(width, (quantile * (period / 2 / width).erf_()).erfinv_())
            value -= period * (value / period).round_()
        if atoms == 0:
            return value, torch.zeros_like(pick[0])
        state = (pick[0] + 1) * (pick[0] < self.atoms[channel])
        value = torch.where(state == SMOOTH, value, state)
        for first, size in ordinals.values():
            own = self.first_bin[channel] == first
            centre, number = self._binned(place, first, size)
            value, state = centre.where(own, value), number.where(own, state)
        return value, state

    def _binned(self, place: Tensor, first: int, size: int) -> tuple[Tensor, Tensor]:
        """The centre and the number of the bin that holds each place."""
        index = torch.searchsorted(self.bins[0, first + 1 : first + size], place)
        return self.bins[3, first + index], index + 1
