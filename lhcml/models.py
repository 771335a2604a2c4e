"""Opening model files, the shipped ones too."""

from lhcml import shipped
from lhcml.formats import model_file
from lhcml.formats.atomic import PathLike
from lhcml.generators.jetgpt import JetGPT

KINDS = {"JetGPT": JetGPT}


def load(path: PathLike, device: str | None = None) -> JetGPT:
    """The model that `.save(path)` wrote, on the best device here or the one named."""
    kind, configuration, tensors = model_file.read(path)
    if kind not in KINDS:
        raise ValueError(
            f"{path} holds a model of the kind {kind!r}, which this lhcml does not know"
        )
    try:
        return KINDS[kind].restore(configuration, tensors, device)
    except (KeyError, TypeError, IndexError, RuntimeError) as error:
        raise ValueError(
            f"{path} is damaged: its configuration and weights do not fit ({error})"
        ) from error


def pretrained_names() -> list[str]:
    """The shipped models."""
    return sorted(path.stem for path in shipped.folder("data").glob("*.safetensors"))


def pretrained(name: str = "zjets", device: str | None = None) -> JetGPT:
    """A shipped model. Its card is `data/<name>.md`."""
    if name not in pretrained_names():
        raise ValueError(
            f"there is no pretrained model {name!r}; there are: {', '.join(pretrained_names())}"
        )
    return load(shipped.folder("data") / f"{name}.safetensors", device)
