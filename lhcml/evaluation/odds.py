"""Cross-fitted, calibrated log odds between two weighted tables, from boosted trees."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from lhcml.boosting import fit_boosted
from lhcml.evaluation import copies
from lhcml.events.weighting import effective, thinned

CHUNK = 5000  # events whose features stay in the processor's cache while all trees read them
MOST_CALIBRATION = 80_000
FEWEST_NEGATIVE, FEWEST_VALUES = 20, 20
STUMPS, STUMP_EVENTS = 40, 12_000
# Folds, and the most effective events of the poorer side that get so many.
FOLDS = ((10, 4000), (4, 15_000), (2, np.inf))
NOISE = 3.0  # standard deviations, up to which a separation counts as none
Score: TypeAlias = Callable[[int, np.ndarray], np.ndarray]  # of features, by one fold's trees
Part: TypeAlias = tuple[np.ndarray, np.ndarray]  # one side's values and weights


class Side(NamedTuple):
    """One sample's features, its weights, and keys that its copies share."""

    x: np.ndarray
    weight: np.ndarray
    key: np.ndarray


def taken(x: np.ndarray, weight: np.ndarray, most: int) -> Part:
    """At most so many rows, with weights that stand for all."""
    rows, kept = thinned(weight, most)
    return x[rows], kept


