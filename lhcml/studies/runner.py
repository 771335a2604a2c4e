"""Running a study's fits side by side, and keeping each result under its settings and data."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache
from pathlib import Path

from tqdm.auto import tqdm

from lhcml import shipped as package
from lhcml.events.record import Events, require_usable
from lhcml.formats import study_file
from lhcml.formats.atomic import PathLike
from lhcml.studies import catalogue
from lhcml.studies.fits import Job, carry_out, reference_of
from lhcml.studies.material import fingerprint
from lhcml.studies.plans import Scale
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
    plan, size = catalogue.plan(name), Scale.of(scale)
    presets = [presets] if isinstance(presets, str) else presets or plan.presets
    if seeds < 1:
        raise ValueError(f"seeds must be 1 or more, not {seeds}")
    if events is not None:
        require_usable(events)
    command = f"lhcml study {name} --scale {scale} --seeds {seeds}"
    command += "".join(f" --preset {preset}" for preset in presets if presets != plan.presets)
    data = {key: fingerprint(x) for key, x in catalogue.samples(name, events).items()}
    study = Study(name, scale, command, data, events=events)
    training, test = cache(study.material.training), cache(study.material.test)
    fits = [fit for preset in presets for fit in plan.fits(study.material, size, preset)]
    jobs = [
        Job(replace(fit, seed=seed), training(fit.part), test(fit.part))
        for seed in range(seeds)
        for fit in fits
    ]
    home = Path(folder).expanduser() / f"v{study_file.FORMAT_VERSION}"
    home.mkdir(parents=True, exist_ok=True)
    paths = {id(job): home / f"{job.key()}.json.gz" for job in jobs}
    waiting = [job for job in jobs if not paths[id(job)].exists()]
    if fits[0].model.device.type != "cpu" and executor is None:
        workers = workers or 1
    done = len(jobs) - len(waiting)
    with (
        Workers(workers, executor) as pool,
        tqdm(desc=name, total=len(jobs), initial=done, unit=" fits", disable=not progress) as bar,
    ):
        for job, result in pool.as_done(carry_out, waiting):
            if result.pop("interrupted"):  # Ctrl-C reached the worker: this is no finished fit
                raise KeyboardInterrupt
            study_file.write(paths[id(job)], result)
            bar.update()
    for job in jobs:
        study.results.append(study_file.read(paths[id(job)]) | {"origin": "run here"})
        if job.fit.part.reference not in study.references:
            study.references[job.fit.part.reference] = reference_of(job)
    return study


def load(path: PathLike) -> Study:
    """The study that `Study.save` or `lhcml study --output` wrote."""
    try:
        return Study(**study_file.read(path))
    except TypeError as error:
        raise ValueError(f"{path} holds no whole study; it may be a single fit's result") from error


def shipped(name: str) -> Study:
    """The results of a long run that come with lhcml. `.command` repeats it."""
    catalogue.plan(name)
    study = load(package.folder("data") / "studies" / f"{name}.json.gz")
    study.results = [result | {"origin": "shipped"} for result in study.results]
    return study
