"""Setting the size of a Bayesian model's spread.

Mean-field widths tell which weights are uncertain, but their common size depends on how long they
were trained. It is set here, so that the replicas' variance in kinematic histograms is that of the
model's error. By Stein's estimate, that is the misfit to the training sample, plus a share of that
sample's own noise which the model has learned.
"""

import itertools
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lhcml.events.weighting import effective
from lhcml.generators.density import Density
from lhcml.networks.base import ChannelNetwork
from lhcml.networks.bayesian import GaussianWeights
from lhcml.phasespace.channels import Encoded
from lhcml.phasespace.layout import ETA, MASS, PT, TAG
from lhcml.phasespace.objects import Objects, cartesian, invariant_mass
from lhcml.phasespace.placed import separations
from lhcml.training import devices
from lhcml.training.batches import Data

LEARNED_NOISE = 0.85  # of the training sample's variance; set so that 68% of bins are covered
MOST_EVENTS, FEWEST_SAMPLED, PROBE_EVENTS = 60_000, 30_000, 4000
DRAWS, SMALL_STEP = 24, 0.1
RANKS, BINS, FEWEST_IN_BIN = 4, 6, 10  # in finer bins, the learned share would vary with the task


def _kinematics(objects: Objects) -> Tensor:
    """(quantities, events), NaN where absent: the leading objects' fields, and their pairs'."""
    rows = []
    for name, values in objects.values.items():
        slots = values[:, :RANKS].masked_fill(~objects.present(name)[:RANKS], torch.nan).unbind(1)
        rows += [x[row] for x in slots for row in (PT, ETA, MASS, *range(TAG + 1, len(x)))]
        for a, b in itertools.combinations(slots, 2):
            rows.append(separations(a, b))
        if len(slots) > 1:
            rows.append(invariant_mass(cartesian(slots[0]) + cartesian(slots[1])))
    return torch.stack(rows).cpu()


def _binned(x: Tensor, like: Tensor) -> np.ndarray:
    """(events, quantities): bins of equal shares of `like`, numbered across the quantities."""
    edges = like.nanquantile(torch.linspace(0, 1, BINS + 1).double()[1:-1], 1).T.contiguous()
    place = torch.searchsorted(edges.nan_to_num(), x.contiguous()).masked_fill(x.isnan(), BINS)
    return (place.T + (BINS + 1) * torch.arange(len(x))).numpy()


def _shares(bins: np.ndarray, weight: np.ndarray) -> np.ndarray:
    size = (BINS + 1) * bins.shape[1]
    return np.bincount(bins.ravel(), np.repeat(weight, bins.shape[1]), size) / len(weight)


@torch.no_grad()
def calibrated_scale(
    density: Density, posterior: GaussianWeights[ChannelNetwork], data: Data
) -> float:
    """The factor on the weights' widths."""
    rows = torch.randperm(len(data.weight), generator=torch.Generator().manual_seed(1))[
        :MOST_EVENTS
    ]
    encoded = Encoded(*data.columns(rows))
    weight = (data.weight[rows] / data.weight[rows].mean()).numpy()
    decoded = density.space.decode(encoded.content.T, encoded.replay)
    true = _kinematics(decoded)
    bins = _binned(true, true)
    p = _shares(bins, weight)
    used = (p * len(rows) > FEWEST_IN_BIN) & (p < 0.5) & (np.arange(len(p)) % (BINS + 1) < BINS)
    if not used.any():
        return 1.0
    trained_on = effective(data.weight.numpy())

    def in_noise_units(squares: np.ndarray) -> float:
        return float(np.mean(squares[used] / (p * (1 - p))[used])) * trained_on

    size, generator = max(len(rows), FEWEST_SAMPLED), density.new_generator(0)
    like = np.random.default_rng(0).choice(len(rows), size, p=abs(weight) / abs(weight).sum())
    sampled = density.fill(encoded.content[like].T.to(generator.device), generator, {})
    q = _shares(
        _binned(_kinematics(Objects.of(sampled, density.space.layout)), true), np.ones(size)
    )
    misfit = in_noise_units((q - p) ** 2) - (trained_on / size + trained_on / effective(weight) - 1)

    # To first order a replica reweights the events. Two halves of them see the same shift in each
    # bin and independent noise, so their product has no bias.
    probe = [column[:PROBE_EVENTS] for column in encoded]
    before, products = density.network_loss(probe), np.zeros(len(p))
    with devices.own_noise(density.device):
        devices.seed_noise(density.device, 0)
        for _ in range(DRAWS):
            moved = replace(density, network=posterior.replica(SMALL_STEP))
            shift = (before - moved.network_loss(probe)).numpy() / SMALL_STEP
            shift = weight[: len(shift)] * (shift - shift.mean())
            products += np.prod([_shares(bins[: len(shift)][k::2], shift[k::2]) for k in (0, 1)], 0)
    spread = in_noise_units(products / DRAWS)
    return float(np.sqrt((LEARNED_NOISE + max(misfit, 0)) / spread)) if spread > 0 else 1.0
