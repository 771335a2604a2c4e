"""CSV files: DarkMachines events or a flat table, with our notes in a file beside them."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lhcml.events import identity
from lhcml.events.joining import Joint
from lhcml.events.population import ASK
from lhcml.events.record import Events
from lhcml.events.schema import Column, Schema
from lhcml.formats import checksums, darkmachines, notes, table, text
from lhcml.formats.columns import opening
from lhcml.formats.paths import beside
from lhcml.formats.request import Opened, Request


def read(path: Path, name: str, request: Request) -> Opened:
    """A file is a table if it has a header, and no line with DarkMachines objects."""
    stored = [notes.parsed(beside(path).read_bytes())] if beside(path).is_file() else []
    unknown, intact = None, stored and stored[0]["checksum"] == checksums.of_file(path)
    if not intact and (stored or any(map(text.OUR_WEIGHT.search, _first(path, 2)))):
        cause = "is for other events than the file now holds" if stored else "is missing"
        stored, unknown = [], f"{beside(path).name}, which holds the file's sums, {cause}{ASK}"
    types = stored[0].get("types") if stored else None
    header = table.Header(1, list(types)) if types else _header(path)
    if header is None:
        result = darkmachines.read(path, name, request, stored, bool(unknown))
        request.refuse_all_but((), "DarkMachines files")
    else:
        source = table.Table(path, header, types, keep=not request.step)
        own = {Column(None, x): x for x in types or ()}
        result = opening.opened(source, source.batches, name, request, stored, own)
    if unknown:
        result.books = result.books.each(lambda x: x._replace(facts=x.facts | {"unknown": unknown}))
    return result


def _first(path: Path, size: int) -> Iterator[str]:
    return (line for _, line in itertools.islice(text.lines(path), size))


def _header(path: Path) -> table.Header | None:
    """That of a table; None for DarkMachines events, which may have one too."""
    lines = _first(path, identity.PROBE)
    header = None if any(map(darkmachines.WITH_OBJECTS.match, lines)) else table.header(path)
    return None if header and darkmachines.HEADER.match(",".join(header.names)) else header


def write(chunks: Iterator[Events], path: Path, joint: Joint, first_event: int) -> dict[str, Any]:
    """A table for events without any collection. The answer is what the notes must add."""
    first, layout = next(chunks), {}
    chunks = itertools.chain([first], chunks)
    if Schema.of(first).collections:
        darkmachines.write(chunks, path, first_event)
    else:
        layout["types"] = table.write(chunks, path)
    if not joint.size:
        raise ValueError("there are no events, and an empty CSV file could not be read back")
    return layout
