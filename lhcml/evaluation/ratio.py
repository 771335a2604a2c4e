"""The ratio of two samples' densities, from calibrated, cross-fitted boosted trees."""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from lhcml.boosting import fit_boosted
from lhcml.evaluation.classifier_test import auc
from lhcml.evaluation.observables import Function, Observable, Sample, custom, shared
from lhcml.events import record
from lhcml.events.record import Events

FEWEST_EVENTS, CHUNK = 200, 100_000
MOST_TRAINING, MOST_CALIBRATION = 150_000, 40_000  # events of each side, for each fold
UNMATCHED_SHARE, HIGHEST_AUC = 0.05, 0.985


@dataclass(frozen=True)
class Ratio:
    """log(p_reference / p_generated) at each side's events, by trees that never saw them."""

    generated: np.ndarray
    reference: np.ndarray
    auc: float


def _features(events: Events, observables: dict[str, Observable]) -> np.ndarray:
    """The observables, and the least ΔR between jets, in float32."""
    x = np.empty((len(events), len(observables) + 1), np.float32)
    between_jets = [i for i, name in enumerate(observables) if name.startswith("dr_j")]
    for start in range(0, len(events), CHUNK):
        sample, rows = Sample(events[start : start + CHUNK]), x[start : start + CHUNK]
        for i, observable in enumerate(observables.values()):
            rows[:, i] = observable.compute(sample)
        rows[:, -1] = np.fmin.reduce(rows[:, between_jets], axis=1, initial=10)
    return x


def _require_same_content(generated: Events, reference: Events) -> None:
    keys = [
        sum(
            np.minimum(record.count(events, name), 99) * 100**k
            for k, name in enumerate(record.COLLECTIONS)
        )
        for events in (generated, reference)
    ]
    for name, events, own, other in (
        ("generated", generated, *keys),
        ("reference", reference, *keys[::-1]),
    ):
        share = np.average(~np.isin(own, other), weights=np.abs(record.weights(events)))
        if share > UNMATCHED_SHARE + 20 / min(len(generated), len(reference)):
            raise ValueError(
                f"the samples' content differs: {share:.0%} of the {name} events have numbers of "
                "objects that the other sample never has. Select the same multiplicities in both"
            )


def _trees(size: int) -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(
        max_iter=300,
        learning_rate=0.15,
        max_leaf_nodes=int(np.clip(size // 2000, 8, 63)),
        min_samples_leaf=100,
        max_features=0.5,
        early_stopping=True,
        random_state=0,
    )


def _without_signs(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Positive weights with the same density: |w| times the local excess of positive weight."""
    if (weight < 0).sum() < 20:
        return weight.clip(0)
    negative = fit_boosted(_trees(len(x)), x, weight < 0, np.abs(weight)).predict_proba(x)[:, 1]
    return np.asarray(np.abs(weight) * (1 - 2 * negative).clip(0))


def density_ratio(
    generated: Events,
    reference: Events,
    functions: dict[str, Function] | None = None,
    seed: int = 0,
    most: int = MOST_TRAINING,
) -> Ratio:
    """Two-fold cross-fitting, on at `most` so many events of each side.

    Each fold's log odds are calibrated on events that its trees never saw. Where
    the trees found only noise, calibration flattens the ratio to 1.
    """
    sides = {"generated events": generated, "reference events": reference}
    for name, events in sides.items():
        record.require_usable(events, name)
        if len(events) < FEWEST_EVENTS or not record.weights(events).sum() > 0:
            raise ValueError(
                f"{name}: a classifier needs {FEWEST_EVENTS}, with a positive total weight"
            )
    _require_same_content(generated, reference)
    observables = shared(Sample(reference[:: len(reference) // CHUNK + 1]), [generated])
    observables |= {name: custom(name, function) for name, function in (functions or {}).items()}
    x, random = (
        [_features(events, observables) for events in sides.values()],
        np.random.default_rng(seed),
    )
    rare = np.logical_or(*(np.count_nonzero(~np.isnan(side), 0) < 50 for side in x))
    for side in x:
        side[:, rare] = 0  # a fold must not meet a column that is all NaN
    weights = [record.weights(events) for events in sides.values()]
    orders = [random.permutation(len(side)) for side in x]
    scores = [np.zeros(len(side)) for side in x]

    def joined(rows: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        parts = [side[own] for side, own in zip(x, rows, strict=True)]
        positive = [
            _without_signs(part, w[own]) for part, w, own in zip(parts, weights, rows, strict=True)
        ]
        weight = np.concatenate([w / w.sum() for w in positive])
        return (
            np.concatenate(parts),
            np.repeat([False, True], list(map(len, rows))),
            weight / weight.mean(),
        )

    for fold in (0, 1):
        seen = [order[1 - fold :: 2] for order in orders]
        cuts = [min(len(rows) // 6, MOST_CALIBRATION) for rows in seen]
        training = joined([rows[cut:][:most] for rows, cut in zip(seen, cuts, strict=True)])
        trees = fit_boosted(_trees(len(training[0])), *training)
        features, label, weight = joined([rows[:cut] for rows, cut in zip(seen, cuts, strict=True)])
        raw = trees.decision_function(features)
        line = LogisticRegression(C=100).fit(raw[:, None], label, sample_weight=weight)
        area, error = auc(raw, label, weight)
        trust = max(1 - (2 * error / max(area - 0.5, 1e-9)) ** 2, 0)
        for side, score, order in zip(x, scores, orders, strict=True):
            for rows in np.array_split(order[fold::2], len(order) // CHUNK + 1):
                score[rows] = trust * line.decision_function(
                    trees.decision_function(side[rows])[:, None]
                )
    area = auc(
        np.concatenate(scores), np.repeat([False, True], list(map(len, x))), np.concatenate(weights)
    )[0]
    if area > HIGHEST_AUC:
        raise ValueError(
            f"the samples hardly overlap (AUC {area:.3f}), so a few events would carry all the "
            "weight: check their cuts and units, or train the generator for longer"
        )
    return Ratio(scores[0], scores[1], area)
