"""Studies: many fits, run side by side and kept, with plain results."""

from lhcml.studies.anomalies import search_anomalies
from lhcml.studies.material import equal_numbers
from lhcml.studies.outlook import calibration, corrections, scaling
from lhcml.studies.resonances import compare_classifiers
from lhcml.studies.runner import load, run, shipped
from lhcml.studies.study import Study
from lhcml.studies.thesis import fair_epochs
from lhcml.studies.vaes import LEADING_OBSERVABLES

__all__ = [
    "LEADING_OBSERVABLES",
    "Study",
    "calibration",
    "compare_classifiers",
    "corrections",
    "equal_numbers",
    "fair_epochs",
    "load",
    "run",
    "scaling",
    "search_anomalies",
    "shipped",
]
