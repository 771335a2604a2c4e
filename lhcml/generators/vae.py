"""β-VAE and α-VAE: variational autoencoders as event generators."""

import copy
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import awkward as ak
import numpy as np
import torch
from torch import Tensor

from lhcml.events import record
from lhcml.events.cutflow import CutFlow
from lhcml.events.joining import end_to_end
from lhcml.events.population import Population
from lhcml.events.record import Events
from lhcml.generators import preparation
from lhcml.generators.channelled import ChannelGenerator, require_stored, stored_sample
from lhcml.generators.fitted import Given, Jets, Source
from lhcml.generators.presets import VAE_PRESETS, Preset, named
from lhcml.generators.slots import Slots
from lhcml.networks.autoencoder import CODE, ChannelAutoencoder
from lhcml.networks.latent import MIXTURE_COMPONENTS, SOURCES
from lhcml.networks.slot_autoencoder import SLOTS, SlotAutoencoder
from lhcml.phasespace.contents import Contents
from lhcml.phasespace.cuts import CutsArgument
from lhcml.phasespace.objects import Layout
from lhcml.phasespace.space import PhaseSpace
from lhcml.training import devices
from lhcml.training.batches import Data
from lhcml.training.loop import Training

if TYPE_CHECKING:
    from ipywidgets import Widget

MIXTURE_CODES, CODES_PER_COMPONENT, CHUNK = 3000, 200, 32_768