def joined(parts: Sequence[Part]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both sides' values, which are the second's, and weights that give each the same total."""
    weight = np.concatenate([w / w.sum() for _, w in parts])
    label = np.repeat([False, True], [len(w) for _, w in parts])
    return np.concatenate([x for x, _ in parts]), label, weight / weight.mean()


def boosted_trees(
    x: np.ndarray, label: np.ndarray, weight: np.ndarray, **options: Any
) -> HistGradientBoostingClassifier:
    """Trees fitted to features that may be NaN or infinite. It overwrites `x`."""
    np.minimum(x, 1e38, out=x)
    x[:, np.isnan(x).sum(0) > len(x) - FEWEST_VALUES] = 0  # the trees cannot bin only NaN
    trees = HistGradientBoostingClassifier(random_state=0, **options)
    return fit_boosted(trees, x, label, weight)


def _fitted(parts: Sequence[Part], stumps: bool) -> HistGradientBoostingClassifier:
    size = sum(len(weight) for _, weight in parts)
    return boosted_trees(
        *joined(parts),
        max_iter=STUMPS if stumps else 300,
        learning_rate=0.3 if stumps else 0.15,
        max_leaf_nodes=2 if stumps else int(np.clip(size // 2000, 8, 63)),
        min_samples_leaf=int(np.clip(size // 50, 20, 100)),
        max_features=1.0 if stumps else 0.5,
        early_stopping=not stumps,
    )


def out_of_fold(score: Score, x: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Each event's score by the trees that never saw it."""
    order = np.argsort(fold, kind="stable")
    starts = np.union1d(np.flatnonzero(np.diff(fold[order])) + 1, np.arange(CHUNK, len(x), CHUNK))
    ordered = np.concatenate([score(fold[rows[0]], x[rows]) for rows in np.split(order, starts)])
    found = np.empty_like(ordered)
    found[order] = ordered
    return found


def _separation(score: np.ndarray, label: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """By how many standard deviations the second side's mean score lies above the first's."""
    share = weight / weight.sum() * np.where(label, 2, -2)
    centred = score - np.average(score, 0, weight)
    return np.asarray(share @ centred / np.sqrt(share**2 @ centred**2).clip(1e-12))


def _calibration(score: np.ndarray, label: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """The slope and intercept that turn scores into log odds; both shrink to 0 for mere noise."""
    trust = 1 - (NOISE / max(float(_separation(score, label, weight)), NOISE)) ** 6
    if not trust:
        return 0.0, 0.0
    line = LogisticRegression(C=100).fit(score[:, None], label, sample_weight=weight)
    return trust * line.coef_.item(), trust * line.intercept_.item()


def _plain(sides: Sequence[Side], folds: Sequence[np.ndarray], count: int, most: int) -> Score:
    """Log odds from only so many stumps as separate the sides best.

    Calibration then gives a plain difference its full size, without the noise of further trees.
    """
    pairs = list(zip(sides, folds, strict=True))
    models = [
        _fitted([taken(side.x, side.weight * (fold != k), most) for side, fold in pairs], True)
        for k in range(count)
    ]

    def stages(k: int, x: np.ndarray) -> np.ndarray:
        return np.column_stack(list(models[k].staged_decision_function(x)))

    probes = []
    for side, fold in pairs:
        rows, weight = thinned(side.weight, most)
        probes.append((out_of_fold(stages, side.x[rows], fold[rows]), weight))
    scores, label, weight = joined(probes)
    best = int(_separation(scores, label, weight).argmax())
    slope, intercept = _calibration(scores[:, best], label, weight)

    def odds(k: int, x: np.ndarray) -> np.ndarray:
        if not slope:
            return np.zeros(len(x))
        staged = map(models[k].staged_decision_function, np.array_split(x, len(x) // CHUNK + 1))
        raw = np.concatenate([next(itertools.islice(each, best, None)) for each in staged])
        return np.asarray(slope * raw.ravel() + intercept)

    return odds


def log_odds(sides: Sequence[Side], seed: int, most: int, quick: bool = False) -> list[np.ndarray]:
    """log(second density / first) at each side's events, from trees that never saw them.

    Deep trees blur a plain difference with their noise, and in a small sample drown it. So stumps
    take that out first, and deep trees learn what is left. Each is calibrated on all folds.

    Args:
        sides: the two samples, with no negative weights.
        seed: of the folds.
        most: events of each side in one fit.
        quick: take two folds, however few the events.
    """
    size = min(effective(side.weight) for side in sides)
    count = 2 if quick else next(count for count, largest in FOLDS if size <= largest)
    most = min(most, 5 * min(len(side.x) for side in sides))
    folds = [copies.folds(side.key, count, seed) for side in sides]
    plain = _plain(sides, folds, count, min(most, STUMP_EVENTS))
    # Each side's weights go their part of the way towards the other, so no factor exceeds 1.
    groups = list(zip(sides, folds, (1, -1), strict=True))

    def left_for(k: int) -> list[Part]:
        parts = [(*taken(s.x, s.weight * (fold != k), most), sign) for s, fold, sign in groups]
        return [(x, weight * expit(sign * plain(k, x))) for x, weight, sign in parts]

    models = [_fitted(left_for(k), False) for k in range(count)]

    def both(k: int, x: np.ndarray) -> np.ndarray:
        x = np.asarray(x, np.float64)
        return np.column_stack([plain(k, x), models[k].decision_function(x)])

    scores, probes = [], []
    for side, fold, sign in groups:
        scores.append(own := out_of_fold(both, side.x, fold))
        probes.append(taken(own[:, 1], side.weight * expit(sign * own[:, 0]), MOST_CALIBRATION))
    slope, intercept = _calibration(*joined(probes))
    return [own @ [1, slope] + intercept for own in scores]


def without_signs(side: Side, seed: int, most: int = STUMP_EVENTS, quick: bool = True) -> Side:
    """Positive weights with the same density: |w| times the local excess of positive weight.

    This is known as positive resampling.
    """
    negative = side.weight < 0
    if negative.sum() < FEWEST_NEGATIVE:
        return side._replace(weight=side.weight.clip(0))
    size = np.abs(side.weight)
    signs = [Side(side.x[own], size[own], side.key[own]) for own in (~negative, negative)]
    odds = np.full(len(size), np.log(size[negative].sum() / size[~negative].sum()))
    for own, score in zip((~negative, negative), log_odds(signs, seed, most, quick), strict=True):
        odds[own] += score
    return side._replace(weight=size * np.tanh(-odds / 2).clip(0))
