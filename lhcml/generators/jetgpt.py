"""JetGPT: an autoregressive transformer as an event generator."""

import math
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch

from lhcml import __version__
from lhcml.events import record
from lhcml.events.joining import concatenate
from lhcml.events.record import Events
from lhcml.formats import model_file
from lhcml.generators import preparation
from lhcml.generators.density import Density
from lhcml.generators.presets import PRESETS, Preset
from lhcml.networks.base import Autoregressive
from lhcml.networks.particles import ParticleTransformer
from lhcml.networks.sequence import ChannelTransformer
from lhcml.phasespace import orders
from lhcml.phasespace.contents import Contents
from lhcml.phasespace.cuts import Cuts, CutsArgument
from lhcml.phasespace.space import PhaseSpace
from lhcml.training import devices
from lhcml.training.loop import Callback, History, train
from lhcml.training.schedule import Budget

CHUNK_EVENTS = 2**17
NARROWEST_WITH_NEGATIVE_WEIGHTS = 0.05
BYTES_PER_OBJECT = 80  # five float64 fields, held twice while chunks are joined


class JetGPT:
    """An autoregressive transformer that learns a weighted sample of events and generates more.

    Args:
        preset: "default", "large" (for a GPU and large samples), "thesis", or a `Preset`.
        order: "fix0", "fix1", "fix4" or a list of channel names. The thesis preset takes fix0
            unless told otherwise. With the other presets, an order replaces the fast network by
            one with a token for each channel.
        cuts: overrides the cuts found in the training events, as in
            `{"pt_j": 30, "eta_l": 2.5, "m_ll": (80, 100), "dr_j_j": None}`.
        resonances: pairs that get their own mass and decay angles, as in `[("l1", "l2")]`.
            By default, muons or electrons that only come in twos.
        device: "cuda", "mps" or "cpu"; by default the first of them that is there.
    """

    def __init__(
        self,
        preset: str | Preset = "default",
        order: str | Sequence[str] | None = None,
        cuts: CutsArgument | None = None,
        resonances: Sequence[Sequence[str]] | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        if not isinstance(preset, Preset) and preset not in PRESETS:
            raise ValueError(f"unknown preset {preset!r}; the presets are {', '.join(PRESETS)}")
        self.preset = preset if isinstance(preset, Preset) else PRESETS[preset]
        if self.preset.coordinates == "thesis":
            order = "fix0" if order is None else order
            if resonances:
                raise ValueError("the thesis preset has no coordinates for resonances")
        if order is not None:
            orders.require_known(order)
        self.order = order if order is None or isinstance(order, str) else list(order)
        self.device = devices.choose(device)
        self.history = History()
        self._given_cuts, self._resonances = cuts, resonances
        self._state: Density | None = None

    @property
    def _fitted(self) -> Density:
        if self._state is None:
            raise RuntimeError("the model is not trained: call fit(events) first")
        return self._state

    @property
    def channels(self) -> list[str]:
        """The channels' names, in the order in which they are generated."""
        names = [channel.name for channel in self._fitted.space.channels]
        return names if self.order is None else orders.resolve(self.order, names)

    @property
    def cuts(self) -> Cuts:
        """The cuts that every generated event passes."""
        return self._fitted.space.cuts

    @property
    def total_weight(self) -> float:
        """The summed weight of the training events."""
        return math.fsum(self._fitted.contents.weights)

    @property
    def multiplicities(self) -> dict[int, float]:
        """How often `sample` gives each number of jets."""
        return self._fitted.multiplicities()

    def __repr__(self) -> str:
        if self._state is None:
            return f"JetGPT({self.preset.coordinates} coordinates, not trained)"
        size = sum(p.numel() for p in self._state.network.parameters())
        return (
            f"JetGPT({self.preset.coordinates} coordinates, {len(self.channels)} channels, "
            f"{size:,} parameters, jets {list(self.multiplicities)}, on {self.device})"
        )

    def fit(
        self,
        events: Events,
        *,
        minutes: float | None = None,
        epochs: float | None = None,
        steps: int | None = None,
        seed: int = 0,
        progress: bool | Callback = True,
    ) -> Self:
        """Train on weighted events, and return the model. A second call continues.

        Training ends with the budget or, unless that is in epochs or steps, when the loss on
        held-out events stops falling. The best validated weights are kept, also on an interrupt.

        Args:
            events: the training events.
            minutes: a budget in time, which includes preparing the events.
            epochs: a budget in passes over the events.
            steps: a budget in updates.
            seed: sets the first weights and the order of the events.
            progress: True for a loss curve in a notebook or a bar in a terminal, False for
                silence, or a function that takes a `Progress`.
        """
        budget = Budget(minutes, epochs, steps)
        record.require_usable(events, "training events")
        coordinates, old = self.preset.coordinates, self._state
        space = (
            old.space
            if old
            else preparation.new_space(events, coordinates, self._given_cuts, self._resonances)
        )
        objects, signed = preparation.training_set(events, space)
        contents = Contents.of(objects.content, signed)
        weight = contents.levelled(objects.content, signed)
        if old is None:
            space.fit(objects, weight)
            if signed.min() < 0:
                shape = replace(self.preset.shape, narrowest=NARROWEST_WITH_NEGATIVE_WEIGHTS)
                self.preset = replace(self.preset, shape=shape)
            state = Density(space, contents, self._new_network(space, seed))
        else:
            if (new := old.contents.rows(contents.table()) < 0).any():
                counts = dict(
                    zip(space.layout.slots, contents.counts[int(new.byte().argmax())], strict=True)
                )
                raise ValueError(
                    f"the first fit had no events with {counts}: train a new model on all of them"
                )
            state = replace(old, contents=old.contents.updated(contents))
        encoded, log_jacobian = preparation.encode(space, objects)
        if not log_jacobian.isfinite().all():
            raise ValueError(
                f"{int((~log_jacobian.isfinite()).sum())} events have a charge, tag or mass "
                "that the first fit never saw: train a new model on all events"
            )
        del objects
        self._state = state
        if progress is True:
            from lhcml.display.progress import training_display

            notes = [
                f"Training on {len(weight):,} events, on {devices.describe(self.device)}",
                f"Cuts: {space.cuts}",
            ]
            if left_out := space.layout.left_out(events):
                notes.append(f"Not modelled: {', '.join(left_out)}")
            progress = training_display(notes)
        train(
            state.network,
            encoded,
            weight,
            self.preset.recipe,
            budget,
            seed,
            self.history,
            progress or None,
        )
        return self

    def _new_network(self, space: PhaseSpace, seed: int) -> Autoregressive:
        arguments = (space.channels, list(space.layout.slots.values()), self.preset.shape)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if self.order is None:
                return ParticleTransformer(*arguments).to(self.device)
            names = [channel.name for channel in space.channels]
            order = [names.index(name) for name in orders.resolve(self.order, names)]
            return ChannelTransformer(*arguments, order, space.linear).to(self.device)

    def sample(
        self, n: int, *, seed: int | None = None, jets: int | Sequence[int] | None = None
    ) -> Events:
        """Exactly `n` events of weight 1.

        Args:
            n: how many.
            seed: equal seeds give equal events on one kind of device. By default a fresh one,
                which the events' `attrs["provenance"]` records.
            jets: one multiplicity or several. They, or by default all, come in the proportions
                of the training events' weights.
        """
        chunks = self.stream(n, seed=seed, jets=jets)
        shares = self._fitted.shares(jets)
        objects = float(self._fitted.contents.table().sum(0).double() @ shares / shares.sum())
        needed = int(n) * BYTES_PER_OBJECT * objects
        if hasattr(os, "sysconf") and needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf(
            "SC_PHYS_PAGES"
        ):
            raise MemoryError(
                f"{n:,} events need about {needed / 1e9:,.0f} GB; write them as they come, with "
                "lhcml.write(model.stream(n), path)"
            )
        return concatenate(list(chunks))

    def stream(
        self, n: int, *, seed: int | None = None, jets: int | Sequence[int] | None = None
    ) -> Iterator[Events]:
        """The events of `sample`, a chunk at a time, in bounded memory."""
        if not isinstance(n, Integral) or n < 0:
            raise ValueError(f"the number of events must be a whole number, 0 or more, not {n!r}")
        seed = int(np.random.default_rng().integers(2**31) if seed is None else seed)
        density = self._fitted
        shares, generator = density.shares(jets), density.new_generator(seed)
        trained_on = np.bincount(density.jet_counts(), density.contents.effective)
        attrs = {
            "provenance": {
                "generator": f"lhcml {__version__}",
                "model": repr(self),
                "checksum": self._checksum(),
                "seed": seed,
            },
            "effective_training_events": trained_on.tolist(),
        }
        chunk = max(CHUNK_EVENTS, 2 * density.batch())
        return (
            density.draw(min(chunk, n - start), shares, generator).to_events(
                density.space.layout, attrs
            )
            for start in range(0, max(n, 1), chunk)
        )

    def _tensors(self) -> dict[str, np.ndarray]:
        return {name: x.cpu().numpy() for name, x in self._fitted.network.state_dict().items()}

    def _checksum(self) -> str:
        """Tells this model's weights from any other's."""
        return f"{zlib.crc32(b''.join(x.tobytes() for x in self._tensors().values())):08x}"

    def log_prob(self, events: Events) -> np.ndarray:
        """The log density of each event, -∞ outside the support.

        The measure is ∏ dpT dη dφ over all objects, times dm for jets, in GeV. Object counts,
        charges, tags and values that repeat exactly enter with their probabilities.
        """
        record.require_usable(events)
        return self._fitted.log_prob(events)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which `lhcml.load` opens on any device."""
        configuration = {
            "preset": asdict(self.preset),
            "order": self.order,
            "space": self._fitted.space.to_json(),
            "contents": asdict(self._fitted.contents),
            "history": asdict(self.history),
        }
        model_file.write(path, "JetGPT", configuration, self._tensors())

    @classmethod
    def restore(
        cls, configuration: dict[str, Any], tensors: dict[str, np.ndarray], device: str | None
    ) -> Self:
        """The model that `save` wrote."""
        model = cls(
            Preset.from_json(configuration["preset"]), configuration["order"], device=device
        )
        space = preparation.SPACES[model.preset.coordinates].from_json(configuration["space"])
        network = model._new_network(space, seed=0)
        network.load_state_dict({name: torch.tensor(x) for name, x in tensors.items()})
        model._state = Density(space, Contents(**configuration["contents"]), network.eval())
        model.history = History(**configuration["history"])
        return model
