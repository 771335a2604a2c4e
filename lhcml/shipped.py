"""Where the shipped data and notebooks are."""

from pathlib import Path


def folder(name: str) -> Path:
    """`data` or `notebooks`: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name
