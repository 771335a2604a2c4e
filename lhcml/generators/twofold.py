"""TwoFoldGPT: a transformer whose weights all particles share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.generators.channelled import Autoregressive
from lhcml.generators.density import Density
from lhcml.generators.fitted import Jets
from lhcml.generators.presets import TWO_FOLD_PRESETS, Preset, named
from lhcml.networks.twofold import TwoFoldTransformer
from lhcml.phasespace.contents import Contents
from lhcml.phasespace.cuts import CutsArgument
from lhcml.phasespace.shared import SharedSpace
from lhcml.phasespace.space import PhaseSpace
from lhcml.training import devices

MOST_BEYOND = 6  # jets more than any training event had
USUAL_STOP, LEAST_STOP = 0.8, 0.1


class TwoFoldGPT(Autoregressive):
    """One transformer across particles, and a small shared one for each particle's components.

    It learns the probability to stop after each jet, and carries the last one on. So `sample`
    takes `jets=` above those that it saw, and `log_prob` scores such events. That is an
    extrapolation: check it before you rely on it.

    Args:
        preset: "default", "large", or a `Preset`.
        cuts: as for `JetGPT`.
        resonances: as for `JetGPT`.
        device: "cuda", "mps" or "cpu"; by default the first of them that is there.
    """

    def __init__(
        self,
        preset: str | Preset = "default",
        cuts: CutsArgument | None = None,
        resonances: Sequence[Sequence[Any]] | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        super().__init__(named(preset, TWO_FOLD_PRESETS), cuts, resonances, device)

    def _describe(self) -> str:
        return f"width {self.preset.shape.width}"

    def _network(self, space: PhaseSpace) -> TwoFoldTransformer:
        return TwoFoldTransformer(
            space.channels, list(space.layout.slots.values()), self.preset.shape
        )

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
        if jets <= top or not density.layout.slots.get("jets"):
            return density
        if jets > top + MOST_BEYOND:
            raise ValueError(
                f"the model saw up to {top} jets, and extrapolates to {top + MOST_BEYOND} at most"
            )
        assert isinstance(density.space, SharedSpace)
        space, slots = density.space.with_jets(jets), list(density.layout.slots.values())
        with devices.seeded(0):
            network = TwoFoldTransformer(space.channels, slots, self.preset.shape)
        network.load_state_dict(density.network.state_dict())
        table, weights = density.contents.table(), np.array(density.contents.weights)
        fullest, go_on = density.jet_counts() == top, 1 - self.stop_probabilities[top]
        one_more = torch.tensor([[name == "jets"] for name in density.layout.slots])
        steps = range(1, jets - top + 1)
        content = torch.cat([table, *(table[:, fullest] + k * one_more for k in steps)], 1)
        weights = np.concatenate([weights, *(weights[fullest] * go_on**k for k in steps)])
        # The further jets are known no better than the last ones that were seen.
        effective = np.array(density.contents.effective)
        effective = np.concatenate([effective, *(effective[fullest] for _ in steps)])
        used = weights > 0
        variance = weights[used] ** 2 / effective[used]
        contents = Contents.of(content[:, torch.from_numpy(used)], weights[used], variance)
        return replace(
            density,
            layout=space.layout,
            contents=contents,
            network=network.to(self.device).eval(),
            space=space,
            extrapolated=sum(contents.weights) / sum(np.clip(density.contents.weights, 0, None))
            - 1,
        )

    def _covering(self, jets: Jets) -> Density:
        return self._reaching(0 if jets is None else int(np.max(jets, initial=0)))

    def log_prob(self, events: Events) -> np.ndarray:
        """The log density of each event, in the measure of `JetGPT.log_prob`.

        Events with more jets than training had get their probability from the stop
        probabilities. It comes on top of the 1 that the trained multiplicities share.
        """
        result, top = super().log_prob(events), max(self.multiplicities)
        jets = record.count(events, "jets")
        if (beyond := (jets > top) & (jets <= top + MOST_BEYOND)).any():
            density = self._reaching(int(jets[beyond].max()))
            result[beyond] = density.log_prob(events[beyond]) + np.log1p(density.extrapolated)
        return result

    @classmethod
    def _from_arguments(cls, configuration: dict[str, Any], device: str | None) -> Self:
        return cls(Preset.from_json(configuration["preset"]), device=device)
