"""The books that events keep in their `attrs`: all their tallies, and a summary for the reader."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from lhcml.events import identity, record, tallies
from lhcml.events.record import Events
from lhcml.events.tallies import Tally, Total, Unknown, grouped
from lhcml.events.weighting import effective_size, weight_sums

PREFIX = "lhcml:"
STAMP = "lhcml"  # how the events were when lhcml last handed them out
TRAINED_ON = "effective_training_events"
SUMMARY = ("sum_of_weights", "events_read", TRAINED_ON)
PLACE = "@place"  # where a chunk lies among its kin; awkward stores no key that starts with @
EVEN_SPLIT = 0.02  # by how much the shares of samples that were split alike may differ
REJOINED = Tally("rejoined", "", {})  # marks joins in which an event may have come twice


def source(origin: str, total: float, **facts: Any) -> Tally:
    """The tally of events that come from a sample with this sum of weights.

    Args:
        origin: names the sample.
        total: its sum of weights before any selection; or any positive stand-in, where `unknown`.
        **facts: `events`, how many there are; `count` and `effective`, the number of weights in the
            sum, and (Σw)² / Σw²; `unknown`, why the sum is not known; `distinct`, that
            no event comes twice; `process`; `mass`, the value of that field in all its events; and
            for generated events, those that `Population.run` sets.
    """
    return Tally("sum", origin, {"sum": total, **facts}, total, total)


def counted(origin: str, weights: Iterable[np.ndarray], **facts: Any) -> Tally:
    """The tally of a sample whose events are all there, with these weights."""
    sums = np.sum([weight_sums(w) for w in weights], 0).tolist()
    size, total = int(sums[0]), (sums[3] or 1.0) if facts.get("unknown") else sums[1]
    return source(
        origin, total, events=size, count=size, effective=effective_size(sums[1], sums[2]), **facts
    )


def own_source(events: Events) -> Tally:
    """The tally of events that are a sample in their own right."""
    name, distinct = identity.fingerprint(events), identity.distinct(events)
    return counted(name, [record.weights(events)], distinct=distinct)


def training(origin: str, group: str, generated: np.ndarray, trained_on: Any) -> Tally:
    """The tally of a generator's run. Both sizes go by number of jets; `group` names the sample."""
    ratio = generated / np.where(np.greater(trained_on, 0), trained_on, np.inf)
    facts = {
        "group": group,
        "oversampling": ratio.tolist(),
        "trained_on": list(map(float, trained_on)),
    }
    return Tally("training", origin, facts)


def outside_run(origin: str, trained_on: Sequence[float], chunks: Iterable[Events]) -> Tally:
    """The tally of generated events of which only the training sample's size is known."""
    jets = (record.count(events, "jets").clip(max=len(trained_on) - 1) for events in chunks)
    generated = np.sum([np.bincount(x, minlength=len(trained_on)) for x in jets], 0)
    return training(origin, identity.digest(list(trained_on)), generated, trained_on)


