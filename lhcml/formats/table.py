"""Flat CSV tables: a header of names, and then one event a row."""

import csv
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from lhcml.events import record
from lhcml.events.record import Events
from lhcml.formats import text
from lhcml.formats.columns.source import Batch, Source

HEADER_WITHIN = 50  # lines
CELL = r"(?i)^[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?|nan)$"  # a number
NEARLY = r"^[\s(+−-]*[\d\pZ.,'’]*[\s)%-]*$"  # one with marks for thousands, or in brackets
NUMBERS = ("int64", "uint64", "float64", "bool")  # the types that are tried, in this order
EMPTY = ["", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"]
FORMULA = r"^\s*[-=+@]|^[\t\r]"  # what a spreadsheet would run


class Header(NamedTuple):
    """Its line's number, the columns' names, and how the rows are spelt."""

    line: int
    names: list[str]
    separator: str = ","
    decimal_comma: bool = False


def header(path: Path) -> Header | None:
    """The fullest line of names above the first row with numbers, whichever separator gives it."""
    lines, found = list(itertools.islice(text.lines(path, " \r\n"), HEADER_WITHIN)), []
    for separator in ",;\t|":
        split = partial(csv.reader, delimiter=separator, skipinitialspace=True)
        rows = {k: [x.strip() for x in next(split([line[:100_000]]))] for k, line in lines}
        numbers = {k: [x for x in row if re.match(CELL, x)] for k, row in rows.items()}
        for first in filter(numbers.get, rows):
            above = [k for k in rows if k < first and len(rows[k]) == len(rows[first])]
            if above := [k for k in above if any(rows[k]) and not numbers[k]]:
                comma = _has_decimal_commas([x for row in numbers.values() for x in row])
                for k in above:
                    found.append(
                        Header(k, [rows[k][0].lstrip("# "), *rows[k][1:]], separator, comma)
                    )
                break
    return max(found, key=lambda x: sum(map(bool, x.names)), default=None)


def _has_decimal_commas(numbers: list[str]) -> bool:
    commas = [x for x in numbers if "," in x]
    if len(commas) <= sum("." in x for x in numbers):
        return False
    if all(re.fullmatch(r"\D?[1-9]\d{0,2},\d{3}", x) for x in commas):
        raise ValueError(
            f"{commas[0]!r} may have a decimal comma or mark thousands: save the table with "
            "decimal points, and no mark for thousands"
        )
    return True


class Table(Source):
    """Its columns have the `types` that our notes give, or else those that fit all their cells."""

    def __init__(
        self, path: Path, head: Header, types: Mapping[str, str] | None, keep: bool
    ) -> None:
        self.path, self.head, self.ours = path, head, bool(types)
        names = list(filter(None, head.names))
        if twice := [name for name, n in Counter(names).items() if n > 1]:
            raise ValueError(f"line {head.line}: two columns are called {twice[0]!r}")
        super().__init__(names, 0)
        self.kept = list(self._cells(names)) if keep else None
        seen: dict[str, set[str]] = {name: set() for name in names}
        for cells in self.kept or self._cells(names):
            for name in () if types else names:
                seen[name] |= self._kinds(cells[name], name)
            self.size += len(cells)
        self.types = types or {name: _common(kinds) for name, kinds in seen.items()}

    def _cells(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """Blocks of text, without a spreadsheet's empty rows."""
        head = self.head
        with text.opener(self.path)(self.path, "rb") as file:
            for block in arrow_csv.open_csv(
                file,
                arrow_csv.ReadOptions(
                    column_names=head.names,
                    skip_rows=head.line,
                    block_size=2**22,
                    use_threads=False,
                ),
                arrow_csv.ParseOptions(
                    delimiter=head.separator,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: (
                        "error" if row.text.strip(f' \t"{head.separator}') else "skip"
                    ),
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(self.names, pa.string()), include_columns=self.names
                ),
            ):
                filled = [pc.not_equal(pc.utf8_trim_whitespace(x), "") for x in block.columns]
                yield pa.table(block.filter(np.any(filled, 0))).select(names)

    def _cleaned(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """Numbers as Arrow spells them, and null where there is none."""
        cells = pc.replace_substring(pc.utf8_ltrim(pc.utf8_trim_whitespace(cells), "+"), "−", "-")
        if self.head.decimal_comma:  # a point beside those is no decimal point
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        return pc.if_else(pc.is_in(cells, pa.array(EMPTY)), None, cells)

    def _kinds(self, cells: pa.ChunkedArray, name: str) -> set[str]:
        """The type that these cells fit, and "null" if any is empty."""
        clean = self._cleaned(cells)
        holes = {"null"} if clean.null_count else set()
        for kind in NUMBERS if clean.null_count < len(clean) else ():
            if _fit(clean[:20], kind) and _fit(clean, kind):
                return holes | {kind}
        numeric = pc.match_substring_regex(clean, CELL.replace(",", ""))
        stray = np.flatnonzero(~np.asarray(numeric.fill_null(True)))
        if len(stray) and pc.any(numeric).as_py() and len(stray) <= max(1, len(clean) // 10):
            raise ValueError(
                f"{name} holds numbers, but {cells[int(stray[0])].as_py()[:40]!r} in data row "
                f"{self.size + stray[0] + 1}: correct that cell, or remove the row"
            )
        if len(stray) and pc.all(pc.match_substring_regex(cells, NEARLY)).as_py():
            example = cells[int(stray[0])].as_py()[:40]
            warnings.warn(f"{name} is read as text: {example!r} is no plain number", stacklevel=2)
        return {"string"} if len(stray) else holes

    def _type_of(self, name: str) -> Any:
        return ak.types.from_datashape(self.types[name], highlevel=False)

    def _column(self, cells: pa.ChunkedArray, kind: str) -> ak.Array:
        if kind == "string":
            return ak.drop_none(ak.from_arrow(cells))
        cells = cells if self.ours else self._cleaned(cells)
        return ak.Array(cells.cast(pa.from_numpy_dtype(kind)).to_numpy())

    def batches(self, names: Sequence[str], step: int | None) -> Iterator[Batch]:
        """These columns, whole or at most `step` events at a time."""
        blocks = self.kept or self._cells(names)
        for block in blocks if step else [pa.concat_tables(blocks)]:
            for start in range(0, len(block), step or len(block)):
                cells = block.slice(start, step)
                yield {name: self._column(cells[name], self.types[name]) for name in names}


def _fit(cells: pa.ChunkedArray, kind: str) -> bool:
    try:
        cells.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True


def _common(kinds: set[str]) -> str:
    """The type for blocks of these types. Whole numbers with empty cells need NaN."""
    if len(kinds) == 1 and kinds != {"null"}:
        return next(iter(kinds))
    return "string" if kinds & {"string", "bool"} else "float64"


def write(chunks: Iterable[Events], path: Path) -> dict[str, str]:
    """Write events that have no objects, and give each column's type."""
    types: dict[str, str] = {}
    with path.open("wb") as file:
        for events in filter(len, chunks):
            first = not types
            columns = {name: events[name] for name in types or events.fields}
            columns["weight"] = ak.Array(record.weights(events))
            types = types or {name: str(x.type.content) for name, x in columns.items()}
            cells = {name: _written(name, x) for name, x in columns.items()}
            cells["weight"] = text.weights(record.weights(events), first)
            arrow_csv.write_csv(pa.table(cells), file, arrow_csv.WriteOptions(include_header=first))
    return types


def _written(name: str, values: ak.Array) -> pa.Array:
    kind = str(values.type.content)
    if not re.fullmatch(r"bool|u?int\d+|float(32|64)|string", kind):
        raise ValueError(f"the field '{name}', of type {kind}, fits in no cell: write .parquet")
    cells = ak.to_arrow(values, extensionarray=False)
    risky = cells.filter(pc.match_substring_regex(cells, FORMULA)) if kind == "string" else []
    if len(risky) or re.match(FORMULA, name) or not name or "\n" in name:
        raise ValueError(
            f"{(risky[0].as_py() if len(risky) else name)[:40]!r}, in the field '{name}', would "
            "not stay text in a spreadsheet: change it, or write .parquet"
        )
    return cells
