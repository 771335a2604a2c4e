"""DiscFormer's training step: events count for more where the model is too thin."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from lhcml.events.record import Events
from lhcml.generators.channelled import Autoregressive
from lhcml.training.batches import Data
from lhcml.training.loop import Callback, Training
from lhcml.training.schedule import Budget

CAP_QUANTILE = 0.99


class _Emphasised(nn.Module):
    """-stopgrad(w₀ p₀ / p) log p, where the last column is log(w₀ p₀)."""

    def __init__(self, network: nn.Module, log_cap: float) -> None:
        super().__init__()
        self.network, self.log_cap = network, log_cap

    def forward(self, *columns: Tensor) -> Tensor:
        loss: Tensor = self.network(*columns[:-1])
        if not self.training:
            return loss
        weight = (columns[-1] + loss.detach()).clamp(max=self.log_cap).exp()
        return loss.detach() + weight / weight.mean() * (loss - loss.detach())


def fit_emphasised(
    model: Autoregressive,
    events: Events,
    log_ratio: np.ndarray,
    budget: Budget,
    seed: int,
    callback: Callback | None,
) -> str:
    """Train on, with p₀ frozen at the model's present state, and return the outcome.

    The events must all be in its support, with weights other than 0.
    """
    state, data = model._prepare(events, seed)
    frozen, ratio = (
        replace(state, network=copy.deepcopy(state.network)),
        torch.from_numpy(log_ratio).float(),
    )

    def columns(rows: Tensor) -> list[Tensor]:
        encoded = data.columns(rows)
        return [*encoded, ratio[rows] - frozen.network_loss(encoded)]

    module = _Emphasised(model._module(state), float(np.quantile(log_ratio, CAP_QUANTILE)))
    training = Training(module, Data(data.weight, columns), model._recipe(), budget, model.history)
    model._state = state
    return training.run(seed, callback)
