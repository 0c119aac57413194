"""The image and the estimator state from which a regularized method starts."""

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.geometry.grid import get_offset_scan_size
from tomo_scmd.objective.mirrors import EuclideanMirror, Point
from tomo_scmd.preprocess.corrections.truncation import extend_truncated_views
from tomo_scmd.preprocess.estimators.noise import remove_spikes
from tomo_scmd.reconstruction.job import Job
from tomo_scmd.runtime.array_dispatch import to_host
from tomo_scmd.runtime.memory import ArrayPool
from tomo_scmd.solvers.fbp import reconstruct_fbp
from tomo_scmd.solvers.problem import Problem
from tomo_scmd.solvers.subsets import FOURIER_FIRST_PASS_GAIN, FilteredSubsetEstimator

_DENOISING_STEP_SIZE, _DENOISING_WARM_UP_CALLS = 0.6, 2


def compute_initial_volume(job: Job, problem: Problem) -> Array:
    """Return the user's `start`, or else FBP of `problem`; for the TV family, a denoised FBP."""
    if job.initial_volume is not None:
        return job.initial_volume
    if "start" in job.voxel_arrays:
        return _clip_to_bounds(job, job.to_device(job.to_volume(job.voxel_arrays["start"])))
    data, geometry, parameters = problem.data, problem.operator.geometry, job.parameters
    if parameters.loss == "robust":
        # Under that loss, an outlier's streak in the start would take many passes to remove.
        noise = job.to_solver_units(parameters.noise)
        data = job.to_device(remove_spikes(to_host(data), noise, axis=1))
    radius = min((parameters.object_width or 0) / 2, job.grid.radius)
    is_truncated = geometry.is_circular and radius > 1.05 * geometry.field_radius
    if is_truncated and not get_offset_scan_size(geometry):
        data, geometry = extend_truncated_views(data, geometry, job.grid.radius)
    if not (job.regularization_weight and job.is_total_variation):
        return _clip_to_bounds(
            job, reconstruct_fbp(data, geometry, job.grid, parameters.window, job.is_fourier)
        )
    # A window would blur edges along with the noise, and the finest detail converges most slowly.
    sharp = reconstruct_fbp(data, geometry, job.grid, "sharpened", job.is_fourier)
    weight = job.to_solver_units(parameters.strength_scale)
    denoise = job.create_composite_step(EuclideanMirror(), job.regularizer, weight)
    step_size = _DENOISING_STEP_SIZE / job.scan.geometry.views_per_voxel
    pool = ArrayPool(sharp.shape)
    for _ in range(_DENOISING_WARM_UP_CALLS):  # Each call refines the step's dual field.
        denoise(Point(sharp, sharp), pool.allocate_zeros(sharp), step_size)
    return denoise(Point(sharp, sharp), pool.allocate_zeros(sharp), step_size).w


def create_fast_estimator(
    job: Job, problem: Problem, subset_count: int, rng: np.random.Generator
) -> FilteredSubsetEstimator:
    gain = FOURIER_FIRST_PASS_GAIN if job.is_fourier else 1
    return FilteredSubsetEstimator(problem, subset_count, rng, job.primal_dual_ratio, gain)


def _clip_to_bounds(job: Job, volume: Array) -> Array:
    if bounds := job.compute_bounds():
        return np.clip(volume, *bounds, out=volume)
    return np.maximum(volume, 0, out=volume) if job.parameters.nonnegative else volume
