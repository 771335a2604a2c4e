"""What a second fit changes in a model's mix of object counts, and in its yield."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from lhcml.events.population import Population
from lhcml.events.record import Events
from lhcml.generators.fitted import Fitted
from lhcml.phasespace.contents import Contents

State = TypeVar("State", bound=Fitted)
FEWEST_TO_REPLACE = 200  # effective events, unless the first fit had fewer
CHANCE = 1e-3  # that two samples with one mix differ as much as those that count as different


def continued(old: State, events: Events, new: Contents) -> State:
    """The state for a further fit on these events, which have the contents `new`.

    They tell nothing of contents that they lack, and a few events change nothing at all. Another
    sample brings its own mix and yield. A smaller piece of the first leaves the yield, and the mix
    too unless its own clearly differs.
    """
    if (rows := old.contents.rows(new.table()).numpy()).min() < 0:
        counts = dict(zip(old.layout.slots, new.counts[int(rows.argmin())], strict=True))
        raise ValueError(
            f"the first fit had no events with {counts}: train a new model on all of them"
        )
    weights, effective = np.array(old.contents.weights), np.array(old.contents.effective)
    before, now = weights[rows], np.array(new.weights)
    size, known = sum(new.effective), effective[rows].sum() * (before.sum() > 0)
    first, second = old.population, Population.of(events, float(now.sum()))
    covered = first.efficiency * first.sum * before.sum() / weights.sum()
    piece = set(second.roots) <= set(first.roots) and second.offered * second.sum < 0.99 * covered
    population, enough = first, size >= min(FEWEST_TO_REPLACE, known)
    if enough and (
        not piece or size >= known or _differ(before, effective[rows], now, new.effective)
    ):
        weights[rows] = now * (before.sum() / now.sum() if before.sum() > 0 else 1)
        effective[rows] = new.effective
    if enough and not piece:
        weights *= now.sum() / weights[rows].sum()
        population = Population.of(events, float(weights.sum()))
    contents = Contents(old.contents.counts, weights.tolist(), effective.tolist())
    return replace(old, contents=contents, population=population)


def _differ(a: np.ndarray, a_size: np.ndarray, b: np.ndarray, b_size: list[float]) -> bool:
    from scipy import special  # sampling starts sooner without it

    p, q = a / a.sum(), b / b.sum()
    variance = np.abs(p) * (np.abs(p) / a_size.clip(1) + np.abs(q) / np.clip(b_size, 1, None))
    chi2 = np.sum((p - q) ** 2 / variance.clip(1e-300))
    return len(p) > 1 and bool(special.chdtrc(len(p) - 1, chi2) < CHANCE)