class VAE(ChannelGenerator):
    """What both kinds share.

    `sample` takes `source=`: "learned", the default preset's density of codes; "gaussian", the
    unit Gaussian, which the paper's preset takes; or "mixture", a Bayesian Gaussian mixture that
    was fitted to the training events' codes.
    """

    beta: float | None = None
    alpha: float | None = None

    def __init__(
        self, preset: str | Preset, cuts: CutsArgument | None, device: str | torch.device | None
    ) -> None:
        super().__init__(named(preset, VAE_PRESETS), cuts, None, device)
        self._slotted = self.preset.coordinates == "slots"
        if self._slotted and cuts:
            raise ValueError("the paper's preset knows no cuts")

    def _describe(self) -> str:
        noise = f"β = {self.beta:g}" if self.alpha is None else f"α = {self.alpha:g}"
        return noise + ", the paper's slots" * self._slotted

    def _network(self, space: PhaseSpace) -> ChannelAutoencoder:
        slots = list(space.layout.slots.values())
        return ChannelAutoencoder(space.channels, slots, self.preset.shape, self.beta, self.alpha)

    def _slots(
        self,
        layout: Layout,
        scales: Sequence[Any],
        seed: int,
        contents: Contents,
        population: Population,
    ) -> Any:
        with devices.seeded(seed):
            network = SlotAutoencoder(self.preset.shape, self.beta, self.alpha)
        return Slots(layout, contents, network.to(self.device), *scales, population=population)

    def _prepare(self, events: Events, seed: int) -> tuple[Any, Data]:
        if not self._slotted:
            return super()._prepare(events, seed)
        layout = self._state.layout if self._state else preparation.layout_of(events)
        objects = sum(record.count(events, name) for name in record.COLLECTIONS)
        if crowded := int(np.sum(objects > SLOTS)):
            warnings.warn(
                f"{crowded} of {len(events)} events have more than {SLOTS} objects; the paper's "
                f"preset keeps their {SLOTS} hardest",
                stacklevel=3,
            )
        return preparation.training_data(
            events,
            True,
            layout,
            self._state,
            lambda *sample: self._slots(layout, Slots.scales(events, layout), seed, *sample),
        )

    def _notes(self) -> list[str]:
        return [] if self._slotted else super()._notes()

    @property
    def _autoencoder(self) -> Any:
        return self._fitted.network

    @torch.no_grad()
    def _finish(self, training: Training) -> None:
        """Fit the Bayesian Gaussian mixture to noisy codes of training events."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import BayesianGaussianMixture

        data, random = training.batches.data, np.random.default_rng(0)
        size = data.weight.abs().numpy()
        rows = random.choice(len(size), min(MIXTURE_CODES, len(size)), p=size / size.sum())
        mean, width = self._posterior(data.columns(torch.from_numpy(rows)))
        codes = random.normal(mean.cpu().double().numpy(), width.cpu().double().numpy())
        number = int(np.clip(len(rows) // CODES_PER_COMPONENT, 1, MIXTURE_COMPONENTS))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            mixture = BayesianGaussianMixture(
                n_components=number, max_iter=30, reg_covar=1e-5, random_state=0
            ).fit(codes)
        latent = self._autoencoder.latent
        latent.shares.zero_()[:number] = torch.from_numpy(mixture.weights_)
        latent.means[:number] = torch.from_numpy(mixture.means_)
        latent.factors[:number] = torch.from_numpy(np.linalg.cholesky(mixture.covariances_))

    def _source(self, jets: Jets, given: Given | None, source: str | None = None) -> Source:
        network = self._autoencoder if source is None else self._drawing_from(source)
        return replace(self._fitted, network=network).source(jets, given)

    def _drawing_from(self, source: str) -> Any:
        if source not in (known := SOURCES[self._slotted :]):
            raise ValueError(
                f"this preset's sources are {', '.join(known)}, not {source!r}; resimulate(events) "
                "starts from true events"
            )
        network = copy.deepcopy(self._autoencoder)
        network.latent.source = source
        return network

    @torch.no_grad()
    def _posterior(self, columns: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return self._autoencoder.posterior(*(column.to(self.device) for column in columns))

    def _chunks(self, events: Events) -> Iterator[tuple[Events, Sequence[Tensor]]]:
        for start in range(0, len(events), CHUNK):
            part = events[start : start + CHUNK]
            yield part, self._fitted.columns(part)

    def _supported(self, events: Events) -> np.ndarray:
        record.require_usable(events)
        return np.full(len(events), True) if self._slotted else self._fitted.supported(events)

    def encode(self, events: Events) -> np.ndarray:
        """The mean of each event's code, (events, latent size); NaN outside the support."""
        inside = self._supported(events)
        codes = np.full((len(events), self.preset.shape.latent), np.nan, np.float32)
        if inside.any():
            means = [self._posterior(columns)[0] for _, columns in self._chunks(events[inside])]
            codes[inside] = torch.cat(means).cpu().numpy()
        return codes

    @torch.no_grad()
    def explore(self, samples: Mapping[str, Events] | Events, points: int = 1500) -> "Widget":
        """A widget of the latent space: events' noisy codes, beside each source's."""
        from lhcml.display.vaes import LatentSpace

        fitted, true, drawn = self._fitted, {}, {}
        with devices.seeded(0):
            for name, events in (
                samples if isinstance(samples, Mapping) else {"Events": samples}
            ).items():
                some = events[np.random.default_rng(0).permutation(len(events))[:points]]
                mean, width = (
                    x.cpu() for x in self._posterior(fitted.columns(some[self._supported(some)]))
                )
                true[name] = (mean + width * torch.randn_like(mean)).numpy()
            uniform = torch.rand(self.preset.shape.latent + 1, points).to(self.device)
        content = fitted.contents.draw(fitted.shares(None), points, fitted.new_generator(0))
        for source in SOURCES[self._slotted :]:
            drawn[source] = (
                self._drawing_from(source).codes(uniform, content.T.to(self.device)).cpu().numpy()
            )
        return LatentSpace(true, drawn, mean.var(0).argsort(descending=True)[:2].tolist())

    def resimulate(self, events: Events, *, seed: int = 0) -> Events:
        """Encode true events, add the model's noise, and decode: smeared copies, not new events.

        They keep their weights and yield; `cutflow` counts those that the model cannot take. Plots
        label them as smeared true events.
        """
        inside, fitted = self._supported(events), self._fitted
        if not inside.any():
            raise ValueError("none of the events lies inside the model's cuts and object counts")
        if not inside.all():
            warnings.warn(
                f"{(~inside).sum()} of {len(events)} events lie outside the model's cuts or object "
                "counts, and are left out",
                stacklevel=2,
            )
        generator, parts = fitted.new_generator(seed), []
        for part, columns in self._chunks(events[inside]):
            mean, width = self._posterior(columns)
            if isinstance(fitted, Slots):
                noise = torch.randn(mean.shape, generator=generator, device=generator.device)
                smeared = fitted.events_of(mean + width * noise.to(self.device))
            else:
                content = columns[0].T.to(generator.device)
                smeared = fitted.fill(content, generator, {CODE: (mean, width)})
            parts.append(ak.with_field(smeared, record.weights(part), "weight"))
        provenance = {"model": repr(self), "seed": seed, "resimulated": True}
        flow = CutFlow(events)
        flow.note("inside the model's cuts and object counts", inside)
        return record.with_attrs(flow.attached(end_to_end(parts)), provenance=provenance)

    @torch.no_grad()
    def anomaly_score(self, events: Events) -> np.ndarray:
        """Each event's loss: the larger, the less like the training events.

        In the default preset that is -ELBO in the measure of `JetGPT.log_prob`, and ∞ outside
        the support.
        """
        record.require_usable(events)
        with devices.own_noise(self.device):
            devices.seed_noise(self.device, 0)
            if not self._slotted:
                return -self._fitted.log_prob(events)
            batches = ([x.to(self.device) for x in columns] for _, columns in self._chunks(events))
            return (
                torch.cat([self._autoencoder(*batch) for batch in batches]).cpu().double().numpy()
            )

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"noise": self.beta if self.alpha is None else self.alpha}

    @classmethod
    def _from_arguments(cls, configuration: dict[str, Any], device: str | None) -> Self:
        return cls(configuration["noise"], Preset.from_json(configuration["preset"]), device=device)  # type: ignore[arg-type]

    def _state_from(self, configuration: dict[str, Any], stored: int) -> Any:
        if not self._slotted:
            return super()._state_from(configuration, stored)
        require_stored(lambda: SlotAutoencoder(self.preset.shape, self.beta, self.alpha), stored)
        layout, scales = (
            Layout(**configuration["layout"]),
            (configuration["mean"], configuration["scale"]),
        )
        return self._slots(layout, scales, 0, *stored_sample(configuration))


