"""The widget behind `Comparison.explore`."""

import html
from typing import TYPE_CHECKING

import ipywidgets as widgets

if TYPE_CHECKING:
    from lhcml.evaluation.comparison import Comparison


class Explorer(widgets.HBox):  # type: ignore[misc]
    """Controls beside one picture, which each change replaces in place."""

    def __init__(self, comparison: "Comparison") -> None:
        self.comparison = comparison
        choices = [("all", None), *((str(jets), jets) for jets in comparison.multiplicities)]
        self.observable = widgets.Dropdown(
            description="Observable", options=list(comparison.observables)
        )
        self.jets = widgets.Dropdown(description="Jets", options=choices, index=0)
        self.bins = widgets.IntSlider(40, 5, 120, description="Bins", continuous_update=False)
        self.log_scale = widgets.Checkbox(description="Log scale")
        self.message = widgets.HTML()
        self.picture = widgets.Image(
            format="png", width=560, layout={"max_width": "100%", "object_fit": "contain"}
        )
        controls = [self.observable, self.jets, self.bins, self.log_scale]
        super().__init__(
            [widgets.VBox([*controls, self.message]), self.picture],
            layout={"flex_flow": "row wrap"},
        )
        self._listing = False
        for control in controls:
            control.observe(self._redraw, "value")
        self._redraw()

    def _redraw(self, _: object = None) -> None:
        if self._listing:
            return
        try:
            self._list_observables()
            figure = self.comparison.plot(
                self.observable.value,
                jets=self.jets.value,
                bins=self.bins.value,
                log=self.log_scale.value,
            )
            self.picture.value, self.message.value = figure.png(), ""
        except Exception as error:  # a callback's traceback would only reach the kernel's log
            self.message.value = f'<span style="color:#c00">{html.escape(str(error))}</span>'

    def _list_observables(self) -> None:
        """Offer what the chosen multiplicity has, keeping the choice where it still exists."""
        names, chosen = (
            tuple(self.comparison.select(self.jets.value).observables),
            self.observable.value,
        )
        if names != self.observable.options:
            self._listing = True
            self.observable.options = names
            self.observable.value = chosen if chosen in names else names[0]
            self._listing = False
