"""The cuts that true events show, and the share of each sample that lies outside them."""

from collections.abc import Mapping

import awkward as ak
import numpy as np

from lhcml.evaluation import copies
from lhcml.evaluation.sample import Sample
from lhcml.events import record
from lhcml.events.record import Events
from lhcml.phasespace.cuts import Cuts, CutsArgument, quantities
from lhcml.phasespace.layout import Layout
from lhcml.phasespace.objects import Objects

MOST_PAIRS = 2e8  # a sample's events, times the square of the most objects that one has


def _four_vectors(sample: Sample) -> Events:
    """The judged kinematics alone, with the same type in any sample."""
    parts = {}
    for name, collection in sample.schema.collections.items():
        if collection.kinematics:
            columns = {x: sample.flat(name, x) for x in collection.kinematics}
            count = sample.count(name)
            parts[name] = (
                record.single(columns) if collection.single else record.collection(columns, count)
            )
    return record.make_events(parts)


def acceptance(
    samples: Mapping[str, Sample], true: list[str], given: CutsArgument | None
) -> tuple[Cuts, dict[str, float]]:
    """The cuts of the `true` samples, the reference first, and each sample's share outside them."""
    lists = [name for name, x in samples[true[0]].schema.lists.items() if x.kinematics]
    slots = {name: max(int(x.count(name).max()) for x in samples.values()) for name in lists}
    if not any(slots.values()):
        if given:
            raise ValueError("cuts= needs events with objects that have a pT")
        return Cuts({}), dict.fromkeys(samples, 0.0)
    most = int(MOST_PAIRS / sum(slots.values()) ** 2) + 1
    samples = {name: x if len(x) <= most else x.subset(most) for name, x in samples.items()}
    events = {name: _four_vectors(sample) for name, sample in samples.items()}
    layout = Layout.of(ak.concatenate(list(events.values())))
    new = [events[k][~copies.among(samples[k].keys, samples[true[0]].keys)] for k in true[1:]]
    objects = Objects.of(ak.concatenate([events[true[0]], *new]), layout)
    unbounded = {"energy": None} if "energy" in quantities(layout) else {}
    cuts = Cuts.infer(objects, layout, {**unbounded, **(given or {})})
    outside = {k: ~cuts.passes(Objects.of(x, layout), layout).numpy() for k, x in events.items()}
    return cuts, {
        k: float(np.average(x, weights=abs(samples[k].weight))) for k, x in outside.items()
    }
