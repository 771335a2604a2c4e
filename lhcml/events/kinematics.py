"""Formulae that serve NumPy arrays and torch tensors alike."""

import math
from typing import Any, TypeVar

Array = TypeVar("Array", bound=Any)


def wrap(angle: Array) -> Array:
    """The same angle in [-π, π]."""
    return angle - math.tau * (angle / math.tau).round()


def energy(pt: Array, pz: Array, mass: Array | float) -> Array:
    """E = √(pT² + pz² + m²)."""
    return (pt**2 + pz**2 + mass**2) ** 0.5
