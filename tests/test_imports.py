"""No modules import each other in a circle, also not late or only for type checking.

import-linter checks the layers. It skips imports for type checking here, and its contract against
cycles sees none that goes through a package's `__init__.py`.
"""

import ast
import graphlib
from pathlib import Path

import pytest

import lhcml


def imports_of(package):
    """For each module of a package's folder, those of them that it imports."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        names = graph[module.removesuffix(".__init__")] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                parents = module.split(".")[: -node.level] if node.level else []
                source = ".".join(filter(None, [*parents, node.module]))
                names |= {source, *(f"{source}.{alias.name}" for alias in node.names)}
    return {module: names & graph.keys() - {module} for module, names in graph.items()}


def circle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return None


def test_no_circle_but_a_result_handing_itself_to_the_display():
    graph = imports_of(Path(lhcml.__file__).parent)
    for module, names in graph.items():
        if not module.startswith("lhcml.display"):
            names -= {x for x in names if x.startswith("lhcml.display")}
    assert circle_in(graph) is None


@pytest.mark.parametrize(
    ("line", "members"),
    [
        ("import json", set()),
        ("def late():\n    import toy.a", {"toy.a", "toy.b"}),
        ("if TYPE_CHECKING:\n    from .a import A", {"toy.a", "toy.b"}),
        ("from toy import c", {"toy", "toy.a", "toy.b"}),
    ],
)
def test_circles_are_found(line, members, tmp_path):
    (tmp_path / "toy").mkdir()
    files = {"__init__": "from toy.a import A", "a": "from toy.b import B", "b": line, "c": ""}
    for name, text in files.items():
        (tmp_path / "toy" / f"{name}.py").write_text(text)
    assert set(circle_in(imports_of(tmp_path / "toy")) or ()) == members


def test_every_public_name_loads():
    assert lhcml.__all__[:2] == ["datasets", "studies"]
    for name in dir(lhcml):
        assert getattr(lhcml, name).__name__.rpartition(".")[2] == name
    with pytest.raises(AttributeError, match="no attribute 'fit'"):
        _ = lhcml.fit
