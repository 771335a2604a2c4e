"""The books that events keep in their `attrs`: all their tallies, and a summary for the reader."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np

from lhcml.events import identity, record, tallies
from lhcml.events.record import Events
from lhcml.events.tallies import PREFIX, Tally, Total, Unknown, grouped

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


def effective_size(total: float, squares: float | None) -> float | None:
    """The effective number of events, from Σw and Σw²."""
    return total**2 / squares if squares else None


def counted(origin: str, weights: Iterable[np.ndarray], **facts: Any) -> Tally:
    """The tally of a sample whose events are all there, with these weights."""
    sums = np.sum([(len(w), w.sum(), w @ w, np.abs(w).sum()) for w in weights], 0).tolist()
    size, total = int(sums[0]), (sums[3] or 1.0) if facts.get("unknown") else sums[1]
    return source(
        origin, total, events=size, count=size, effective=effective_size(sums[1], sums[2]), **facts
    )


def own_source(events: Events, **facts: Any) -> Tally:
    """The tally of events that are a sample in their own right."""
    name, distinct = identity.fingerprint(events), identity.distinct(events)
    return counted(name, [record.weights(events)], distinct=distinct, **facts)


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
    """Tallies by their keys."""

    entries: Mapping[str, Tally]

    @classmethod
    def new(cls, each: Iterable[Tally]) -> "Books":
        """The books with these tallies."""
        return cls({tally.key(): tally for tally in each})

    @classmethod
    def stored(cls, attrs: Mapping[str, Any]) -> "Books":
        """The tallies among any `attrs`."""
        found = ((key, x) for key, x in attrs.items() if key.startswith(PREFIX))
        return cls({key: x if isinstance(x, Tally) else Tally(*x) for key, x in found})

    @classmethod
    def of(cls, events: Events) -> "Books":
        """The events' books. Events that have none are a sample in their own right."""
        books, stamp = cls.stored(events.attrs), events.attrs.get(STAMP, {})
        # Users may set the summary themselves, as for another generator's events.
        if TRAINED_ON in events.attrs and not books.all("training"):
            name = identity.fingerprint(events)
            books |= cls.new([outside_run(name, events.attrs[TRAINED_ON], [events])])
        if (told := events.attrs.get("sum_of_weights")) not in (None, stamp.get("sum")):
            origin = identity.digest(identity.fingerprint(events), told)
            return books.with_sums([source(origin, float(told))])
        if not books.all("sum"):
            return books | cls.new([own_source(events)])
        if doubt := books._doubt(events, stamp):
            return books.with_sums(
                x._replace(facts=x.facts | {"unknown": doubt}) for x in books.all("sum")
            )
        if len(events) > stamp.get("events", 0) and stamp.get("origins") == len(books.origins()):
            return books | cls.new([REJOINED])
        return books

    def _doubt(self, events: Events, stamp: Mapping[str, Any]) -> str | None:
        """Why the sums do not fit the events any more, after what was done outside lhcml."""
        if "weight" not in events.fields and any(set(x.span) - {1} for x in self.all("sum")):
            return "these events have lost their field 'weight': keep it when you choose fields"
        gained = len(self.origins()) > stamp.get("origins", np.inf)
        if gained and stamp["name"] == identity.fingerprint(events):
            return (
                "these events have another sample's attrs beside their own: add its fields with "
                "events[name] = values, or join its events with lhcml.concatenate"
            )
        return None

    def __or__(self, other: "Books") -> "Books":
        return Books({**self.entries, **other.entries})

    def all(self, kind: str) -> list[Tally]:
        """The tallies of one kind."""
        return [tally for tally in self.entries.values() if tally.kind == kind]

    def origins(self, kind: str = "sum") -> dict[str, list[Tally]]:
        """The tallies of one kind, by origin."""
        return grouped(self.all(kind), lambda tally: tally.origin)

    def totals(self, kind: str = "sum") -> list[Total]:
        """What each origin of one kind comes to."""
        return [tallies.total(each) for each in self.origins(kind).values()]

    def each(self, change: Callable[[Tally], Tally]) -> "Books":
        """With every tally changed."""
        return Books.new(map(change, self.entries.values()))

    def with_sums(self, sums: Iterable[Tally]) -> "Books":
        """With these tallies in place of the sums of weights."""
        return Books.new([*(x for x in self.entries.values() if x.kind != "sum"), *sums])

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

    def events_read(self) -> int:
        """The number of events that the sources had."""
        sizes = [each[0].facts.get("events") for each in self.origins().values()]
        if None in sizes:
            sizes = [tally.facts.get("events") for tally in self.all("file")]
        return sum(size or 0 for size in sizes)

    def summary(self) -> dict[str, Any]:
        """The attrs that users read."""
        sums = self.known_sums()
        known: dict[str, Any] = (
            {} if sums is None else {"sum_of_weights": sum(x.amount for x in sums)}
        )
        if runs := self.all("training"):
            known[TRAINED_ON] = runs[0].facts["trained_on"]
        return known | {"events_read": self.events_read()}

    def onto(self, events: Events, attrs: Mapping[str, Any] | None = None) -> Events:
        """The events with these books, beside their own other attrs or the given ones."""
        entries, summary = dict(self.entries), self.summary()
        makers = {tally.facts.get("group") for tally in self.all("sum")}
        if len(makers) == 1 and len(events):
            weight = record.weights(events)
            span = [float(weight.min()), float(weight.max())]
            entries |= {k: x._replace(span=span) for k, x in entries.items() if x.kind == "sum"}
        stamp = {
            "sum": summary.get("sum_of_weights"),
            "events": len(events),
            "origins": len(self.origins()),
            "name": identity.fingerprint(events),
        }
        others = plain_attrs(events.attrs if attrs is None else attrs)
        return ak.Array(events.layout, attrs={**others, **summary, STAMP: stamp, **entries})
