"""Several processes under `torchrun`. With one process, all of this does nothing."""

import atexit
import os

import torch
from torch import distributed, nn


def count() -> int:
    """How many processes train together."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def own() -> int:
    """This process's rank. Rank 0 reports, writes files and keeps the clock."""
    return int(os.environ["RANK"]) if count() > 1 else 0


def joined(module: nn.Module, device: torch.device) -> nn.Module:
    """The module, with its gradients averaged over all processes."""
    if count() == 1:
        return module
    if not distributed.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(distributed.destroy_process_group)
    return nn.parallel.DistributedDataParallel(
        module, broadcast_buffers=False, find_unused_parameters=True
    )


def agreed(value: float) -> float:
    """Rank 0's value."""
    if count() == 1:
        return value
    shared = torch.tensor(value, dtype=torch.float64)
    distributed.broadcast(shared, 0)
    return float(shared)
