"""Running a study's fits side by side, and keeping each result under its settings and data."""

import operator
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from tqdm.auto import tqdm

from lhcml.events.record import Events, usable
from lhcml.formats import study_file
from lhcml.formats.atomic import PathLike
from lhcml.studies.catalogue import design_of
from lhcml.studies.design import Scale
from lhcml.studies.study import Study
from lhcml.workers import Workers


def run(
    name: str,
    events: Events | None = None,
    *,
    scale: str | int = "quick",
    presets: Sequence[str] | None = None,
    seeds: int = 2,
    folder: PathLike = "studies",
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> Study:
    """Run a study. A rerun, also after a kill, repeats no finished fit.

    Args:
        name: "orderings", "permutrain", "joint" or "vaes".
        events: the events to study; by default the shipped ones.
        scale: "quick", "long", the source's own epochs with "thesis" or "paper", or the number
            of events that the main fit sees. The ratios between the fits' epochs stay the same.
        presets: by default, the source's and our own.
        seeds: how many times each fit is repeated.
        folder: where each fit's result is kept.
        workers: how many fits run at once; by default one for each core, or one on a GPU.
        executor: runs the fits instead of local processes; Dask's, for one.
        progress: whether to show a progress bar.
    """
    design, size = design_of(name), Scale.of(scale)
    presets = [presets] if isinstance(presets, str) else presets or design.presets
    if seeds < 1:
        raise ValueError(f"seeds must be 1 or more, not {seeds}")
    if events is not None:
        usable(events)
    command = f"lhcml study {name} --scale {scale} --seeds {seeds}"
    command += "".join(f" --preset {preset}" for preset in presets if presets != design.presets)
    data, home = design.data(events), Path(folder).expanduser() / f"v{study_file.FORMAT_VERSION}"
    planned = [fit for preset in presets for fit in design.fits(data, size, preset)]
    fits = [replace(fit, seed=seed) for seed in range(seeds) for fit in planned]
    events_of = cache(data.events)
    paths = [home / f"{fit.key(*events_of(fit.subset))}.json.gz" for fit in fits]
    waiting = {
        partial(fit.run, *events_of(fit.subset)): path
        for fit, path in zip(fits, paths, strict=True)
        if not path.exists()
    }
    home.mkdir(parents=True, exist_ok=True)
    if fits[0].model.device.type != "cpu" and executor is None:
        workers = workers or 1
    done = len(fits) - len(waiting)
    with (
        Workers(workers, executor) as pool,
        tqdm(desc=name, total=len(fits), initial=done, unit=" fits", disable=not progress) as bar,
    ):
        for job, result in pool.as_done(operator.call, waiting):
            if result.pop("interrupted"):  # Ctrl-C reached the worker: this is no finished fit
                raise KeyboardInterrupt
            study_file.write(waiting[job], result)
            bar.update()
    references = {}
    for fit in planned:
        if fit.subset.reference not in references:
            references[fit.subset.reference] = fit.reference_histograms(events_of(fit.subset)[1])
    results = [study_file.read(path) | {"origin": "run here"} for path in paths]
    return Study(name, scale, command, data.checksums, references, results, events)
