"""What a second fit changes in a model's mix of object counts, and in its yield."""

import numpy as np
from torch import Tensor

from lhcml.events.population import Population
from lhcml.events.record import Events
from lhcml.generators.fitted import Fitted
from lhcml.phasespace.counts import CountModel, quotient

FEWEST_TO_REPLACE = 200  # effective events, unless the first fit had fewer
CHANCE = 1e-3  # that two samples with one mix differ as much as those that count as different


def continued(
    old: Fitted, events: Events, content: Tensor, weight: np.ndarray, variance: np.ndarray
) -> tuple[CountModel, Population]:
    """The counts and the yield after a further fit on these events, of which it uses `content`.

    They tell nothing of contents that they lack, and a few events change nothing at all. Another
    sample brings its own mix and yield. A smaller piece of the first leaves the yield, and the mix
    too unless its own clearly differs.
    """
    model, cell = old.counts, old.counts.cells(content)
    if weight[cell < 0].sum() > 0:
        counts = dict(zip(model.names, content[:, cell.argmin()].tolist(), strict=True))
        lists = {name: counts[name] for name in old.space.layout.schema.lists}
        raise ValueError(
            f"the first fit had no events with {lists}: train a new model on all of them"
        )
    own = dict(zip(model.names, content.numpy()[:, cell >= 0], strict=True))
    weight, variance, cell = (x[cell >= 0] for x in (weight, variance, cell))
    rows, index = np.unique(cell, return_inverse=True)
    weights, effective = model.weights.flatten(), model.effective.flatten()
    before, now = weights[rows], np.bincount(index, weight)
    sizes = now**2 / np.bincount(index, variance)
    first, second = old.population, Population.of(events, float(now.sum()))
    covered = first.efficiency * first.sum * before.sum() / weights.sum()
    piece = set(second.roots) <= set(first.roots) and second.offered * second.sum < 0.99 * covered
    known, shares = effective[rows].sum(), dict(model.shares)
    enough = sizes.sum() >= min(FEWEST_TO_REPLACE, known)
    if enough and (
        not piece or sizes.sum() >= known or _differ(before, effective[rows], now, sizes)
    ):
        weights[rows], effective[rows] = now * before.sum() / now.sum(), sizes
        for name, table in model.shares.items():
            place = cell // model.weights.shape[1] * table.shape[1] + own[name]
            new = np.bincount(place, weight, table.size).reshape(table.shape).clip(0)
            room = (table * (new > 0)).sum(1, keepdims=True)
            shares[name] = np.where(new > 0, room * quotient(new, new.sum(1, keepdims=True)), table)
    if enough and not piece:
        weights *= now.sum() / weights[rows].sum()
        first = Population.of(events, float(weights.sum()))
    variances = quotient(weights**2, effective)
    shape = model.weights.shape
    return CountModel(model.names, weights.reshape(shape), variances.reshape(shape), shares), first


def _differ(a: np.ndarray, a_size: np.ndarray, b: np.ndarray, b_size: np.ndarray) -> bool:
    from scipy import special  # sampling starts sooner without it

    p, q = a / a.sum(), b / b.sum()
    variance = np.abs(p) * (np.abs(p) / a_size.clip(1) + np.abs(q) / b_size.clip(1))
    chi2 = np.sum((p - q) ** 2 / variance.clip(1e-300))
    return len(p) > 1 and bool(special.chdtrc(len(p) - 1, chi2) < CHANCE)
