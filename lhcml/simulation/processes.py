"""`simulate`: one entry to every process."""

import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from numbers import Integral
from typing import Any

from tqdm.auto import tqdm

from lhcml import shipped
from lhcml.events.record import Events
from lhcml.simulation import tops, zjets
from lhcml.workers import Workers

PROCESSES: dict[str, Callable[..., Any]] = {
    "zjets": zjets.plan,
    "resonances": tops.resonances,
    "ttbar": tops.ttbar,
    "stop": tops.stop,
    "top_pairs": tops.top_pairs,
}


def simulate(
    process: str = "zjets",
    *,
    events: int | Mapping[int, int] = 10_000,
    seed: int = 0,
    energy: float = 13_000.0,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool = True,
    **options: Any,
) -> Events:
    """Simulate pp collisions with Pythia 8. Weights sum to cross sections in pb.

    The result depends on the seed, but not on the workers. The processes, and their options:

    - "zjets": Z/γ* (→ μμ) + jets, with no detector. `jets` is one multiplicity or several, each
      of which gets `events`; left out, they come in their natural mix. `radius` (0.4), `jet_pt`
      (20 GeV) and `jet_eta` (5) define the jets; events with two jets closer than the radius are
      removed.
    - "resonances": semileptonic Z′ → tt̄ at each of `masses`, and Standard Model tt̄, after
      `select_lepton_jets`. Each gets `events`. A signal is weighted to σ(Z′) B(tt̄) = 1 pb, and the
      provenance has Pythia's own `cross_sections`.
    - "ttbar" and "stop": whole events with all decays. `stop_mass` and `neutralino_mass` are 600
      and 200 GeV.
    - "top_pairs": semileptonic tt̄ with each jet's `role`.

    Args:
        process: one of the above.
        events: how many to return; or {multiplicity: events} for "zjets", and {mass: events} for
            "resonances", where the background has the mass 0.
        seed: the random seed.
        energy: the collision energy in GeV.
        workers: how many jobs run at once; by default one for each core, or 64 on an executor.
        executor: runs the jobs instead of local processes; Dask's, for one.
        progress: whether to show a progress bar.
        **options: those of the process.
    """
    if process not in PROCESSES:
        raise ValueError(f"unknown process {process!r}; the processes are: {', '.join(PROCESSES)}")
    shipped.require_extra("pythia", "pythia8mc")
    known = list(inspect.signature(PROCESSES[process]).parameters)[1:]
    if unknown := [name for name in options if name not in known]:
        raise ValueError(f"{process} has no option {unknown[0]!r}; it has: {known or 'none'}")
    by_kind = isinstance(events, Mapping) and process in ("zjets", "resonances")
    sizes = list(events.values()) if by_kind else [events]  # type: ignore[union-attr]
    if not sizes or not all(isinstance(n, Integral) and int(n) > 0 for n in sizes):
        raise ValueError(f"the number of events must be a positive integer, not {events!r}")
    if not energy >= 500:
        raise ValueError(f"the energy, in GeV, must be at least 500, not {energy}")
    plan, module = PROCESSES[process](events, **options), zjets if process == "zjets" else tops
    bar = tqdm(total=sum(part.wanted for part in plan), unit=" events", disable=not progress)
    with bar, Workers(workers, executor, noisy=True) as pool:
        return module.simulate(plan, seed, energy, pool, bar)
