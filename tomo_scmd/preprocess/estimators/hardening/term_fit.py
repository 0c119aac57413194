"""Fit a correction that is a linear combination of terms, by consistency and flatness together.

Each criterion alone is unsafe. Consistency is blind to a round object, and flatness mistakes a real
gradient for cupping. The fit minimizes the sum of their logarithms, so that each counts in inverse
proportion to its own residual.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from tomo_scmd.array_types import Array, Doubles, Mask
from tomo_scmd.geometry import Geometry
from tomo_scmd.geometry.directions import find_widest_gap
from tomo_scmd.preprocess.array_statistics import MAD_TO_STD, bin_array
from tomo_scmd.preprocess.corrections.metal import reconstruct_first_image
from tomo_scmd.preprocess.estimators.hardening import flatness, moment_consistency

_COARSE_COLUMN_COUNT = 112
# With a wider range of directions missing, FBP is not flat inside a material.
_MAX_GAP_DEG = 15
_MIN_BLOCK_COUNT = 20
# Residuals below these fractions of the mean line integral and of the level are not artifacts.
_MOMENT_FLOOR, _GRADIENT_FLOOR = 1e-4, 1e-4
_MASK_UPDATE_COUNT, _ITERATIONS_PER_MASK = 3, 4
_COEFFICIENT_TOLERANCE = 0.05
_MAX_NOISE_RATIO = 1.5
# Penalties on the squared coefficients in a fit with metal. Without that of the curve, the fit
# would amplify the other rays, relative to the noisy ones through the metal.
_METAL_RIDGE, _CURVE_RIDGE = 0.01, 0.2
# The penalty on the squared relative change of the rays through metal. Neither criterion looks
# inside a small or round part, so without it the fit could distort that part for a slight gain.
_CHANGE_PENALTY = 30


class CostRatios(NamedTuple):
    """Each criterion's cost after a correction over that before; NaN if it does not apply."""

    consistency: float
    flatness: float


