"""The classical iterative methods, as infinite generators.

Each yields its float32 (y, x, slices) volume after every pass through the data. `nonnegative`
clips the volume at zero after every update, and `rng` shuffles the views or rays.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.objective.formulas import Loss
from tomo_scmd.objective.mirrors import EuclideanMirror, Point
from tomo_scmd.objective.regularizers import CompositeStep, create_composite_step
from tomo_scmd.operators.sparse import build_system_matrix
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.vectors import axpby, compute_squared_norm
from tomo_scmd.solvers.problem import Problem
from tomo_scmd.solvers.rows import ShuffledRowEstimator, compute_squared_row_norms
from tomo_scmd.solvers.scmd import ScmdSolver
from tomo_scmd.solvers.subsets import estimate_lipschitz_constant

_KACZMARZ_CHUNK_SIZE = 2_000_000  # Nonzeros of the system matrix.


def _invert_sums(sums: Array) -> Array:
    """Return 1 / sums, with 0 for rays that barely intersect the grid and voxels on no ray."""
    return np.reciprocal(np.where(sums > 1e-4 * sums.max(), sums, np.float32(np.inf)))


def _create_ones(problem: Problem, shape: tuple[int, ...]) -> Array:
    """Return an array of ones, with a single slice if all slices have the same rays."""
    return (
        memory.allocate_zeros(shape if problem.couples_rows else (*shape[:2], 1), problem.all_data)
        + 1
    )


def _compute_row_sums(problem: Problem) -> Array:
    """Return A 1: the length of each ray inside the grid."""
    return problem.operator.forward(_create_ones(problem, problem.volume_shape))


def _compute_column_sums(problem: Problem) -> Array:
    """Return Aᵀ weights: the sensitivity of each voxel."""
    return problem.apply_adjoint(problem.apply_weights(_create_ones(problem, problem.data.shape)))


def _compute_relaxation(problem: Problem) -> float:
    """Return a relaxation for SART and Kaczmarz at which no pass overshoots the best image."""
    return min(1.0, 40 / problem.operator.geometry.views)


def iterate_sirt(problem: Problem, nonnegative: bool) -> Iterator[Array]:
    """Run the simultaneous iterative reconstruction technique with over-relaxation."""
    ray_scales = _invert_sums(_compute_row_sums(problem))
    voxel_scales = _invert_sums(_compute_column_sums(problem))
    w = problem.allocate_volume()
    # Relaxation is stable up to 2. A first step of 1 fits the mean, which would else oscillate.
    for relaxation in itertools.chain([1.0], itertools.repeat(1.9)):
        residual = problem.apply_weights(problem.compute_residual(w) * (relaxation * ray_scales))
        w = w - voxel_scales * problem.apply_adjoint(residual)
        yield np.maximum(w, 0, out=w) if nonnegative else w


def iterate_sart(problem: Problem, nonnegative: bool, rng: np.random.Generator) -> Iterator[Array]:
    """Run SIRT on one view at a time, in random order, with one normalization for all voxels."""
    views = problem.create_subsets(problem.operator.geometry.views)
    ray_scales = _invert_sums(_compute_row_sums(problem))
    max_column_sum = max(
        float(_compute_column_sums(view).max()) for view in views[:: max(len(views) // 8, 1)]
    )
    if problem.all_weights is not None:
        max_column_sum = max(max_column_sum, float(problem.all_weights.max()) / problem.mean_weight)
    ray_scales *= -_compute_relaxation(problem) / max_column_sum
    w = problem.allocate_volume()
    while True:
        for index in rng.permutation(len(views)):
            view = views[index]
            view.operator.add_adjoint(
                view.apply_weights(view.compute_residual(w) * ray_scales[view.views]), w
            )
            if nonnegative:
                w.clip(0, np.inf, out=w)  # np.maximum with a scalar takes twice as long.
        yield w.copy()


def iterate_kaczmarz(
    problem: Problem, nonnegative: bool, rng: np.random.Generator
) -> Iterator[Array]:
    """Run randomized Kaczmarz: SCMD on unit-norm rows, with a constant step and no regularizer."""
    geometry, grid = problem.operator.geometry, problem.operator.grid
    # Cone-beam rays cross slices, so the whole volume is one linear system.
    system_count, depth = (
        (1, problem.volume_shape[2]) if problem.couples_rows else (problem.volume_shape[2], 1)
    )
    nonzero_count = (
        2
        * grid.size
        * geometry.columns
        * geometry.views
        * (8 * depth if problem.couples_rows else 1)
    )
    blocks = problem.create_subsets(min(geometry.views, -(-nonzero_count // _KACZMARZ_CHUNK_SIZE)))
    step = create_composite_step(EuclideanMirror(), None, 0, nonnegative)
    step_size = _compute_relaxation(problem)
    w = np.zeros((math.prod(problem.volume_shape) // system_count, system_count), np.float32)
    while True:
        for index in rng.permutation(len(blocks)):
            block = blocks[index]
            matrix = build_system_matrix(block.operator.geometry, grid)
            squared_norms = compute_squared_row_norms(matrix)
            # The lower bound keeps a short ray through a corner from amplifying its noise.
            scales = 1 / np.sqrt(np.maximum(squared_norms, 0.1 * squared_norms.max()))
            matrix.data *= np.repeat(scales.astype(np.float32), np.diff(matrix.indptr))
            weights = block.apply_weights(np.ones_like(block.data)).reshape(len(scales), -1)
            for z in range(system_count):
                valid_rows = np.flatnonzero(weights[:, z])
                if len(valid_rows):
                    submatrix = matrix if len(valid_rows) == len(scales) else matrix[valid_rows]
                    targets = (block.data.reshape(-1, system_count)[:, z] * scales)[valid_rows]
                    estimator = ShuffledRowEstimator(submatrix, targets, Loss.SQUARED, 1, rng)
                    solver = ScmdSolver(
                        w[..., z], estimator, step, lambda t: np.full(t.shape, step_size), {}
                    )
                    solver.run_steps(len(valid_rows))
                    w[..., z] = solver.point.w
        yield w.reshape(problem.volume_shape).copy()


def iterate_cgls(problem: Problem) -> Iterator[Array]:
    """Run conjugate gradients on the normal equations of the weighted least-squares problem."""
    w = problem.allocate_volume()
    residual = problem.apply_weights(problem.data, 0.5).copy()
    direction, previous_norm_squared = problem.allocate_volume(), math.inf
    while True:
        descent = problem.apply_adjoint(problem.apply_weights(residual, 0.5))
        norm_squared = compute_squared_norm(descent)
        axpby(direction, descent, y_scale=norm_squared / previous_norm_squared)
        projected = problem.apply_weights(problem.operator.forward(direction), 0.5)
        curvature = compute_squared_norm(projected)
        if curvature > 0 and norm_squared > 0:
            w, previous_norm_squared = w + norm_squared / curvature * direction, norm_squared
            axpby(residual, projected, x_scale=-norm_squared / curvature)
        yield w


def iterate_mlem(problem: Problem, noise: float) -> Iterator[Array]:
    """Run maximum-likelihood expectation maximization.

    The data and the forward projection are both offset by twice `noise`, the standard deviation
    in the units of `problem.data`. Otherwise clipping the negative values in air would bias the
    background, and the ratios would be unbounded where the forward projection is near zero.
    """
    offset = 2 * noise + 1e-4 * float(np.abs(problem.data).max()) + 1e-20
    offset_data = np.maximum(problem.data + offset, 0)
    voxel_scales = _invert_sums(_compute_column_sums(problem))
    level = max(float(problem.data.mean() / _compute_row_sums(problem).mean()), 1e-6)
    w = problem.allocate_volume() + level
    while True:
        ratios = offset_data / (problem.operator.forward(w) + offset)
        # The lower bound keeps empty voxels out of the subnormal range, where arithmetic is slow.
        w = np.maximum(
            w * voxel_scales * problem.apply_adjoint(problem.apply_weights(ratios)), 1e-12 * level
        )
        yield w


def iterate_fista(problem: Problem, start: Array, step: CompositeStep) -> Iterator[Array]:
    """Run the accelerated proximal gradient method from `start`. `step` must be Euclidean."""
    step_size = 0.95 / estimate_lipschitz_constant(problem, 1)
    w = lookahead = start
    momentum = 1.0
    while True:
        previous_w = w
        w = step(Point(lookahead, lookahead), problem.compute_gradient(lookahead), step_size).w
        previous_momentum, momentum = momentum, (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        lookahead = w + (previous_momentum - 1) / momentum * (w - previous_w)
        yield w
