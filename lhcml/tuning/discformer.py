"""DiscFormer (arXiv:2412.12074): a classifier's verdict, folded into a generator's training."""

import copy
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from lhcml.evaluation.ratio import density_ratio
from lhcml.events import record
from lhcml.events.record import Events
from lhcml.generators.jetgpt import JetGPT
from lhcml.generators.twofold import TwoFoldGPT
from lhcml.phasespace.orders import Permutrain
from lhcml.training.batches import Data
from lhcml.training.loop import Callback
from lhcml.training.schedule import Budget

Model = TypeVar("Model", bound=JetGPT | TwoFoldGPT)
CLASSIFIER_EVENTS_PER_MINUTE, FEWEST_CLASSIFIER_EVENTS = 40_000, 2000  # a sixth of the time or so
CAP_QUANTILE, FROZEN_BATCH = 0.99, 1024


class DiscFormerLoss(nn.Module):
    """-stopgrad(w₀ p₀ / p) log p, where the last column is log(w₀ p₀)."""

    def __init__(self, network: nn.Module, log_cap: float) -> None:
        super().__init__()
        self.network, self.log_cap = network, log_cap

    def forward(self, *columns: Tensor) -> Tensor:
        """Has the value of -log p, and in training the gradient of the weighted loss."""
        loss: Tensor = self.network(*columns[:-1])
        if not self.training:
            return loss
        weight = (columns[-1] + loss.detach()).clamp(max=self.log_cap).exp()
        return loss.detach() + weight / weight.mean() * (loss - loss.detach())


def _objective(log_ratio: np.ndarray, network: nn.Module, data: Data) -> tuple[nn.Module, Data]:
    """The loss and its data, with p₀ frozen at the network's present state."""
    frozen, device = copy.deepcopy(network).eval(), next(network.parameters()).device

    @torch.no_grad()
    def columns(rows: Tensor) -> list[Tensor]:
        encoded = data.columns(rows)
        parts = zip(*(x.to(device).split(FROZEN_BATCH // data.cost) for x in encoded), strict=True)
        loss = torch.cat([frozen(*part) for part in parts]).cpu()
        return [*encoded, torch.from_numpy(log_ratio)[rows].float() - loss]

    cap = float(np.quantile(log_ratio, CAP_QUANTILE))
    return DiscFormerLoss(network, cap), Data(data.weight, columns, data.cost)


def discformer(
    model: Model,
    events: Events,
    *,
    minutes: float,
    rounds: int = 1,
    seed: int = 0,
    progress: bool | Callback = True,
) -> Model:
    """Train a fitted transformer on with a classifier's help, and return it.

    Each round freezes the model as p₀, trains a classifier for w₀ = p_data / p₀, and minimises
    -E_data[stopgrad(w₀ p₀ / p) log p], with those weights capped at w₀'s 99% quantile. The weights
    with the best held-out likelihood are kept, as in `fit`.

    Args:
        model: a trained `JetGPT` of fixed order, or a `TwoFoldGPT`.
        events: its training events.
        minutes: the whole time, the classifiers' included.
        rounds: how many classifiers are trained.
        seed: of the samples and the training.
        progress: as for `fit`.
    """
    budget = Budget(minutes)
    if not isinstance(model, JetGPT | TwoFoldGPT) or isinstance(
        model.configuration.order, Permutrain
    ):
        raise TypeError("discformer needs one likelihood: a JetGPT of fixed order, or a TwoFoldGPT")
    if rounds < 1:
        raise ValueError(f"rounds must be 1 or more, not {rounds}")
    events = model.trainable(events)
    size = int(max(CLASSIFIER_EVENTS_PER_MINUTE * minutes / rounds, FEWEST_CLASSIFIER_EVENTS))
    jets = sorted(set(record.count(events, "jets").tolist()) & set(model.multiplicities))
    for number in range(rounds):
        generated = model.sample(min(size, len(events)), seed=seed + number, jets=jets)
        ratio = density_ratio(generated, events, seed=seed + number, most=size // 2)
        left = max(minutes - budget.seconds() / 60, minutes / 10) / (rounds - number)
        callback = model.display([f"Round {number + 1} of {rounds}: AUC {ratio.auc:.3f}"], progress)
        training = model.training(events, Budget(left), seed, partial(_objective, ratio.reference))
        model.outcome = training.run(seed, callback)
        if model.outcome == "interrupted":
            break
    return model
