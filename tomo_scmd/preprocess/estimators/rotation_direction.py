"""Estimate the rotation direction of a fan-beam or cone-beam scan.

A fan beam measures some lines twice, and which rays form these conjugate pairs depends on the
rotation direction. In a parallel beam, the wrong direction only mirrors the image.
"""

import itertools
import math

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from tomo_scmd.array_types import Array, get_spaced_indices
from tomo_scmd.geometry import ConeBeam, Geometry, Grid
from tomo_scmd.operators.cone import ConeOperator
from tomo_scmd.operators.layout import to_operator_data
from tomo_scmd.preprocess.fan_rebinning import ViewInterpolator, interpolate_columns
from tomo_scmd.runtime.vectors import compute_squared_norm
from tomo_scmd.solvers.classical import iterate_cgls
from tomo_scmd.solvers.problem import Problem

COARSE_COLUMN_COUNT = 24
_CGLS_ITERATIONS = 25
_MIN_CONJUGATE_PAIRS = 40


def is_rotation_reversed(data: Array, geometry: Geometry) -> bool:
    """Return whether conjugate rays agree significantly better with the angles negated.

    Args:
        data: Fan-beam line integrals, shape (views, rows, columns).
        geometry: Geometry of `data`, with an approximately correct center.

    Returns:
        The test result; False for a parallel beam, or if there are too few conjugate pairs.
    """
    edge_distance = min(geometry.center, geometry.columns - 1 - geometry.center)
    if not geometry.divergence or edge_distance < 3 or geometry.views < 12:
        return False
    # Smoothing reduces the sensitivity to noise and to a small error in the center.
    sigma = max(edge_distance / 40, 0.7)
    smoothed = gaussian_filter1d(
        data[:, get_spaced_indices(data.shape[1], 3)], sigma, mode="nearest"
    )
    offsets = np.linspace(-1, 1, 64) * max(edge_distance - 2 * sigma, 1)
    direct, mirrored = (
        interpolate_columns(smoothed, geometry.center + sign * offsets) for sign in (1, -1)
    )
    interpolator, fan_angles_deg = (
        ViewInterpolator(geometry.angles_deg),
        np.rad2deg(geometry.compute_fan_angles(geometry.center + offsets)),
    )
    squared_errors = []
    for direction in 1, -1:
        conjugate, is_measured = interpolator.interpolate(
            mirrored, geometry.angles_deg[:, None] + 180 - 2 * direction * fan_angles_deg
        )
        if is_measured.sum() < _MIN_CONJUGATE_PAIRS:
            return False
        squared_errors.append(
            np.mean(np.square(direct - conjugate, dtype=float).sum(axis=1)[is_measured])
        )
    return bool(squared_errors[0] > 1.4 * squared_errors[1] + 1e-6 * np.var(direct, dtype=float))


def compute_reversal_residual_ratio(data: Array, geometry: ConeBeam) -> float:
    """Compare coarse CGLS reconstructions of a cone-beam scan for both rotation directions.

    Args:
        data: Line integrals binned to about `COARSE_COLUMN_COUNT` columns, shape
            (views, rows, columns).
        geometry: Geometry of the binned `data`.

    Returns:
        The residual norm with the given angles divided by that with the angles negated. It is
        above 1 if the rotation is reversed, and exactly 1 if there is too little data to tell.
    """
    residual_norm, negated_residual_norm = compute_direction_residuals(data, geometry)
    return residual_norm / negated_residual_norm


def compute_direction_residuals(data: Array, geometry: ConeBeam) -> list[float]:
    """Return the residual norms of coarse CGLS runs with the given and the negated angles."""
    row_count = min(geometry.rows, 2 * COARSE_COLUMN_COUNT)
    first_row = int(
        np.argmax(np.convolve(data.std(axis=0).mean(axis=1), np.ones(row_count), "valid"))
    )
    data, geometry = (
        to_operator_data(data[:, first_row : first_row + row_count]),
        geometry.select_rows(first_row, row_count),
    )
    if geometry.views < 12 or geometry.columns < 8 or not data.any():
        return [1.0, 1.0]
    # Remove the highest frequencies, which voxels as wide as the columns cannot model.
    data = gaussian_filter(data / np.abs(data).max(), (0, 0.8, 0.8), mode="nearest")
    is_truncated = np.abs(data[:, [0, -1]]).mean(axis=(0, 2)).min() > 0.1 * np.abs(data).mean()
    grid_width = 2 * geometry.field_radius * (1.6 if is_truncated else 1)
    grid = Grid(2, geometry.axis_pixel_size).pad_to_object(grid_width, geometry)
    residual_norms = []
    for direction in 1, -1:
        problem = Problem(
            ConeOperator(geometry.with_angles(direction * geometry.angles_deg), grid), data
        )
        volume = next(itertools.islice(iterate_cgls(problem), _CGLS_ITERATIONS, None))
        residual_norms.append(
            math.sqrt(compute_squared_norm(problem.compute_residual(volume))) + 1e-9
        )
    return residual_norms
