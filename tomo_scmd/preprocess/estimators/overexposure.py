"""Estimate by how much the open beam exceeds the level at which the detector saturates."""

import math

import numpy as np
from scipy import ndimage, optimize

from tomo_scmd.array_types import Array, Mask
from tomo_scmd.geometry import Geometry, Grid
from tomo_scmd.operators import layout
from tomo_scmd.operators.native import create_native_operator
from tomo_scmd.preprocess.array_statistics import bin_array
from tomo_scmd.preprocess.corrections.saturation import MAX_OVEREXPOSURE, restore_clipped_rays
from tomo_scmd.solvers.fbp import reconstruct_fbp
from tomo_scmd.solvers.problem import Problem

_MAX_COLUMNS = 192
_MAX_CLIPPED_VIEW_FRACTION = 0.02
_BOUNDARY_WIDTH, _MIN_INTERIOR_VOXELS = 3, 100
_MIN_IMPROVEMENT = 0.003
_OFFSET_STEP = 0.12


def estimate_overexposure(data: Array, is_clipped: Mask, geometry: Geometry) -> float:
    """Return the factor that gives the object's interior the sparsest gradients.

    Clipped flats lower all line integrals by the logarithm of that factor, which darkens the rim of
    the object. Too large a factor brightens it.

    Args:
        data: Line integrals relative to the clipped flats, shape (views, rows, columns).
        is_clipped: The rays that are at the saturation level; same shape as `data`.
        geometry: The planar geometry of `data`.
    """
    factor = -(-geometry.columns // _MAX_COLUMNS)
    binned_geometry = geometry.bin_pixels(factor)
    grid = Grid.from_geometry(binned_geometry)
    clipped_rays = layout.to_operator_data(bin_array(is_clipped.astype(np.float32), factor))
    problem = Problem(create_native_operator(binned_geometry, grid), clipped_rays)
    # The object's boundary is excluded, because any offset makes it steeper.
    is_interior = problem.apply_adjoint(clipped_rays) < _MAX_CLIPPED_VIEW_FRACTION * geometry.views
    is_interior = ndimage.binary_erosion(is_interior, np.ones((3, 3, 1), bool), _BOUNDARY_WIDTH)
    if not is_clipped.any() or is_interior.sum() < _MIN_INTERIOR_VOXELS:
        return 1.0

    def compute_gradients(offset: float) -> Array:
        restored = data + np.float32(offset)
        restore_clipped_rays(restored, is_clipped)
        targets = layout.to_operator_data(bin_array(restored, factor))
        image = reconstruct_fbp(targets, binned_geometry, grid)
        return np.asarray(ndimage.gaussian_gradient_magnitude(image, 1.0, axes=(0, 1)))[is_interior]

    initial_gradients = compute_gradients(0)
    scale = float(np.median(initial_gradients)) + 1e-20

    def compute_cost(gradients: Array) -> float:
        return float(np.log1p(gradients / scale).mean())

    # Take the first minimum: a much larger offset hides the object's structure under a wide rim.
    initial_cost = cost = compute_cost(initial_gradients)
    for upper in np.arange(_OFFSET_STEP, math.log(MAX_OVEREXPOSURE), _OFFSET_STEP):
        previous_cost, cost = cost, compute_cost(compute_gradients(upper))
        if cost > previous_cost:
            break
    optimum = optimize.minimize_scalar(
        lambda offset: compute_cost(compute_gradients(offset)),
        bounds=(max(upper - 2 * _OFFSET_STEP, 0), upper),
        method="bounded",
        options={"xatol": 0.01},
    )
    is_significant = optimum.fun < (1 - _MIN_IMPROVEMENT) * initial_cost
    return round(math.exp(optimum.x), 2) if is_significant else 1.0
