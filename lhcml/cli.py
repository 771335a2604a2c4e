"""The command line: thin over the library."""

import ast
import functools
import os
import shutil
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import lhcml
from lhcml import shipped
from lhcml.formats.atomic import replacing, require_writable

if TYPE_CHECKING:
    from lhcml.events.record import Events

INTERRUPTED = 130  # the exit code of a program that Ctrl-C has ended

app = typer.Typer(
    help="Simulate, learn, generate and compare LHC events.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
EventFile = Annotated[
    Path, typer.Option("--output", "-o", help="A .root, .parquet, .npy or .csv file.")
]
Jets = Annotated[
    list[int] | None, typer.Option(help="A number of jets; repeat the option for several.")
]
Device = Annotated[
    str | None, typer.Option(help="cuda, mps or cpu; by default the first that is there.")
]


Workers = Annotated[int | None, typer.Option(help="By default, one for each core.")]
Extra = Annotated[
    list[str] | None, typer.Option(help="A further branch or pattern; repeat it for several.")
]
Collections = Annotated[
    list[str] | None,
    typer.Option(help="A collection such as FatJet; repeat it for several."),
]
Branches = Annotated[
    str | None, typer.Option(help="""The mapping of lhcml.read, as in "{'muons': ['1', '2']}".""")
]
Unit = Annotated[str | None, typer.Option(help="GeV or MeV, where the files do not say.")]


def _reader(extra: Extra, collections: Collections, branches: Branches, unit: Unit) -> Any:
    try:
        mapping = dict(ast.literal_eval(branches or "{}")) or None
    except (SyntaxError, TypeError, ValueError):
        raise ValueError(f"--branches takes a dictionary, not {branches}") from None
    return functools.partial(
        lhcml.read, extra=extra or (), collections=collections or (), branches=mapping, unit=unit
    )


def _require_event_file(path: Path) -> None:
    from lhcml.formats.writing import writer_for

    writer_for(require_writable(path))


@app.command()
def simulate(
    output: EventFile,
    process: Annotated[
        str, typer.Argument(help="zjets, resonances, ttbar, stop or top_pairs.")
    ] = "zjets",
    events: Annotated[
        list[int],
        typer.Option(help="How many of each multiplicity; once, or once for each --jets."),
    ] = [10_000],  # noqa: B006
    jets: Jets = None,
    seed: int = 0,
    energy: Annotated[float, typer.Option(help="In GeV.")] = 13_000,
    radius: Annotated[float | None, typer.Option(help="For zjets; by default 0.4.")] = None,
    jet_pt: Annotated[float | None, typer.Option(help="For zjets; by default 20 GeV.")] = None,
    jet_eta: Annotated[float | None, typer.Option(help="For zjets; by default 5.")] = None,
    mass: Annotated[
        list[float] | None, typer.Option(help="For resonances; repeat it for several.")
    ] = None,
    workers: Workers = None,
) -> None:
    """Simulate events with Pythia 8."""
    _require_event_file(output)
    fitting = {".csv": process in ("ttbar", "stop"), ".npy": len(jets or ()) == 1}
    if not fitting.get(output.suffix.lower(), True):
        raise ValueError(
            "these events fit a .root or .parquet file; .npy takes a single --jets, and .csv takes "
            "ttbar and stop"
        )
    if len(events) > 1 and len(events) != len(jets or ()):
        raise ValueError("give --events once, or once for each --jets")
    if jets and process != "zjets":
        raise ValueError("--jets is for zjets only")
    sizes = dict(zip(jets, events * len(jets), strict=False)) if jets else events[0]
    given = {"radius": radius, "jet_pt": jet_pt, "jet_eta": jet_eta, "masses": mass}
    options: dict[str, Any] = {name: x for name, x in given.items() if x is not None}
    simulated = lhcml.simulate(
        process, events=sizes, seed=seed, energy=energy, workers=workers, **options
    )
    lhcml.write(simulated, output)


@app.command()
def train(
    files: Annotated[
        list[str],
        typer.Argument(help="Event files or globs, or zjets, ttbar or stop for those shipped."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The model file, such as model.safetensors.")
    ],
    minutes: float | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    model: Annotated[str, typer.Option(help="jetgpt, twofold, beta-vae or alpha-vae.")] = "jetgpt",
    preset: Annotated[
        str, typer.Option(help="default, large, thesis or, for a VAE, paper.")
    ] = "default",
    bayesian: Annotated[bool, typer.Option(help="Give JetGPT Gaussian weights.")] = False,
    order: Annotated[
        str | None, typer.Option(help="fix0, fix1, fix4, permutrain, or channel names with commas.")
    ] = None,
    jets: Jets = None,
    select: Annotated[
        bool, typer.Option(help="Apply select_zjets with its defaults first.")
    ] = False,
    extra: Extra = None,
    collections: Collections = None,
    branches: Branches = None,
    unit: Unit = None,
    fields: Annotated[
        list[str] | None,
        typer.Option(help="A field to generate, or a pattern; by default all."),
    ] = None,
    seed: int = 0,
    device: Device = None,
) -> None:
    """Train a generator until the budget or the held-out loss ends it.

    Ctrl-C saves the best model so far; if the output exists, that stays, and this one gets
    ".interrupted" in its name. After that or a kill, the same command resumes.
    """
    import numpy as np

    from lhcml.events.record import count
    from lhcml.formats.model_file import MODEL
    from lhcml.training import ranks

    require_writable(output, MODEL)
    generator = _untrained(model, order, bayesian, preset=preset, device=device, fields=fields)
    if files == ["zjets"]:
        events = lhcml.datasets.zjets(jets or lhcml.datasets.MULTIPLICITIES)
    elif files in (["ttbar"], ["stop"]):
        events = lhcml.datasets.darkmachines(files[0])
    else:
        events = _reader(extra, collections, branches, unit)(files)
    if select:
        events = lhcml.select_zjets(events)
        print(lhcml.cutflow(events).to_string(), file=sys.stderr)
    if jets:
        events = events[np.isin(count(events, "jets"), jets)]
    folder = require_writable(output).with_name(f"{output.name}.checkpoints")
    generator.fit(
        events, minutes=minutes, epochs=epochs, steps=steps, seed=seed, checkpoints=folder
    )
    unfinished = output.with_name(f"{output.stem}.interrupted{output.suffix}")
    if generator.outcome == "interrupted":
        target = unfinished if output.exists() else output
        generator.save(target)
        print(f"Interrupted: {target} has the best model so far", file=sys.stderr)
        raise typer.Exit(INTERRUPTED)
    generator.save(output)
    if ranks.own() == 0:
        shutil.rmtree(folder, ignore_errors=True)


def _untrained(kind: str, order: str | None, bayesian: bool, **options: Any) -> Any:
    if kind == "jetgpt":
        listed = order.split(",") if order and "," in order else order
        chosen = lhcml.Permutrain() if order == "permutrain" else listed
        return lhcml.JetGPT(order=chosen, bayesian=bayesian, **options)
    others = {"twofold": "TwoFoldGPT", "beta-vae": "BetaVAE", "alpha-vae": "AlphaVAE"}
    if kind not in others:
        raise ValueError(f"unknown model {kind!r}; the models are jetgpt, {', '.join(others)}")
    if order or bayesian:
        raise ValueError("--order and --bayesian are for jetgpt only")
    return getattr(lhcml, others[kind])(**options)


@app.command()
def sample(
    model: Annotated[
        str, typer.Argument(help="A model file, or the name of a pretrained model: zjets.")
    ],
    events: Annotated[int, typer.Option(help="How many.")],
    output: EventFile,
    jets: Jets = None,
    seed: Annotated[
        int | None, typer.Option(help="By default a fresh one, which the file records.")
    ] = None,
    replicas: Annotated[int | None, typer.Option(help="Of a Bayesian model.")] = None,
    files: Annotated[int | None, typer.Option(help="Split the events over so many files.")] = None,
    device: Device = None,
) -> None:
    """Generate events straight into a file, in bounded memory."""
    from tqdm import tqdm

    from lhcml.models import pretrained_names

    _require_event_file(output)
    shipped_model = model in pretrained_names() and not Path(model).is_file()
    generator = lhcml.pretrained(model, device) if shipped_model else lhcml.load(model, device)
    if not hasattr(generator, "stream") or (replicas and not getattr(generator, "bayesian", False)):
        raise ValueError(f"{model} is no {'Bayesian ' * bool(replicas)}generator")
    options: dict[str, Any] = {"seed": seed, "jets": jets or None} | (
        {"replicas": replicas} if replicas else {}
    )
    if files is not None:
        lhcml.sample_to_files(generator, events, output, files=files, **options)
        return
    chunks = generator.stream(events, **options)

    def with_progress() -> Iterator["Events"]:
        with tqdm(
            total=events, unit=" events", unit_scale=True, desc=f"Sampling on {generator.device}"
        ) as bar:
            for chunk in chunks:
                yield chunk
                bar.update(len(chunk))

    lhcml.write(with_progress(), output)


@app.command()
def compare(
    reference: Annotated[str, typer.Argument(help="True events that no generator has seen.")],
    files: Annotated[list[str], typer.Argument(help="The samples to judge.")],
    train: Annotated[
        str | None, typer.Option(help="The training events: the floor, and the test for copies.")
    ] = None,
    jets: Annotated[int | None, typer.Option(help="Only events with this many jets.")] = None,
    plots: Annotated[Path | None, typer.Option(help="A folder for one PNG an observable.")] = None,
    histograms: Annotated[Path | None, typer.Option(help="A ROOT file for the histograms.")] = None,
    extra: Extra = None,
    collections: Collections = None,
    branches: Branches = None,
    unit: Unit = None,
) -> None:
    """Print how samples compare with a reference. The options for reading serve the true events."""
    from lhcml.formats.root import HISTOGRAMS

    if histograms:
        require_writable(histograms, HISTOGRAMS)
    read = _reader(extra, collections, branches, unit)
    samples = {"Train": read(train)} if train else {}
    samples |= {path: lhcml.read(path) for path in files}
    comparison = lhcml.compare(read(reference), samples).select(jets)
    print(comparison.table.to_string(float_format="{:.6g}".format, na_rep=""))
    if comparison.note:
        print(comparison.note)
    if histograms:
        comparison.write(histograms)
    if plots:
        comparison.save_plots(plots)


@app.command()
def study(
    name: Annotated[str, typer.Argument(help="orderings, permutrain, joint or vaes.")],
    scale: Annotated[
        str, typer.Option(help="quick, long, thesis, paper, or the events that the main fit sees.")
    ] = "quick",
    seeds: int = 2,
    preset: Annotated[
        list[str] | None, typer.Option(help="By default, the source's and ours.")
    ] = None,
    events: Annotated[
        list[str] | None, typer.Option(help="Event files; by default the shipped ones.")
    ] = None,
    folder: Annotated[Path, typer.Option(help="Where each fit's result is kept.")] = Path(
        "studies"
    ),
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A file for the whole study.")
    ] = None,
    workers: Workers = None,
) -> None:
    """Run a study, and print its table and findings. A rerun repeats no finished fit."""
    from lhcml.formats.study_file import STUDY

    if output:
        require_writable(output, STUDY)
    own = lhcml.read(events) if events else None
    result = lhcml.studies.run(
        name, own, scale=scale, presets=preset, seeds=seeds, folder=folder, workers=workers
    )
    if output:
        result.save(output)
    print(result.table.to_string(), result.findings.to_string(), sep="\n\n")


@app.command()
def notebooks(folder: Path) -> None:
    """Copy the notebooks into a folder. Files that are there already stay as they are."""
    folder.mkdir(parents=True, exist_ok=True)
    for source in sorted(shipped.folder("notebooks").glob("*.ipynb")):
        if not (folder / source.name).exists():
            with replacing(folder / source.name) as scratch:
                shutil.copyfile(source, scratch)


@app.command()
def lab(
    folder: Annotated[Path, typer.Argument(help="Where your copies of the notebooks live.")] = Path(
        "notebooks"
    ),
    port: int = 8888,
    browser: bool = True,
) -> None:
    """Open JupyterLab on the notebooks, on localhost and with its token."""
    shipped.require_extra("lab", "jupyterlab")
    notebooks(folder)
    options = ["--ip=127.0.0.1", f"--port={port}", f"--ServerApp.root_dir={folder.resolve()}"]
    options += [] if browser else ["--no-browser"]
    options += (
        ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    )  # as in containers
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", *options])


def main() -> None:
    """Run a command, and report what went wrong in one line."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app()
    except (
        ValueError,
        OSError,
        RuntimeError,
        MemoryError,
        ModuleNotFoundError,
        FloatingPointError,
    ) as error:
        sys.exit(f"Error: {error}")
