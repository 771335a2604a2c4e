"""What the books say of a sample as a whole: its sum of weights, and its cross section."""

from collections.abc import Sequence

import numpy as np

from lhcml.events import identity, record
from lhcml.events.books import Books
from lhcml.events.processes import Process, by_process, process_of
from lhcml.events.record import Events
from lhcml.events.tallies import Total, Unknown, agree, grouped

MOST_COPIES = 1e-3  # of the events; real samples have a few


class Sums:
    """The sources of some events. Whatever cannot be known raises `Unknown`."""

    def __init__(self, events: Events, books: Books) -> None:
        self.events, self.books, self.sources = events, books, books.totals()
        if "mass" in events.fields and all("mass" in x.facts for x in self.sources):
            left = np.unique(np.asarray(events["mass"]))  # a mask may have picked one process
            self.sources = [x for x in self.sources if x.facts["mass"] in left] or self.sources
        self._require_each_event_once()

    def _require_each_event_once(self) -> None:
        events, sizes = self.events, [x.facts.get("events") for x in self.sources]
        rejoined = self.books.all("rejoined") and all(x.facts.get("distinct") for x in self.sources)
        if rejoined and (copies := identity.copies(events)) > MOST_COPIES * len(events):
            raise Unknown(
                f"{copies:,} of these {len(events):,} events were joined in twice: join pieces "
                "that do not overlap"
            )
        # Two selections may each take something else from one event.
        selected = sum(
            x[0].facts["rows"][-1]["events"] for x in self.books.origins("flow").values()
        )
        if None not in sizes and len(events) > max(sum(filter(None, sizes)), selected):
            raise Unknown(
                "these are more events than their recorded sum of weights belongs to: join each "
                "event once, with lhcml.concatenate"
            )

    def roots(self) -> list[str]:
        """The true samples behind the events: their own, or those that their generator learned."""
        return sorted({name for x in self.sources for name in x.facts.get("roots", [x.origin])})

    def as_read(self) -> float:
        """The sum of weights of those samples, in the unit of their files."""
        once = {x.facts.get("group", x.origin): x.facts["sum"] for x in self.sources}
        return float(sum(once.values()))

    def require_known(self) -> None:
        """Refuse a stand-in for the sum of weights."""
        for source in self.sources:
            if reason := source.facts.get("unknown"):
                raise Unknown(reason)

    def total(self) -> float | np.ndarray:
        """The sum of weights before any selection: one, or one for each event."""
        processes = [process_of(x.facts) for x in self.sources]
        if not all(process and process.states for process in processes):
            return self.of_runs(self.sources)
        try:
            groups = self._groups()
        except Unknown:  # runs or not, the sums add
            return self.of_runs(self.sources)
        self._luminosity(groups)
        return sum(self.of_runs(group) for group in groups)

    def process(self) -> Process:
        """The cross section that the sources state together."""
        processes = [process_of(x.facts) for x in self.sources]
        if not all(processes):
            raise Unknown("these events state no cross section: pass cross_section=, in pb")
        if any(process and process.merged for process in processes):
            raise Unknown(
                "this is a merged sample (MLM, FxFx or CKKW-L), whose stated cross section "
                "precedes the shower's veto: pass the one after it as cross_section=, in pb"
            )
        try:
            groups = self._groups()
        except Unknown as doubt:
            raise Unknown(f"{doubt}. Pass cross_section=, or normalise each by itself") from None
        luminosity = self._luminosity(groups)
        total = sum(self.of_runs(group) for group in groups)
        return Process(float(np.mean(total / luminosity)), self.roots())

    def _groups(self) -> list[list[Total]]:
        places = by_process([Process(*x.facts["process"]) for x in self.sources])
        return [[self.sources[k] for k in group] for group in places]

    def _luminosity(self, groups: list[list[Total]]) -> float | np.ndarray:
        """The luminosity that the weights stand for, which all processes must share."""
        each = [
            self.of_runs([x._replace(amount=x.amount / x.facts["process"][0]) for x in group])
            for group in groups
        ]
        if len(each) > 1 and (any(map(np.ndim, each)) or not agree(list(map(float, each)), 1e-4)):
            raise Unknown(
                "different processes were joined with weights that stand for different "
                "luminosities: normalise each before you join them"
            )
        return each[0]

    def of_runs(self, runs: Sequence[Total]) -> float | np.ndarray:
        """The sum for runs of one process. A generator's run covers only what was asked of it."""
        each = [self._by_jets(x) for x in grouped(runs, lambda x: x.facts.get("given")).values()]
        if len(each) > 1 and (any(map(np.ndim, each)) or not agree(list(map(float, each)))):
            raise Unknown(
                "events that were generated under different conditions were joined: normalise "
                "each sample before you join them"
            )
        return each[0]

    def _by_jets(self, runs: Sequence[Total]) -> float | np.ndarray:
        asked = [run.facts.get("jets") for run in runs]
        named = sorted({jets for each in asked for jets in each or ()})
        jets = [*named, *[-1] * (None in asked)]  # -1 stands for all other numbers
        covers = np.array([[each is None or n in each for each in asked] for n in jets])
        sums = covers @ [run.amount for run in runs]
        if agree(sums.tolist()):
            return float(sums[0])
        counts = record.count(self.events, "jets")
        row = np.where(np.isin(counts, named), np.searchsorted(named, counts), len(named))
        room = np.append(covers @ [run.facts.get("events") or np.inf for run in runs], 0)
        if self.books.all("flow") or (np.bincount(row, minlength=len(room)) > room).any():
            raise Unknown(
                "events that were generated with different jets= were joined, and their jets have "
                "changed since: normalise before you select"
            )
        return np.asarray(sums[row])
