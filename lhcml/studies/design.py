"""What a study consists of: fits at some scale, and the claims that they test."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from lhcml.events.record import Events
from lhcml.studies.data import StudyData
from lhcml.studies.fits import Fit

SCALES = {"quick": 40_000, "long": 160_000}  # events that a study's main fit sees
LEVEL = 0.05


@dataclass(frozen=True)
class Scale:
    """The fits' length: the main one sees `events`, or with None has the paper's epochs."""

    events: int | None

    @classmethod
    def of(cls, scale: str | int) -> "Scale":
        """From "quick", "long", "thesis" or "paper", or a number of events."""
        if scale in ("thesis", "paper"):
            return cls(None)
        if not (scale in SCALES or (str(scale).isdigit() and int(scale) > 0)):
            raise ValueError(
                f"scale must be quick, long, thesis, paper or a number of events, not {scale!r}"
            )
        return cls(SCALES.get(str(scale)) or int(scale))

    def factor(self, epochs: float, size: int) -> float:
        """The factor on the source's epochs, if its main fit has `epochs` of `size` events."""
        return 1.0 if self.events is None else self.events / (epochs * size)


@dataclass(frozen=True)
class Claim:
    """A paper's claim that the row `first` has a lower measure than `second`.

    With a `margin`, the claim is that they differ by less. Either may be a number.
    """

    text: str
    measure: str
    first: str | float
    second: str | float
    margin: float | None = None

    def judge(self, runs: pd.DataFrame) -> tuple[str, str]:
        """Our figures, and the verdict of one-sided Welch tests over the seeds."""
        a, b = (
            runs.loc[runs["label"] == side, self.measure].dropna().to_numpy()
            if isinstance(side, str)
            else np.full(2, side)
            for side in (self.first, self.second)
        )
        if not (len(a) and len(b)):
            return "", "not run"
        figures = f"{self.measure}: {with_spread(a)} against {with_spread(b)}"
        difference = a.mean() - b.mean()
        excess = difference if self.margin is None else abs(difference) - self.margin
        if min(len(a), len(b)) < 2:
            return figures, f"{'yes' if excess < 0 else 'no'}, on one seed"
        moments = [(x.std(ddof=1) + 1e-12, len(x)) for x in (a, b)]
        test = stats.ttest_ind_from_stats(excess, *moments[0], 0.0, *moments[1], equal_var=False)
        return figures, "undecided" if test.pvalue / 2 > LEVEL else "yes" if excess < 0 else "no"


def with_spread(values: np.ndarray) -> str:
    """The mean, and the standard deviation over seeds to two digits."""
    spread = float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
    if not spread > 0:
        return f"{np.mean(values):.4g}"
    decimals = int(np.clip(1 - np.floor(np.log10(spread)), 0, 4))
    return f"{np.mean(values):.{decimals}f} ± {spread:.{decimals}f}"


@dataclass(frozen=True)
class StudyDesign:
    """A study's default samples, presets, fits for one preset, and claims."""

    samples: dict[str, Callable[[], Events]]
    presets: tuple[str, ...]
    fits: Callable[[StudyData, Scale, str], list[Fit]]
    claims: tuple[Claim, ...]

    def data(self, events: Events | None) -> StudyData:
        """The user's events, or else the default samples."""
        if events is not None:
            return StudyData({"events": events})
        return StudyData({name: load() for name, load in self.samples.items()})
