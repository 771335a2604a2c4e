"""The notebooks and the README's example, top to bottom at a small budget."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    (parameters,) = (
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])
    )
    parameters.source = "MINUTES, EVENTS = 0.08, 4000"
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code" and re.search(r"\.plot\w*\(|\.fit\(", cell.source):
            pictures = sum("image/png" in output.get("data", {}) for output in cell.outputs)
            assert pictures == len(re.findall(r"\.plot\w*\(|\.fit\(", cell.source)), cell.source
    assert list(tmp_path.glob("*generated.root"))


def test_readme_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = re.search(
        r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL
    )[1]
    exec(
        code.replace("minutes=2", "steps=5").replace("100_000", "1000").replace("jets=3", "jets=5"),
        {},
    )
    assert (tmp_path / "generated.root").exists()
