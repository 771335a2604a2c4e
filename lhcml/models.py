"""Opening model files, the shipped ones too."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lhcml import shipped
from lhcml.formats import model_file
from lhcml.formats.atomic import PathLike
from lhcml.generators import migration

if TYPE_CHECKING:
    from lhcml.generators.jetgpt import JetGPT

# The only classes that a file can name, by the module that holds them.
_HOMES = {
    "generators.jetgpt": ("JetGPT",),
    "generators.twofold": ("TwoFoldGPT",),
    "generators.vae": ("BetaVAE", "AlphaVAE"),
    "generators.paper_vae": ("PaperVAE",),
    "classifiers.linear": ("Logistic",),
    "classifiers.trees": ("RandomForest", "ExtraTrees", "AdaBoost", "BoostedTrees"),
    "classifiers.neural": ("SimpleNetwork", "DeepNetwork", "ParameterisedNetwork"),
}
KINDS = {kind: home for home, kinds in _HOMES.items() for kind in kinds}


def load(path: PathLike, device: str | None = None) -> Any:
    """The generator or classifier that `.save(path)` wrote, on the best or the named device."""
    kind, configuration, tensors, version = model_file.read(path)
    if kind not in KINDS:
        raise ValueError(f"{path} holds a {kind!r}, which is no model that this lhcml knows")
    try:
        if version < 4 and KINDS[kind].startswith("generators"):
            kind, configuration, tensors = migration.upgraded(kind, configuration, tensors)
        home = import_module(f"lhcml.{KINDS[kind]}")
        return getattr(home, kind).restore(configuration, tensors, device)
    except (KeyError, TypeError, IndexError, RuntimeError) as error:
        raise ValueError(
            f"{path} is damaged: its configuration and weights do not fit ({error})"
        ) from error


def pretrained_names() -> list[str]:
    """The shipped models."""
    return sorted(path.stem for path in shipped.folder("data").glob("*.safetensors"))


def pretrained(name: str = "zjets", device: str | None = None) -> "JetGPT":
    """A shipped model. Its card is `data/<name>.md`."""
    if name not in pretrained_names():
        raise ValueError(
            f"there is no pretrained model {name!r}; there are: {', '.join(pretrained_names())}"
        )
    return load(shipped.folder("data") / f"{name}.safetensors", device)
