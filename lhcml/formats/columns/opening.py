"""Opening any source of named columns as events, with their books."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lhcml.events import identity, record
from lhcml.events.books import Books
from lhcml.events.record import Events
from lhcml.events.schema import Column
from lhcml.formats import notes
from lhcml.formats.columns import layouts, sums
from lhcml.formats.columns.plan import Plan
from lhcml.formats.columns.source import Batch, Source
from lhcml.formats.request import SOURCE, Opened, Request


def opened(
    source: Source,
    again: Callable[[Sequence[str], int | None], Iterator[Batch]],
    name: str,
    request: Request,
    stored: Sequence[Mapping[str, Any]] = (),
    own: Mapping[Column, str] | None = None,
) -> Opened:
    """Events from the columns that the source's layout needs.

    Args:
        source: the open file.
        again: its `batches` once it is closed. `iterate` keeps only this of each file.
        name: of its events' origin.
        request: what to read.
        stored: its notes, if it has any.
        own: each field's column, if lhcml wrote it.
    """
    stored = () if "weight" in (request.branches or ()) else stored
    plan = layouts.plan(source, request, None if request.branches else own)
    datasets = None if stored else sums.datasets_of(source, plan.weight)
    placing = datasets.branches if datasets and len(datasets.rows) > 1 else []
    names = list(dict.fromkeys([*plan.names(), *placing]))

    def chunks(batches: Callable[..., Iterator[Batch]]) -> Iterator[Events]:
        for batch in batches(names, request.step):
            chunk = plan.events(batch)
            if datasets and placing:
                chunk[SOURCE] = datasets.places(batch)
            yield chunk

    passes = request.twice(partial(chunks, again if request.step else source.batches))
    if request.step:
        head = plan.events(next(source.batches(names, identity.PROBE)))
    else:
        head = next(iter(passes[0]))
        head = head[[field for field in head.fields if field != SOURCE]]
    if stored:
        result = notes.opened(stored, name, source.size, head, passes)
    else:
        distinct = identity.distinct(head)
        if datasets:
            each = list(datasets.tallies(distinct=distinct))
        else:
            weights = _weights(source, plan) if request.step else [record.weights(head)]
            each = [sums.tally_of(source, name, plan.weight, weights, distinct=distinct)]
        result = Opened(Books.new(each), source.size, head, passes[1])
    if narrow := plan.single_precision(source):
        result.attrs.setdefault(record.FLOAT32, narrow)
    result.unmatched = plan.unmatched
    return result


def _weights(source: Source, plan: Plan) -> Iterator[np.ndarray]:
    """The weights alone, which takes far less time than the events."""
    if not plan.weight:
        return iter([np.broadcast_to(1.0, source.size)])
    return map(plan.weights, source.batches(plan.weight, sums.STEP))
