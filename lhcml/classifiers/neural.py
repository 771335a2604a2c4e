"""Networks: one for each mass, or one that takes the mass as an input."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from lhcml.classifiers import physics
from lhcml.classifiers.base import Classifier, Inputs
from lhcml.networks.dense import Ensemble
from lhcml.training import devices
from lhcml.training.batches import Data
from lhcml.training.loop import History, Recipe, Training
from lhcml.training.schedule import Budget

BATCH, FEWEST_STEPS, MOST_MASSES, SCALING_ROWS = 512, 200, 50, 100_000


@dataclass(eq=False, repr=False, kw_only=True)
class SimpleNetwork(Classifier):
    """One network of one hidden layer for each mass, trained against all the background.

    Training takes `epochs`, but at most `max_steps` updates, and keeps the best held-out loss.
    """

    negative_weights: ClassVar[bool] = True

    width: int = 64
    layers: int = 1
    members: int = 1
    epochs: float = 8
    max_steps: int = 20_000
    learning_rate: float = 1e-2
    decay_epochs: float = 3.0
    device: str | None = None

    def _trained(self, module: nn.Module, weight: np.ndarray, *columns: Tensor) -> None:
        steps = np.clip(math.ceil(self.epochs * len(weight) / BATCH), FEWEST_STEPS, None)
        recipe = Recipe(self.learning_rate, BATCH, BATCH, self.decay_epochs)
        budget = Budget(steps=min(int(steps), self.max_steps))
        data = Data.of(torch.from_numpy(weight), *columns)
        module.to(devices.choose(self.device))
        Training(module, data, recipe, budget, History()).run(self._seed())
        module.cpu()

    def _seed(self) -> int:
        return int(np.random.default_rng(self.random_state).integers(2**31))

    def _new(self, x: Tensor) -> Ensemble:
        with devices.seeded(self._seed()):
            network = Ensemble(x.shape[1], self.width, self.layers, self.members)
        network.standardise_like(x[:: len(x) // SCALING_ROWS + 1])
        return network

    def _fit(self, inputs: Inputs, signal: np.ndarray, weight: np.ndarray) -> None:
        if len(self.masses_) > MOST_MASSES:
            raise ValueError(f"{len(self.masses_)} masses are too many for one network each")
        self.networks_: Any = nn.ModuleList()
        for mass in self.masses_ or [None]:
            rows = ~signal | (inputs.mass == mass)
            own = self._levelled(weight[rows], signal[rows], None)
            x = torch.from_numpy(inputs.x[rows])
            self.networks_.append(self._new(x))
            self._trained(self.networks_[-1], own, x, torch.from_numpy(signal[rows]).float())

    def _levelled(
        self, weight: np.ndarray, signal: np.ndarray, mass: np.ndarray | None
    ) -> np.ndarray:
        """If balanced: each mass gets an equal share of the background's total weight."""
        if not self.balanced:
            return weight
        group = np.unique((signal if mass is None else mass)[signal], return_inverse=True)[1]
        totals, levelled = np.bincount(group, weight[signal]), weight.copy()
        if not (totals > 0).all():
            raise ValueError("the signal's weights must have a positive sum at each mass")
        levelled[signal] *= weight[~signal].sum() / len(totals) / totals[group]
        return levelled

    def _log_odds(self, inputs: Inputs) -> np.ndarray:
        which = np.zeros(len(inputs.x), int)
        if inputs.mass is not None:
            which = np.abs(inputs.mass[:, None] - self.masses_).argmin(1)
            if not (known := np.isclose(inputs.mass, np.take(self.masses_, which))).all():
                raise ValueError(
                    f"there is a network for each of {self.masses_}, and none for the mass "
                    f"{inputs.mass[~known][0]:g}; parameterised-nn interpolates"
                )
        result = np.zeros(len(which))
        for number, network in enumerate(self.networks_):
            result[which == number] = _scored(network, torch.from_numpy(inputs.x[which == number]))
        return result

    def _tensors(self) -> dict[str, np.ndarray]:
        return {name: x.numpy() for name, x in self.networks_.state_dict().items()}

    def _take(self, tensors: dict[str, np.ndarray]) -> None:
        number = sum(name.endswith(".mean") for name in tensors)
        if self.layers > len(tensors):
            raise RuntimeError(f"it declares {self.layers} layers")
        with torch.device("meta"):  # takes no memory, whatever the file declares
            sizes = (len(tensors["0.mean"]), self.width, self.layers, self.members)
            self.networks_ = nn.ModuleList(Ensemble(*sizes) for _ in range(number))
        self.networks_.load_state_dict(
            {k: torch.tensor(x) for k, x in tensors.items()}, assign=True
        )


@torch.no_grad()
def _scored(network: Ensemble, x: Tensor) -> np.ndarray:
    return torch.cat([network.each(part).mean(0) for part in x.split(4096)]).numpy()


@dataclass(eq=False, repr=False, kw_only=True)
class DeepNetwork(SimpleNetwork):
    """One network of four hidden layers for each mass."""

    width: int = 96
    layers: int = 4


def _with_mass(x: Tensor, mass: Tensor, physical: bool) -> Tensor:
    """With physics, the hard scales also enter as their ratios to the tested mass."""
    if not physical:
        return torch.cat([x, mass[:, None]], 1)
    log_mass = mass.log()[:, None]
    return torch.cat([x, x[:, : physics.HARD] - log_mass, log_mass], 1)


class _AnyMass(nn.Module):
    """Gives each background row a fresh one of the signal's masses whenever it is seen."""

    masses: Tensor

    def __init__(self, network: Ensemble, masses: Tensor, physical: bool) -> None:
        super().__init__()
        self.network, self.physical = network, physical
        self.register_buffer("masses", masses)

    def forward(self, x: Tensor, mass: Tensor, signal: Tensor) -> Tensor:
        drawn = self.masses[torch.randint(len(self.masses), mass.shape, device=mass.device)]
        return self.network(_with_mass(x, mass.where(signal > 0, drawn), self.physical), signal)


@dataclass(eq=False, repr=False, kw_only=True)
class ParameterisedNetwork(SimpleNetwork):
    """An ensemble for all masses and those between, which takes `mass` as an input."""

    physics: bool = True
    width: int = 96
    layers: int = 3
    members: int = 4
    epochs: float = 12
    max_steps: int = 4000

    def _fit(self, inputs: Inputs, signal: np.ndarray, weight: np.ndarray) -> None:
        if inputs.mass is None:
            if hasattr(self, "feature_names_in_"):
                raise ValueError("the table lacks the column mass, which this network takes")
            return super()._fit(inputs, signal, weight)  # a bare array: the mass is any column
        weight = self._levelled(weight, signal, inputs.mass)
        x, mass = torch.tensor(inputs.x), torch.tensor(inputs.mass, dtype=torch.float32)
        share = weight[signal].clip(0) / weight[signal].clip(0).sum()
        masses = torch.from_numpy(
            np.random.default_rng(0).choice(mass[signal].numpy(), 10_000, p=share)
        )
        some = slice(None, None, len(x) // SCALING_ROWS + 1)
        self.networks_ = nn.ModuleList([self._new(_with_mass(x[some], mass[some], self.physics_))])
        module = _AnyMass(self.networks_[0], masses, self.physics_)
        self._trained(module, weight, x, mass, torch.from_numpy(signal).float())

    def _log_odds(self, inputs: Inputs) -> np.ndarray:
        x = torch.tensor(inputs.x)
        if inputs.mass is not None:
            x = _with_mass(x, torch.tensor(inputs.mass, dtype=torch.float32), self.physics_)
        return _scored(self.networks_[0], x)
