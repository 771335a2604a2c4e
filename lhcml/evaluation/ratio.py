"""The ratio of two samples' densities, from calibrated, cross-fitted boosted trees."""

from dataclasses import dataclass

import numpy as np

from lhcml.classifiers.metrics import auc
from lhcml.evaluation.classifier_test import FEWEST_EFFECTIVE
from lhcml.evaluation.observables import Function, Observable, Sample, custom, shared
from lhcml.evaluation.odds import MOST_TRAINING, Side, joined, log_odds, taken, without_signs
from lhcml.events import record
from lhcml.events.record import Events
from lhcml.events.weighting import effective

FEWEST_EVENTS, CHUNK = 200, 40_000
LOOKED_AT = 100_000  # events of the reference, to choose the observables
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
        sample = Sample(events[start : start + CHUNK])
        columns = np.empty((x.shape[1], len(sample)), np.float32)
        for i, observable in enumerate(observables.values()):
            columns[i] = observable.compute(sample)
        columns[-1] = np.fmin.reduce(columns[between_jets], initial=10)
        x[start : start + CHUNK] = columns.T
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


def density_ratio(
    generated: Events,
    reference: Events,
    functions: dict[str, Function] | None = None,
    seed: int = 0,
    most: int = MOST_TRAINING,
) -> Ratio:
    """Cross-fitting, with at `most` so many events of each side in a fit.

    An event's copies share a fold, on whichever side they are. Where the trees found only noise,
    calibration flattens the ratio to 1.
    """
    samples, places = [], []
    for name, events in {"generated events": generated, "reference events": reference}.items():
        record.require_usable(events, name)
        sample, rows = Sample(events).distinct()
        if np.count_nonzero(sample.weight) < FEWEST_EVENTS or not sample.weight.sum() > 0:
            raise ValueError(
                f"{name}: a classifier needs {FEWEST_EVENTS}, copies aside, with a positive total "
                "weight"
            )
        if (worth := effective(sample.weight)) < FEWEST_EFFECTIVE:
            raise ValueError(
                f"{name}: their weights leave {worth:.1f} effective events, and a classifier needs "
                f"{FEWEST_EFFECTIVE}. Look for a few very heavy events, or many copies of one"
            )
        samples.append(sample)
        places.append(rows)
    _require_same_content(*(sample.events for sample in samples))
    observables = shared(Sample(reference[:: len(reference) // LOOKED_AT + 1]), [generated])
    observables |= {name: custom(name, function) for name, function in (functions or {}).items()}
    sides = [Side(_features(s.events, observables), s.weight, s.keys) for s in samples]
    scores = log_odds([without_signs(side, seed, most) for side in sides], seed, most)
    judged = [taken(s, side.weight, MOST_TRAINING) for s, side in zip(scores, sides, strict=True)]
    area = auc(*joined(judged))[0]
    if area > HIGHEST_AUC:
        raise ValueError(
            f"the samples hardly overlap (AUC {area:.3f}), so a few events would carry all the "
            "weight: check their cuts and units, or train the generator for longer"
        )
    return Ratio(scores[0][places[0]], scores[1][places[1]], area)
