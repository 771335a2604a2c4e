"""What a second fit changes in a model's mix of object counts, and in its yield."""

import numpy as np

from lhcml.events.population import Population
from lhcml.events.record import Events
from lhcml.generators.fitted import Fitted
from lhcml.phasespace.counts import CountModel, quotient

FEWEST_TO_REPLACE = 200  # effective events, unless the first fit had fewer
CHANCE = 1e-3  # that two samples with one mix differ as much as those that count as different


def continued(old: Fitted, events: Events, new: CountModel) -> tuple[CountModel, Population]:
    """The counts and the yield after a further fit on these events, whose counts follow `new`.

    They tell nothing of counts that they lack, and a few events change nothing at all. Another
    sample brings its own mix and yield. A smaller piece of the first leaves the yield, and the mix
    too unless its own clearly differs.
    """
    model, first = old.counts, old.population
    inside, outside = model.divided({name: new.marginal(name) > 0 for name in model.names})
    before, now = inside.by_jets.sum(), new.weights.sum()
    second = Population.of(events, float(now))
    covered = first.efficiency * first.sum * before / model.weights.sum()
    piece = set(second.roots) <= set(first.roots) and second.offered * second.sum < 0.99 * covered
    size, known = new.effective.sum(), inside.effective.sum()
    if size < min(FEWEST_TO_REPLACE, 0.999 * known) or (
        piece and size < known and not _differ(inside, new)
    ):
        return model, first
    if piece:
        return CountModel.joined([new.scaled(before / now), *outside]), first
    model = CountModel.joined([new, *(x.scaled(now / before) for x in outside)])
    return model, Population.of(events, float(model.weights.sum()))


def _differ(a: CountModel, b: CountModel) -> bool:
    from scipy import special  # sampling starts sooner without it

    for name in a.names:
        p, q = a.marginal(name), b.marginal(name)
        variance = np.zeros_like(p)
        for x, share in ((a, p), (b, q)):  # of each count's share, if both had that of a
            variance += quotient(x.summed(x.variances, name), share) * p / x.by_jets.sum() ** 2
        chi2, freedom = quotient((p - q) ** 2, variance).sum(), np.count_nonzero(p) - 1
        if freedom and special.chdtrc(freedom, chi2) < CHANCE / len(a.names):
            return True
    return False
