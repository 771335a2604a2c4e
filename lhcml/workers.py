"""Running jobs in local processes, or on any `concurrent.futures` executor."""

import itertools
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import Any, Self, TypeVar

import cloudpickle
import loky

J = TypeVar("J")
R = TypeVar("R")
THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def _silence_banners() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


class _Stopped(BaseException):
    """Ctrl-C, under a name that a training does not take as a sign to finish early."""


def _stop(*_: object) -> None:
    raise _Stopped


def _on_a_copy(run: Callable[[J], R], job: J) -> R:
    """As in another process, a job changes nothing that the caller holds, and Ctrl-C ends it."""
    run, job = cloudpickle.loads(cloudpickle.dumps((run, job)))
    if threading.current_thread() is not threading.main_thread():
        return run(job)
    handler = signal.signal(signal.SIGINT, _stop)
    try:
        return run(job)
    except _Stopped:
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGINT, handler)


class Workers:
    """Keeps `number` jobs running. Leaving its `with` block ends those that are left.

    By default that is one for each core, with one thread each, or 64 on an executor. A single
    local worker is this process itself, which saves seconds of imports, unless the jobs are
    `noisy`: what they print is then discarded.
    """

    def __init__(
        self, number: int | None = None, executor: Executor | None = None, noisy: bool = False
    ) -> None:
        if number is not None and number < 1:
            raise ValueError(f"workers must be 1 or more, not {number}")
        self.number = number or (64 if executor else loky.cpu_count())
        self.given, self.local = executor, None
        self.here = self.number == 1 and not (executor or noisy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.local is not None:
            self.local.shutdown(kill_workers=True)
            self.local = None

    def _submit(self, run: Callable[[J], R], job: J) -> "Future[R]":
        if self.given is None and self.local is None:
            share = str(max(loky.cpu_count() // self.number, 1))
            limit = min(share, os.environ.get(THREADS[0], "").partition(",")[0] or share, key=int)
            threads = dict.fromkeys(THREADS, limit)
            self.local = loky.ProcessPoolExecutor(
                self.number, initializer=_silence_banners, env=threads
            )
        executor: Any = self.given or self.local
        return executor.submit(run, job)

    def in_order(self, run: Callable[[J], R], jobs: Iterable[J]) -> Generator[R, None, None]:
        """The jobs' results in their order. The jobs may be endless."""
        if self.here:
            yield from (_on_a_copy(run, job) for job in jobs)
            return
        running: deque[Future[R]] = deque()
        try:
            for job in jobs:
                running.append(self._submit(run, job))
                if len(running) > self.number:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in running:
                future.cancel()

    def as_done(
        self, run: Callable[[J], R], jobs: Iterable[J]
    ) -> Generator[tuple[J, R], None, None]:
        """Each job with its result, as soon as it is there."""
        if self.here:
            yield from ((job, _on_a_copy(run, job)) for job in jobs)
            return
        waiting, running = iter(jobs), dict[Future[R], J]()
        try:
            while True:
                for job in itertools.islice(waiting, self.number - len(running)):
                    running[self._submit(run, job)] = job
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
        finally:
            for future in running:
                future.cancel()
