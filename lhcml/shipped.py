"""Where the shipped data and notebooks are, and how to install an extra."""

import importlib.metadata
import importlib.util
import json
import shlex
from pathlib import Path


def folder(name: str) -> Path:
    """`data` or `notebooks`: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def require_extra(extra: str, module: str) -> None:
    """Refuse to go on without a module, naming the command that adds it from lhcml's own source."""
    if importlib.util.find_spec(module) is not None:
        return
    origin = json.loads(
        importlib.metadata.distribution("lhcml").read_text("direct_url.json") or "{}"
    )
    url = origin.get("url")
    if "vcs_info" in origin:
        url = f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"
    editable = "--editable " * origin.get("dir_info", {}).get("editable", False)
    source = f"lhcml[{extra}] @ {url}" if url else f"<your lhcml checkout>[{extra}]"
    if editable:
        source = f"{folder('data').parent}[{extra}]"
    raise ModuleNotFoundError(
        f"{module} is missing: run pip install {editable}{shlex.quote(source)}"
    )
