"""Sampling into many files at once, on any executor."""

import glob
import itertools
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np

from lhcml.events.record import with_attrs
from lhcml.formats.atomic import PathLike, require_writable
from lhcml.formats.paths import beside
from lhcml.formats.reading import iterate
from lhcml.formats.writing import write, writer_for
from lhcml.generators.base import Generator
from lhcml.generators.replicas import shares_of
from lhcml.workers import Workers


def _write(job: tuple[Generator, int, int, int, Path, dict[str, Any]]) -> Path:
    model, size, before, seed, path, options = job
    mark = {"part": path.name}  # so that a later series can tell it from a user's own file
    chunks = (
        with_attrs(chunk, provenance=chunk.attrs["provenance"] | mark)
        for chunk in model.stream(size, seed=seed, **options)
    )
    write(chunks, path, first_event=before + 1)
    return path


def _earlier_parts(target: Path, paths: list[Path]) -> list[Path]:
    """The files that are named like parts of this one, and may go. Any other is refused.

    Generated events may be replaced under the names asked for, `paths`. Beyond those, only a file
    that was written as a part, under its present name, may be removed.
    """
    stem, dot, ending = target.name.rpartition(".")
    found = sorted(target.parent.glob(f"{glob.escape(stem)}_[0-9][0-9][0-9]{dot}{ending}"))
    for path in found:
        try:
            provenance = next(iterate(path)).attrs.get("provenance") or {}
        except ValueError:
            provenance = {}
        if provenance.get("part") != path.name and not (path in paths and "checksum" in provenance):
            raise FileExistsError(
                f"{path} is named like a part of {target.name}, but was not written as one: "
                "move it, or choose another name"
            )
    return found


def sample_to_files(
    model: Generator,
    n: int,
    path: PathLike,
    *,
    files: int,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> list[Path]:
    """Write `n` events in all to `name_000.root`, `name_001.root` and so on, and return the paths.

    Each file follows from the seed and its number, and appears whole or not at all. A job that
    is run again, as Dask does after a worker dies, therefore loses and repeats no event. Event
    numbers run on from file to file, and the parts of an earlier, longer series are removed.

    Args:
        model: a trained generator.
        n: how many events.
        path: as in "name.root". All workers must see its folder.
        files: how many.
        seed: by default a fresh one. Each file records its own.
        workers: how many files are written at once; by default one for each core.
        executor: runs the jobs instead of local processes; Dask's, for one.
        **options: as for `sample`.
    """
    target = require_writable(path)
    writer_for(target)
    model.stream(n, **options)  # refuses a bad request before any job starts
    sizes = shares_of(n, files)
    seeds = np.random.default_rng(seed).choice(2**31, files, replace=False).tolist()
    stem, dot, ending = target.name.rpartition(".")
    paths = [target.with_name(f"{stem}_{k:03d}{dot}{ending}") for k in range(files)]
    earlier = _earlier_parts(target, paths)
    befores = itertools.accumulate(sizes[:-1], initial=0)
    jobs = ((model, *each, options) for each in zip(sizes, befores, seeds, paths, strict=True))
    with Workers(
        workers or (1 if model.device.type != "cpu" and not executor else None), executor
    ) as pool:
        written = list(pool.in_order(_write, jobs))
    for stale in set(earlier) - set(written):
        stale.unlink()
        beside(stale).unlink(missing_ok=True)
    return written
