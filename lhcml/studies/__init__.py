"""The papers' studies: many fits, run side by side and kept, with plain results."""

from lhcml.studies.anomalies import search_anomalies
from lhcml.studies.data import equal_numbers
from lhcml.studies.performance import calibration, corrections, scaling
from lhcml.studies.resonances import compare_classifiers
from lhcml.studies.runner import run
from lhcml.studies.study import Study, load, shipped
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
