"""TwoFoldGPT: a transformer whose weights all particles share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.generators.base import Generator
from lhcml.generators.conditions import source_of
from lhcml.generators.configuration import Configuration
from lhcml.generators.density import Density
from lhcml.generators.fitted import Given, Jets, Source
from lhcml.generators.presets import TWO_FOLD_PRESETS, Preset, named
from lhcml.networks.base import NetworkConfig
from lhcml.networks.heads import AttentionHeads
from lhcml.networks.particles import ParticleTransformer
from lhcml.phasespace.cuts import CutsArgument
from lhcml.phasespace.space import PhaseSpace, Resonances
from lhcml.training import devices

MOST_BEYOND = 6  # jets more than any training event had
USUAL_STOP, LEAST_STOP = 0.8, 0.1


class TwoFoldGPT(Generator):
    """One transformer across particles, and a small shared one for each particle's components.

    It learns the probability to stop after each jet, and carries the last one on. So `sample`
    takes `jets=` above those that it saw, and `log_prob` scores such events. That is an
    extrapolation: check it before you rely on it.

    Args:
        preset: "default", "large", or a `Preset`.
        cuts: as for `JetGPT`.
        resonances: as for `JetGPT`.
        device: "cuda", "mps" or "cpu"; by default the first of them that is there.
        fields: as for `JetGPT`.
    """

    def __init__(
        self,
        preset: str | Preset = "default",
        cuts: CutsArgument | None = None,
        resonances: Resonances = None,
        device: str | torch.device | None = None,
        fields: Sequence[str] | None = None,
    ) -> None:
        preset = named(preset, TWO_FOLD_PRESETS)
        super().__init__(Configuration(preset, fields, cuts, resonances), device)

    def _network(self, space: PhaseSpace, config: NetworkConfig) -> ParticleTransformer:
        return ParticleTransformer(space.channels, space.layout.slots, config, AttentionHeads)

    @property
    def stop_probabilities(self) -> dict[int, float]:
        """The probability that an event with at least so many jets has no more.

        The training's highest multiplicity, which always stopped, takes that of the ratio to the
        one before; so do all beyond.
        """
        shares = self.multiplicities
        top = max(shares)
        last = (
            max(1 - shares[top] / shares[top - 1], LEAST_STOP) if top - 1 in shares else USUAL_STOP
        )
        beyond = shares[top] * (1 - last) / last
        return {
            n: share / (beyond + sum(x for k, x in shares.items() if k >= n))
            for n, share in shares.items()
        }

    def _reaching(self, jets: int) -> Density:
        """The density, with the multiplicities up to `jets` that training lacked above its own."""
        density, top = self._fitted, max(self.multiplicities)
        if jets <= top or not density.space.layout.has("jets"):
            return density
        if jets > top + MOST_BEYOND:
            raise ValueError(
                f"the model saw up to {top} jets, and extrapolates to {top + MOST_BEYOND} at most"
            )
        space, counts = _with_jets(density.space, jets), density.counts
        with devices.seeded(0):  # its embeddings are those of the trained slots
            network = self._network(
                replace(space, layout=density.space.layout), density.network.config
            )
        network.load_state_dict(density.network.state_dict())
        # The further jets are known no better than the last ones that were seen.
        factors = (1 - self.stop_probabilities[top]) ** np.arange(1, jets - top + 1)
        weights, variances = (
            np.pad(
                np.hstack([x[:, : top + 1], x[:, top, None] * factors**power]),
                [(0, 0), (0, space.layout.slots["jets"] - jets)],
            )
            for x, power in ((counts.weights.clip(0), 1), (counts.variances, 2))
        )
        return replace(
            density,
            space=space,
            network=network.to(self.device).eval(),
            counts=replace(counts, weights=weights, variances=variances),
            extrapolated=weights.sum() / counts.by_jets.sum() - 1,
        )

    def _request(self, jets: Jets, given: Given | None) -> tuple[Density, Source]:
        density = self._reaching(0 if jets is None else int(np.max(jets, initial=0)))
        return density, source_of(density, jets, given)

    def log_prob(self, events: Events) -> np.ndarray:
        """The log density of each event, in the measure of `JetGPT.log_prob`.

        Events with more jets than training had get their probability from the stop
        probabilities. It comes on top of the 1 that the trained multiplicities share.
        """
        events = record.usable(events)
        result, top = self._fitted.log_prob(events), max(self.multiplicities)
        jets = record.count(events, "jets")
        if (beyond := (jets > top) & (jets <= top + MOST_BEYOND)).any():
            density = self._reaching(int(jets[beyond].max()))
            result[beyond] = density.log_prob(events[beyond]) + np.log1p(density.extrapolated)
        return result

    def anomaly_score(self, events: Events) -> np.ndarray:
        """-`log_prob`: the larger, the less like the training events; ∞ outside the support."""
        return -self.log_prob(events)


def _with_jets(space: PhaseSpace, jets: int) -> PhaseSpace:
    """The space with room for so many jets. Further ones take the last one's channels."""
    known, label = space.layout.slots["jets"], space.layout.collections["jets"].label
    last = [x for x in space.channels if x.label == label(known - 1)]
    more = [
        replace(x, name=f"{x.quantity}_{label(rank)}", label=label(rank), rank=rank)
        for rank in range(known, jets)
        for x in last
    ]
    place = space.channels.index(last[-1]) + 1
    layout = replace(space.layout, slots=space.layout.slots | {"jets": max(jets, known)})
    return replace(
        space, layout=layout, channels=[*space.channels[:place], *more, *space.channels[place:]]
    )
