"""The UCI HEPMASS files: CSV with the header `# label,f0,…,f26,mass`."""

import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from lhcml.events.columns import FEATURES
from lhcml.formats import text
from lhcml.formats.atomic import PathLike

NAMES = {f"f{i}": name for i, name in enumerate(FEATURES)} | {"mass": "mass", "label": "label"}
HEADER_WITHIN = 20  # lines


def _layout(path: Path) -> tuple[int, str, str, list[str]]:
    """The header's line number, the separator, the decimal point and the column names."""
    head = list(itertools.islice(text.lines(path), HEADER_WITHIN))
    for place, (number, line) in enumerate(head):
        if found := re.search(r"""\bf0["']? *([,;\t|]| )""", line, re.IGNORECASE):
            names = [name.strip(" #\"'").lower() for name in line.strip("# ").split(found[1])]
            rows = [row for _, row in head[place + 1 :] if re.search(r"\d", row)]
            decimal = r'"-?\d+,\d+[eE+\-\d]*"' if found[1] == "," else r"\d,\d"
            point = "," if re.search(decimal, "\n".join(rows)) else "."
            if rows and _lacks_mass(names, rows[0], found[1]):
                names.remove("mass")
            return number, found[1], point, names
    raise ValueError("it has no header '# label,f0,…,f26' in UTF-8 text")


def _lacks_mass(names: list[str], row: str, separator: str) -> bool:
    """Whether the header names a mass that the row does not have, as in UCI's `1000_test`."""
    cells = re.split(rf'[{separator}](?=(?:[^"]*"[^"]*")*[^"]*$)', row)  # not within quotes
    if "mass" not in names[1:] or len(cells) != len(names) - 1:
        return False
    # A row that has a mass in the last feature's place lacks something else.
    last = cells[names.index("mass") - 1]
    return abs(float(last.strip('" ').replace(",", "."))) < 100


def read_hepmass(path: PathLike, mass: float = 1000.0) -> pd.DataFrame:
    """A HEPMASS file, plain or .gz, with the columns of `resonance_table`, in float32.

    The features are normalised already, so classifiers derive no physics from them, and they give
    no limits. `mass` is for the files without masses, which UCI made at 1000 GeV.
    """
    path = Path(path).expanduser()
    try:
        columns = _columns(path)
    except (ValueError, EOFError, pa.ArrowException) as error:
        raise ValueError(f"{path} cannot be read as HEPMASS: {error}") from error
    size = len(columns["label"])
    columns["mass"] = columns.get("mass", np.full(size, mass)).astype(np.float64).round(2)
    columns["label"] = columns["label"].astype(np.int32)
    ordered = {name: columns[name] for name in NAMES.values()} | {"weight": np.ones(size)}
    return pd.DataFrame(ordered, copy=False)


def _columns(path: Path) -> dict[str, np.ndarray]:
    number, separator, point, names = _layout(path)
    if missing := [
        name for name in NAMES if names.count(name) != 1 and (name != "mass" or name in names)
    ]:
        raise ValueError(f"its header must have {missing[0]!r} once")
    wanted = [name for name in NAMES if name in names]
    batches = csv.open_csv(
        path,
        csv.ReadOptions(column_names=names, skip_rows=number, block_size=2**22),
        csv.ParseOptions(
            delimiter=separator,
            invalid_row_handler=lambda row: (
                "error" if row.text.strip(f' \t"{separator}') else "skip"
            ),
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(wanted, pa.float32()),
            include_columns=wanted,
            decimal_point=point,
        ),
    )
    parts, rows = [], 0
    for batch in batches:
        block = np.stack([column.to_numpy(zero_copy_only=False) for column in batch.columns])
        block = block[:, ~np.isnan(block).all(0)]  # a spreadsheet's empty rows
        bad = ~np.isfinite(block)
        bad[-1] |= ~np.isin(block[-1], (0, 1))
        if "mass" in wanted:
            bad[-2] = np.isinf(block[-2])  # the whole column may be empty
        _refuse(bad, wanted, rows)
        parts.append(block)
        rows += block.shape[1]
    if not rows:
        raise ValueError("it has no rows")
    columns = {
        NAMES[name]: np.concatenate([part[i] for part in parts]) for i, name in enumerate(wanted)
    }
    if "mass" in columns:
        empty = np.isnan(columns["mass"])
        if empty.all():
            del columns["mass"]
        else:
            _refuse(empty[None], ["mass"], 0)
    return columns


def _refuse(bad: np.ndarray, names: list[str], rows_before: int) -> None:
    """Name the first bad cell, if any. `bad` has the shape (columns, rows)."""
    if bad.any():
        row, column = np.argwhere(bad.T)[0]
        raise ValueError(
            f"{names[column]} is empty or not valid in data row {rows_before + row + 1}"
        )
