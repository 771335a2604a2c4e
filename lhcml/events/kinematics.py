"""Kinematic formulae. Those that take an `Array` serve NumPy and torch alike."""

import math
from typing import Any, TypeVar

import numpy as np

Array = TypeVar("Array", bound=Any)


def wrap(angle: Array) -> Array:
    """The same angle in [-π, π]."""
    return angle - math.tau * (angle / math.tau).round()


def energy(pt: Array, pz: Array, mass: Array | float) -> Array:
    """E = √(pT² + pz² + m²)."""
    return (pt**2 + pz**2 + mass**2) ** 0.5


def cartesian(pt: np.ndarray, eta: np.ndarray, phi: np.ndarray, mass: Any) -> np.ndarray:
    """(E, px, py, pz), along the first axis."""
    pz = pt * np.sinh(eta)
    return np.stack([energy(pt, pz, mass), pt * np.cos(phi), pt * np.sin(phi), pz])
