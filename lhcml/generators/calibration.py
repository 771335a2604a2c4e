"""Setting the size of a Bayesian model's spread.

Mean-field widths tell which weights are uncertain, but their common size depends on how long they
were trained. It is set here, so that the replicas' variance in the channels' histograms follows
the model's error: a share of the training sample's noise, plus whatever misfit that sample shows.
"""

from dataclasses import replace

import numpy as np
import torch

from lhcml.generators.density import Density
from lhcml.networks.base import ChannelNetwork
from lhcml.networks.bayesian import GaussianWeights
from lhcml.phasespace.channels import ABSENT, Encoded
from lhcml.training import devices
from lhcml.training.batches import Data

# The replicas' variance is GAIN × (KEPT_NOISE + misfit), in units of the training sample's. Both
# are set so that the band of Z + 3 jets' observables covers the truth in 68% of the bins.
GAIN, KEPT_NOISE = 2.4, 0.5
MOST_EVENTS, FEWEST_SAMPLED, PROBE_EVENTS = 60_000, 20_000, 4000
DRAWS, SMALL_STEP = 16, 0.1
BINS, BIN_WIDTH, FEWEST_IN_BIN = 12, 0.55, 20


def _bins(encoded: Encoded) -> np.ndarray:
    """Each event's bin in each channel, numbered across the channels; an absent one has its own."""
    place = (encoded.value / BIN_WIDTH + BINS / 2).floor().clamp(0, BINS - 1).long()
    place = place.masked_fill(encoded.state == ABSENT, BINS)
    return (place + (BINS + 1) * torch.arange(place.shape[1])).numpy()


def _shares(bins: np.ndarray, weight: np.ndarray) -> np.ndarray:
    size = (BINS + 1) * bins.shape[1]
    return np.bincount(bins.ravel(), np.repeat(weight, bins.shape[1]), size) / len(weight)


def _effective(weight: np.ndarray) -> float:
    return float(weight.sum() ** 2 / (weight @ weight))


@torch.no_grad()
def calibrated_scale(
    density: Density, posterior: GaussianWeights[ChannelNetwork], data: Data
) -> float:
    """The factor on the weights' widths."""
    rows = torch.randperm(len(data.weight), generator=torch.Generator().manual_seed(1))[
        :MOST_EVENTS
    ]
    true, weight = (
        Encoded(*data.columns(rows)),
        (data.weight[rows] / data.weight[rows].mean()).numpy(),
    )
    bins, generator = _bins(true), density.new_generator(0)
    p = _shares(bins, weight)
    used = (p * len(rows) > FEWEST_IN_BIN) & (p < 0.9) & (np.arange(len(p)) % (BINS + 1) < BINS)
    if not used.any():
        return 1.0
    trained_on = _effective(data.weight.numpy())

    def in_noise_units(squares: np.ndarray) -> float:
        return float(np.mean(squares[used] / (p * (1 - p))[used])) * trained_on

    content = density.contents.table()[:, density.contents.rows(true.content.T)]
    content = content[
        :,
        np.random.default_rng(0).choice(
            len(rows), max(len(rows), FEWEST_SAMPLED), p=abs(weight) / abs(weight).sum()
        ),
    ]
    sampled = Encoded(*density.columns(density.fill(content.to(generator.device), generator, {})))
    noise = trained_on / content.shape[1] + trained_on / _effective(weight) - 1
    misfit = in_noise_units((_shares(_bins(sampled), np.ones(content.shape[1])) - p) ** 2) - noise

    # To first order a replica reweights the events. Two halves of them see the same shift in each
    # bin and independent noise, so their product has no bias.
    probe = [column[:PROBE_EVENTS] for column in true]
    before, products = density.network_loss(probe), np.zeros(len(p))
    with devices.own_noise(density.device):
        devices.seed_noise(density.device, 0)
        for _ in range(DRAWS):
            moved = replace(density, network=posterior.replica(SMALL_STEP))
            shift = (before - moved.network_loss(probe)).numpy() / SMALL_STEP
            shift = weight[: len(shift)] * (shift - shift.mean())
            products += np.prod([_shares(bins[: len(shift)][k::2], shift[k::2]) for k in (0, 1)], 0)
    spread = in_noise_units(products / DRAWS)
    return float(np.sqrt(GAIN * (KEPT_NOISE + max(misfit, 0)) / spread)) if spread > 0 else 1.0
