"""The line integrals through the part of the object that lies outside a job's grid.

They come from the start of an SCMD run on the whole object. Its voxels are not wider than the
detector's pitch, because the edges that wider voxels omit would cross the region as streaks.
"""

import dataclasses
import itertools
import math

import numpy as np
from scipy.ndimage import uniform_filter1d

from tomo_scmd.array_types import Array
from tomo_scmd.geometry import Grid, region
from tomo_scmd.geometry.directions import find_widest_gap
from tomo_scmd.operators import layout
from tomo_scmd.operators.native import create_native_operator
from tomo_scmd.reconstruction.initialization import compute_initial_volume
from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.methods import METHODS
from tomo_scmd.runtime.array_dispatch import to_host
from tomo_scmd.runtime.vectors import compute_squared_norm

_SOLVER_SETTINGS = {
    "method": "scmd", "regularizer": "adaptive", "strength": 1.0, "mirror": "euclidean",
    "estimator": "fast", "batch": "auto", "schedule": "auto", "step_size": "auto",
    "output_rule": "last",
}  # fmt: skip
# The run has one pass for each multiple of this relative error in the start's smoothed views.
_ERROR_PER_PASS = 0.04
# It also has one for each multiple of this angle in the widest gap between the views.
_GAP_DEG_PER_PASS = 2.5
_MAX_PASSES, _PASSES_WITH_OFFSETS = 16, 8
_SAMPLE_VIEWS, _VIEW_CHUNK_SIZE = 12, 32
_SMOOTHING_COLUMNS = 21
# The exterior fades out over this many voxels inside the border of the job's grid.
_TAPER_VOXELS = 2


def create_exterior_job(job: Job, object_grid: Grid) -> Job:
    """Return the job that solves for `object_grid` with the scan and the noise model of `job`."""
    recipe, method = job.recipe.model_copy(update=_SOLVER_SETTINGS), METHODS["scmd"]
    components = {name: getattr(recipe, name) for name in job.components}
    whole = Job(recipe, method, job.scan, object_grid, object_grid, components, {}, (), False)
    return method.resolve_settings(whole)


def project_exterior(whole: Job, inner_grid: Grid) -> Array:
    """Return the (views, rows, columns) line integrals of `whole.grid` outside `inner_grid`."""
    volume = compute_initial_volume(whole, whole.problem)
    if pass_count := _count_passes(whole, volume):
        states = whole.method.start(dataclasses.replace(whole, initial_volume=volume))
        volume = next(itertools.islice(states, pass_count - 1, None)).volume
        del states
    volume = volume * whole.to_device(1 - _compute_interior_fractions(whole, inner_grid))
    exterior = to_host(whole.problem.operator.forward(volume))
    del volume
    if not whole.problem.offsets:  # They would lose their smooth part.
        _absorb_smooth_errors(exterior, whole, inner_grid)
    return layout.from_operator_data(exterior, whole.data_unit)


def _absorb_smooth_errors(exterior: Array, whole: Job, inner_grid: Grid) -> None:
    """Add their smoothed residual to the (views, columns, rows) rays that miss `inner_grid`.

    No voxel of that grid can fit them, so those errors would enter `residual_ratio`, and the ramp
    filter would spread them into the residual's image, which the refinement uses.
    """
    geometry, size = whole.scan.geometry, inner_grid.size
    slice_count = inner_grid.count_slices(whole.scan.rows) if geometry.couples_rows else 1
    ones = np.ones((size, size, slice_count), np.float32)
    operator = create_native_operator(geometry, inner_grid)
    for start in range(0, geometry.views, _VIEW_CHUNK_SIZE):
        views = slice(start, start + _VIEW_CHUNK_SIZE)
        path_lengths = operator.subset(np.arange(geometry.views)[views]).forward(ones)
        is_outside = (path_lengths < 1e-3).astype(np.float32)
        residual = (to_host(whole.problem.all_data[views]) - exterior[views]) * is_outside
        sums, counts = (
            uniform_filter1d(values, _SMOOTHING_COLUMNS, axis=1)
            for values in (residual, is_outside)
        )
        exterior[views] += sums * (is_outside / np.maximum(counts, 1e-3))


def _count_passes(whole: Job, volume: Array) -> int:
    """Return the passes that the start `volume` needs. Its smooth errors would offset a region."""
    problem, geometry = whole.problem, whole.scan.geometry
    view_count, column_count, _ = problem.all_data.shape
    sample = problem.select_views(problem.partition_views(max(view_count // _SAMPLE_VIEWS, 1))[0])
    residual = to_host(sample.apply_weights(sample.compute_residual(volume), 0.5))
    smoothed = uniform_filter1d(residual, max(column_count // 8, 1), axis=1)
    squared_norm = compute_squared_norm(sample.apply_weights(sample.data, 0.5))
    error = math.sqrt(compute_squared_norm(smoothed) / (squared_norm or 1))
    counts = (
        round(error / _ERROR_PER_PASS),
        int(find_widest_gap(geometry.angles_deg)[1] / _GAP_DEG_PER_PASS),
        int(geometry.couples_rows),  # FDK blurs edges along z.
        # Rings that remained in the exterior would be hidden from the region's detector offsets.
        _PASSES_WITH_OFFSETS if problem.offsets else 0,
    )
    return min(max(counts), _MAX_PASSES)


def _compute_interior_fractions(whole: Job, inner_grid: Grid) -> Array:
    """Return the (y, x, slices) fraction of each voxel of `whole.grid` that `inner_grid` holds."""
    geometry, row_count = whole.scan.geometry, whole.scan.rows
    box = whole.grid.get_box(geometry, row_count)
    bounds = region.compute_bounds(inner_grid.get_box(geometry, row_count))
    overhangs = (region.compute_bounds(box) - bounds) * [[-1], [1]]
    fractions = []
    for axis, (count, step) in enumerate(zip(box.shape[::-1], box.steps, strict=True)):
        positions = box.origin[axis] + step * np.arange(count)
        distances = np.array([positions - bounds[0, axis], bounds[1, axis] - positions])
        distances[overhangs[:, axis] < abs(step) / 2] = np.inf  # No exterior lies on that side.
        fractions.append(np.clip((distances.min(axis=0) / abs(step) - 0.5) / _TAPER_VOXELS, 0, 1))
    x, y, z = (fraction.astype(np.float32) for fraction in fractions)
    return y[:, None, None] * x[:, None] * z
