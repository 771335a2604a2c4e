"""The studies by name."""

from lhcml.studies.design import StudyDesign
from lhcml.studies.thesis import JOINT, ORDERINGS, PERMUTRAIN
from lhcml.studies.vaes import VAES

STUDIES = {"orderings": ORDERINGS, "permutrain": PERMUTRAIN, "joint": JOINT, "vaes": VAES}


def design_of(name: str) -> StudyDesign:
    """The study of this name."""
    if name not in STUDIES:
        raise ValueError(f"unknown study {name!r}; the studies are {', '.join(STUDIES)}")
    return STUDIES[name]
