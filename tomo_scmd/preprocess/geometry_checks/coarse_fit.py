"""Least-squares reconstructions of binned views, whose residuals compare geometries and grids."""

import math

import numpy as np
from scipy.ndimage import convolve

from tomo_scmd.array_types import Array
from tomo_scmd.geometry import Grid, VectorGeometry
from tomo_scmd.operators.filters import apply_filter, choose_fft_length, compute_ramp_response
from tomo_scmd.operators.layout import to_operator_data
from tomo_scmd.operators.vector import VectorOperator

_CG_ITERATIONS = 12
_SMOOTHING_KERNEL = np.outer([1, 2, 1], [1, 2, 1])[None] / 16


class CoarseFit:
    """Binned (views, rows, columns) line integrals, which `data` holds smoothed and transposed."""

    def __init__(self, data: Array) -> None:
        data = to_operator_data(data, 1 / (float(np.abs(data).max()) or 1))
        # Voxels as wide as a pixel cannot model the highest frequencies. The edge pixels are
        # dropped, because padding would displace their content and so bias a pitch.
        self.data: Array = convolve(data, _SMOOTHING_KERNEL)[:, 1:-1, 1:-1].copy()
        # With FBP's ramp as the weight, conjugate gradients converge in a few iterations.
        self._ramp = compute_ramp_response(choose_fft_length(2 * data.shape[1])).astype(np.float32)

    @staticmethod
    def create_operator(geometry: VectorGeometry, grid: Grid) -> VectorOperator:
        """Return the operator for `data`, from the geometry of the views with their edges."""
        return VectorOperator(geometry.pad_columns(-1, -1).select_rows(1, geometry.rows - 2), grid)

    def compute_misfit(self, geometry: VectorGeometry, grid: Grid) -> float:
        """Return the squared residual of the best image."""
        residual = self.solve(self.create_operator(geometry, grid), self.data)[1]
        return self.compute_product(residual, residual)

    def compute_product(self, first: Array, second: Array) -> float:
        """Return the inner product that the fit uses."""
        return float(np.sum(first * apply_filter(second, self._ramp), dtype=float))

    def solve(self, operator: VectorOperator, targets: Array) -> tuple[Array, Array]:
        """Return the volume and the residual of ramp-weighted CGLS."""
        grid = operator.grid
        volume = np.zeros((grid.size, grid.size, grid.count_slices(0)), np.float32)
        residual, filtered = targets.copy(), apply_filter(targets, self._ramp)
        direction, previous_norm = np.zeros_like(volume), math.inf
        for _ in range(_CG_ITERATIONS):
            gradient = np.zeros_like(volume)
            operator.add_adjoint(filtered, gradient)
            if not (norm := float(np.square(gradient, dtype=float).sum())):
                break
            direction, previous_norm = gradient + norm / previous_norm * direction, norm
            change = operator.forward(direction)
            filtered_change = apply_filter(change, self._ramp)
            step = norm / float(np.sum(change * filtered_change, dtype=float))
            volume += step * direction
            residual -= step * change
            filtered -= step * filtered_change
        return volume, residual
