"""The notebooks, top to bottom at a small budget."""

import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
USUAL = "MINUTES, EVENTS = 0.01, 4000"
SMALL = {"07": "MINUTES, EVENTS, PRESET = 0.02, 7000, 'default'", "05": "THINNING = 50"}
# Each notebook starts with no names, in its own folder. Estimates take fewer events than usual.
START = """
from lhcml.classifiers import neural
from lhcml.evaluation import scores
from lhcml.generators import acceptance, calibration
from lhcml.tuning import measures, order_search
acceptance.EVENTS, acceptance.EVENTS_A_CELL = 2000, 16
calibration.FEWEST_SAMPLED, calibration.DRAWS = 4000, 6
scores.MOST_EVENTS = measures.FEWEST_SAMPLED = 3000
neural.FEWEST_STEPS, order_search.FEWEST_STEPS, order_search.TEST_EVENTS = 20, 4, 1000
import lhcml
whole = lhcml.datasets.zjets = getattr(lhcml.datasets.zjets, "whole", lhcml.datasets.zjets)
if {fewer}:
    lhcml.datasets.zjets = lambda *x, whole=whole, **y: whole(*x, **y)[::10]
    lhcml.datasets.zjets.whole = whole
%cd -q {folder}
%reset -f
"""


@pytest.fixture(scope="module")
def kernel():
    """One for all notebooks, since its imports take longer than most cells."""
    manager = AsyncKernelManager()
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs(path, kernel, tmp_path):
    notebook = nbformat.read(path, 4)
    (parameters,) = (
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])
    )
    parameters.source = SMALL.get(path.name[:2], USUAL)
    fewer = "studies.shipped" not in str(notebook.cells)  # a study checks its events
    notebook.cells.insert(0, nbformat.v4.new_code_cell(START.format(folder=tmp_path, fewer=fewer)))
    client = NotebookClient(notebook, kernel, timeout=600)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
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
    assert states.get("state") or ".explore(" not in str(notebook.cells)
    assert "color:#c00" not in str(states.get("state"))  # no widget shows an error
