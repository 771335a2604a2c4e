"""What all generators share: fitting, sampling and saving."""

import copy
import math
import os
import warnings
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import torch
from torch import nn

from lhcml import __version__
from lhcml.events import record
from lhcml.events.books import PLACE, Books
from lhcml.events.identity import digest
from lhcml.events.joining import end_to_end
from lhcml.events.population import Population
from lhcml.events.record import Events
from lhcml.events.schema import Schema
from lhcml.formats import model_file
from lhcml.formats.atomic import PathLike
from lhcml.generators import preparation
from lhcml.generators.conditions import source_of
from lhcml.generators.configuration import Configuration
from lhcml.generators.density import Density
from lhcml.generators.fitted import MET_CONDITIONS, Fitted, Given, Jets, Source
from lhcml.messages import listed
from lhcml.networks.base import NetworkConfig
from lhcml.networks.bayesian import GaussianWeights
from lhcml.phasespace.counts import CountModel
from lhcml.phasespace.cuts import Cuts
from lhcml.phasespace.objects import content_of
from lhcml.phasespace.space import Space
from lhcml.training import devices, ranks
from lhcml.training.batches import Data
from lhcml.training.loop import Callback, History, Training
from lhcml.training.schedule import Budget

CHUNK_EVENTS, CHUNK_VALUES = 2**18, 2**26
BYTES_PER_VALUE = 16  # a float64, held twice while chunks are joined
NARROWEST_WITH_NEGATIVE_WEIGHTS = 0.05
Objective: TypeAlias = Callable[[nn.Module, Data], tuple[nn.Module, Data]]  # another loss


