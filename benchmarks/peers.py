"""The generators that JetGPT is measured against: zuko's spline flows, and Pythia."""

import time
from dataclasses import dataclass

import awkward as ak
import numpy as np
import torch
import zuko

from lhcml.generators import preparation
from lhcml.phasespace.layout import Layout
from lhcml.simulation import zjets, zjets_driver


@dataclass(frozen=True)
class FlowSettings:
    coupling: bool
    transforms: int
    hidden: int
    rate: float
    batch: int = 512


class Flow:
    """A neural spline flow on the thesis's coordinates or on ours.

    Either way, its events get a random azimuth and on-shell muons from the phase space.
    """

    def __init__(self, settings: FlowSettings, coordinates: str) -> None:
        self.settings, self.coordinates, self.batch = settings, coordinates, 4096

    def fit(self, events, minutes, seed):
        """Adam, with a warm-up and a linear decay. The clock starts after the preparation."""
        torch.manual_seed(seed)
        # A flow has no atoms, so massless jets get a small mass, below the scorer's 1 GeV floor.
        mass = np.asarray(ak.flatten(events.jets.mass))
        mass = np.where(mass < 0.5, np.random.default_rng(seed).uniform(0.3, 0.9, len(mass)), mass)
        events = ak.with_field(events, ak.unflatten(mass, ak.num(events.jets)), ("jets", "mass"))
        self.space = preparation.SPACES[self.coordinates].fitted(
            events, Layout.of(events), None, None
        )
        encoded = self.space.columns(events)
        self.content, x = encoded.content[:1].T, encoded.value
        self.scale = x.std(0)
        x = x / self.scale

        settings = self.settings
        self.flow = zuko.flows.NSF(
            x.shape[1],
            transforms=settings.transforms,
            hidden_features=[settings.hidden] * 2,
            passes=2 if settings.coupling else None,
            randperm=settings.coupling,
        )
        optimiser = torch.optim.Adam(self.flow.parameters(), settings.rate, fused=True)
        start, self.seen = time.perf_counter(), 0
        while (spent := (time.perf_counter() - start) / (60 * minutes)) < 1:
            self.seen += settings.batch
            optimiser.param_groups[0]["lr"] = settings.rate * min(spent / 0.03, 1) * (1 - spent)
            optimiser.zero_grad()
            (-self.flow().log_prob(x[torch.randint(len(x), (settings.batch,))]).mean()).backward()
            torch.nn.utils.clip_grad_norm_(self.flow.parameters(), 5.0)
            optimiser.step()
        return self

    @torch.no_grad()
    def sample(self, n, seed):
        """Events, four-vectors included."""
        torch.manual_seed(seed)
        sizes = [min(self.batch, n - start) for start in range(0, n, self.batch)]
        z = (torch.cat([self.flow().sample((size,)) for size in sizes]) * self.scale).T
        state = torch.zeros(n, dtype=torch.long)
        objects = self.space.decode(
            self.content.expand(-1, n),
            lambda i, rows, *_: (z[i, rows], state[rows]),
            torch.Generator().manual_seed(seed),
        )
        return objects.to_events(self.space.layout)

    def choose_batch(self):
        """Settle on the batch size that samples fastest."""
        seconds = {}
        for self.batch in (256, 512, 1024, 2048, 4096):
            start = time.perf_counter()
            self.sample(4096, 0)
            seconds[self.batch] = time.perf_counter() - start
        self.batch = min(seconds, key=seconds.get)


def pythia_rate(seed):
    """3-jet events a second on one core, from Z + jet above 60 GeV, with our driver's shortcuts."""
    job = zjets_driver.Job(zjets.card(13_000, 60), seed + 1, 15_000, 3, 0.4, 20.0, 5.0)
    start = time.perf_counter()
    batch = zjets_driver.run(job)
    return int((batch.jet_counts == 3).sum()) / (time.perf_counter() - start)
