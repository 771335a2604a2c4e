"""Making an LHE file's weights sum to its cross section, by IDWTUP and <init>."""

import math
from collections.abc import Sequence

import numpy as np

from lhcml.events.books import source
from lhcml.events.processes import Process
from lhcml.events.tallies import Tally
from lhcml.events.weighting import effective_size, weight_sums
from lhcml.formats.lhe_text import Header

NEAR = 0.2  # how far a sum or a mean may lie from XSECUP beyond its errors, and still be that


class Weights:
    """The number of events, and the sums of w, w² and |w|, for each subprocess."""

    def __init__(self, header: Header) -> None:
        self.header, self.sums = header, dict[int, np.ndarray]()

    def add(self, code: np.ndarray, weight: np.ndarray) -> None:
        """Count more events."""
        for each in np.unique(code).tolist():
            self.sums[each] = self.sums.get(each, 0) + weight_sums(weight[code == each])

    def factors(self) -> dict[int, float] | None:
        """For each subprocess, what takes its weights to pb; None where the file does not say.

        With ±1 the mean weight is the subprocess's cross section, and with ±2 its XSECUP is. With
        ±3 the whole file's is the sum of those, and with ±4 it is the mean weight.
        """
        header, sums = self.header, self.sums
        stated = {code: each[0] for code, each in header.processes.items()}
        if header.strategy == 1:
            return {code: 1 / each[0] for code, each in sums.items()}
        if header.strategy == 2:
            known = all(stated.get(code, 0) * each[1] > 0 for code, each in sums.items())
            return {code: stated[code] / each[1] for code, each in sums.items()} if known else None
        count, total, squares, sizes = sum(sums.values(), np.zeros(4))
        whole = sum(stated.values())
        if header.strategy == 4 and count:

            def is_stated(factor: float) -> bool:
                return bool(
                    abs(total * factor - whole) < NEAR * whole + 5 * factor * self._spread()
                )

            # MadGraph and POWHEG also write ±4 for weights that are scaled otherwise.
            if not is_stated(1 / count):
                if header.settings.get("event_norm") == "sum" or is_stated(1):
                    return dict.fromkeys(sums, 1.0)
                if squares == sizes == count:
                    return dict.fromkeys(sums, whole / total) if min(whole, total) > 0 else None
            return dict.fromkeys(sums, 1 / count)
        known = header.strategy == 3 and min(whole, total) > 0
        return dict.fromkeys(sums, whole / total) if known else None

    def _spread(self) -> float:
        """The statistical error of the sum of weights, for this number of events."""
        count, total, squares, _ = sum(self.sums.values(), np.zeros(4))
        return math.sqrt(max(squares - total**2 / count, 0))

    def tally(self, name: str, states: Sequence[str], distinct: bool) -> Tally:
        """The file's, for the scaled weights. `states` are its commonest final states."""
        header, factors = self.header, self.factors()
        scaled = (
            x * (factors or {}).get(k, 1) ** np.array([0, 1, 2, 1]) for k, x in self.sums.items()
        )
        count, total, squares, _ = sum(scaled, np.zeros(4)).tolist()
        process = None
        if factors and total > 0:
            errors = [error for _, error in header.processes.values()]
            errors += [self._spread() * max(factors.values())] * (header.strategy in (1, 4))
            merging = (header.setting(x) for x in ("ickkw", "xqcut", "ktdurham", "ptlund"))
            kin = (math.hypot(*errors), sorted(header.processes), header.beams, header.card)
            process = Process(total, [name], states, *kin, merged=max(merging) > 0)
        sizes = {"events": int(count), "count": count, "effective": effective_size(total, squares)}
        return source(name, total, process=process, distinct=distinct, **sizes)
