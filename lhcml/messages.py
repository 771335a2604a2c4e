"""Keeping messages short, whatever names a file has."""

from collections.abc import Iterable

LONGEST_REFUSAL = 800  # characters, which leaves room for a file's name


def clipped(text: str, most: int) -> str:
    """The text in at most `most` characters. Its end stays, since that says what to do."""
    half = (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"


def listed(names: Iterable[str], most: int = 4) -> str:
    """The first few names, for a message."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(clipped(name, 50) for name in names[:most]) + more
