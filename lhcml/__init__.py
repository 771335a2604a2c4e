"""Machine learning on LHC events: generate, compare and export them.

Each name loads its module on first use, so `import lhcml` itself takes no time.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "AlphaVAE": "generators.vae",
    "BetaVAE": "generators.vae",
    "JetGPT": "generators.jetgpt",
    "Permutrain": "phasespace.orders",
    "classifier": "classifiers.catalogue",
    "read_hepmass": "formats.hepmass",
    "resonance_table": "classifiers.table",
    "with_scores": "classifiers.table",
    "TwoFoldGPT": "generators.twofold",
    "bootstrap": "generators.replicas",
    "discformer": "studies.discformer",
    "reweight": "evaluation.reweighting",
    "unweight": "evaluation.reweighting",
    "sample_to_files": "generators.production",
    "compare": "evaluation.comparison",
    "concatenate": "events.joining",
    "cutflow": "events.cutflow",
    "expected_limits": "classifiers.limits",
    "iterate": "formats.files",
    "load": "models",
    "normalise": "events.samples",
    "pretrained": "models",
    "read": "formats.files",
    "search_order": "studies.search",
    "select_lepton_jets": "events.lepton_jets",
    "select_zjets": "events.selection",
    "simulate": "simulation.processes",
    "split": "events.samples",
    "to_z_frame": "events.selection",
    "write": "formats.files",
}
__all__ = ["datasets", "studies", *_HOMES]

if TYPE_CHECKING:
    from lhcml import datasets as datasets
    from lhcml.evaluation.comparison import compare as compare
    from lhcml.events.cutflow import cutflow as cutflow
    from lhcml.events.joining import concatenate as concatenate
    from lhcml.events.samples import normalise as normalise
    from lhcml.events.samples import split as split
    from lhcml.events.selection import select_zjets as select_zjets
    from lhcml.events.selection import to_z_frame as to_z_frame
    from lhcml.formats.files import iterate as iterate
    from lhcml.formats.files import read as read
    from lhcml.formats.files import write as write
    from lhcml.generators.jetgpt import JetGPT as JetGPT
    from lhcml.models import load as load
    from lhcml.models import pretrained as pretrained
    from lhcml.simulation.processes import simulate as simulate


def __getattr__(name: str) -> Any:
    if name in ("datasets", "studies"):
        return import_module(f"lhcml.{name}")
    if name in _HOMES:
        return getattr(import_module(f"lhcml.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'lhcml' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
