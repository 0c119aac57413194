"""Add the network's correction to a solved volume, within the constraints and the data's fit."""

from typing import Any

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.operators.layout import to_operator_volume, transpose_planes
from tomo_scmd.recipe.coordinates import has_adjacent_slices
from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.refinement.cells import compute_local_means, expand_cells
from tomo_scmd.reconstruction.refinement.fit_constraint import FitConstraint
from tomo_scmd.reconstruction.refinement.inference import predict_correction
from tomo_scmd.reconstruction.refinement.residual import compute_residual, reconstruct_residual
from tomo_scmd.runtime.array_dispatch import is_gpu_array
from tomo_scmd.runtime.threads import run_parallel_for

# The largest multiple of the residual's reconstruction that may be added to restore the fit.
_MAX_DESCENT_STEP = 0.3
# The Gaussian width in cells of the local mean that a change preserves. Voxels share the
# compensation in proportion to their magnitude, up to this fraction of the object's level.
_MEAN_WIDTH, _MAX_SHARE = 2.5, 0.3
# A change is at most this multiple of the voxel's magnitude, so it is continuous at zero.
_MAX_RELATIVE_CHANGE = 2
_CHUNK_VOXELS = 2**17


def refine_volume(job: Job, volume: Array) -> Array:
    """Return a refined copy of the solver's `volume`, or `volume` itself if `refine` is off."""
    is_regularized = job.method.is_regularized and job.regularization_weight > 0
    if not (job.parameters.refine and is_regularized and job.scan.geometry.views > 1):
        return volume
    bounds: Any = job.compute_bounds() or (0 if job.parameters.nonnegative else -np.inf, np.inf)
    slice_bounds = [_to_slices(bound) if np.ndim(bound) else bound for bound in bounds]
    residual = compute_residual(job.problem, volume)
    total, noise = map(_to_slices, reconstruct_residual(job, residual))
    image, prior = _to_slices(volume), job.voxel_arrays.get("prior")
    if prior is not None:
        prior = _to_slices(job.to_device(job.to_volume(prior)))
    correction = predict_correction(image, total, noise, has_adjacent_slices(job.recipe), prior)
    del noise
    _constrain_change(correction, image, slice_bounds)
    change = to_operator_volume(correction)
    constraint = FitConstraint(job.problem, residual, change)
    del residual
    if constraint.is_violated():
        total *= _MAX_DESCENT_STEP
        _constrain_change(total, image, slice_bounds, correction)
        del image, correction
        total = to_operator_volume(total)
        change = constraint.project_correction(total)
    change += volume
    return np.clip(change, *bounds, out=change)


def _constrain_change(
    change: Array, image: Array, bounds: list[Any], other: Array | None = None
) -> None:
    """Make `image` + `change` keep the bounds, and the zeros and local means of `image`.

    The data determines the local means well. Clipping would bias them, and projections amplify
    that bias. The arrays are (slices, y, x), and a bound may be a scalar. The bounds also hold
    with any fraction of the change `other` added.
    """
    slice_count, size, _ = image.shape
    chunk_size = slice_count if is_gpu_array(image) else max(_CHUNK_VOXELS // size**2, 1)

    def constrain_chunks(start: int, stop: int) -> None:
        for first in range(start * chunk_size, stop * chunk_size, chunk_size):
            chunk = slice(first, first + chunk_size)
            values, part = image[chunk], change[chunk]
            low, high = (each[chunk] if np.ndim(each) else each for each in bounds)
            if other is not None:
                low, high = low - np.minimum(other[chunk], 0), high - np.maximum(other[chunk], 0)
            max_change = _MAX_RELATIVE_CHANGE * np.abs(values)
            limits = np.maximum(low - values, -max_change), np.minimum(high - values, max_change)
            np.clip(part, *limits, out=part)
            shares = np.minimum(np.abs(values + part), _MAX_SHARE)
            means, mean_shares = (compute_local_means(x, _MEAN_WIDTH) for x in (part, shares))
            shares *= expand_cells(np.clip(means / (mean_shares + 1e-12), -0.5, 0.5), size)
            part -= shares
            np.clip(part, *limits, out=part)

    run_parallel_for(constrain_chunks, -(-slice_count // chunk_size), work=10 * image.size)


def _to_slices(volume: Array) -> Array:
    """Convert (y, x, slices) to (slices, y, x), on the same device."""
    height, width, slice_count = volume.shape
    if slice_count == 1:
        return volume.reshape(1, height, width)
    slices = np.empty((slice_count, height, width), np.float32, like=volume)
    transpose_planes(volume, 1, slices.swapaxes(0, 1))
    return slices
