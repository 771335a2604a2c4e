"""What all generators share: fitting, sampling and saving."""

import copy
import math
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from numbers import Integral
from typing import Any, Generic, Self, TypeVar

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
from lhcml.formats import model_file
from lhcml.formats.atomic import PathLike
from lhcml.generators.fitted import MET_CONDITIONS, Fitted, Given, Jets, Source
from lhcml.training import devices, ranks
from lhcml.training.batches import Data
from lhcml.training.loop import Callback, History, Recipe, Training
from lhcml.training.schedule import Budget

CHUNK_EVENTS = 2**18
BYTES_PER_OBJECT = 80  # five float64 fields, held twice while chunks are joined
State = TypeVar("State", bound=Fitted)


class Generator(ABC, Generic[State]):
    """Learns a weighted sample of events, and generates more from noise."""

    def __init__(self, device: str | torch.device | None) -> None:
        self.device = devices.choose(device)
        self.history = History()
        self.snapshots: dict[float, Any] = {}
        self.outcome: str | None = None  # of the last fit
        self._state: State | None = None

    @property
    def _fitted(self) -> State:
        if self._state is None:
            raise RuntimeError("the model is not trained: call fit(events) first")
        return self._state

    @property
    def total_weight(self) -> float:
        """The summed weight of the training events."""
        return math.fsum(self._fitted.contents.weights)

    @property
    def population(self) -> Population:
        """The training sample's whole yield and efficiency, which its events take along."""
        return self._fitted.population

    @property
    def multiplicities(self) -> dict[int, float]:
        """How often `sample` gives each number of jets."""
        return self._fitted.multiplicities()

    def settings(self) -> dict[str, Any]:
        """All that a training's result depends on but its events, budget and seed."""
        return {"kind": type(self).__name__, "device": self.device.type, **self._arguments()}

    def __repr__(self) -> str:
        state = "not trained"
        if self._state is not None:
            size = sum(p.numel() for p in self._state.network.parameters())
            state = f"{size:,} parameters, jets {list(self.multiplicities)}, on {self.device}"
        return f"{type(self).__name__}({self._describe()}, {state})"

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
        budget = Budget(minutes, epochs, steps)
        record.require_usable(events, "training events")
        state, data = self._prepare(events, seed)
        training = Training(self._module(state), data, self._recipe(), budget, self.history)
        self._state = state
        notes = [f"Training on {len(data.weight):,} events, on {devices.describe(self.device)}"]
        notes += self._notes()
        if left_out := state.layout.left_out(events):
            notes.append(f"Not modelled: {', '.join(left_out)}")
        calls = {epoch: partial(self._keep_snapshot, epoch) for epoch in snapshots}
        self.outcome = training.run(seed, self.display(notes, progress), checkpoints, calls)
        self._finish(training)
        return self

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
                `{"pt_j1": (300, None)}`. Any model with channels takes ranges. Values need a
                permutrained transformer, or must fill the start of a fixed order.
            **options: those that the model's class describes.
        """
        chunks = self.stream(n, seed=seed, jets=jets, given=given, **options)
        contents = self._fitted.contents
        objects = float(contents.table().sum(0).double() @ contents.probabilities())
        needed = int(n) * BYTES_PER_OBJECT * (objects if jets is None else 2 + np.max(jets))
        if hasattr(os, "sysconf") and needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf(
            "SC_PHYS_PAGES"
        ):
            raise MemoryError(
                f"{n:,} events need about {needed / 1e9:,.0f} GB; write them as they come, with "
                "lhcml.write(model.stream(n), path)"
            )
        parts = list(chunks)
        attrs = {"provenance": parts[0].attrs["provenance"]}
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
        fitted = self._fitted
        source, generator = self._source(jets, given, **options), fitted.new_generator(seed)
        weights = b"".join(x.tobytes() for x in self._tensors().values())
        provenance = {
            "generator": f"lhcml {__version__}",
            "model": repr(self),
            "checksum": f"{zlib.crc32(weights):08x}",
            "seed": seed,
            **({"given": dict(given)} if given else {}),
            **options,
        }
        name, chunk = digest(provenance, int(n), jets), max(CHUNK_EVENTS, 2 * fitted.batch())

        def chunks() -> Iterator[Events]:
            books = None
            for start in range(0, max(n, 1), chunk):
                events = source(min(chunk, n - start), generator)
                met = events.attrs.get(MET_CONDITIONS, 1.0)
                books = books or self._covering(jets).run(name, int(n), jets, given, met)
                yield books.onto(events, {"provenance": provenance, PLACE: (name, start)})

        return chunks()

    def _tensors(self) -> dict[str, np.ndarray]:
        module = self._module(self._fitted)
        return {name: x.cpu().numpy() for name, x in module.state_dict().items()}

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, which `lhcml.load` opens on any device.

        Only a model file is replaced.
        """
        configuration = {
            **self._arguments(),
            **self._fitted.to_json(),
            "population": asdict(self.population),
            "history": asdict(self.history),
        }
        if ranks.own() == 0:
            model_file.write(path, type(self).__name__, configuration, self._tensors())

    @classmethod
    def restore(
        cls, configuration: dict[str, Any], tensors: dict[str, np.ndarray], device: str | None
    ) -> Self:
        """The model that `save` wrote."""
        model = cls._from_arguments(configuration, device)
        model._state = model._state_from(configuration, sum(x.size for x in tensors.values()))
        module = model._module(model._state).eval()
        module.load_state_dict({name: torch.tensor(x) for name, x in tensors.items()})
        model.history = History(**configuration["history"])
        return model

    def _source(self, jets: Jets, given: Given | None) -> Source:
        """Draws the events of one request; a model with options takes them here."""
        return self._covering(jets).source(jets, given)

    def _covering(self, jets: Jets) -> Fitted:
        """The state that gives these numbers of jets."""
        return self._fitted

    def _module(self, state: State) -> nn.Module:
        """What is trained and saved."""
        return state.network

    def _notes(self) -> list[str]:
        """What to tell the user before a training."""
        return []

    def _finish(self, training: Training) -> None:
        """Whatever follows each training."""

    @abstractmethod
    def _describe(self) -> str: ...

    @abstractmethod
    def _recipe(self) -> Recipe: ...

    @abstractmethod
    def _prepare(self, events: Events, seed: int) -> tuple[State, Data]:
        """The state to train, new or continued, and the data for it."""

    @abstractmethod
    def _arguments(self) -> dict[str, Any]:
        """What `_from_arguments` needs, as plain values."""

    @classmethod
    @abstractmethod
    def _from_arguments(cls, configuration: dict[str, Any], device: str | None) -> Self: ...

    @abstractmethod
    def _state_from(self, configuration: dict[str, Any], stored: int) -> State:
        """The inverse of `Fitted.to_json`, with an untrained network of `stored` numbers."""
