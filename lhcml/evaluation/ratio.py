"""The ratio of two samples' densities, from calibrated, cross-fitted boosted trees."""

import itertools
from dataclasses import dataclass

import numpy as np

from lhcml.classifiers.metrics import auc
from lhcml.evaluation.classifier_test import FEWEST_EFFECTIVE
from lhcml.evaluation.observables import Function, Observable, custom, matrix, standard
from lhcml.evaluation.odds import Side, joined, log_odds, taken, without_signs
from lhcml.evaluation.sample import Sample, common
from lhcml.events.record import Events
from lhcml.events.weighting import effective

FEWEST_EVENTS, MANY_OBJECTS = 200, 10
MOST_TRAINING = 120_000  # events of each side, for each fold
UNMATCHED_SHARE, HIGHEST_AUC = 0.05, 0.985


@dataclass(frozen=True)
class Ratio:
    """log(p_reference / p_generated) at each side's events, by trees that never saw them."""

    generated: np.ndarray
    reference: np.ndarray
    auc: float


def _features(sample: Sample, observables: dict[str, Observable]) -> np.ndarray:
    """The observables, and the least ΔR between jets."""
    x = matrix(sample, observables)
    between_jets = [
        each.quantity == "dr" and {slot.collection for slot in each.objects} == {"jets"}
        for each in observables.values()
    ]
    return np.ascontiguousarray(np.c_[x, np.fmin.reduce(x[:, between_jets], 1, initial=10)])


def _require_same_content(samples: dict[str, Sample]) -> None:
    allowed = UNMATCHED_SHARE + 20 / min(map(len, samples.values()))
    for (name, own), (_, other) in itertools.permutations(samples.items()):
        for collection in own.schema.lists:
            counts = [x.count(collection).clip(max=MANY_OBJECTS) for x in (own, other)]
            known = np.isin(counts[0], counts[1])
            if (share := np.average(~known, weights=np.abs(own.weight))) > allowed:
                raise ValueError(
                    f"the samples' content differs: {share:.0%} of the {name} have a number of "
                    f"{collection} that the others never have. Select the same multiplicities in "
                    "both"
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
    given, _ = common({"reference events": reference, "generated events": generated})
    samples, places = {}, []
    for name in reversed(given):
        sample, rows = given[name].distinct()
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
        samples[name] = sample
        places.append(rows)
    _require_same_content(samples)
    observables = standard(list(given.values()))
    observables |= {name: custom(name, function) for name, function in (functions or {}).items()}
    sides = [Side(_features(s, observables), s.weight, s.keys) for s in samples.values()]
    scores = log_odds([without_signs(side, seed, most, quick=False) for side in sides], seed, most)
    judged = [taken(s, side.weight, MOST_TRAINING) for s, side in zip(scores, sides, strict=True)]
    area = auc(*joined(judged))[0]
    if area > HIGHEST_AUC:
        raise ValueError(
            f"the samples hardly overlap (AUC {area:.3f}), so a few events would carry all the "
            "weight: check their cuts and units, or train the generator for longer"
        )
    return Ratio(scores[0][places[0]], scores[1][places[1]], area)
