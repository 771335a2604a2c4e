"""What the variational autoencoders share: their codes, and the sources to draw those from."""

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import awkward as ak
import numpy as np
import torch
from torch import Tensor

from lhcml.events import record
from lhcml.events.cutflow import CutFlow
from lhcml.events.joining import end_to_end
from lhcml.events.record import Events
from lhcml.generators.base import Generator
from lhcml.generators.conditions import source_of
from lhcml.generators.fitted import Fitted, Given, Jets, Source
from lhcml.networks.autoencoder import ChannelAutoencoder
from lhcml.networks.base import NetworkConfig
from lhcml.networks.latent import MIXTURE_COMPONENTS
from lhcml.training import devices
from lhcml.training.batches import Data

if TYPE_CHECKING:
    from ipywidgets import Widget

MIXTURE_CODES, CODES_PER_COMPONENT = 3000, 200


class VAE(Generator):
    """A variational autoencoder as an event generator.

    `sample` takes `source=`: "learned", the default preset's density of codes; "gaussian", the
    unit Gaussian, which the paper's preset takes; or "mixture", a Bayesian Gaussian mixture that
    was fitted to the training events' codes.
    """

    sources: ClassVar[tuple[str, ...]] = ("learned", "gaussian", "mixture")

    @property
    def beta(self) -> float | None:
        """The weight of a β-VAE's KL term."""
        return self.configuration.beta

    @property
    def alpha(self) -> float | None:
        """The width of an α-VAE's noise."""
        return self.configuration.alpha

    def _network(self, space: Any, config: NetworkConfig) -> torch.nn.Module:
        return ChannelAutoencoder(space.channels, space.layout.slots, config, self.beta, self.alpha)

    @torch.no_grad()
    def _finish(self, data: Data) -> None:
        """Fit the Bayesian Gaussian mixture to noisy codes of training events."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import BayesianGaussianMixture

        random = np.random.default_rng(0)
        size = data.weight.abs().numpy()
        rows = random.choice(len(size), min(MIXTURE_CODES, len(size)), p=size / size.sum())
        mean, width = self._posterior(data.columns(torch.from_numpy(rows)))
        codes = random.normal(mean.cpu().double().numpy(), width.cpu().double().numpy())
        number = int(np.clip(len(rows) // CODES_PER_COMPONENT, 1, MIXTURE_COMPONENTS))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            mixture = BayesianGaussianMixture(
                n_components=number, max_iter=30, reg_covar=1e-5, random_state=0
            ).fit(codes)
        latent = self._fitted.network.latent
        latent.shares.zero_()[:number] = torch.from_numpy(mixture.weights_)
        latent.means[:number] = torch.from_numpy(mixture.means_)
        latent.factors[:number] = torch.from_numpy(np.linalg.cholesky(mixture.covariances_))

    def _request(
        self, jets: Jets, given: Given | None, source: str | None = None
    ) -> tuple[Fitted, Source]:
        state = self._fitted
        state = state if source is None else replace(state, network=self._drawing_from(source))
        return state, source_of(state, jets, given)

    def _drawing_from(self, source: str) -> Any:
        if source not in self.sources:
            raise ValueError(
                f"this preset's sources are {', '.join(self.sources)}, not {source!r}; "
                "resimulate(events) starts from true events"
            )
        network = copy.deepcopy(self._fitted.network)
        network.latent.source = source
        return network

    @torch.no_grad()
    def _posterior(self, columns: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return self._fitted.network.posterior(*(column.to(self.device) for column in columns))

    def _chunks(self, events: Events) -> Iterator[tuple[Events, Sequence[Tensor]]]:
        for start in range(0, len(events), size := 2 * self._fitted.batch()):
            part = events[start : start + size]
            yield part, self._fitted.space.columns(part)

    def _supported(self, events: Events) -> np.ndarray:
        events = record.usable(events)
        return self._fitted.supported(events)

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
                    x.cpu()
                    for x in self._posterior(fitted.space.columns(some[self._supported(some)]))
                )
                true[name] = (mean + width * torch.randn_like(mean)).numpy()
            uniform = torch.rand(self.preset.shape.latent + 1, points).to(self.device)
        content = fitted.counts.draw(points, fitted.new_generator(0))
        for source in self.sources:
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
            smeared = fitted.decoded(columns, self._posterior(columns), generator)
            parts.append(ak.with_field(smeared, record.weights(part), "weight"))
        provenance = {"model": repr(self), "seed": seed, "resimulated": True}
        flow = CutFlow(events)
        flow.note("inside the model's cuts and object counts", inside)
        return record.with_attrs(flow.attached(end_to_end(parts)), provenance=provenance)