class BetaVAE(VAE):
    """Minimises (1 - β) L_rec + β L_KL.

    Args:
        beta: from 0 to 1; by default 0.4, or 0.001 in the paper's preset.
        preset: "default", which generates from noise, or "paper".
        cuts: as for `JetGPT`.
        device: "cuda", "mps" or "cpu"; by default the first of them that is there.
    """

    def __init__(
        self,
        beta: float | None = None,
        preset: str | Preset = "default",
        cuts: CutsArgument | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        super().__init__(preset, cuts, device)
        self.beta = float((0.001 if self._slotted else 0.4) if beta is None else beta)
        if not 0 <= self.beta <= 1:
            raise ValueError(f"beta must lie between 0 and 1, not {beta}")


class AlphaVAE(VAE):
    """Adds Gaussian noise of the width α to the codes, and has no KL term.

    Args:
        alpha: 0 or more; by default 0.5, or 0.2 in the paper's preset.
        preset: "default", which generates from noise, or "paper".
        cuts: as for `JetGPT`.
        device: "cuda", "mps" or "cpu"; by default the first of them that is there.
    """

    def __init__(
        self,
        alpha: float | None = None,
        preset: str | Preset = "default",
        cuts: CutsArgument | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        super().__init__(preset, cuts, device)
        self.alpha = float((0.2 if self._slotted else 0.5) if alpha is None else alpha)
        if not 0 <= self.alpha < math.inf:
            raise ValueError(f"alpha, the width of the noise, must be 0 or more, not {alpha}")
