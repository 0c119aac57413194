"""The residual of a solved volume, and its direct reconstruction."""

from typing import NamedTuple

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.reconstruction.job import Job
from tomo_scmd.solvers.fbp import reconstruct_fbp
from tomo_scmd.solvers.problem import Problem

# Rays with less than this fraction of a typical object ray's weight are attenuated in proportion.
_FULL_WEIGHT_FRACTION = 0.5
_WEIGHT_SAMPLE_VIEWS = 16


class ResidualImages(NamedTuple):
    """Direct reconstructions of the residual, in the solver's layout and units."""

    total: Array
    """From all views: the removed detail plus noise."""
    noise: Array
    """With the sign of every other view reversed: the detail cancels, and equal noise remains."""


def compute_residual(problem: Problem, volume: Array) -> Array:
    """Return data - offsets - A volume, limited by the loss; 0 on rays without weight."""
    sqrt_weights = problem.compute_sqrt_weights()
    residual = problem.compute_loss_derivative(problem.operator.forward(volume), sqrt_weights)
    residual *= (sqrt_weights > 0) / np.minimum(-sqrt_weights, np.float32(-1e-15))
    return residual


def _average_views(problem: Problem, residual: Array) -> Array:
    """Return each pixel's weighted mean: rays of low weight, as through metal, are far off."""
    if problem.all_weights is None:
        return np.asarray(residual.mean(axis=0), like=residual)
    total = sum(view * weights for view, weights in zip(residual, problem.all_weights, strict=True))
    return np.divide(total, problem.all_weights.sum(axis=0) + np.float32(1e-30))


def reconstruct_residual(job: Job, residual: Array) -> ResidualImages:
    """Reconstruct two interleaved halves of the views, which costs as much as all views at once."""
    problem, halves = job.problem, []
    order = np.argsort(problem.operator.geometry.angles_deg, kind="stable")
    full_weights = _compute_full_weights(problem)
    # The prior of the detector offsets shrinks them, so part of each stripe is in the residual.
    # Without a measured pattern, what all views share is the detail of a concentric object.
    has_stripes = problem.offsets or isinstance(job.recipe.ring_spectrum, tuple)
    stripes = _average_views(problem, residual) if has_stripes else 0
    for views in order[::2], order[1::2]:
        data = residual[views]
        data -= stripes
        if problem.all_weights is not None:
            data *= np.minimum(problem.all_weights[views] / full_weights, 1)
        data *= 0.5
        geometry = problem.operator.subset(views).geometry
        halves.append(reconstruct_fbp(data, geometry, job.grid, "ramp", job.is_fourier))
    first, second = halves
    first += second
    second *= -2
    second += first
    return ResidualImages(first, second)


def _compute_full_weights(problem: Problem) -> Array | float:
    """Return the weight in each detector row from which a ray counts in full."""
    if problem.all_weights is None:
        return 1.0
    views = slice(None, None, max(len(problem.all_data) // _WEIGHT_SAMPLE_VIEWS, 1))
    magnitudes = np.abs(problem.all_data[views]) + np.float32(1e-6)
    typical = (problem.all_weights[views] * magnitudes).sum(axis=(0, 1)) / magnitudes.sum(
        axis=(0, 1)
    )
    return np.maximum(_FULL_WEIGHT_FRACTION * typical, 1e-30)
