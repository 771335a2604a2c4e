"""Generating events in which some channels have given values or lie in given ranges."""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from lhcml.events.record import Events, with_attrs
from lhcml.generators.density import Density
from lhcml.generators.fitted import MET_CONDITIONS, Fitted, Given, Jets, Source
from lhcml.messages import listed
from lhcml.networks.base import Fixed
from lhcml.phasespace.channels import SMOOTH, Encoded
from lhcml.phasespace.counts import CountModel
from lhcml.phasespace.objects import STAND_INS, Objects
from lhcml.phasespace.tape import Decoder, Draw, Rows

FEWEST_KEPT, MOST_PILOT = 10, 100_000  # of so many proposals, or the conditions are refused
FARTHEST = 7.0  # standard deviations from the training events' values


def source_of(state: Fitted, jets: Jets, given: Given | None) -> Source:
    """Draws events with these numbers of jets and under these conditions."""
    if not given:
        return state.source(jets)
    if not isinstance(state, Density):
        raise ValueError("the paper's VAEs have no channels to give: use the default preset")
    return RejectionSampler(state, state.with_jets(jets), given).draw


class RejectionSampler:
    """Draws from p(event | conditions).

    Given values are put in at their steps. A proposal is then kept in proportion to their density
    there, which is the same for all where they come first and there is one content. Ranges, and
    the values of bits, counts and categories, hold by rejection.
    """

    def __init__(self, density: Density, counts: CountModel, given: Given) -> None:
        self.density, self.space, self.given = density, density.space, dict(given)
        index = {channel.name: i for i, channel in enumerate(self.space.channels)}
        if unknown := [name for name in given if name not in index]:
            raise ValueError(
                f"unknown channel {unknown[0]!r} in given=; the channels are {listed(index, 60)}"
            )
        self.ranges = {index[name]: _range(name, condition) for name, condition in given.items()}
        smooth = [x.head.kind in ("continuous", "periodic") for x in self.space.channels]
        self.values = {
            i: low for i, (low, high) in self.ranges.items() if low == high and smooth[i]
        }
        self.counts, slots = counts, self.space.layout.slots
        for channel in (self.space.channels[i] for i in self.ranges):
            present = np.arange(slots[channel.collection] + 1) > channel.rank
            self.counts = self.counts.reweighted(counts={channel.collection: present})
        self.present = float(self.counts.by_jets.sum() / counts.by_jets.sum())
        if not self.present:
            raise ValueError(f"none of the events asked for has all of {', '.join(given)}")
        possible = {name: np.flatnonzero(self.counts.marginal(name)) for name in slots}
        if any(len(counts) > 1 for counts in possible.values()):
            self.counts = density.acceptance.undone(self.counts)
        generator = density.new_generator(0)
        content = self.counts.draw(1, generator)
        one, other = (self._walk(content, _constant(z), generator)[0].fixed for z in (0.3, -0.4))
        free = [i for i in self.values if torch.equal(one[i][0], other[i][0])]
        used = [i for i, x in enumerate(self.space.channels) if x.rank < possible[x.collection][-1]]
        self.network = density.network.conditioned(list(self.values), free, used)
        self.weighted, self.cap = bool(self.values), 0.0
        self._pilot(generator)

    def _pilot(self, generator: torch.Generator) -> None:
        """Find the largest weight, and refuse conditions that hardly any event meets."""
        log_weight = torch.zeros(0, device=generator.device)
        for tried in range(2048, MOST_PILOT, 8192):
            log_weight = torch.cat(
                [log_weight, self._propose(8192 if tried > 2048 else 2048, generator)[1]]
            )
            self.cap = float(log_weight.max()) if len(log_weight) else 0.0
            if (kept := float((log_weight - self.cap).exp().sum())) >= FEWEST_KEPT:
                self.weighted = self.cap - float(log_weight.min()) > 1e-3
                self.efficiency = kept / tried
                return
            if len(self.values) == len(self.ranges) and not len(log_weight):
                break
        raise ValueError(
            f"given={self.given} lies outside the support: hardly any event of the model meets it. "
            f"The cuts are: {self.space.cuts}"
        )

    def _walk(
        self, content: Tensor, draw: Draw, generator: torch.Generator
    ) -> tuple[Decoder, Objects]:
        tape = self.space.decoder(content, draw, self.values)
        return tape, self.space.walk(tape, generator)

    @torch.inference_mode()
    def _propose(self, size: int, generator: torch.Generator) -> tuple[Objects, Tensor, int]:
        """The proposals that meet the conditions, their log weights, and how many pass the cuts."""
        density, device = self.density, self.density.device
        content = self.counts.draw(size, generator)
        noise = density.noise(content, generator)
        tape, objects = self._walk(content, _constant(0.0), generator)
        # A given value's place in its range may depend on drawn channels. The same noise draws
        # those again, so each pass settles at least one more value.
        for _ in range(len(self.values) + 1):
            used = tape.fixed
            fixed: Fixed = {i: (z.float().to(device), s.to(device)) for i, (z, s) in used.items()}
            draw = self.network.sampler(content.T.to(device), noise, fixed)
            tape, objects = self._walk(content, draw, generator)
            if all(torch.equal(tape.fixed[i][0], z) for i, (z, _) in used.items()):
                break
        keep = self.space.cuts.passes(objects, self.space.layout) & tape.log_jacobian.isfinite()
        for z, state in tape.fixed.values():
            keep &= (z.abs() < FARTHEST) | (state != SMOOTH)
        log_weight = tape.log_jacobian[keep].float()
        objects = objects[keep]
        if self.weighted and len(objects):
            encoded = Encoded(*(x.to(device) for x in _compact(self.space.encode(objects)[0])))
            log_weight += self.network.log_probs(encoded)[list(self.values)].sum(0).to(keep.device)
        objects.sort(self.space.layout)
        x, keep = self.space.coordinates(objects)[0], log_weight.isfinite()
        for i, (low, high) in self.ranges.items():
            value = x[self.space.channels[i].quantity, self.space.channels[i].label]
            slack = 1e-6 * max(abs(low), 1) if i in self.values else 0
            keep &= (value >= low - slack) & (value <= high + slack) & (value > STAND_INS["nan"])
        return objects[keep], log_weight[keep], len(keep)

    def draw(self, size: int, generator: torch.Generator) -> Events:
        """Exactly `size` events. The proposals measure the ranges' share; a value has none."""

        def kept(rows: slice, generator: torch.Generator) -> tuple[Objects, int]:
            objects, log_weight, inside = self._propose(rows.stop - rows.start, generator)
            chance = torch.rand(len(objects), generator=generator, device=generator.device)
            if self.weighted:
                objects = objects[chance.log() <= log_weight - self.cap]
            return objects, inside

        parts: list[tuple[Objects, int]] = []
        while (found := sum(len(x) for x, _ in parts)) < max(size, 1):
            tries = math.ceil((max(size, 1) - found) / self.efficiency) + 64
            parts += self.density.passes(tries, kept, generator)
        share = 0.0 if self.values else self.present * found / sum(inside for _, inside in parts)
        events = Objects.joined([x for x, _ in parts])[:size].to_events(self.space.layout)
        return with_attrs(events, **{MET_CONDITIONS: share})


def _compact(encoded: Encoded) -> Sequence[Tensor]:
    return [x.float() if x.is_floating_point() else x for x in encoded]


def _constant(z: float) -> Draw:
    """A stand-in for a network, to see where given values fall in their ranges."""

    def draw(i: int, rows: Rows, context: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        value = context.new_full(context.shape[1:], z)
        return value, torch.full_like(value, SMOOTH, dtype=torch.int64)

    return draw


def _range(name: str, condition: object) -> tuple[float, float]:
    ends = list(condition) if isinstance(condition, tuple | list) else [condition] * 2
    if len(ends) == 2 and condition is not None:
        low, high = (
            far if x is None else x for x, far in zip(ends, (-math.inf, math.inf), strict=True)
        )
        if isinstance(low, Real) and isinstance(high, Real) and float(low) <= float(high):
            return float(low), float(high)
    raise ValueError(
        f"the condition on {name} must be a number or a rising range (low, high), in which either "
        f"may be None; not {condition!r}"
    )
