"""Per-ray losses other than the squared loss.

Each loss maps the residuals r = A w - y of a view subset to its derivative divided by √weight,
which for the squared loss is √weight · r. No loss has a larger second derivative than the squared
loss, so the same step sizes are stable.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tomo_scmd.array_types import Array, Indices

# Above this ratio of a ray's predicted to its expected count, PoissonLoss is quadratic.
_MAX_COUNT_RATIO = 2.0


class RayLoss(Protocol):
    """A loss that is a sum over rays.

    In both methods, `residual` is the weighted residual √weight · r of shape (views, columns,
    rows), `views` indexes the scan's views that it belongs to, and `sqrt_weights` is √weight.
    """

    def compute_derivative(
        self, residual: Array, views: Indices | slice, sqrt_weights: Array | float
    ) -> Array:
        """Return the derivative with respect to r of each ray, divided by √weight."""

    def compute_value(
        self, residual: Array, views: Indices | slice, sqrt_weights: Array | float
    ) -> float:
        """Return the loss, summed over the rays."""


@dataclass(frozen=True)
class RobustLoss:
    """The Huber loss: quadratic up to a weighted residual of `threshold`, and linear beyond."""

    threshold: float

    def compute_derivative(
        self, residual: Array, views: Indices | slice, sqrt_weights: Array | float
    ) -> Array:
        return np.clip(residual, -self.threshold, self.threshold)

    def compute_value(
        self, residual: Array, views: Indices | slice, sqrt_weights: Array | float
    ) -> float:
        clipped = self.compute_derivative(residual, views, sqrt_weights)
        return float(np.sum(clipped * (residual - clipped / 2), dtype=float))


@dataclass(frozen=True, eq=False)
class PoissonLoss:
    """The loss weight · (exp(-κ r) + κ r · counts) / κ², where κ is `opacity`.

    The data y are smoothed line integrals, and `counts` are the measured counts divided by the
    expected counts that y corresponds to. With weights proportional to the expected counts, this
    is the Poisson negative log-likelihood of the measured counts.
    """

    opacity: float
    counts: Array

    def _compute_terms(
        self, residual: Array, sqrt_weights: Array | float
    ) -> tuple[Array, Array, Array]:
        """Return κ r, its distance below the clipping limit, and the predicted relative count."""
        exponent = self.opacity * residual / np.maximum(sqrt_weights, 1e-20, dtype=np.float32)
        clipped = np.maximum(exponent, -np.log(_MAX_COUNT_RATIO), dtype=np.float32)
        return exponent, clipped - exponent, np.exp(-clipped)

    def compute_derivative(
        self, residual: Array, views: Indices | slice, sqrt_weights: Array | float
    ) -> Array:
        _, excess, predicted = self._compute_terms(residual, sqrt_weights)
        return np.multiply(self.counts[views] - predicted - excess, sqrt_weights / self.opacity)

    def compute_value(
        self, residual: Array, views: Indices | slice, sqrt_weights: Array | float
    ) -> float:
        exponent, excess, predicted = self._compute_terms(residual, sqrt_weights)
        terms = predicted * (1 + excess) + excess**2 / 2 + exponent * self.counts[views] - 1
        return float(np.sum(np.square(sqrt_weights) * terms, dtype=float)) / self.opacity**2
