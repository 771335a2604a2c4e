"""Distances between two samples in all observables at once, and the test for copied events.

FPD and KPD follow arXiv:2211.10295. Their errors are the spread over disjoint parts of the samples.
"""

from collections.abc import Callable

import numpy as np
from sklearn.neighbors import NearestNeighbors

FRECHET_PARTS, KERNEL_EVENTS, KERNEL_PARTS = 5, 1500, 16
COPY_PROBES, COPY_QUANTILE = 3000, 0.01
Weighted = tuple[
    np.ndarray, np.ndarray
]  # features (events, observables) in random order, and weights


def standardised(x: np.ndarray, like: np.ndarray, logarithmic: np.ndarray) -> np.ndarray:
    """Features on the scale of `like`, momenta as logarithms, and 0 where absent."""
    x, like = (np.where(logarithmic, np.log1p(np.abs(table)), table) for table in (x, like))
    known = np.ma.masked_invalid(like)
    spread = known.std(0).filled(1.0)
    return np.asarray(
        np.nan_to_num((x - known.mean(0).filled(0.0)) / np.where(spread > 1e-9, spread, 1.0))
    )


def _over_parts(
    measure: Callable[[Weighted, Weighted], float], a: Weighted, b: Weighted, parts: int
) -> np.ndarray:
    """The measure between matching parts of equal size."""
    size = min(len(a[0]), len(b[0])) // parts
    pieces = [slice(k * size, (k + 1) * size) for k in range(parts)]
    return np.array(
        [measure((a[0][rows], a[1][rows]), (b[0][rows], b[1][rows])) for rows in pieces]
    )


def _mean_and_error(values: np.ndarray) -> tuple[float, float]:
    return float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values)))


def frechet(a: Weighted, b: Weighted) -> float:
    """The squared Fréchet distance between Gaussians with the samples' means and covariances."""
    means = [w @ x / w.sum() for x, w in (a, b)]
    first, second = (
        ((x - mean).T * w) @ (x - mean) / w.sum()
        for (x, w), mean in zip((a, b), means, strict=True)
    )
    values, vectors = np.linalg.eigh(first)
    root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
    overlap = np.sqrt(np.linalg.eigvalsh(root @ second @ root).clip(0)).sum()
    return float(np.sum((means[0] - means[1]) ** 2) + np.trace(first + second) - 2 * overlap)


def fpd(a: Weighted, b: Weighted) -> tuple[float, float]:
    """The Fréchet physics distance: its bias falls as 1/N, so halving N extrapolates it away."""
    if min(len(a[0]), len(b[0])) < 10 * FRECHET_PARTS * a[0].shape[1]:
        return np.nan, np.nan
    return _mean_and_error(
        _over_parts(
            lambda x, y: 2 * frechet(x, y) - _over_parts(frechet, x, y, 2).mean(),
            a,
            b,
            FRECHET_PARTS,
        )
    )


def mmd(a: Weighted, b: Weighted) -> float:
    """The unbiased squared maximum mean discrepancy with the kernel (x·y/d + 1)⁴."""

    def mean_kernel(p: Weighted, q: Weighted) -> float:
        kernel = np.square(np.square(p[0] @ q[0].T / p[0].shape[1] + 1))
        if p is q:
            np.fill_diagonal(kernel, 0)
        return float(
            p[1] @ kernel @ q[1] / (p[1].sum() * q[1].sum() - (p[1] @ p[1] if p is q else 0))
        )

    return mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b)


def kpd(a: Weighted, b: Weighted) -> tuple[float, float]:
    """The kernel physics distance."""
    size = min(len(a[0]), len(b[0]), KERNEL_EVENTS * KERNEL_PARTS)
    if size < 20 * KERNEL_PARTS:
        return np.nan, np.nan
    return _mean_and_error(_over_parts(mmd, (a[0][:size], a[1][:size]), b, KERNEL_PARTS))


def memorised(
    generated: Weighted, reference: Weighted, training: np.ndarray
) -> tuple[float, float]:
    """The share of events nearer to a training event than 99% of the reference events are.

    It is 0.01 for an honest generator, and 1 for one that copies.
    """
    index = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(training)
    random, distances = np.random.default_rng(0), []
    for x, weight in (generated, reference):
        size = np.abs(weight)
        # Probes follow the weights, so that both sides have the same mix of multiplicities.
        rows = np.flatnonzero(random.random(len(x)) < size / np.quantile(size[size > 0], 0.99))[
            :COPY_PROBES
        ]
        distances.append(index.kneighbors(x[rows])[0][:, 0])
    share = float(np.mean(distances[0] < np.quantile(distances[1], COPY_QUANTILE)))
    variance = share * (1 - share) / len(distances[0]) + COPY_QUANTILE / len(distances[1])
    return share, float(np.sqrt(variance))
