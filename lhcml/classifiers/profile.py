"""Expected CLs limits of a pyhf model, from profile fits to background-only Asimov data."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyhf
from scipy import optimize, stats

STEP = 1e-6  # of the numerical derivatives
LEFT_TO_GAIN = 1e-4  # in -2 log L, at most, in a fit that has converged
PRECISION = 1e-4  # of a limit
MOST_DOUBLINGS = 60


class AsimovProfile:
    """q(μ) for a model whose constraints are all Gaussian.

    -2 log L is a sum of squares here: of each bin's deviance, and of each parameter's pull. So a
    least-squares fit takes few steps, however much more precise the bins are than the constraints.
    """

    def __init__(self, model: Any) -> None:
        config = model.config
        self.free = np.delete(np.arange(config.npars), config.poi_index)
        self.nominal, self.poi = np.array(config.suggested_init()), config.poi_index
        self.nominal[self.poi] = 0.0
        widths = np.ones(config.npars)
        for name in config.par_order:
            if config.param_set(name).constrained:
                widths[config.par_slice(name)] = config.param_set(name).width()
        self.widths = widths[self.free]
        # One call gives the counts at a point, and one step along each parameter.
        self.model = pyhf.Model(
            model.spec, batch_size=config.npars, poi_name=config.poi_name, validate=False
        )
        self.data = self._counts(0.0, np.zeros(len(self.free)))[0]

    def _counts(self, strength: float, pulls: np.ndarray) -> np.ndarray:
        points = np.tile(self.nominal, (len(self.nominal), 1))
        points[:, self.poi] = strength
        points[:, self.free] += self.widths * (pulls + STEP * np.eye(len(points), len(pulls), -1))
        return np.asarray(self.model.expected_actualdata(points))

    def _residuals(self, strength: float, pulls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The terms whose squares sum to q, and their derivatives by the pulls."""
        counts = self._counts(strength, pulls)
        excess = np.maximum(counts[0] / self.data, 1e-9) - 1
        small = np.abs(excess) < 1e-5  # where the difference below has no digits left
        ratio = np.sqrt(2 * (excess - np.log1p(excess)).clip(0)) / np.where(
            small, 1, np.abs(excess)
        )
        ratio = np.where(small, 1 - excess / 3, ratio)
        slope = 1 / (np.sqrt(self.data) * (1 + excess) * ratio)
        derivatives = slope[:, None] * (counts[1:] - counts[0]).T / STEP
        residuals = np.append(np.sqrt(self.data) * excess * ratio, pulls)
        return residuals, np.vstack([derivatives, np.eye(len(pulls))])

    def root_q(self, strength: float) -> float:
        """√q at a signal strength, with all other parameters fitted."""

        @cache
        def at(pulls: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
            return self._residuals(strength, np.array(pulls))

        fit = optimize.least_squares(
            lambda x: at(tuple(x))[0],
            np.zeros(len(self.free)),
            lambda x: at(tuple(x))[1],
            method="lm",
        )
        residuals, derivatives = at(tuple(fit.x))
        q = float(residuals @ residuals)
        gain = derivatives @ np.linalg.lstsq(derivatives, residuals)[0]
        if not gain @ gain <= LEFT_TO_GAIN * max(q, 1):
            raise RuntimeError(f"the fit at a signal strength of {strength:g} did not converge")
        return float(np.sqrt(q))

    def limits(self, bands: Sequence[float]) -> np.ndarray:
        """The 95% limit on the strength for each of these numbers N of standard deviations.

        It lies where √q crosses Φ⁻¹(1 - 0.05 Φ(N)) + N (arXiv:1007.1727).
        """
        root_q, still = cache(self.root_q), np.zeros(len(self.free))
        signal = (self._counts(1.0, still)[0] - self.data) / np.sqrt(self.data)
        if not signal.any():
            raise ValueError("a limit needs signal with a positive weight")
        # Near μ = 0, √q is linear in the strength.
        derivatives = self._residuals(0.0, still)[1]
        aim = np.append(signal, still)
        slope = np.linalg.norm(aim - derivatives @ np.linalg.lstsq(derivatives, aim)[0])
        found = []
        for target in stats.norm.isf(0.05 * stats.norm.cdf(bands)) + bands:
            low = high = float(target / slope)
            for _ in range(MOST_DOUBLINGS):
                if root_q(low) <= target <= root_q(high):
                    break
                low, high = (high, 1.3 * high) if root_q(high) < target else (low / 1.3, low)
            else:
                raise RuntimeError("no signal strength can be excluded")
            found.append(
                optimize.brentq(
                    lambda x, t=target: root_q(x) - t, low, high, xtol=1e-300, rtol=PRECISION
                )
            )
            slope = target / found[-1]
        return np.array(found)
