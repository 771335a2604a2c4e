"""The studies by name."""

from lhcml.events.record import Events
from lhcml.studies import thesis, vaes
from lhcml.studies.plans import Plan

PLANS = {
    "orderings": thesis.ORDERINGS,
    "permutrain": thesis.PERMUTRAIN,
    "joint": thesis.JOINT,
    "vaes": vaes.VAES,
}


def plan(name: str) -> Plan:
    """The study of this name."""
    if name not in PLANS:
        raise ValueError(f"unknown study {name!r}; the studies are {', '.join(PLANS)}")
    return PLANS[name]


def samples(name: str, events: Events | None) -> dict[str, Events]:
    """The user's events, or else the study's shipped samples."""
    if events is not None:
        return {"events": events}
    return {key: load() for key, load in plan(name).samples.items()}
