"""The whole state of a training, in a file named after what it started from."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lhcml import __version__
from lhcml.formats import model_file
from lhcml.formats.atomic import PathLike
from lhcml.training import ranks
from lhcml.training.stepper import overwrite


class Checkpoint:
    """Other settings, events or first weights give another file, so none is ever mistaken."""

    def __init__(self, folder: PathLike, settings: object, start: Sequence[Tensor]) -> None:
        digest = hashlib.sha256(repr((__version__, settings)).encode())
        for tensor in start:
            digest.update(tensor.detach().cpu().contiguous().numpy().data)
        self.path = Path(folder).expanduser() / f"{digest.hexdigest()[:16]}.safetensors"
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def write(self, counters: dict[str, Any], tensors: Sequence[Tensor]) -> None:
        """Replace the last checkpoint."""
        if ranks.own() == 0:
            arrays = {str(i): x.detach().cpu().numpy() for i, x in enumerate(tensors)}
            model_file.write(self.path, "checkpoint", counters, arrays)

    def read(self, tensors: Sequence[Tensor]) -> dict[str, Any] | None:
        """Fill the tensors and return the counters, if there is a checkpoint."""
        if not self.path.exists():
            return None
        _, counters, arrays, _ = model_file.read(self.path)
        stored = [torch.tensor(arrays[str(i)]).view(x.shape) for i, x in enumerate(tensors)]
        overwrite(tensors, stored)
        return counters
