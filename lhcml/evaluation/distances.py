"""Distances between two samples in all observables at once, and the test for copied events.

FPD and KPD are those of arXiv:2211.10295. Each is the squared distance between the samples' means
of some features, and is estimated without the products of an event with itself, which are its bias.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import special
from sklearn.neighbors import NearestNeighbors

from lhcml.evaluation.histograms import Values
from lhcml.evaluation.observables import Observable
from lhcml.events.weighting import effective, thinned

GROUPS = 40  # of each sample's events, whose scatter gives a distance's error
FEWEST_EFFECTIVE, MOST_DIMENSIONS = 100, 200
LEVELS, FARTHEST = 1000, 100  # of ranks; in standard deviations
KERNEL_EVENTS, KERNEL_PARTS = 1500, 16
COPY_QUANTILE = 0.01
# Features (events, observables) in random order, and weights.
Weighted: TypeAlias = tuple[np.ndarray, np.ndarray]


def scaler(
    observable: Observable, reference: np.ndarray, weight: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """The map of an observable to the reference's mean 0 and width 1, with 0 where it is absent.

    Momenta become logarithms first. A quantity that is the user's own, or has sentinels, may have
    any distribution, and becomes the Gaussian score of its rank in the reference.
    """
    known = Values.of(reference, weight)
    if not len(known.x):
        return np.zeros_like
    if observable.symbol is None or np.isin(known.sentinels(), known.x).any():
        levels = known.quantiles((np.arange(LEVELS) + 0.5) / LEVELS)
        scores = special.ndtri((np.arange(2 * LEVELS + 1) + 1) / (2 * LEVELS + 2))
        return lambda x: (
            scores[levels.searchsorted(x) + levels.searchsorted(x, "right")] * ~np.isnan(x)
        )

    def shaped(x: np.ndarray) -> np.ndarray:
        return np.log1p(np.abs(x)) if observable.unit == "GeV" else x

    mean = np.average(shaped(known.x), weights=np.abs(known.weight))
    spread = np.average((shaped(known.x) - mean) ** 2, weights=np.abs(known.weight)) ** 0.5
    spread = spread if spread > 1e-9 else 1.0
    return lambda x: np.nan_to_num(((shaped(x) - mean) / spread).clip(-FARTHEST, FARTHEST))


def _grouped(weight: np.ndarray) -> np.ndarray:
    """(groups, events): each event's share of the weight, in the row of its group."""
    member = np.arange(len(weight)) % GROUPS == np.arange(GROUPS)[:, None]
    return np.asarray(member * (weight / weight.sum()))


def _squared_distance(products: np.ndarray, shares: np.ndarray) -> tuple[float, float]:
    """The unbiased squared distance between two samples' mean features, and its variance.

    Args:
        products: the scalar products of the groups' weighted sums of features, the first sample's
            groups coming first.
        shares: each group's share of its sample's weight.
    """
    sign = np.repeat([1.0, -1.0], GROUPS)
    same, others = np.equal.outer(sign, sign), ~np.eye(len(sign), dtype=bool)
    pairs = np.where(same, 1 - (same @ shares**2)[:, None], -1.0)
    value = np.sum(products / pairs, where=others)
    # The error, too, must come from different groups alone: each one's product with itself is
    # replaced by what the others predict for it.
    centre = np.eye(len(sign)) - same * shares[:, None]
    own = np.linalg.lstsq(centre**2, np.diag(centre @ products @ centre.T))[0]
    residuals = centre @ (products - np.diag(own))
    noise = 2 * np.sum((residuals @ centre.T) ** 2 / pairs**2)
    # What a true difference adds to the variance; its estimate holds the noise twice over.
    slope = 4 * np.sum((residuals @ sign) ** 2 / np.diag(pairs) ** 2) - 2 * noise
    return float(value), float(noise + max(slope, 0))


def _root(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * np.sqrt(values.clip(0))) @ vectors.T)


