"""Test whether an object in laminography ends at the top and the bottom of the requested box.

No view measures how a uniform layer is distributed along the axis. If the object is known to end
there, its values are right; otherwise they spread over all slices that the rays cross.
"""

import dataclasses
import math

import numpy as np

from tomo_scmd.array_types import get_spaced_indices
from tomo_scmd.geometry import Grid
from tomo_scmd.geometry.grid import SliceAxis
from tomo_scmd.preprocess.array_statistics import bin_array
from tomo_scmd.preprocess.geometry_checks.coarse_fit import CoarseFit
from tomo_scmd.scan.model import Scan

_COARSE_COLUMNS, _COARSE_VIEWS, _MIN_COARSE_PIXELS = 32, 48, 8
# Fewer voxels always fit a little worse: by up to this fraction of the views' squared contrast.
_MAX_RELATIVE_EXCESS = 0.0045


def select_grid(scan: Scan, flat_grid: Grid, whole_grid: Grid) -> Grid:
    """Return `flat_grid`, with a margin if needed, if it fits the views as `whole_grid` does."""
    geometry, axis, whole_axis = (
        scan.geometry.to_vectors(),
        flat_grid.slice_axis,
        whole_grid.slice_axis,
    )
    assert axis
    assert whole_axis
    max_factor = min(geometry.rows, geometry.columns) // _MIN_COARSE_PIXELS
    if not max_factor:
        return whole_grid
    factor = min(geometry.columns // _COARSE_COLUMNS + 1, max_factor)
    views = get_spaced_indices(geometry.views, _COARSE_VIEWS)
    data = np.array([bin_array(bin_array(scan.stack[k], factor), factor, 0) for k in views])
    # A uniform layer fits at any height, and its discretization errors would hide the structure.
    fit = CoarseFit(data - np.quantile(data, 0.05))
    geometry = geometry[views].bin_pixels(factor)
    voxel_size = geometry.axis_pixel_size

    def compute_misfit(slices: SliceAxis) -> float:
        height = slices.slice_count * slices.spacing
        count = math.ceil(height / voxel_size)
        coarse_axis = SliceAxis(count, height / count, slices.center)
        size = max(int(2 * flat_grid.radius / voxel_size), 2)
        grid = Grid(size, voxel_size, center=flat_grid.center, slice_axis=coarse_axis)
        return fit.compute_misfit(geometry, grid)

    contrast = fit.data - fit.data.mean(axis=1, keepdims=True)
    max_misfit = compute_misfit(whole_axis)
    max_misfit += _MAX_RELATIVE_EXCESS * fit.compute_product(contrast, contrast)
    # The binned views blur the object by about one of their pixels.
    for margin in 0, math.ceil(voxel_size / axis.spacing):
        slices = axis._replace(slice_count=axis.slice_count + 2 * margin)
        if compute_misfit(slices) <= max_misfit:
            return dataclasses.replace(flat_grid, slice_axis=slices)
    return whole_grid
