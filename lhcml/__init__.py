"""Machine learning on LHC events: generate, compare and export them.

`__init__.pyi` lists the public names. Each loads its module on first use, so `import lhcml` itself
takes no time.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.3.0.dev0"

_HOMES = {
    alias.name: line.module
    for line in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(line, ast.ImportFrom)
    for alias in line.names
}
__all__ = sorted(_HOMES, key=lambda name: (_HOMES[name] != __name__, name))  # submodules first


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lhcml' has no attribute {name!r}")
    if _HOMES[name] == __name__:
        return import_module(f"lhcml.{name}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
