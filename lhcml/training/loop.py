"""The training loop: weights, random state, validation, averaging and interruption."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import torch
from torch import Tensor, nn

from lhcml.training import devices
from lhcml.training.optimiser import Soap
from lhcml.training.schedule import Budget, Schedule

VALIDATION_SHARE, MOST_VALIDATION = 0.1, 8000
AVERAGED_SHARE = 0.05  # the running average of the weights spans this share of the steps so far
NEGATIVE_HEADROOM = 3.0  # nats
REPORT_SECONDS = 0.3
EVALUATION_BATCH = 2048


@dataclass(frozen=True)
class Recipe:
    """How to optimise."""

    rate: float
    batch: int
    gpu_batch: int
    decay_epochs: float  # at the peak rate, weight decay forgets on this time scale


@dataclass
class History:
    """One entry for each validation, over all fits. Losses are weighted means, in nats an event."""

    step: list[int] = field(default_factory=list)
    events: list[int] = field(default_factory=list)  # seen so far, repeats included
    seconds: list[float] = field(default_factory=list)
    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Progress:
    """What a callback is told, a few times a second and once at the end."""

    history: History
    spent: float | None  # the share of the budget, if there is one
    epochs: float
    outcome: str | None  # at the end: "budget spent", "converged" or "interrupted"


Callback: TypeAlias = Callable[[Progress], None]


class _Run:
    """The tensors of one training, all on the module's device."""

    def __init__(
        self, module: nn.Module, data: Sequence[Tensor], weight: Tensor, recipe: Recipe
    ) -> None:
        self.module, self.optimiser = module, Soap(module)
        self.parameters = self.optimiser.parameters
        device = self.device = self.parameters[0].device
        self.data = [column.to(device) for column in data]
        self.weight = (weight / weight.mean()).float().to(device)
        self.signed = bool((weight < 0).any())
        # The same events are held out whatever the seed, so a second fit never validates on
        # what the first one trained on.
        rows = torch.randperm(len(weight), generator=torch.Generator().manual_seed(0)).to(device)
        held_out = min(math.ceil(VALIDATION_SHARE * len(rows)), MOST_VALIDATION)
        self.validation_rows, self.training_rows = rows[:held_out], rows[held_out:]
        size = recipe.batch if device.type == "cpu" else recipe.gpu_batch
        self.rows = self.training_rows[: min(size, max(len(self.training_rows) // 20, 64))].clone()
        self.average = [p.detach().clone() for p in self.parameters]
        self.average_rate, self.loss_sum = torch.zeros(2, device=device)

    def batches(self, seed: int) -> Iterator[Tensor]:
        """Rows for each step, reshuffled every epoch; an epoch's remainder opens the next one."""
        generator = torch.Generator(devices.for_float64(self.device)).manual_seed(seed)
        rest, size = self.training_rows[:0], len(self.rows)
        while True:
            order = torch.randperm(
                len(self.training_rows), generator=generator, device=generator.device
            )
            rest = torch.cat([rest, self.training_rows[order.to(self.device)]])
            while len(rest) >= size:
                yield rest[:size]
                rest = rest[size:]

    def _weighted_losses(self, rows: Tensor) -> Tensor:
        losses: Tensor = self.module(*(column.index_select(0, rows) for column in self.data))
        weight = self.weight[rows]
        if self.signed:
            # A negative weight rewards a loss without bound. No true density makes such an event
            # far less likely than all the positive ones, so the reward ends there.
            cap = losses.detach().masked_fill(weight < 0, -math.inf).max() + NEGATIVE_HEADROOM
            losses = torch.where((weight < 0) & cap.isfinite(), losses.minimum(cap), losses)
        return losses * weight

    def step(self) -> None:
        """One update on `self.rows`."""
        loss = self._weighted_losses(self.rows).mean()
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        with torch.no_grad():
            self.optimiser.step(list(gradients))
            for average, p in zip(self.average, self.parameters, strict=True):
                average.lerp_(p, self.average_rate)
            self.loss_sum += loss

    @torch.no_grad()
    def load(self, values: list[Tensor]) -> None:
        """Overwrite the module's parameters."""
        for p, value in zip(self.parameters, values, strict=True):
            p.copy_(value)

    @torch.no_grad()
    def validate(self) -> float:
        """The validation loss of the averaged weights."""
        current = [p.clone() for p in self.parameters]
        self.load(self.average)
        self.module.eval()
        size = EVALUATION_BATCH if self.device.type == "cpu" else MOST_VALIDATION
        total = sum(self._weighted_losses(rows).sum() for rows in self.validation_rows.split(size))
        self.module.train()
        self.load(current)
        # A few held-out events of either sign may sum to nothing, so their mean weight has a floor.
        mean_weight = max(float(self.weight[self.validation_rows].mean()), 0.1)
        return float(total) / len(self.validation_rows) / mean_weight


def train(
    module: nn.Module,
    data: Sequence[Tensor],
    weight: Tensor,
    recipe: Recipe,
    budget: Budget,
    seed: int,
    history: History,
    callback: Callback | None = None,
) -> None:
    """Minimise the weighted mean of `module(*rows of data)`, adding to `history`.

    A running average of the weights is validated on held-out events. However the training ends,
    by an interrupt too, the module is left with the best weights validated so far.
    """
    run = _Run(module, data, weight, recipe)
    steps_per_epoch = len(run.training_rows) / len(run.rows)
    schedule = Schedule(budget, steps_per_epoch)
    step = devices.replayed(run.step, run.device)
    before = [
        column[-1] if column else 0 for column in (history.step, history.events, history.seconds)
    ]
    best, best_loss = [p.clone() for p in run.average], run.validate()
    validated_at, reported_at = 0, 0.0

    def validate() -> None:
        nonlocal best, best_loss, validated_at
        loss = run.validate()
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"the loss became {loss} by step {schedule.step}; the model keeps its best earlier "
                "weights. Look for extreme values or weights in the events"
            )
        history.step.append(int(before[0]) + schedule.step)
        history.events.append(int(before[1]) + schedule.step * len(run.rows))
        history.seconds.append(before[2] + budget.seconds())
        history.training.append(float(run.loss_sum) / (schedule.step - validated_at))
        history.validation.append(loss)
        run.loss_sum.zero_()
        validated_at, improved = schedule.step, loss < best_loss
        if improved:
            best, best_loss = [p.clone() for p in run.average], loss
        if schedule.validated(improved):
            run.load(best)

    def report(outcome: str | None) -> None:
        if callback is not None:
            callback(Progress(history, schedule.spent(), schedule.step / steps_per_epoch, outcome))

    # Validation takes about 2% of the time, and is more frequent at first, for the loss curve.
    interval = max(15 * len(run.validation_rows) / len(run.rows), 10)
    outcome = "interrupted"
    try:
        try:
            for rows in run.batches(seed + int(before[0])):
                share = schedule.advance()
                run.optimiser.prepare(
                    share * recipe.rate,
                    share * min(1 / (recipe.decay_epochs * steps_per_epoch), 0.02),
                )
                run.average_rate.fill_(1 / (1 + AVERAGED_SHARE * schedule.step))
                run.rows.copy_(rows)
                step()
                if schedule.step - validated_at >= min(interval, max(validated_at, 25)):
                    validate()
                if schedule.finished():
                    break
                if budget.seconds() > reported_at + REPORT_SECONDS:
                    reported_at = budget.seconds()
                    report(None)
            outcome = "budget spent" if (schedule.spent() or 0) >= 1 else "converged"
        except KeyboardInterrupt:
            pass
        if schedule.step > validated_at:
            validate()
    finally:
        run.load(best)
        module.eval()
        report(outcome)
