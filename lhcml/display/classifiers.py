"""The widgets behind `ClassifierComparison.explore`."""

from collections.abc import Sequence

import ipywidgets as widgets
import pandas as pd

from lhcml.classifiers.catalogue import CLASSIFIERS, classifier
from lhcml.classifiers.table import is_normalised
from lhcml.display.classifier_plots import sculpting_figure
from lhcml.display.panel import WIDE, Panel, errors_in, offer
from lhcml.display.style import StyledFigure
from lhcml.events.columns import FEATURES
from lhcml.studies.resonances import ClassifierComparison

UNTUNED = ("balanced", "device", "n_jobs", "random_state")


class _AtMass(Panel):
    def __init__(
        self,
        comparison: ClassifierComparison,
        controls: Sequence[widgets.Widget],
        extras: Sequence[widgets.Widget] = (),
    ) -> None:
        self.comparison = comparison
        self.mass = widgets.Dropdown(
            description="Mass", options=[(f"{mass:g} GeV", mass) for mass in comparison.masses]
        )
        super().__init__([self.mass, *controls], extras)

    def methods(self) -> list[str]:
        """Those that were trained at the chosen mass."""
        return [name for name, mass in self.comparison.results if mass == self.mass.value]


class Curves(_AtMass):
    """ROC curves of several methods, or the first one's scores."""

    def __init__(
        self, comparison: ClassifierComparison, extras: Sequence[widgets.Widget] = ()
    ) -> None:
        names = comparison.methods
        self.chosen = widgets.SelectMultiple(
            description="Methods", options=names, value=names[-4:], rows=8, layout=WIDE
        )
        self.kind = widgets.Dropdown(description="Show", options=["ROC curves", "scores"])
        super().__init__(comparison, [self.chosen, self.kind], extras)

    def draw(self) -> tuple[StyledFigure, None]:
        """The chosen plot."""
        offer(self.chosen, self.methods())
        if not self.chosen.value:
            raise ValueError("choose at least one method")
        if self.kind.value == "scores":
            return self.comparison.plot_scores(self.mass.value, self.chosen.value[0]), None
        return self.comparison.plot_roc(self.mass.value, self.chosen.value), None


class Threshold(_AtMass):
    """A cut on the score: what it keeps, and what it does to the mass spectrum."""

    def __init__(self, comparison: ClassifierComparison) -> None:
        self.method = widgets.Dropdown(description="Method")
        self.threshold = widgets.FloatSlider(
            0.5, min=0, max=0.99, step=0.01, description="Threshold", continuous_update=False
        )
        self.luminosity = widgets.BoundedFloatText(10, min=0.01, max=1e4, description="L [fb⁻¹]")
        self.cross_section = widgets.BoundedFloatText(
            1, min=0, max=1e3, step=0.1, description="σ × B [pb]"
        )
        self.normalised = is_normalised(comparison.test)
        self.spectra = {m: comparison.test_rows(m)["m_wwbb"].to_numpy() for m in comparison.masses}
        yields = [] if self.normalised else [self.luminosity, self.cross_section]
        super().__init__(comparison, [self.method, self.threshold, *yields])

    def draw(self) -> tuple[StyledFigure, pd.DataFrame]:
        """The spectra, over the confusion matrix and, for a table in GeV, the yields."""
        offer(self.method, self.methods(), "parameterised-nn")
        mass, method, cut = self.mass.value, self.method.value, self.threshold.value
        table = self.comparison.at_threshold(
            mass, method, cut, 1000 * self.luminosity.value, self.cross_section.value
        )
        scored, unit = (
            self.comparison.result(method, mass).test,
            "normalised" if self.normalised else "GeV",
        )
        return sculpting_figure(scored, self.spectra[mass], cut, unit), table.iloc[
            :, : 2 if self.normalised else None
        ]


class Retrain(Curves):
    """Adds a method with the reader's hyperparameters and features to the curves."""

    def __init__(self, comparison: ClassifierComparison) -> None:
        self.method = widgets.Dropdown(description="Method", options=list(CLASSIFIERS), value="bdt")
        self.settings = widgets.VBox()
        self.features = widgets.SelectMultiple(
            description="Leave out",
            options=[x for x in FEATURES if x in comparison.train],
            layout=WIDE,
        )
        self.start = widgets.Button(description="Retrain", button_style="primary")
        self.method.observe(self._list_settings, "value")
        self.start.on_click(self._retrain)
        self._list_settings()
        super().__init__(
            comparison,
            [widgets.HTML("<hr>"), self.method, self.settings, self.features, self.start],
        )

    def _list_settings(self, _: object = None) -> None:
        kinds = {bool: widgets.Checkbox, int: widgets.IntText, float: widgets.FloatText}
        self.settings.children = [
            kinds[type(value)](value, description=name, style={"description_width": "140px"})
            for name, value in classifier(self.method.value).get_params().items()
            if name not in UNTUNED and type(value) in kinds
        ]

    def _retrain(self, _: object) -> None:
        self.start.disabled, self.start.description = True, "Training…"
        with errors_in(self.message):
            model = classifier(
                self.method.value, **{box.description: box.value for box in self.settings.children}
            )
            name = f"{self.method.value} #{len(self.comparison.methods) + 1}"
            self.comparison.add({name: model}, [self.mass.value], self.features.value)
            offer(self.chosen, self.methods())
            self.chosen.value = (name, *self.chosen.value)
        self.start.disabled, self.start.description = False, "Retrain"


VIEWS = {"curves": Curves, "threshold": Threshold, "retrain": Retrain}


def widget_for(comparison: ClassifierComparison, view: str) -> Panel:
    """The named widget."""
    if view not in VIEWS:
        raise ValueError(f"unknown view {view!r}; the views are {', '.join(VIEWS)}")
    return VIEWS[view](comparison)
