"""Keep a correction from increasing the weighted residual."""

from typing import Any

import numpy as np

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.runtime.array_dispatch import to_host
from tomo_scmd.solvers.problem import Problem

# The candidate factors on the correction.
_FACTORS = np.linspace(0, 1, 101)[:, None]
# This fraction of the squared projections is kept as a margin for round-off and the projector.
_LOSS_MARGIN = 0.02


class FitConstraint:
    """The change of the squared loss, split into one share for each slice.

    A share depends only on the rays through its slice, so it is the same in any slab.
    """

    def __init__(self, problem: Problem, residual: Array, correction: Array) -> None:
        self._problem, self._correction = problem, correction
        self._weighted_residual = self._weight_rays(residual)
        self._slope, self._curvature, self._weighted_change = self._measure_direction(correction)

    def is_violated(self) -> bool:
        return bool((self._curvature > 2 * self._slope).any())

    def project_correction(self, descent: Array) -> Array:
        """Return the nearest α correction + β `descent` that does not increase the loss.

        Both factors are from 0 to 1. The correction estimates the image's error, so the nearest
        point has the least expected error.
        """
        correction, alpha = self._correction, _FACTORS
        slope, curvature, _, coupling = self._measure_direction(descent, self._weighted_change)
        # The loss changes by half of excess - 2 β rate + β² curvature. β is the smaller root.
        excess = np.maximum(alpha * (alpha * self._curvature - 2 * self._slope), 0)
        rate = slope - alpha * coupling
        discriminant = rate**2 - curvature * excess
        beta = excess / np.maximum(rate + np.sqrt(np.maximum(discriminant, 0)), 1e-30)
        is_feasible = (excess == 0) | ((discriminant >= 0) & (beta <= 1))
        distances = (
            (1 - alpha) ** 2 * _sum_products(correction, correction)
            - 2 * (1 - alpha) * beta * _sum_products(correction, descent)
            + beta**2 * _sum_products(descent, descent)
        )
        best = np.where(is_feasible, distances, np.inf).argmin(axis=0)
        factors = np.array([alpha[best, 0], beta[best, np.arange(len(best))]], np.float32)
        factors = np.asarray(factors, like=correction)
        correction *= factors[0]
        descent *= factors[1]
        return np.add(correction, descent, out=correction)

    def _weight_rays(self, values: Array) -> Array:
        """Apply the weights; and the adjoint, if only that attributes the rays to slices."""
        weighted = self._problem.apply_weights(values)
        return self._problem.apply_adjoint(weighted) if self._problem.couples_rows else weighted

    def _measure_direction(self, direction: Array, *others: Array) -> tuple[Any, ...]:
        """Return the loss's slope and curvature along `direction`, and its weighted projections.

        Its inner products with `others`, which are results of `_weight_rays`, follow.
        """
        projections = self._problem.operator.forward(direction)
        weighted = self._weight_rays(projections)
        values = direction if self._problem.couples_rows else projections
        slope, curvature, *products = (
            _sum_products(values, other) for other in (self._weighted_residual, weighted, *others)
        )
        return slope, (1 + _LOSS_MARGIN) * curvature, weighted, *products


def _sum_products(first: Array, second: Array) -> Doubles:
    """Sum over all axes but the last, and return the result on the host."""
    return to_host(np.einsum("ijk,ijk->jk", first, second)).sum(axis=0, dtype=float)
