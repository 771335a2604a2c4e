"""Reweighting generated events towards true ones, and unweighting them again."""

from collections.abc import Mapping

import awkward as ak
import numpy as np

from lhcml.evaluation.observables import Function
from lhcml.evaluation.ratio import density_ratio
from lhcml.events import record
from lhcml.events.books import Books
from lhcml.events.identity import digest, fingerprint
from lhcml.events.record import Events
from lhcml.events.weighting import effective

SUREST_QUANTILE = 0.998  # beyond it, a classifier's ratio rests on too few events to be trusted


def reweight(
    generated: Events,
    reference: Events,
    *,
    observables: Mapping[str, Function] | None = None,
    seed: int = 0,
) -> Events:
    """The generated events with weights that bring them nearer the reference; their sum stays.

    Each weight is multiplied by a calibrated classifier's D / (1 - D), from trees that never saw
    that event. `attrs["reweighting"]` reports the effective number of events and the AUC before.

    Args:
        generated: the events to weight.
        reference: true events, such as the training ones. Judge the result on others.
        observables: further functions of the events for the classifier, as for `compare`.
        seed: of the folds.
    """
    ratio = density_ratio(generated, reference, dict(observables or {}), seed)
    factor, old = np.exp(ratio.generated), record.weights(generated)
    weight = old * factor.clip(max=np.quantile(factor, SUREST_QUANTILE))
    weight *= old.sum() / weight.sum()
    report = {
        "effective_events": effective(weight),
        "events": len(weight),
        "auc_before": ratio.auc,
        "spread": float(np.std(factor) / np.mean(factor)),
    }
    weighted = Books.of(generated).onto(ak.with_field(generated, weight, "weight"))
    return record.with_attrs(weighted, reweighting=report)


def unweight(events: Events, seed: int = 0, *, cap: float | None = None) -> Events:
    """Events of weight 1, each kept with a probability in proportion to its weight.

    `attrs["unweighting"]` reports the `efficiency`, the `bias`, and the `total_weight` that the
    events stand for.

    Args:
        events: events without negative weights.
        seed: of the choice.
        cap: a quantile, such as 0.99, above which weights count as that quantile. More events
            are then kept, and the `bias` is the share of the total weight that was cut off.
    """
    events = record.usable(events)
    weight = record.weights(events)
    if negative := int((weight < 0).sum()):
        raise ValueError(
            f"{negative} events have a negative weight, which no probability to keep them can "
            "stand for. Train a generator on them instead: it learns their signed density"
        )
    if not weight.any():
        raise ValueError("all weights are 0")
    if cap is not None and not 0 < cap <= 1:
        raise ValueError(f"cap must be a quantile, above 0 and at most 1, not {cap}")
    highest = np.quantile(weight[weight > 0], cap or 1)
    # Not the seed's own stream, from which the weights themselves may have come.
    keep = np.random.default_rng(seed).spawn(1)[0].random(len(weight)) * highest < weight
    report = {
        "efficiency": float(keep.mean()),
        "bias": float((weight - highest).clip(0).sum() / weight.sum()),
        "total_weight": float(weight.sum()),
    }
    # The kept events are one side of a random split, with weights in a new unit.
    fraction, kept = float(keep.mean()), ak.to_packed(events[keep])
    side = (digest(fingerprint(events), keep), 0, fraction)
    books = Books.of(events).scaled(len(kept) / weight.sum())
    books = books.each(lambda tally: tally.parted(side, 1.0, len(kept)))
    unweighted = books.onto(ak.with_field(kept, np.ones(len(kept)), "weight"))
    return record.with_attrs(unweighted, unweighting=report)
