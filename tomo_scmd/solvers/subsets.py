"""Stochastic gradient estimators that sample subsets of the views."""

import dataclasses
import math

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import Geometry, Grid
from tomo_scmd.operators.filters import apply_filter, choose_fft_length, compute_ramp_response
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.array_dispatch import as_contiguous, to_host
from tomo_scmd.runtime.chunks import run_on_view_chunks
from tomo_scmd.runtime.vectors import accumulate_and_extrapolate
from tomo_scmd.solvers.detector_offsets import OFFSET_STEP_FRACTION
from tomo_scmd.solvers.norms import estimate_max_eigenvalue
from tomo_scmd.solvers.problem import Problem

# With the Fourier back end, a step costs much the same for any number of views. Four subsets with
# a longer primal step reach the same image in a third of the steps.
_FOURIER_SUBSET_COUNT, _FOURIER_RATIO_FACTOR = 4, 1.5
# The dual variable starts at zero. With so few steps a pass, moving it this many times as far in
# the first pass saves most of a pass.
FOURIER_FIRST_PASS_GAIN = 2.8


def choose_subset_size(
    geometry: Geometry, is_filtered: bool = True, is_fourier: bool = False
) -> int:
    """Return the default number of views per subset.

    Smaller subsets improve the convergence per pass only slightly, and each subset costs a TV step
    on the whole volume. But they allow larger steps if the estimator has no filter (`is_filtered`
    is false), or if the views of a subset are clustered in one direction.
    """
    view_count, directions = geometry.views, np.sort(geometry.compute_view_directions())
    if not is_filtered:
        return min(max(view_count // 15, 1), 24)
    subset_count = (
        _FOURIER_SUBSET_COUNT if is_fourier else max(math.sqrt(geometry.views_per_voxel / 3), 6)
    )
    window_ends = np.searchsorted(
        np.r_[directions, directions + 180], directions + 180 * subset_count / view_count
    )
    clustering = max(((window_ends - np.arange(view_count)).max() - 2) / subset_count, 1)
    return math.ceil(view_count / round(subset_count * math.sqrt(clustering)))


def choose_primal_dual_ratio(
    geometry: Geometry, grid: Grid, weight: float, is_fourier: bool = False
) -> float:
    """Return the ratio of the primal to the dual step, for a TV `weight` in units of the level.

    Under a weaker regularizer, the image has further to move relative to the residual.
    """
    width = grid.size * grid.voxel_size / geometry.axis_pixel_size
    # Few views leave more of the image to the regularizer, which needs long steps to fill it.
    sparsity_factor = np.clip(math.sqrt(width / (2 * geometry.views_per_voxel)), 1, 3)
    ratio = max(sparsity_factor * min(0.62 * math.sqrt(width / max(weight, 1e-9)), 10), 0.9)
    return float(ratio * (_FOURIER_RATIO_FACTOR if is_fourier else 1))


class ShuffledIndices:
    """An infinite sequence of random permutations of range(count).

    It is a class because solvers are deep-copied, and a generator cannot be.
    """

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self._count, self._rng = count, rng
        self._remaining: list[int] = []

    def __next__(self) -> int:
        self._remaining = self._remaining or self._rng.permutation(self._count).tolist()[::-1]
        return self._remaining.pop()


def estimate_lipschitz_constant(
    problem: Problem, subset_count: int, response: Array | None = None
) -> float:
    """Estimate the maximum of ‖Aᵀ S A‖ over the view subsets, where A includes √weights.

    Args:
        problem: The problem to partition.
        subset_count: Number of subsets; 1 for the full gradient.
        response: The frequency response of the filter S along the columns; None for the identity.

    Raises:
        InputError: If no ray with a positive weight intersects the grid.
    """
    worst_slice = problem.create_worst_case_slice()
    partition = worst_slice.partition_views(subset_count)
    # The first subset has the most views. With few views, a diagonal one can have a larger norm.
    candidates = {0} if len(partition[0]) >= 6 else {0, subset_count // 4, subset_count // 2}
    if worst_slice.all_weights is not None:
        view_maxima = to_host(worst_slice.all_weights.max(axis=(1, 2)))[worst_slice.views]
        subset_maxima = np.array([view_maxima[views].max() for views in partition])
        # Integer counts produce ties; the tolerance keeps round-off from breaking them.
        candidates.add(int(np.argmax(subset_maxima >= (1 - 1e-5) * subset_maxima.max())))

    def estimate_norm(subset: Problem) -> float:
        def apply_normal_operator(w: Array) -> Array:
            values = subset.apply_weights(subset.operator.forward(w), 0.5)
            if response is not None:
                values = apply_filter(values, response)
            return subset.apply_adjoint(subset.apply_weights(values, 0.5))

        # Back-projected noise, streaks along the subset's rays, is near the leading eigenvector.
        noise = np.random.default_rng(0).random((*subset.data.shape[:2], 1), np.float32) - 0.4
        noise = np.broadcast_to(np.asarray(noise, like=subset.all_data), subset.data.shape)
        return estimate_max_eigenvalue(apply_normal_operator, subset.apply_adjoint(noise), 4)

    max_norm = max(
        estimate_norm(worst_slice.select_views(partition[index])) for index in candidates
    )
    if max_norm == 0:
        raise InputError("No ray intersects the image grid. Check center, size and voxel_size.")
    return max_norm


class ViewSubsetEstimator:
    """The plain stochastic gradient: the gradient of one subset, times `subset_count`."""

    def __init__(self, problem: Problem, subset_count: int, rng: np.random.Generator) -> None:
        self.subsets = problem.create_subsets(subset_count)
        self._indices = ShuffledIndices(subset_count, rng)
        self.steps_per_pass = subset_count
        self.capped_steps = 5 * subset_count
        self.safe_step = 1 / (subset_count * estimate_lipschitz_constant(problem, subset_count))

    def estimate_gradient(self, w: Array) -> Array:
        subset = self.subsets[next(self._indices)]
        return subset.compute_gradient(w) * len(self.subsets)


class FilteredSubsetEstimator:
    """The default estimator, `fast`: ramp-filtered residuals with variance reduction.

    The dual variable p converges to the weighted residual, and z = Aᵀp to the gradient. A step
    changes one subset's block of p by Δ, and estimates the gradient as z + subset_count · AᵀΔ.
    This is a preconditioned stochastic primal-dual hybrid gradient method (SPDHG). If the
    problem has detector offsets, they are a second primal variable, which each step updates.

    Args:
        problem: The problem to partition.
        subset_count: Number of view subsets, and of steps per pass.
        rng: The generator that shuffles the subsets in each pass.
        primal_dual_ratio: The ratio of the primal step size to the dual step size.
        first_pass_gain: A factor on the change of p in the first pass, but not on its gradient
            estimates.
    """

    def __init__(
        self, problem: Problem, subset_count: int, rng: np.random.Generator,
        primal_dual_ratio: float, first_pass_gain: float = 1,
    ) -> None:  # fmt: skip
        self.subsets = problem.create_subsets(subset_count)
        self._indices = ShuffledIndices(subset_count, rng)
        self._gains = [first_pass_gain] * subset_count
        ray_shape = problem.all_data.shape[1:]
        self._duals = [
            memory.allocate_zeros((subset.operator.geometry.views, *ray_shape), problem.all_data)
            for subset in self.subsets
        ]
        self._dual_adjoint = problem.allocate_volume()
        self._gradients = memory.ArrayPool(problem.volume_shape)
        # A subset's views overlap only at the lowest frequencies, which the ramp filter equalizes.
        view_count = self.subsets[0].operator.geometry.views_per_voxel
        column_count = problem.all_data.shape[1]
        operator = problem.operator
        width = operator.grid.size * operator.grid.voxel_size / operator.geometry.axis_pixel_size
        response = np.minimum(
            np.pi * width * compute_ramp_response(choose_fft_length(2 * column_count)) / view_count,
            1,
        )
        damping = (response / (primal_dual_ratio + response)).astype(np.float32)
        self._damping = np.asarray(damping, like=self._dual_adjoint)
        self.steps_per_pass = subset_count
        self.capped_steps = 5 * subset_count
        # Divergence starts at about 2/3 of 1 / (subset_count · Lipschitz constant) for a small
        # primal_dual_ratio, and just below that bound for a large one.
        safety_factor = 0.9 * (primal_dual_ratio + 0.5) / (primal_dual_ratio + 1)
        self.safe_step = safety_factor / (
            subset_count * estimate_lipschitz_constant(problem, subset_count, damping)
        )
        if problem.offsets:
            self.safe_step *= 1 - OFFSET_STEP_FRACTION
            subset = self.subsets[0]
            problem.offsets.start_run(
                np.arange(len(problem.all_data))[subset.views],
                subset_count,
                damping,
                lambda values: subset.apply_weights(
                    apply_filter(subset.apply_weights(values, 0.5), self._damping), 0.5
                ),
            )

    def estimate_gradient(self, w: Array) -> Array:
        index = next(self._indices)
        subset, dual = self.subsets[index], self._duals[index]
        gain, self._gains[index] = self._gains[index], 1
        extrapolation = (len(self.subsets) + 1) / gain - 1
        rays, damping = as_contiguous(subset.operator.forward(w)), np.float32(gain) * self._damping

        def update_dual(chunk: slice) -> None:
            """Replace the projections in `rays` by Δ times √weights."""
            part = dataclasses.replace(subset, views=subset.views[chunk])  # type: ignore[index]
            sqrt_weights = part.compute_sqrt_weights()
            derivative = part.compute_loss_derivative(rays[chunk], sqrt_weights)
            delta = apply_filter(derivative - dual[chunk], damping)
            dual[chunk] += delta
            np.multiply(delta, sqrt_weights, out=rays[chunk])

        run_on_view_chunks(update_dual, rays)
        if subset.offsets:
            subset.offsets.take_step(rays, subset.views, extrapolation)
        gradient = self._gradients.allocate_zeros(rays)
        subset.operator.add_adjoint(rays, gradient)
        accumulate_and_extrapolate(self._dual_adjoint, gradient, extrapolation)
        return gradient
