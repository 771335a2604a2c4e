"""HEPMASS files whose header and rows disagree about the mass."""

import gzip

import numpy as np
import pytest

import lhcml
from lhcml.events.columns import FEATURES

HEADER = "# label," + ",".join(f"f{i}" for i in range(27)) + ",mass"


@pytest.fixture
def rows(random):
    return np.column_stack([np.arange(6) % 2, random.normal(size=(6, 27))])


def text_of(rows):
    return "\n".join([HEADER, *(",".join(f"{x:.18e}" for x in row) for row in rows)]) + "\n"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: text.replace(",", ";").replace(".", ","),
        # A spreadsheet fills short rows up with empty cells.
        lambda text: text.replace("\n", ",\r\n").replace("mass,", "mass"),
        lambda text: text.replace("\n", ",,\n").replace("mass,,\n", "mass,\n" + "," * 29 + "\n"),
        lambda text: text.replace("\n", ",,\n"),
    ],
)
def test_a_header_may_name_a_mass_that_the_rows_lack(rows, saved, tmp_path):
    path = tmp_path / "1000_test.csv.gz"
    path.write_bytes(gzip.compress(saved(text_of(rows)).encode()))
    table = lhcml.read_hepmass(path)
    np.testing.assert_allclose(table[["label", *FEATURES]], rows, rtol=1e-6)
    assert table["mass"].tolist() == [1000] * 6
    assert lhcml.read_hepmass(path, mass=750)["mass"].tolist() == [750] * 6


@pytest.mark.parametrize("with_mass", [[0], [4], [1, 2, 3, 4, 5]])
def test_a_mass_in_only_some_rows_is_refused(rows, with_mass, tmp_path):
    mixed = [[*row, 500] if i in with_mass else row for i, row in enumerate(rows)]
    (tmp_path / "mixed.csv").write_text(text_of(mixed))
    with pytest.raises(ValueError, match=r"Expected 2[89] columns"):
        lhcml.read_hepmass(tmp_path / "mixed.csv")


def test_a_mass_in_only_some_cells_is_refused(rows, tmp_path):
    lines = text_of(rows).replace("\n", ",\n").replace("mass,", "mass").splitlines()
    lines[3] += "500"
    (tmp_path / "mixed.csv").write_text("\n".join(lines))
    with pytest.raises(ValueError, match="mass is empty or not valid in data row 1"):
        lhcml.read_hepmass(tmp_path / "mixed.csv")


def test_rows_that_lack_a_feature_are_not_taken_to_lack_the_mass(rows, tmp_path):
    rows[:, -1] = 750
    (tmp_path / "short.csv").write_text(text_of(rows))
    with pytest.raises(ValueError, match="Expected 29 columns, got 28"):
        lhcml.read_hepmass(tmp_path / "short.csv")