class Generator(ABC):
    """Learns a weighted sample of events, and generates more from noise.

    It finds the fields, cuts and channels in its first training events, and keeps to them.
    """

    state_type: ClassVar[type[Fitted]] = Density

    def __init__(self, configuration: Configuration, device: str | torch.device | None) -> None:
        self.configuration, self.preset = configuration, configuration.preset
        self.device = devices.choose(device)
        self.history = History()
        self.snapshots: dict[float, Any] = {}
        self.outcome: str | None = None  # of the last fit
        self._space: Space | None = None
        self._state: Any = None

    @abstractmethod
    def _network(self, space: Any, config: NetworkConfig) -> nn.Module:
        """An untrained network for this space."""

    def _request(self, jets: Jets, given: Given | None) -> tuple[Fitted, Source]:
        """The state behind one request, and what draws its events. Options go here."""
        return self._fitted, source_of(self._fitted, jets, given)

    def _finish(self, data: Data) -> None:  # noqa: B027
        """Whatever follows each training."""

    @property
    def _fitted(self) -> Any:
        if self._state is None:
            raise RuntimeError("the model is not trained: call fit(events) first")
        return self._state

    @property
    def total_weight(self) -> float:
        """The summed weight of the training events."""
        return math.fsum(self._fitted.counts.weights.ravel())

    @property
    def population(self) -> Population:
        """The training sample's whole yield and efficiency, which its events take along."""
        return self._fitted.population

    @property
    def multiplicities(self) -> dict[int, float]:
        """How often `sample` gives each number of jets."""
        return self._fitted.multiplicities()

    @property
    def schema(self) -> Schema:
        """The collections and fields that are generated, with their types."""
        return self._fitted.space.layout.schema

    @property
    def left_out(self) -> list[str]:
        """The training events' fields that are not generated, such as identifiers."""
        return self._fitted.left_out

    @property
    def channels(self) -> list[str]:
        """The channels' names, in the order in which they are generated."""
        channels = self._fitted.space.channels
        return [channels[i].name for i in self._fitted.network.sequence()] if channels else []

    @property
    def cuts(self) -> Cuts:
        """The cuts that every generated event passes."""
        return self._fitted.space.cuts

    def settings(self) -> dict[str, Any]:
        """All that a training's result depends on but its events, budget and seed."""
        own = {"kind": type(self).__name__, "device": self.device.type}
        return own | self.configuration.to_json()

    def use_space(self, space: Space) -> None:
        """Take these cuts and channels in the first fit, as models that are to compare may."""
        self._space = space

    def __repr__(self) -> str:
        own = self.configuration
        parts = [f"{self.preset.coordinates} coordinates", "Bayesian" * own.bayesian]
        parts += [f"{k} = {x:g}" for k, x in (("β", own.beta), ("α", own.alpha)) if x is not None]
        if self._state is None:
            parts.append("not trained")
        else:
            jets = list(self.multiplicities)
            size = sum(p.numel() for p in self._state.network.parameters())
            parts += [
                f"{len(self.channels)} channels" * bool(self.channels),
                f"{size:,} parameters",
            ]
            parts += [
                f"jets {jets[0]} to {jets[-1]}" if len(jets) > 8 else f"jets {jets}" * any(jets)
            ]
            parts.append(f"on {self.device}")
        return f"{type(self).__name__}({', '.join(filter(None, parts))})"

    def fit(
        self,
        events: Events,
        *,
        minutes: float | None = None,
        epochs: float | None = None,
        steps: int | None = None,
        seed: int = 0,
        progress: bool | Callback = True,
        checkpoints: PathLike | None = None,
        snapshots: Sequence[float] = (),
    ) -> Self:
        """Train on weighted events, and return the model. A second call continues.

        Training ends with the budget or, unless that is in epochs or steps, when the loss on
        held-out events stops falling. The best validated weights are kept, also on an interrupt.
        Under `torchrun`, the processes share each batch.

        Args:
            events: the training events.
            minutes: a budget in time, which includes preparing the events.
            epochs: a budget in passes over the events.
            steps: a budget in updates.
            seed: sets the first weights and the order of the events.
            progress: True for a loss curve in a notebook or a bar in a terminal, False for
                silence, or a function that takes a `Progress`.
            checkpoints: a folder in which the training keeps its state every ten seconds. The
                same call on a new model resumes from there.
            snapshots: after each of these numbers of epochs, a copy of the model goes into the
                dictionary `.snapshots`.
        """
        training = self.training(events, Budget(minutes, epochs, steps), seed)
        data = training.batches.data
        notes = [f"Training on {len(data.weight):,} events, on {devices.describe(self.device)}"]
        notes += [f"Cuts: {self.cuts}"] * bool(self.cuts.bounds)
        calls = {epoch: partial(self._keep_snapshot, epoch) for epoch in snapshots}
        callback = self.display(notes, progress)
        self.outcome = training.run(seed, callback, checkpoints, calls, self.configuration)
        self._finish(data)
        return self

    def training(
        self, events: Events, budget: Budget, seed: int, objective: Objective | None = None
    ) -> Training:
        """The model's next training, ready to run. The first one makes the network."""
        events = record.usable(events, "training events")
        own, old = self.configuration, self._state
        space = old.space if old else self._space or preparation.new_space(events, own)
        usable = preparation.inside_cuts(events, space, None if old is None else own.cuts or ())
        ragged = self.device.type == "cpu"
        counts, population, data = preparation.training_data(events, usable, space, old, ragged)
        if old is None:
            config = self.preset.shape
            if record.weights(events).min() < 0:
                config = replace(config, narrowest=NARROWEST_WITH_NEGATIVE_WEIGHTS)
            state = self._new_state(space, config, counts, population, seed)
            state.left_out = space.layout.left_out(events)
            state.float32 = list(events.attrs.get(record.FLOAT32, ()))
        else:
            state = replace(old, counts=counts, population=population)
        if (missing := space.layout.left_out(events, own.fields)) and ranks.own() == 0:
            warnings.warn(f"Not modelled: {listed(missing, 20)}", stacklevel=3)
        if state.posterior is not None:
            state.posterior.events = counts.effective.sum()
        module, data = objective(state.module, data) if objective else (state.module, data)
        training = Training(module, data, self.preset.recipe, budget, self.history)
        self._state = state
        return training

    def _new_state(
        self,
        space: Space,
        config: NetworkConfig,
        counts: CountModel,
        population: Population,
        seed: int,
    ) -> Fitted:
        with devices.seeded(seed):
            network = self._network(space, config).to(self.device)
        posterior = GaussianWeights(network) if self.configuration.bayesian else None
        return self.state_type(space, network, counts, population, posterior)

    def trainable(self, events: Events) -> Events:
        """The events that a further fit would use. A warning counts those outside the cuts."""
        events = record.usable(events, "training events")
        space, counts = self._fitted.space, self._fitted.counts
        usable = preparation.inside_cuts(events, space) & (record.weights(events) != 0)
        return events[usable & (counts.cells(content_of(events, space.layout)) >= 0)]

    def anomaly_score(self, events: Events) -> np.ndarray:
        """The larger, the less like the training events; ∞ outside the support.

        It is -`log_prob`, the default VAEs' -ELBO in the same measure, or the paper's VAEs' loss.
        """
        events = record.usable(events)
        with devices.own_noise(self.device):
            devices.seed_noise(self.device, 0)
            return -self._fitted.log_prob(events)

    @staticmethod
    def display(notes: Sequence[str], progress: bool | Callback) -> Callback | None:
        """The callback for `progress`. Where that is True, the notes are printed first."""
        if progress is True and ranks.own() == 0:
            from lhcml.display.progress import training_display

            return training_display(notes)
        return progress if callable(progress) else None

    def _keep_snapshot(self, epoch: float) -> None:
        self.snapshots[epoch] = copy.deepcopy(self, {id(self.snapshots): {}})

    def sample(
        self,
        n: int,
        *,
        seed: int | None = None,
        jets: Jets = None,
        given: Given | None = None,
        **options: Any,
    ) -> Events:
        """Exactly `n` events of weight 1, from noise alone.

        They know their share of the training sample's yield, for `normalise`, and its error.

        Args:
            n: how many.
            seed: equal seeds give equal events on one kind of device. By default a fresh one,
                which the events' `attrs["provenance"]` records.
            jets: one multiplicity or several. They, or by default all, come in the proportions
                of the training events' weights.
            given: conditions on channels: a value, as in `{"pt_j1": 300}`, or a range, as in
                `{"pt_j1": (300, None)}`. Any model with channels takes ranges, and values of
                bits, counts and categories. Other values need a permutrained transformer, or must
                fill the start of a fixed order.
            **options: those that the model's class describes.
        """
        chunks = self.stream(n, seed=seed, jets=jets, given=given, **options)
        counts, layout = self._request(jets, None)[0].with_jets(jets), self._fitted.space.layout
        values = sum(
            len(layout.rows[k]) * counts.marginal(k)[::-1].cumsum()[:-1].sum() for k in layout.slots
        )
        needed = int(n) * BYTES_PER_VALUE * values
        if hasattr(os, "sysconf") and needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf(
            "SC_PHYS_PAGES"
        ):
            raise MemoryError(
                f"{n:,} events need about {needed / 1e9:,.0f} GB; write them as they come, with "
                "lhcml.write(model.stream(n), path)"
            )
        parts = list(chunks)
        attrs = {k: x for k, x in parts[0].attrs.items() if k in ("provenance", record.FLOAT32)}
        return Books.of(parts[0]).onto(end_to_end(parts), attrs)

    def stream(
        self,
        n: int,
        *,
        seed: int | None = None,
        jets: Jets = None,
        given: Given | None = None,
        **options: Any,
    ) -> Iterator[Events]:
        """The events of `sample`, a chunk at a time, in bounded memory."""
        if not isinstance(n, Integral) or n < 0:
            raise ValueError(f"the number of events must be a whole number, 0 or more, not {n!r}")
        seed = int(np.random.default_rng().integers(2**31) if seed is None else seed)
        fitted, source = self._request(jets, given, **options)
        generator = fitted.new_generator(seed)
        weights = b"".join(x.tobytes() for x in self._tensors().values())
        provenance = {
            "generator": f"lhcml {__version__}",
            "model": repr(self),
            "checksum": f"{zlib.crc32(weights):08x}",
            "seed": seed,
            **({"given": dict(given)} if given else {}),
            **options,
        }
        name, attrs = digest(provenance, int(n), jets), {"provenance": provenance}
        attrs |= {record.FLOAT32: fitted.float32} if fitted.float32 else {}
        chunk = max(fitted.space.layout.events_in(CHUNK_VALUES, CHUNK_EVENTS), 2 * fitted.batch())

        def chunks() -> Iterator[Events]:
            books = None
            for start in range(0, max(n, 1), chunk):
                events = source(min(chunk, n - start), generator)
                met = events.attrs.get(MET_CONDITIONS, 1.0)
                books = books or fitted.run(name, int(n), jets, given, met)
                yield books.onto(events, attrs | {PLACE: (name, start)})

        return chunks()

    def _tensors(self) -> dict[str, np.ndarray]:
        return {name: x.cpu().numpy() for name, x in self._fitted.module.state_dict().items()}

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, which `lhcml.load` opens on any device.

        Only a model file is replaced.
        """
        state = self._fitted
        description = {
            "configuration": self.configuration.to_json(),
            "space": state.space.to_json(),
            "network": asdict(state.network.config),
            "counts": state.counts.to_json(),
            "population": asdict(state.population),
            "left_out": state.left_out,
            "float32": state.float32,
            "history": asdict(self.history),
        }
        if ranks.own() == 0:
            model_file.write(path, type(self).__name__, description, self._tensors())

    @classmethod
    def restore(
        cls, description: dict[str, Any], tensors: dict[str, np.ndarray], device: str | None
    ) -> Self:
        """The model that `save` wrote."""
        model = cls.__new__(cls)
        Generator.__init__(model, Configuration.from_json(description["configuration"]), device)
        space = preparation.SPACES[model.preset.coordinates].from_json(description["space"])
        config = NetworkConfig(**description["network"])
        with torch.device("meta"):  # refuse a false size before making the weights
            declared = sum(p.numel() for p in model._network(space, config).parameters())
        if declared > (stored := sum(x.size for x in tensors.values())):
            raise RuntimeError(f"it declares {declared:,} weights, and holds {stored:,}")
        counts = CountModel.from_json(list(space.layout.slots), description["counts"])
        state = model._new_state(space, config, counts, Population(**description["population"]), 0)
        state.module.eval().load_state_dict({name: torch.tensor(x) for name, x in tensors.items()})
        model._state, model.history = state, History(**description["history"])
        state.left_out, state.float32 = description["left_out"], description["float32"]
        return model