class TermFit:
    """The terms of a correction, binned and reduced to what the two criteria need.

    Args:
        curve_terms: The (views, rows, columns) data, followed by functions of it whose coefficients
            must not be negative.
        geometry: The parallel or fan beam of the terms.
        metal_terms: Terms that are zero except on the rays through metal.
        is_signed: For each of `metal_terms`, whether its coefficient may be negative.
        is_clear: The rays on which all `metal_terms` are zero.
    """

    def __init__(
        self, curve_terms: Sequence[Array], geometry: Geometry, metal_terms: Sequence[Array] = (),
        is_signed: Sequence[bool] = (), is_clear: Mask | None = None,
    ) -> None:  # fmt: skip
        factor = max(round(geometry.columns / _COARSE_COLUMN_COUNT), 1)
        geometry = geometry.bin_pixels(factor)
        terms = np.stack([bin_array(term, factor) for term in (*curve_terms, *metal_terms)], 2)
        view_count, row_count, term_count, column_count = terms.shape
        sinograms = terms.reshape(view_count, -1, column_count)
        self.identity: Doubles = np.eye(term_count)[0]
        """The coefficients that leave the data unchanged."""
        self._is_metal_term = np.arange(term_count) >= len(curve_terms)
        self._moment_floor = max(
            _MOMENT_FLOOR * float(np.abs(terms[:, :, 0]).mean()),
            moment_consistency.estimate_aliasing(curve_terms[0]),
        )
        totals = terms.sum(axis=(0, 1, 3), dtype=float)
        self._relative_totals = totals / (totals[0] or 1)
        self._is_signed = np.pad(np.array(is_signed, bool), (len(curve_terms), 0))
        self._change_penalty = _compute_change_penalty(terms, self._is_metal_term)
        self._moments = self._noise_samples = self._images = None
        is_complete = moment_consistency.find_complete_views(terms[:, :, 0], geometry)
        self.is_truncated = not is_complete.all()
        moments = moment_consistency.compute_moment_residuals(
            sinograms.swapaxes(1, 2), geometry, is_complete
        )
        if moments is not None:
            self._moments, self._noise_samples = (
                each.reshape(len(each), -1, term_count) for each in moments
            )
        if find_widest_gap(geometry.angles_deg)[1] < _MAX_GAP_DEG:
            images = reconstruct_first_image(sinograms, geometry)[0]
            self._images = images.reshape(*images.shape[:2], row_count, term_count)
        self._moment_noise, self._gradient_noise = _compute_noise_covariances(
            terms * ~self._is_metal_term[:, None],
            None if is_clear is None else bin_array(is_clear.astype(np.float32), factor) == 1,
        )

    def solve(self, is_free: Mask | None = None) -> Doubles:
        """Return the best coefficients, of which the first is 1 and those not `is_free` are 0."""
        coefficients = self.identity
        indices = np.flatnonzero(np.ones_like(coefficients) if is_free is None else is_free)
        # The data itself keeps a share of the result.
        origin = 0.5 * self.identity[indices]
        # The solution is `origin` plus a nonnegative combination of these directions.
        directions = np.eye(len(indices))
        directions = np.hstack([directions, -directions[:, self._is_signed[indices]]])
        curve_ridge = _CURVE_RIDGE * self._is_metal_term.any() * (1 - self.identity)
        ridge = np.where(self._is_metal_term, _METAL_RIDGE, curve_ridge)
        for _ in range(_MASK_UPDATE_COUNT):
            previous, gradients = coefficients, self._compute_gradients(coefficients)
            for _ in range(_ITERATIONS_PER_MASK):
                hessian, target = self._majorize_cost(coefficients, gradients)
                if not (hessian[0, 0] > 0 and target.any()):
                    return coefficients
                hessian += np.diag(1e-7 * np.diag(hessian) + 1e-12 + ridge) + self._change_penalty
                root = np.linalg.cholesky(hessian[np.ix_(indices, indices)])
                excess = np.linalg.solve(root, target[indices]) - origin @ root
                steps = optimize.nnls(root.T @ directions, excess, maxiter=1000)[0]
                solution = origin + directions @ steps
                coefficients = np.zeros_like(coefficients)
                coefficients[indices] = solution / solution[0]
            if np.abs(coefficients - previous).max() < _COEFFICIENT_TOLERANCE:
                break
        return coefficients

    def compare_costs(self, coefficients: Doubles, reference: Doubles) -> CostRatios:
        """Return the costs of `coefficients` over those of `reference`, for equal noise."""
        consistency = flatness_ratio = np.nan
        pair = coefficients, reference
        if (moments := self._moments) is not None:
            after, before = (
                np.mean((moments @ c) ** 2, axis=1) / self._compute_gain(c, self._moment_noise)
                + self._moment_floor**2
                for c in pair
            )
            consistency = np.exp(np.log(after / before).mean())
        if (gradients := self._compute_gradients(coefficients)) is not None:
            cost, reference_cost = (
                np.abs(gradients @ c).mean() ** 2 / self._compute_gain(c, self._gradient_noise)
                + _GRADIENT_FLOOR**2
                for c in pair
            )
            flatness_ratio = cost / reference_cost
        return CostRatios(float(consistency), float(flatness_ratio))

    def measure_attenuations(self) -> tuple[float, float]:
        """Return the first term's main and largest attenuation; zeros if there is no image."""
        if self._images is None:
            return 0.0, 0.0
        image = self._images[..., 0]
        return flatness.estimate_material_level(image), float(image.max())

    def is_noise_limited(self, coefficients: Doubles) -> bool:
        """Return whether noise explains the inconsistency that `coefficients` leave."""
        if self._moments is None or self._noise_samples is None:
            return False
        cost, noise = (
            np.mean((each @ coefficients) ** 2, axis=1) + 1e-60
            for each in (self._moments, self._noise_samples)
        )
        return bool(
            np.exp(np.log((cost + self._moment_floor**2) / noise).mean()) < _MAX_NOISE_RATIO
        )

    def _compute_gain(self, coefficients: Doubles, noise: Doubles) -> float:
        """Return the gain of the noise's variance, but at most 1.5 times that of the signal."""
        signal_gain = (self._relative_totals @ coefficients) ** 2
        return float(min(coefficients @ noise @ coefficients, 1.5 * signal_gain)) + 1e-30

    def _compute_gradients(self, coefficients: Doubles) -> Doubles | None:
        if self._images is None:
            return None
        gradients = flatness.compute_interior_gradients(
            self._images, coefficients, self.is_truncated
        )
        return gradients if len(gradients) >= _MIN_BLOCK_COUNT else None

    def _majorize_cost(
        self, coefficients: Doubles, gradients: Doubles | None
    ) -> tuple[Doubles, Doubles]:
        """Return H and t such that c H c - 2 t c bounds the cost near `coefficients`.

        Each cost is divided by the noise gain, or else the fit would favor a correction that
        merely shrinks the noise.
        """
        systems = []
        if (moments := self._moments) is not None:
            costs = np.mean((moments @ coefficients) ** 2, axis=1) + self._moment_floor**2
            scaled = moments / np.sqrt(costs * moments[..., 0].size)[:, None, None]
            systems.append((scaled.reshape(-1, len(coefficients)), self._moment_noise))
        if gradients is not None:  # Cauchy weights discount the weak edges that the mask missed.
            residuals = gradients @ coefficients
            scale = 2.4 * MAD_TO_STD * np.median(np.abs(residuals)) + 2 * _GRADIENT_FLOOR
            weights = 1 / (scale**2 + residuals**2)
            weights /= weights @ (residuals**2 + _GRADIENT_FLOOR**2)
            systems.append((gradients * np.sqrt(weights)[:, None], self._gradient_noise))
        hessian, target = np.zeros_like(self._moment_noise), np.zeros_like(coefficients)
        for matrix, noise in systems:
            # Metal terms can cancel the noise of the others, so with them the gain is linearized.
            gain = noise @ (self.identity if self._is_metal_term.any() else coefficients)
            hessian += matrix.T @ matrix
            target += np.sum((matrix @ coefficients) ** 2) * gain / (gain @ coefficients)
        return hessian, target


