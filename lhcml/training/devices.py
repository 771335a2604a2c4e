"""Choosing a device, and replaying a training step on CUDA."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import torch

T = TypeVar("T")
MOST_THREADS = 4  # more would wait for the interpreter
WARM_UP_STEPS = 3  # cuBLAS and autograd must have run before a graph is captured


def choose(name: str | torch.device | None = None) -> torch.device:
    """The named device or, by default, CUDA, then Apple's GPU, then the CPU."""
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    kind = str(name).partition(":")[0] if name else next(k for k in available if available[k])
    if not available.get(kind):
        raise ValueError(
            f"there is no device {name!r} here; use "
            f"{' or '.join(k for k in available if available[k])}"
        )
    if str(name or kind) == "cuda" and "LOCAL_RANK" in os.environ:  # torchrun: a GPU a process
        return torch.device(kind, int(os.environ["LOCAL_RANK"]))
    return torch.device(name or kind)


def describe(device: torch.device) -> str:
    """The device, in words."""
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return (
        f"cpu (threads: {torch.get_num_threads()})" if device.type == "cpu" else "mps (Apple GPU)"
    )


def for_float64(device: torch.device) -> torch.device:
    """Where float64 work goes: Apple's GPUs have no float64."""
    return torch.device("cpu") if device.type == "mps" else device


def own_noise(device: torch.device) -> AbstractContextManager[None]:
    """A block after which torch's global random state is as it was."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """A block whose random numbers on the CPU follow from the seed, and change no others."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


def seed_noise(device: torch.device, seed: int) -> None:
    """Seed the global random state of one device."""
    seed %= 2**63
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def spawn(generator: torch.Generator, number: int) -> list[torch.Generator]:
    """Independent sources of noise that follow from one."""
    seeds = torch.randint(2**62, [number], generator=generator, device=generator.device)
    return [torch.Generator(generator.device).manual_seed(seed) for seed in seeds.tolist()]


def side_by_side(
    run: Callable[..., T], arguments: Sequence[Sequence[Any]], device: torch.device
) -> list[T]:
    """Independent calls, one on each of the CPU's threads: small tensors do not divide well."""
    threads = torch.get_num_threads()
    if device.type != "cpu" or min(threads, len(arguments)) < 2:
        return list(itertools.starmap(run, arguments))
    at_once = min(threads, len(arguments), MOST_THREADS)
    pool = ThreadPoolExecutor(
        at_once, initializer=torch.set_num_threads, initargs=(threads // at_once,)
    )
    try:
        return list(pool.map(lambda each: run(*each), arguments))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def replayed(step: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """`step`, which works in place on fixed tensors, as one CUDA graph launch where possible."""
    if device.type != "cuda":
        return step
    graph, stream, calls = torch.cuda.CUDAGraph(), torch.cuda.Stream(device), 0

    def run() -> None:
        nonlocal calls
        calls += 1
        if calls <= WARM_UP_STEPS:
            stream.wait_stream(torch.cuda.current_stream(device))
            with torch.cuda.stream(stream):
                step()
            torch.cuda.current_stream(device).wait_stream(stream)
            return
        if calls == WARM_UP_STEPS + 1:
            with torch.cuda.graph(graph, stream=stream):
                step()
        graph.replay()

    return run
