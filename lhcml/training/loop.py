"""The training loop: budgets, validation, checkpoints and interruption."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import TypeAlias

from torch import nn

from lhcml.formats.atomic import PathLike
from lhcml.training import devices, ranks
from lhcml.training.batches import Batches, Data
from lhcml.training.checkpoints import Checkpoint
from lhcml.training.schedule import Budget, Schedule
from lhcml.training.stepper import Stepper, overwrite

AVERAGED_SHARE = 0.05  # the running average of the weights spans this share of the steps so far
REPORT_SECONDS, CHECKPOINT_SECONDS = 0.3, 10.0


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


# Before the end, a callback may raise KeyboardInterrupt to stop the training as Ctrl-C does.
Callback: TypeAlias = Callable[[Progress], None]


class Training:
    """Minimises the weighted mean of `module(*columns)`, which gives one loss an event.

    A running average of the weights is validated on held-out events. However the training ends,
    by an interrupt too, the module is left with the best weights validated so far.
    """

    def __init__(
        self, module: nn.Module, data: Data, recipe: Recipe, budget: Budget, history: History
    ) -> None:
        self.device = next(module.parameters()).device
        size = recipe.batch if self.device.type == "cpu" else recipe.gpu_batch
        self.batches = Batches(data, size, self.device)
        self.stepper = Stepper(module, self.batches)
        self.steps_per_epoch = len(self.batches.rows) / self.batches.size
        self.schedule = Schedule(budget, self.steps_per_epoch)
        self.recipe, self.history = recipe, history
        self.before = [x[-1] if x else 0 for x in (history.step, history.events, history.seconds)]
        self.best_loss, self.validated_at = math.inf, 0

    def run(
        self,
        seed: int,
        callback: Callback | None = None,
        checkpoints: PathLike | None = None,
        snapshots: Mapping[float, Callable[[], None]] | None = None,
        settings: object = None,
    ) -> str:
        """Train, and return the outcome.

        Args:
            seed: of the events' order and the module's noise.
            callback: is told the progress.
            checkpoints: a folder to keep the state in, and to resume from.
            snapshots: functions to call after so many epochs, while the module is the average.
            settings: all else that the result depends on, which tells checkpoints apart.
        """
        stepper, schedule, outcome = self.stepper, self.schedule, "interrupted"
        seed += int(self.before[0])
        checkpoint = None
        if checkpoints is not None:
            start = [*stepper.parameters, *self.batches.held_out, self.batches.data.weight]
            settings = (settings, self.recipe, self.batches.size, schedule.budget, seed)
            checkpoint = Checkpoint(checkpoints, settings, start)

        def report(outcome: str | None) -> None:
            if callback is not None and ranks.own() == 0:
                epochs = schedule.step / self.steps_per_epoch
                callback(Progress(self.history, schedule.spent(), epochs, outcome))

        with devices.own_noise(self.device):
            try:
                try:
                    if not (checkpoint and self._resume(checkpoint)) and self.history.step:
                        self.best_loss = stepper.validate()  # a second fit must beat the first
                    self._steps(seed, report, checkpoint, dict(snapshots or {}))
                    outcome = "budget spent" if (schedule.spent() or 0) >= 1 else "converged"
                except KeyboardInterrupt:
                    pass
                if schedule.step > self.validated_at and (
                    ranks.count() == 1 or schedule.finished()
                ):
                    self._validate()
            finally:
                overwrite(stepper.parameters, stepper.best)
                stepper.module.eval().zero_grad()
                report(outcome)
        return outcome

    def _steps(
        self,
        seed: int,
        report: Callable[[None], None],
        checkpoint: Checkpoint | None,
        snapshots: dict[float, Callable[[], None]],
    ) -> None:
        stepper, schedule = self.stepper, self.schedule
        step = devices.replayed(stepper.step, self.device) if ranks.count() == 1 else stepper.step
        # Validation takes about 2% of the time, and is more frequent at first, for the loss curve.
        interval = max(15 * len(self.batches.held_out[0]) / self.batches.size, 10)
        decay = min(1 / (self.recipe.decay_epochs * self.steps_per_epoch), 0.02)
        reported_at, saved_at = 0.0, schedule.tick()
        stepper.module.train()
        for rows in self.batches.each(seed, skip=schedule.step):
            share = schedule.advance()
            stepper.optimiser.prepare(share * self.recipe.rate, share * decay)
            stepper.average_rate.fill_(1 / (1 + AVERAGED_SHARE * schedule.step))
            stepper.rows.copy_(rows)
            devices.seed_noise(self.device, hash((seed, schedule.step, ranks.own())))
            step()
            now = schedule.tick()
            if schedule.step - self.validated_at >= min(interval, max(self.validated_at, 25)):
                self._validate()
            for epoch in [e for e in snapshots if e * self.steps_per_epoch <= schedule.step]:
                with stepper.averaged():
                    snapshots.pop(epoch)()
            if schedule.finished():
                return
            if checkpoint and now > saved_at + CHECKPOINT_SECONDS:
                saved_at = now
                counters = {name: getattr(*place) for name, place in self._counters().items()}
                checkpoint.write(counters | {"history": asdict(self.history)}, stepper.state())
            if now > reported_at + REPORT_SECONDS:
                reported_at = now
                report(None)

    def _validate(self) -> None:
        stepper, schedule, history = self.stepper, self.schedule, self.history
        loss = stepper.validate()
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"the loss became {loss} by step {schedule.step}; the model keeps its best earlier "
                "weights. Look for extreme values or weights in the events"
            )
        history.step.append(int(self.before[0]) + schedule.step)
        history.events.append(int(self.before[1]) + schedule.step * self.batches.size)
        history.seconds.append(self.before[2] + schedule.seconds)
        history.training.append(float(stepper.loss_sum) / (schedule.step - self.validated_at))
        history.validation.append(loss)
        stepper.loss_sum.zero_()
        self.validated_at, improved = schedule.step, loss < self.best_loss
        if improved:
            overwrite(stepper.best, stepper.average)
            self.best_loss = loss
        if schedule.validated(improved):
            overwrite(stepper.parameters, stepper.best)

    def _counters(self) -> dict[str, tuple[object, str]]:
        """Where each number lives that a checkpoint keeps."""
        owners = (
            (self, ("best_loss", "validated_at")),
            (self.schedule, ("step", "plateaus", "last_change", "seconds")),
            (self.stepper.optimiser, ("steps", "next_refresh")),
        )
        return {name: (owner, name) for owner, names in owners for name in names}

    def _resume(self, checkpoint: Checkpoint) -> bool:
        if (counters := checkpoint.read(self.stepper.state())) is None:
            return False
        for name, (owner, _) in self._counters().items():
            setattr(owner, name, counters[name])
        vars(self.history).update(counters["history"])
        self.schedule.earlier_seconds = self.schedule.seconds - self.schedule.budget.seconds()
        return True
