"""Random parts of a sample, each of which stands for the whole."""

import awkward as ak
import numpy as np

from lhcml.events.books import Books
from lhcml.events.identity import digest, fingerprint
from lhcml.events.record import Events, require_record, weights


def split(events: Events, test: float = 0.3, seed: int = 0) -> tuple[Events, Events]:
    """Shuffle events into a training and a test set; `test` is the latter's share.

    Weights stay as they are. Each part records its share of the sum of weights, so `normalise`
    scales either one, and both joined again, to the full yield.
    """
    require_record(events)
    size = round(test * len(events)) if 0 < test < 1 else 0
    if not 0 < size < len(events):
        raise ValueError(
            "test must be a share between 0 and 1 that leaves both parts some of the "
            f"{len(events)} events, not {test!r}"
        )
    order = np.random.default_rng(seed).permutation(len(events))
    books, total = Books.of(events), float(weights(events).sum())
    name = digest(fingerprint(events), size, order[:100])

    def part(rows: np.ndarray, side: int, fraction: float) -> Events:
        chosen = ak.to_packed(events[rows])
        weight = float(weights(chosen).sum())
        share = weight / total if total else fraction
        return books.each(lambda x: x.parted((name, side, fraction), share, weight)).onto(chosen)

    return part(order[size:], 0, 1 - test), part(order[:size], 1, test)
