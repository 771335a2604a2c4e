"""The widget behind `Comparison.explore`."""

from typing import TYPE_CHECKING

import ipywidgets as widgets

from lhcml.display.panel import Panel, as_text, offer
from lhcml.display.style import StyledFigure

if TYPE_CHECKING:
    from lhcml.evaluation.comparison import Comparison


class Explorer(Panel):
    """Any observable, for any multiplicity."""

    def __init__(self, comparison: "Comparison") -> None:
        self.comparison = comparison
        choices = [("all", None), *((str(jets), jets) for jets in comparison.multiplicities)]
        self.observable = widgets.Dropdown(description="Observable")
        self.jets = widgets.Dropdown(description="Jets", options=choices, index=0)
        self.jets.disabled = comparison.multiplicities == [0]
        self.bins = widgets.IntSlider(40, 5, 120, description="Bins", continuous_update=False)
        self.log_scale = widgets.Checkbox(description="Log scale")
        note = widgets.HTML(as_text(comparison.note))
        super().__init__([self.observable, self.jets, self.bins, self.log_scale], [note])

    def draw(self) -> tuple[StyledFigure, None]:
        """The chosen observable, among those that the chosen multiplicity has."""
        offer(self.observable, list(self.comparison.select(self.jets.value).observables))
        options = {"jets": self.jets.value, "bins": self.bins.value, "log": self.log_scale.value}
        return self.comparison.plot(self.observable.value, **options), None