def _midway(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The covariance halfway along the optimal transport between two Gaussians."""
    a, b = _root(first), _root(second)
    left, _, right = np.linalg.svd(b @ a)
    middle = (a + b @ left @ right) / 2
    return np.asarray(middle @ middle.T)


def _moments(x: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's share of the weight, and its parts of the mean and of the covariance."""
    grouped = _grouped(weight)
    centred = x - grouped.sum(0) @ x
    groups = [(centred[k::GROUPS], grouped[k, k::GROUPS]) for k in range(GROUPS)]
    return grouped.sum(1), grouped @ x, np.array([(own.T * w) @ own for own, w in groups])


def fpd(a: Weighted, b: Weighted) -> tuple[float, float]:
    """The Fréchet physics distance, and its error.

    The squared Fréchet distance of two Gaussians is |Δμ|² + Σ ΔCᵢⱼ² / 2(λᵢ + λⱼ), on the axes of
    the covariance midway between them, whose eigenvalues are λ. That takes the square of the number
    of features, so more than MOST_DIMENSIONS are projected onto that many random directions.
    """
    sizes = np.array([effective(a[1]), effective(b[1])])
    if sizes.min() < FEWEST_EFFECTIVE:
        return np.nan, np.nan
    if a[0].shape[1] > MOST_DIMENSIONS:
        normal = np.random.default_rng(0).normal(size=(a[0].shape[1], MOST_DIMENSIONS))
        directions = np.linalg.qr(normal)[0].astype(a[0].dtype)
        a, b = ((x @ directions, weight) for x, weight in (a, b))
    shares, means, moments = map(np.array, zip(_moments(*a), _moments(*b), strict=True))

    def distance(covariances: np.ndarray) -> tuple[float, float, float]:
        """The value, its variance, and the part of the plain ΔC term that is no noise."""
        variances, axes = np.linalg.eigh(_midway(*covariances))
        turned = axes.T @ moments @ axes
        # Negative weights can cancel a variance, which then counts as no smaller than its error.
        along = np.diagonal(turned, axis1=2, axis2=3)
        errors = np.linalg.norm(along - shares[..., None] * along.sum(1)[:, None], axis=(0, 1)) / 2
        variances = np.maximum(variances, errors).clip(1e-12)
        turned /= np.sqrt(2 * np.add.outer(variances, variances))
        first, second = (x.reshape(2 * GROUPS, -1) for x in (means, turned))
        products, plain = second @ second.T, np.sum(np.subtract(*turned.sum(1)) ** 2)
        real = _squared_distance(products, shares.ravel())[0] / max(plain, 1e-300)
        return *_squared_distance(products + first @ first.T, shares.ravel()), real

    # Axes that followed one sample's noise would bias the distance, so the covariances that set
    # them keep only as much of their difference as is real.
    covariances = moments.sum(1)
    pooled, real = np.average(covariances, 0, sizes), np.clip(distance(covariances)[2], 0, 1)
    value, variance, _ = distance(pooled + real * (covariances - pooled))
    return value, float(np.sqrt(variance))


def _mmd(a: Weighted, b: Weighted) -> tuple[float, float]:
    """The squared maximum mean discrepancy with the kernel (x·y/d + 1)⁴, and its variance."""

    def products(p: Weighted, q: Weighted) -> np.ndarray:
        kernel = p[0] @ (q[0].T / q[0].shape[1])
        kernel += 1
        kernel *= kernel
        kernel *= kernel
        return np.asarray(_grouped(p[1]).astype(kernel.dtype) @ kernel @ _grouped(q[1]).T)

    across = products(a, b)
    return _squared_distance(
        np.block([[products(a, a), across], [across.T, products(b, b)]]),
        np.concatenate([_grouped(weight).sum(1) for _, weight in (a, b)]),
    )


def kpd(a: Weighted, b: Weighted) -> tuple[float, float]:
    """The kernel physics distance, as the mean over disjoint parts, and its error."""
    worth = min(effective(a[1]), effective(b[1]))
    if worth < FEWEST_EFFECTIVE:
        return np.nan, np.nan
    needed = np.ceil(min(len(a[1]), len(b[1])) / KERNEL_EVENTS)
    parts = int(min(needed, worth // FEWEST_EFFECTIVE, KERNEL_PARTS))
    sides = []
    for x, weight in (a, b):
        rows, kept = thinned(weight, parts * KERNEL_EVENTS)
        sides.append([(x[rows[k::parts]], kept[k::parts]) for k in range(parts)])
    values, variances = np.transpose(list(map(_mmd, *sides)))
    return float(values.mean()), float(np.sqrt(variances.sum()) / parts)


def nearest(probes: np.ndarray, training: np.ndarray, own: np.ndarray) -> np.ndarray:
    """The distance to the nearest training event; the next one for probes that are its `own`."""
    index = NearestNeighbors(n_neighbors=min(2, len(training)), algorithm="brute").fit(training)
    found = index.kneighbors(probes)[0]
    return np.where(own, found[:, -1], found[:, 0])


def memorised(generated: Weighted, reference: Weighted) -> tuple[float, float]:
    """The share of events nearer to a training event than 99% of the reference events are.

    It takes each side's distances and weights, and is 0.01 for an honest generator and 1 for one
    that copies. The cut comes from |w|; the share is corrected for what it keeps of the signed one.
    """
    if not min(generated[1].sum(), reference[1].sum()) > 0:
        return np.nan, np.nan
    cut = np.quantile(
        reference[0], COPY_QUANTILE, weights=np.abs(reference[1]), method="inverted_cdf"
    )
    beyond, variance = [], 0.0
    for distance, weight in (generated, reference):
        share, far = weight / weight.sum(), distance >= cut
        beyond.append(share @ far)
        expected = COPY_QUANTILE * (1 - COPY_QUANTILE) * share @ share
        variance += max(share**2 @ (far - beyond[-1]) ** 2, expected)
    return float(1 - (1 - COPY_QUANTILE) * beyond[0] / beyond[1]), float(np.sqrt(variance))
