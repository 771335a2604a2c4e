"""Budgets, and the learning rate that follows from them."""

import math
import time
from dataclasses import dataclass, field
from numbers import Real

from lhcml.training import ranks

WARM_UP_STEPS = 50
PATIENCE = 0.2  # of the steps so far without a better validation loss make a plateau
PLATEAU_DECAY, PLATEAUS = 0.4, 3


@dataclass(frozen=True)
class Budget:
    """At most one of minutes, epochs and steps. The clock starts when the budget is made."""

    minutes: float | None = None
    epochs: float | None = None
    steps: int | None = None
    started: float = field(default_factory=time.perf_counter, repr=False)

    def __post_init__(self) -> None:
        given = {
            k: v for k in ("minutes", "epochs", "steps") if (v := getattr(self, k)) is not None
        }
        if len(given) > 1:
            raise ValueError(f"give one budget, not {' and '.join(given)}")
        for name, value in given.items():
            if not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise ValueError(f"{name} must be a positive number, not {value!r}")

    def seconds(self) -> float:
        """The time since the start."""
        return time.perf_counter() - self.started


class Schedule:
    """A warm-up, then a linear decay to zero over the budget.

    A budget in steps or epochs is spent in full. Otherwise each plateau of the validation loss
    lowers the rate further, and the last one ends the training.
    """

    def __init__(self, budget: Budget, steps_per_epoch: float) -> None:
        self.budget = budget
        self.total = budget.steps or (budget.epochs and math.ceil(budget.epochs * steps_per_epoch))
        self.patience = max(3 * steps_per_epoch, 2 * WARM_UP_STEPS)
        self.step = 0
        self.plateaus = 0
        self.last_change = 0
        self.seconds = self.earlier_seconds = 0.0  # the latter went by before a resumption

    def tick(self) -> float:
        """Read the clock, so that all processes go by the same time."""
        self.seconds = ranks.agreed(self.earlier_seconds + self.budget.seconds())
        return self.seconds

    def spent(self) -> float | None:
        """The share of the budget that is used up; None without a budget."""
        if self.total:
            return self.step / self.total
        return self.budget.minutes and min(self.seconds / (60 * self.budget.minutes), 1.0)

    def finished(self) -> bool:
        """Whether to stop. At least one step is always taken."""
        return self.step > 0 and (self.plateaus >= PLATEAUS or (self.spent() or 0) >= 1)

    def advance(self) -> float:
        """Begin a step, and return its share of the peak learning rate."""
        remaining = 1 - (self.spent() or 0)
        self.step += 1
        warm_up = min(WARM_UP_STEPS, (self.total or math.inf) / 10)
        return min(self.step / warm_up, 1) * remaining * PLATEAU_DECAY**self.plateaus

    def validated(self, improved: bool) -> bool:
        """Take a validation's outcome; True where it completes a plateau."""
        stuck = self.step - self.last_change > max(self.patience, PATIENCE * self.step)
        plateau = stuck and not improved and not self.total
        self.plateaus += plateau
        if improved or plateau:
            self.last_change = self.step
        return plateau
