"""A study's widgets by name."""

from lhcml.display.studies import Epochs, Orders, Rows, StudyPanel, Supporting
from lhcml.display.vaes import Scans
from lhcml.studies.study import Study

# The first is each study's usual one.
VIEWS = {
    "orderings": {"orders": Orders, "rows": Rows, "epochs": Epochs},
    "permutrain": {"rows": Rows, "orders": Orders, "epochs": Epochs},
    "joint": {"supporting": Supporting, "rows": Rows},
    "vaes": {"scans": Scans, "rows": Rows},
}


def widget_for(study: Study, view: str | None) -> StudyPanel:
    """The named widget, or the study's usual one."""
    views = VIEWS[study.name]
    if view is not None and view not in views:
        raise ValueError(f"this study has no view {view!r}; it has {', '.join(views)}")
    return views[view or next(iter(views))](study)
