"""The notebooks, top to bottom at a small budget."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
USUAL = "MINUTES, EVENTS = 0.01, 4000"
SMALL = {"07": "MINUTES, EVENTS, PRESET = 0.02, 7000, 'default'", "05": "THINNING = 50"}
FEWER = """import lhcml
whole = lhcml.datasets.zjets
lhcml.datasets.zjets = lambda *x, **y: (events := whole(*x, **y))[:: len(events) // 12_000 + 1]
"""


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    (parameters,) = (
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])
    )
    parameters.source = SMALL.get(path.name[:2], USUAL)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(FEWER))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        pictures = sum("image/png" in output.get("data", {}) for output in cell.outputs)
        assert pictures == len(re.findall(r"\.plot\w*\(|\.fit\(.*minutes", cell.source)), (
            cell.source
        )
        for name in re.findall(r'lhcml\.write\(.*"(\w+\.\w+)"\)', cell.source):
            assert (tmp_path / name).stat().st_size
    states = notebook.metadata.get("widgets", {}).get(
        "application/vnd.jupyter.widget-state+json", {}
    )
    assert "color:#c00" not in str(states.get("state"))  # no widget shows an error
