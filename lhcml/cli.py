"""The command line: thin over the library."""

import os
import shutil
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import lhcml
from lhcml import shipped
from lhcml.formats.atomic import replacing, require_writable

if TYPE_CHECKING:
    from lhcml.events.record import Events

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


def _require_event_file(path: Path) -> None:
    from lhcml.formats.files import writer_for

    writer_for(require_writable(path))


def _require_no_event_file(path: Path) -> None:
    from lhcml.formats.files import ENDINGS

    if require_writable(path).exists() and path.name.lower().endswith(tuple(ENDINGS)):
        raise ValueError(f"{path} is an event file, and the result would replace it")


@app.command()
def simulate(
    output: EventFile,
    process: Annotated[str, typer.Argument()] = "zjets",
    events: Annotated[
        list[int],
        typer.Option(help="How many of each multiplicity; once, or once for each --jets."),
    ] = [10_000],  # noqa: B006
    jets: Jets = None,
    seed: int = 0,
    energy: Annotated[float, typer.Option(help="In GeV.")] = 13_000,
    radius: float = 0.4,
    jet_pt: float = 20,
    jet_eta: float = 5,
    workers: Workers = None,
) -> None:
    """Simulate events with Pythia 8."""
    _require_event_file(output)
    if output.suffix.lower() == ".csv" or (
        output.suffix.lower() == ".npy" and len(jets or ()) != 1
    ):
        raise ValueError("these events fit a .root or .parquet file, or .npy with a single --jets")
    if len(events) > 1 and len(events) != len(jets or ()):
        raise ValueError("give --events once, or once for each --jets")
    sizes = dict(zip(jets, events * len(jets), strict=False)) if jets else events[0]
    simulated = lhcml.simulate(
        process,
        events=sizes,
        seed=seed,
        energy=energy,
        radius=radius,
        jet_pt=jet_pt,
        jet_eta=jet_eta,
        workers=workers,
    )
    lhcml.write(simulated, output)


@app.command()
def train(
    files: Annotated[
        list[str], typer.Argument(help="Event files or globs, or 'zjets' for the shipped samples.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The model file, such as model.safetensors.")
    ],
    minutes: float | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    preset: Annotated[str, typer.Option(help="default, large or thesis.")] = "default",
    order: Annotated[
        str | None, typer.Option(help="fix0, fix1, fix4, or channel names with commas.")
    ] = None,
    jets: Jets = None,
    select: Annotated[
        bool, typer.Option(help="Apply select_zjets with its defaults first.")
    ] = False,
    seed: int = 0,
    device: Device = None,
) -> None:
    """Train JetGPT until the budget or the held-out loss ends it. Ctrl-C saves the best so far."""
    import numpy as np

    from lhcml.events.record import count

    _require_no_event_file(output)
    model = lhcml.JetGPT(
        preset, order.split(",") if order and "," in order else order, device=device
    )
    if files == ["zjets"]:
        events = lhcml.datasets.zjets(jets or lhcml.datasets.MULTIPLICITIES)
    else:
        events = lhcml.read(files)
    if select:
        events = lhcml.select_zjets(events)
        print(lhcml.cutflow(events).to_string(), file=sys.stderr)
    if jets:
        events = events[np.isin(count(events, "jets"), jets)]
    model.fit(events, minutes=minutes, epochs=epochs, steps=steps, seed=seed).save(output)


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
    device: Device = None,
) -> None:
    """Generate events straight into a file, in bounded memory."""
    from tqdm import tqdm

    from lhcml.models import pretrained_names

    _require_event_file(output)
    shipped_model = model in pretrained_names() and not Path(model).is_file()
    generator = lhcml.pretrained(model, device) if shipped_model else lhcml.load(model, device)
    chunks = generator.stream(events, seed=seed, jets=jets or None)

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
) -> None:
    """Print how samples compare with a reference."""
    if histograms and require_writable(histograms) in [
        Path(name).resolve() for name in (reference, train or "", *files)
    ]:
        raise ValueError(f"{histograms} is one of the inputs, and the histograms would replace it")
    samples = {
        name: lhcml.read(path)
        for name, path in [("Train", train), *zip(files, files, strict=True)]
        if path
    }
    comparison = lhcml.compare(lhcml.read(reference), samples).select(jets)
    print(comparison.table.to_string(float_format="{:.6g}".format, na_rep=""))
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
    if output:
        _require_no_event_file(output)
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
    from importlib.util import find_spec

    if find_spec("jupyterlab") is None:
        raise ModuleNotFoundError(
            'JupyterLab is missing: in the lhcml checkout, run pip install ".[lab]"'
        )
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
