"""Cut flows: what each step of a selection kept."""

from typing import TYPE_CHECKING

import awkward as ak
import numpy as np

from lhcml.events import record
from lhcml.events.record import Events

if TYPE_CHECKING:
    import pandas as pd


class CutFlow:
    """Continues the events' cut flow, starting with all of them."""

    def __init__(self, events: Events) -> None:
        self.weight, self.attrs = record.weights(events), events.attrs
        self.rows = list(events.attrs.get("cutflow", []))
        self.note("all events", np.full(len(events), True))

    def note(self, step: str, passed: np.ndarray) -> None:
        """Record which of the original events are left."""
        kept = self.weight[passed]
        sums = {"events": len(kept), "weight": float(kept.sum()), "variance": float(kept @ kept)}
        self.rows.append({"step": step, **sums})

    def attached(self, selected: Events) -> Events:
        """The selected events with this cut flow, and the sum of weights from before it."""
        before = {"sum_of_weights": float(self.weight.sum()), "events_read": len(self.weight)}
        attrs = {**before, **self.attrs, "cutflow": self.rows}
        return ak.Array(ak.to_packed(selected).layout, attrs=attrs)


def cutflow(events: "Events | pd.DataFrame") -> "pd.DataFrame":
    """The events and the summed weight that each step of a selection kept."""
    import pandas as pd

    if not events.attrs.get("cutflow"):
        raise ValueError(
            "these events have no cut flow: it comes from select_zjets, select_lepton_jets or "
            "resonance_table"
        )
    table = pd.DataFrame(events.attrs["cutflow"]).set_index("step")
    return table.assign(
        error=table.pop("variance") ** 0.5, efficiency=table["weight"] / table["weight"].iloc[0]
    )
