import gc
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

import lhcml

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
# Each test worker has one core, so jobs run in it unless a test asks for more workers.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"

SAMPLES = Path(__file__).parents[2] / "shared" / "samples"


@pytest.fixture(scope="session")
def samples():
    if not SAMPLES.is_dir():
        pytest.skip("the real files from other tools are not here")
    return SAMPLES


@pytest.fixture(scope="session")
def three_jets():
    return lhcml.datasets.zjets(3)


@pytest.fixture(scope="session")
def mixed():
    """1,500 events of each multiplicity from 0 to 3, with their unequal weights."""
    return lhcml.concatenate(lhcml.datasets.zjets(n)[:1500] for n in range(4))


@pytest.fixture(scope="session")
def model(mixed):
    return lhcml.JetGPT().fit(mixed, steps=60, progress=False)


@pytest.fixture
def rough_estimates(monkeypatch):
    """For tests that look at neither the normalisation of `log_prob` nor a Bayesian band."""
    monkeypatch.setattr("lhcml.generators.acceptance.EVENTS", 2000)
    monkeypatch.setattr("lhcml.generators.acceptance.EVENTS_A_CELL", 16)
    monkeypatch.setattr("lhcml.generators.calibration.FEWEST_SAMPLED", 4000)
    monkeypatch.setattr("lhcml.generators.calibration.DRAWS", 6)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def resonances():
    """The shipped resonance table, shuffled."""
    return lhcml.resonance_table(lhcml.datasets.resonances()).sample(frac=1, random_state=0)


def pytest_collection_modifyitems(items):
    """The longest files go first, so that two workers finish together."""
    longest = ("notebooks", "processes", "jetgpt", "simulation", "installation", "uncertainties")
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in longest)
    gc.freeze()  # the collector need not visit all that is imported again and again
