"""How a module tells the training which of its parameters are matrices, and which are outputs."""

from typing import ClassVar

import torch
from torch import nn


class Module(nn.Module):
    """A module that names its own parameters, or lists of them, by what they do."""

    matrices: ClassVar[tuple[str, ...]] = ()  # or stacks of them: preconditioned and decayed
    outputs: ClassVar[tuple[str, ...]] = ()  # the last layer, uncertain in a Bayesian model

    def constant(self, name: str, values: object) -> None:
        """Keep a tensor that follows from the configuration, and so is not saved."""
        tensor = torch.as_tensor(values)
        self.register_buffer(name, tensor if tensor.numel() else tensor.long(), persistent=False)


def declared(module: nn.Module, role: str) -> dict[str, nn.Parameter]:
    """The "matrices" or "outputs" of a module and its parts. Torch's layers count as matrices."""
    found: set[int] = set()
    for part in module.modules():
        if role == "matrices" and isinstance(part, nn.Linear | nn.Embedding):
            found.add(id(part.weight))
        for own in (getattr(part, name, None) for name in getattr(part, role, ())):
            found.update(map(id, own if isinstance(own, nn.ParameterList) else [own]))
    return {name: p for name, p in module.named_parameters() if id(p) in found}