def _compute_change_penalty(terms: Array, is_metal_term: Mask) -> Doubles:
    """Return the matrix of that penalty, for (views, rows, terms, columns) `terms`."""
    if not is_metal_term.any():
        return np.zeros((len(is_metal_term),) * 2)
    rays = np.moveaxis(terms, 2, -1).reshape(-1, len(is_metal_term)).astype(float)
    changes = rays * is_metal_term
    sizes = np.abs(changes).sum(axis=1)
    energy = np.sum(rays[sizes > 0.02 * sizes.max(), 0] ** 2) + 1e-300
    return np.asarray(_CHANGE_PENALTY / energy * (changes.T @ changes))


def _compute_noise_covariances(terms: Array, is_used: Mask | None) -> tuple[Doubles, Doubles]:
    """Return the terms' relative noise covariance on all rays, and on those through the object."""
    rays = np.moveaxis(terms, 2, -1)
    differences = np.diff(np.diff(rays, 2, axis=0), 2, axis=2)[::2].reshape(-1, rays.shape[-1])
    differences = differences.astype(float)
    # Clip, so that the object's edges do not outweigh the noise.
    squares = differences[:, 0] ** 2 + 1e-60
    weights = np.minimum(np.quantile(squares, 0.9) / squares, 1)
    if is_used is not None:
        weights *= is_used[1:-1:2, :, 1:-1].ravel()
    covariances = []
    for ray_weights in weights, weights * np.maximum(rays[1:-1:2, :, 1:-1, 0], 0).ravel():
        covariance = (differences.T * ray_weights) @ differences
        covariance[0, 0] += 1e-60
        covariances.append(covariance / covariance[0, 0])
    return covariances[0], covariances[1]
