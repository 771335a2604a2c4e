"""Scaling events to a yield."""

import math
from contextlib import suppress
from typing import Any, Protocol

import awkward as ak
import numpy as np

from lhcml.events import record
from lhcml.events.books import Books, source
from lhcml.events.identity import digest
from lhcml.events.population import NO_YIELD, Population
from lhcml.events.processes import Process
from lhcml.events.record import Events
from lhcml.events.sums import Sums
from lhcml.events.tallies import Tally, Unknown, agree

Factor = float | np.ndarray  # on all weights, or on each


class Trained(Protocol):
    """A generator, which remembers its training sample."""

    @property
    def population(self) -> Population: ...  # noqa: D102


def normalise(
    events: Events,
    *,
    cross_section: float | None = None,
    luminosity: float | None = None,
    like: Events | Trained | None = None,
    sum_of_weights: float | None = None,
) -> Events:
    """The same events, with weights scaled to a yield: by σ L / Σw, or like something else.

    The sum Σw is that from before any skim or selection, so a mask or a slice acts as a selection,
    and either side of a `split` has the whole yield. That holds for generated events too. Where
    the yield cannot be known, an error says what settles it.

    Args:
        events: true or generated events.
        cross_section: in pb, of all the samples that the events came from, before any selection.
            By default the one that they state, as LHE files, ATLAS Open Data and `simulate` do.
        luminosity: in pb⁻¹.
        like: instead of those, a generator or events. Generated events get their share of the
            yield of a generator's whole training sample, or of those events if they are that
            sample. Otherwise the weights get the same sum.
        sum_of_weights: Σw where the files do not hold it, in the unit of their weights.
    """
    record.require_record(events)
    numbers = {
        "cross_section": cross_section,
        "luminosity": luminosity,
        "sum_of_weights": sum_of_weights,
    }
    given = {name: x for name, x in numbers.items() if x is not None}
    if (luminosity is None) if like is None else given:
        raise ValueError(
            "give either luminosity=, with cross_section= unless it is known, or like="
        )
    for name, value in given.items():
        if not 0 < value < math.inf:
            raise ValueError(f"{name} must be positive, not {value}")
    books = Books.of(events)
    if like is not None:
        return _scaled(events, books, _like(events, books, like))
    assert luminosity is not None
    if sum_of_weights is not None:
        books = _with_sum(events, books, float(sum_of_weights))
    sums = Sums(events, books)
    sums.require_known()
    if cross_section is None:
        cross_section = sums.process().cross_section
        return _scaled(events, books, _over(cross_section * luminosity, sums.total()))
    factor = _over(cross_section * luminosity, sums.total())
    process, used = Process(float(cross_section), sums.roots()), {x.origin for x in sums.sources}
    stated = (x._replace(facts=x.facts | {"process": process}) for x in books.all("sum"))
    return _scaled(events, books.with_sums(x for x in stated if x.origin in used), factor)


def _over(target: float, total: Factor) -> Factor:
    if not np.all(np.greater(total, 0)) or not target > 0:
        raise ValueError(
            f"the weights sum to {min(np.min(total), target):g}, and scale to no yield"
        )
    return target / total


def _with_sum(events: Events, books: Books, told: float) -> Books:
    """The books, had the files held this sum of weights."""
    try:
        sums = Sums(events, books)
    except Unknown:
        return books.with_sums([source(digest(sorted(books.origins()), told), told)])
    ratio = float(_over(told, sums.as_read()))

    def corrected(tally: Tally) -> Tally:
        facts: dict[str, Any] = tally.facts | {
            "sum": ratio * tally.facts["sum"],
            "count": None,
            "effective": None,
        }
        if facts.get("unknown") != NO_YIELD:
            facts["unknown"] = None
        facts |= {name: facts[name] / ratio for name in ("efficiency", "offered") if name in facts}
        return tally._replace(facts=facts, amount=ratio * tally.amount, whole=ratio * tally.whole)

    return books.with_sums(map(corrected, books.all("sum")))


def _like(events: Events, books: Books, like: Events | Trained) -> Factor:
    if isinstance(like, ak.Array):
        record.require_record(like, "like")
        target = float(record.weights(like).sum())
    elif isinstance(population := getattr(like, "population", None), Population):
        target = population.weight
    else:
        raise TypeError(f"like must be events or a generator, not {type(like).__name__}")
    generated = all("efficiency" in tally.facts for tally in books.all("sum"))
    if not generated or (isinstance(like, ak.Array) and not _is_population(like, events, books)):
        return _over(target, float(record.weights(events).sum()))
    sums = Sums(events, books)
    if not all(x.facts["share"] for x in sums.sources):
        raise Unknown(NO_YIELD)
    runs = [x._replace(amount=x.amount * x.facts["efficiency"]) for x in sums.sources]
    return _over(target, sums.of_runs(runs))


def _is_population(like: Events, events: Events, books: Books) -> bool:
    """Whether generated events are a part of what `like` is all of: their training sample."""
    try:
        runs, theirs = books.totals(), Sums(like, Books.of(like))
        offered = float(np.sum(record.weights(like) / theirs.total()))
    except Unknown:
        return False
    complete = abs(len(events) - sum(x.facts["events"] * x.fraction for x in runs)) < 1
    shares = {x.facts["share"] for x in runs}
    if (complete and shares == {1}) or 0 in shares:
        return False
    if agree(
        [float(record.weights(like).sum()), *(x.facts["sum"] * x.facts["offered"] for x in runs)]
    ):
        return True
    if any(list(x.facts["roots"]) != theirs.roots() for x in runs):
        return False
    if offered > (1 + 1e-6) * max(x.facts["offered"] for x in runs):
        raise Unknown(
            "these events are a part of a generator's, and like= holds more than it was trained "
            "on, so it is unclear whether their sums should be equal: normalise them before you "
            "cut, or pass the generator as like="
        )
    return agree([offered, *(x.facts["offered"] for x in runs)])


def _scaled(events: Events, books: Books, factor: Factor) -> Events:
    """With scaled weights and books. From here on the events are whole, even if they were split."""
    scaled = ak.with_field(events, record.weights(events) * factor, "weight")
    if np.ndim(factor):
        return _merged(events, books, np.asarray(factor)).onto(scaled)
    books = books.scaled(float(factor))
    with suppress(Unknown):
        whole = {x.origin: x.amount for x in books.totals()}
        books = books.with_sums(x._replace(whole=whole[x.origin]) for x in books.all("sum"))
    return books.onto(scaled)


def _merged(events: Events, books: Books, factor: np.ndarray) -> Books:
    """Runs with different numbers of jets become one, now that each event has its own factor."""
    sums = Sums(events, books)
    total, facts = float(np.mean(factor * sums.total())), [x.facts for x in sums.sources]
    asked = [x.get("jets") for x in facts]
    merged = facts[0] | {
        "jets": None if None in asked else sorted({n for each in asked for n in each or ()}),
        "events": len(events),
        "count": None,
        "effective": None,
    }
    origin = digest(sorted(x.origin for x in sums.sources))
    return books.with_sums([Tally("sum", origin, merged, total, total, total)])
