"""From a wheel and from a git URL, in a new environment outside the checkout."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import nbformat
import pytest

import lhcml

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_lhcml_is_whole(source, tmp_path):
    """The dependencies are borrowed from this environment, which saves minutes."""

    def run(*words):
        return subprocess.run(
            list(map(str, words)), cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout

    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is no git checkout")
    venv.create(tmp_path / "env")
    python, command = (tmp_path / "env" / "bin" / name for name in ("python", "lhcml"))
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package)
    missing = subprocess.run(
        [python, "-c", "from lhcml import shipped; shipped.require_extra('lab', 'jupyterlab')"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (
        f"pip install 'lhcml[lab] @ {package if source == 'git' else package.as_uri()}"
        in missing.stderr
    )

    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(command, "sample", "zjets", "--events", 10_000, "--output", "z.root")
    assert len(lhcml.read(tmp_path / "z.root")) == 10_000
    run(command, "notebooks", "copies")
    assert len([nbformat.read(path, 4) for path in tmp_path.glob("copies/*.ipynb")]) == 8
    assert run(python, "-c", "from lhcml import shipped; print(shipped.folder('data'))").startswith(
        str(site)
    )
    if source == "wheel":
        data = {
            path.relative_to(ROOT)
            for path in ROOT.glob("data/**/*.*")
            if "__pycache__" not in path.parts
        }
        assert all((site / "lhcml" / path).exists() for path in data)
