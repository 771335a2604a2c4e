"""Machine learning on LHC events: generate, compare and export them.

Each name loads its module on first use, so `import lhcml` itself takes no time.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0.dev0"

_HOMES = {
    "AlphaVAE": "generators.vae",
    "BetaVAE": "generators.vae",
    "JetGPT": "generators.jetgpt",
    "Permutrain": "phasespace.orders",
    "TwoFoldGPT": "generators.twofold",
    "bootstrap": "generators.replicas",
    "classifier": "classifiers.catalogue",
    "compare": "evaluation.comparison",
    "concatenate": "events.joining",
    "cutflow": "events.cutflow",
    "discformer": "tuning.discformer",
    "expected_limits": "classifiers.limits",
    "iterate": "formats.reading",
    "load": "models",
    "normalise": "events.yields",
    "pretrained": "models",
    "read": "formats.reading",
    "read_hepmass": "formats.hepmass",
    "resonance_table": "classifiers.table",
    "reweight": "evaluation.reweighting",
    "sample_to_files": "generators.production",
    "search_order": "studies.search",
    "select_lepton_jets": "events.lepton_jets",
    "select_zjets": "events.selection",
    "simulate": "simulation.processes",
    "split": "events.splitting",
    "to_z_frame": "events.selection",
    "unweight": "evaluation.reweighting",
    "with_scores": "classifiers.table",
    "write": "formats.writing",
}
__all__ = ["datasets", "studies", *_HOMES]

if TYPE_CHECKING:
    from lhcml import datasets as datasets
    from lhcml import studies as studies
    from lhcml.classifiers.catalogue import classifier as classifier
    from lhcml.classifiers.limits import expected_limits as expected_limits
    from lhcml.classifiers.table import resonance_table as resonance_table
    from lhcml.classifiers.table import with_scores as with_scores
    from lhcml.evaluation.comparison import compare as compare
    from lhcml.evaluation.reweighting import reweight as reweight
    from lhcml.evaluation.reweighting import unweight as unweight
    from lhcml.events.cutflow import cutflow as cutflow
    from lhcml.events.joining import concatenate as concatenate
    from lhcml.events.lepton_jets import select_lepton_jets as select_lepton_jets
    from lhcml.events.selection import select_zjets as select_zjets
    from lhcml.events.selection import to_z_frame as to_z_frame
    from lhcml.events.splitting import split as split
    from lhcml.events.yields import normalise as normalise
    from lhcml.formats.hepmass import read_hepmass as read_hepmass
    from lhcml.formats.reading import iterate as iterate
    from lhcml.formats.reading import read as read
    from lhcml.formats.writing import write as write
    from lhcml.generators.jetgpt import JetGPT as JetGPT
    from lhcml.generators.production import sample_to_files as sample_to_files
    from lhcml.generators.replicas import bootstrap as bootstrap
    from lhcml.generators.twofold import TwoFoldGPT as TwoFoldGPT
    from lhcml.generators.vae import AlphaVAE as AlphaVAE
    from lhcml.generators.vae import BetaVAE as BetaVAE
    from lhcml.models import load as load
    from lhcml.models import pretrained as pretrained
    from lhcml.phasespace.orders import Permutrain as Permutrain
    from lhcml.simulation.processes import simulate as simulate
    from lhcml.studies.search import search_order as search_order
    from lhcml.tuning.discformer import discformer as discformer


def __getattr__(name: str) -> Any:
    if name in ("datasets", "studies"):
        return import_module(f"lhcml.{name}")
    if name in _HOMES:
        return getattr(import_module(f"lhcml.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'lhcml' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
