"""Test by a coarse reconstruction whether values are consistent before or after the logarithm.

A feature that moves across a varying background keeps its contrast in line integrals, and not in
intensities. The sign of the data is no evidence, so the fit is unconstrained and ignores the mean.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tomo_scmd.array_types import Array, Doubles, get_spaced_indices
from tomo_scmd.geometry import Geometry, Grid
from tomo_scmd.preprocess.array_statistics import bin_array
from tomo_scmd.solvers.sample_fit import SampleFit

MAX_VIEWS = 60
_COLUMN_COUNT = 64
_PASS_COUNT = 20
# Sets the weight of TV, as a fraction of the standard deviation of the data's detail.
_RELATIVE_MISFIT = 0.3
# A fit that leaves more of the detail unexplained says nothing about the signal type.
_MAX_UNEXPLAINED_FRACTION = 0.6


def compute_logarithm_gain(values: Array, geometry: Geometry) -> float:
    """Return the misfit of `values` divided by that of their logarithm, in the same unit.

    Args:
        values: Positive stored values, shape (views, rows, columns).
        geometry: Planar geometry of `values`, with its center estimated.

    Returns:
        More than 1 for intensities, less than 1 for line integrals; 1 if neither fits.
    """
    views = get_spaced_indices(len(values), MAX_VIEWS)
    factor = max(round(values.shape[2] / _COLUMN_COUNT), 1)
    linear, logarithm = (
        gaussian_filter1d(bin_array(each.mean(1, float, keepdims=True), factor), 1, mode="nearest")
        for each in (values[views], np.log(values[views]))
    )
    detail_std = _compute_angular_std(_extract_detail(linear))
    if min(linear.shape[0], linear.shape[2]) < 24 or detail_std <= 1e-6 * linear.max():
        return 1.0
    coarse = geometry[views].bin_pixels(factor)
    misfits = [
        _compute_angular_std(derivative * _compute_residual(data, coarse))
        for data, derivative in ((linear, 1), (logarithm, np.exp(logarithm)))
    ]
    if min(misfits) > _MAX_UNEXPLAINED_FRACTION * detail_std:
        return 1.0
    return misfits[0] / misfits[1]


def _compute_residual(data: Doubles, geometry: Geometry) -> Doubles:
    """Return the detail of `data` that an image twice as wide as the field does not explain."""
    scale = _extract_detail(data).std()
    scaled = ((data - data.mean()) / scale).astype(np.float32)
    grid = Grid(2, geometry.axis_pixel_size).pad_to_object(4 * geometry.field_radius, geometry)
    fit = SampleFit(scaled.copy(), geometry, _RELATIVE_MISFIT, grid=grid, nonnegative=False)
    fit.run_passes(_PASS_COUNT)
    return np.asarray(scale * _extract_detail((scaled - fit.project_image()).astype(float)))


def _compute_angular_std(data: Doubles) -> float:
    """Ignore the edge columns, and what all views share: that is consistent under any transform."""
    return float(np.sqrt(data[..., 6:-6].var(axis=0).mean()))


def _extract_detail(data: Doubles) -> Doubles:
    """Remove the low frequencies, which converge slowly in a fit to truncated views."""
    return np.asarray(data - gaussian_filter1d(data, 4, mode="nearest"))