def plain_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Whatever is no part of the books."""
    own = (STAMP, *SUMMARY)
    return {k: v for k, v in attrs.items() if not (k in own or k.startswith(PREFIX))}


@dataclass(frozen=True)
class Books:
    """Tallies, in pages of one kind. Each page is an entry of `attrs`, named after its content.

    A mask or a slice copies the pages, and a join, `ak.concatenate` too, unites them. Thousands of
    files share one page, so that they do not slow down what is done with their events.
    """

    pages: Mapping[str, Sequence[Any]]

    @classmethod
    def new(cls, each: Iterable[Tally]) -> "Books":
        """The books with these tallies."""
        kinds = grouped(_once(each), lambda tally: tally.kind)
        return cls({f"{PREFIX}{kind}:{identity.digest(x)}": x for kind, x in kinds.items()})

    @classmethod
    def stored(cls, attrs: Mapping[str, Any]) -> "Books":
        """The pages among any `attrs`."""
        return cls({key: page for key, page in attrs.items() if key.startswith(PREFIX)})

    @classmethod
    def of(cls, events: Events) -> "Books":
        """The events' books. Events that have none are a sample in their own right."""
        books, stamp = cls.stored(events.attrs), events.attrs.get(STAMP, {})
        # Users may set the summary themselves, as for another generator's events.
        if TRAINED_ON in events.attrs and not books.all("training"):
            name = identity.fingerprint(events)
            books |= cls.new([outside_run(name, events.attrs[TRAINED_ON], [events])])
        if (told := events.attrs.get("sum_of_weights")) not in (None, stamp.get("sum")):
            origin = identity.digest(sorted(books.origins()) or identity.fingerprint(events), told)
            return books.with_sums([source(origin, float(told))])
        if not (origins := len(books.overview().origins)):
            return books | cls.new([own_source(events)])
        if doubt := books._doubt(events, stamp):
            return books.with_sums(
                x._replace(facts=x.facts | {"unknown": doubt}) for x in books.all("sum")
            )
        if len(events) > stamp.get("events", 0) and stamp.get("origins") == origins:
            return books | cls.new([REJOINED])
        return books

    def _doubt(self, events: Events, stamp: Mapping[str, Any]) -> str | None:
        """Why the sums do not fit the events any more, after what was done outside lhcml."""
        if "weight" not in events.fields and any(set(x.span) - {1} for x in self.all("span")):
            return "these events have lost their field 'weight': keep it when you choose fields"
        gained = len(self.overview().origins) > stamp.get("origins", np.inf)
        if gained and stamp["name"] == identity.fingerprint(events):
            return (
                "these events have another sample's attrs beside their own: add its fields with "
                "events[name] = values, or join its events with lhcml.concatenate"
            )
        return None

    def __or__(self, other: "Books") -> "Books":
        return Books({**self.pages, **other.pages})

    def __hash__(self) -> int:
        return hash(tuple(self.pages))

    def only(self, *kinds: str, but: bool = False) -> "Books":
        """The pages of these kinds, or all `but` those."""
        starts = tuple(f"{PREFIX}{kind}:" for kind in kinds)
        return Books({key: x for key, x in self.pages.items() if key.startswith(starts) != but})

    def all(self, kind: str | None = None) -> list[Tally]:
        """The tallies of one kind, or of all."""
        pages = (self.only(kind) if kind else self).pages.values()
        return _once(x if isinstance(x, Tally) else Tally(*x) for page in pages for x in page)

    def origins(self, kind: str = "sum") -> dict[str, list[Tally]]:
        """The tallies of one kind, by origin."""
        return grouped(self.all(kind), lambda tally: tally.origin)

    def totals(self) -> list[Total]:
        """What each source's tallies come to."""
        return [tallies.total(each) for each in self.origins().values()]

    def each(self, change: Callable[[Tally], Tally]) -> "Books":
        """With every tally changed."""
        return Books.new(map(change, self.all()))

    def with_sums(self, sums: Iterable[Tally]) -> "Books":
        """With these tallies in place of the sums of weights."""
        return self.only("sum", but=True) | Books.new(sums)

    def scaled(self, factor: float) -> "Books":
        """For weights that were multiplied by this factor."""
        return self.each(lambda tally: tally.scaled(factor))

    def known_sums(self) -> list[Total] | None:
        """Each source's sum of weights, if they are known and simply add up."""
        with suppress(Unknown):
            sums = self.totals()
            requests = {str([x.facts.get(name) for name in ("jets", "given")]) for x in sums}
            if len(requests) == 1 and not any(x.facts.get("unknown") for x in sums):
                return sums
        return None

    def split_share(self) -> float | None:
        """The share of the weight that splits have left, if that is one for all sources."""
        with suppress(Unknown):
            shares = [x.amount / x.whole if x.whole else 1.0 for x in self.totals()]
            if max(shares) <= (1 + EVEN_SPLIT) * min(shares):
                return float(np.mean(shares))
        return None

    def overview(self) -> "Overview":
        """What every step needs to know of the sources."""
        return _overview(self.only("sum", "file", "training"))

    def spanning(self, events: Events) -> "Books":
        """With the range of these events' weights, if they are all true, or all one generator's."""
        if len(groups := self.overview().groups) > 1 or "weight" not in events.fields:
            return self
        weight, facts = record.weights(events), {"group": next(iter(groups), None)}
        span = [float(weight.min()), float(weight.max())] if len(weight) else []
        own = Tally("span", identity.digest(facts, span), facts, span=span)
        return self.only("span", but=True) | Books.new([own])

    def onto(self, events: Events, attrs: Mapping[str, Any] | None = None) -> Events:
        """The events with these books, beside their own other attrs or the given ones."""
        overview = self.overview()
        stamp = {
            "sum": overview.summary.get("sum_of_weights"),
            "events": len(events),
            "origins": len(overview.origins),
            "name": identity.fingerprint(events),
        }
        others = plain_attrs(events.attrs if attrs is None else attrs)
        own = {**overview.summary, STAMP: stamp, **self.spanning(events).pages}
        return ak.Array(events.layout, attrs=others | own)


class Overview(NamedTuple):
    """The attrs that users read, the sources' origins, and their generators' training samples."""

    summary: dict[str, Any]
    origins: frozenset[str]
    groups: frozenset[str | None]


@lru_cache(16)
def _overview(books: Books) -> Overview:
    sums, origins = books.known_sums(), books.origins()
    # None keeps the place, which `ak.concatenate` would fill with another part's sum.
    summary: dict[str, Any] = {"sum_of_weights": sum(x.amount for x in sums) if sums else None}
    sizes = [each[0].facts.get("events") for each in origins.values()]
    if None in sizes:
        sizes = [tally.facts.get("events") for tally in books.all("file")]
    summary["events_read"] = sum(size or 0 for size in sizes)
    if runs := books.all("training"):
        summary[TRAINED_ON] = runs[0].facts["trained_on"]
    groups = frozenset(each[0].facts.get("group") for each in origins.values())
    return Overview(summary, frozenset(origins), groups)


def _once(each: Iterable[Tally]) -> list[Tally]:
    return list({tally.key(): tally for tally in each}.values())
