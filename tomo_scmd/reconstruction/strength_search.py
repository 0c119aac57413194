"""Find the strength by cross-validation on views. See docs/method.md.

A warm-start run on the training views branches into a weaker, an equal and a stronger one. The
vertex of a parabola through their errors on the held-out views gives the strength.
"""

import copy
import dataclasses
import math

import numpy as np
from scipy import fft

from tomo_scmd.array_types import Array, Doubles, Mask
from tomo_scmd.objective.mirrors import EuclideanMirror
from tomo_scmd.objective.registry import get_mirror_map, get_regularizer
from tomo_scmd.objective.regularizers import ElementwiseRegularizer
from tomo_scmd.objective.tv import VariationRegularizer
from tomo_scmd.preprocess.estimators.noise import estimate_correlation_factor
from tomo_scmd.recipe.coordinates import has_adjacent_slices
from tomo_scmd.reconstruction.initialization import compute_initial_volume, create_fast_estimator
from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.statistics import select_central_rows
from tomo_scmd.runtime.array_dispatch import to_host
from tomo_scmd.runtime.vectors import compute_squared_distance, compute_squared_norm
from tomo_scmd.solvers.problem import Problem
from tomo_scmd.solvers.scmd import ScmdSolver
from tomo_scmd.solvers.subsets import FilteredSubsetEstimator, choose_subset_size

_MIN_VIEWS = 12
# With fewer views than this, each branch runs for two passes.
_SPARSE_SCAN_VIEWS = 90
_HOLD_OUT_PERIOD = 9
_SEARCH_ROWS = 4
_WARM_START_TOLERANCE, _MAX_WARM_START_PASSES = 0.04, 12
# The loss of contrast at the Nyquist frequency from averaging over voxels and interpolating them.
_NYQUIST_ATTENUATION = 0.6
# In octaves. The branches have not converged, so the vertex overshoots: toward larger strengths
# for the TV family, and toward smaller ones for the other regularizers.
_ROUND_OCTAVES, _MAX_FINAL_OCTAVES, _BIAS_OCTAVES = 1.5, 1.2, 0.12
# The Fourier back end's branches are only four steps long. This line maps their vertex to that of
# longer branches.
_FOURIER_VERTEX_SLOPE, _FOURIER_VERTEX_OCTAVES = 1.6, 0.25


def resolve_strength(job: Job) -> Job:
    """Return `job` with `strength` resolved, and `smoothing` multiplied into it."""
    if not job.method.is_regularized:
        return job
    strength = _search_strength(job) if job.recipe.is_auto("strength") else job.parameters.strength
    return job.with_settings(strength=strength * job.recipe.smoothing, smoothing=1.0)


def _search_strength(job: Job) -> float:
    regularizer, geometry = get_regularizer(job.components["regularizer"]), job.scan.geometry
    assert regularizer is not None
    strength = regularizer.default_strength
    if geometry.views < _MIN_VIEWS:
        return strength
    rows = select_central_rows(job.scan, _SEARCH_ROWS if has_adjacent_slices(job.recipe) else 1)
    sample_job = job.with_settings(strength=strength).select_planar_rows(rows)
    order = np.argsort(geometry.compute_view_directions(), kind="stable")
    is_held_out = select_held_out_views(geometry.compute_view_directions()[order])
    if is_held_out.all() or not is_held_out.any():
        return strength
    held_out, training = (
        sample_job.problem.select_views(order[mask]) for mask in (is_held_out, ~is_held_out)
    )
    if not all(
        compute_squared_norm(subset.data * subset.compute_sqrt_weights())
        for subset in (held_out, training)
    ):
        return strength
    solver = _create_warm_start_solver(sample_job, training)
    steps = solver.estimator.steps_per_pass * (2 if geometry.views < _SPARSE_SCAN_VIEWS else 1)
    # The initial strength is fitted for the TV family. Others may need several rounds.
    rounds_left, bias = (1, -_BIAS_OCTAVES) if job.is_total_variation else (5, _BIAS_OCTAVES)
    last_move = 0.0
    while True:
        _run_to_tolerance(solver)
        errors = (_evaluate_branch(solver, factor, steps, held_out) for factor in (0.5, 2, 1))
        octaves = _find_vertex(*errors)
        if job.is_fourier and job.is_total_variation:
            octaves = _FOURIER_VERTEX_SLOPE * octaves + _FOURIER_VERTEX_OCTAVES
        rounds_left -= 1
        if abs(octaves) < _ROUND_OCTAVES or octaves * last_move < 0 or not rounds_left:
            break
        last_move = math.copysign(_ROUND_OCTAVES, octaves)
        strength *= 2**last_move
        solver.composite_step.strength *= 2**last_move
    octaves = _MAX_FINAL_OCTAVES * math.tanh(octaves / _ROUND_OCTAVES) + bias
    if job.parameters.loss == "poisson":  # With so few photons, the held-out error is unreliable.
        octaves = 0.4 + 0.3 * octaves
    # Quantized to invisible steps, so that round-off does not change the strength.
    strength = float(f"{strength * 2 ** (round(8 * octaves) / 8):.3g}")
    # Errors that persist across views are in the held-out views too, which rewards fitting them.
    if (
        estimate_correlation_factor(
            job.scan.select_rows(rows).select_sample()[0], job.parameters.noise
        )
        > 1
    ):
        return max(strength, regularizer.default_strength)
    return strength


def select_held_out_views(directions: Doubles) -> Mask:
    """Select every ninth of the sorted directions with all its views, so that none has a twin."""
    is_new = np.diff(directions, prepend=-1) > 0.2 * np.ptp(directions) / len(directions)
    return (np.cumsum(is_new) - 1) % _HOLD_OUT_PERIOD == _HOLD_OUT_PERIOD // 2


def _run_to_tolerance(solver: ScmdSolver) -> None:
    """Branches from an unconverged run would favor whichever strength converges fastest."""
    for _ in range(_MAX_WARM_START_PASSES):
        previous = solver.point.w
        solver.run_steps(solver.estimator.steps_per_pass)
        change = compute_squared_distance(solver.point.w, previous)
        if change <= _WARM_START_TOLERANCE**2 * compute_squared_norm(previous):
            return


def _evaluate_branch(solver: ScmdSolver, factor: float, steps: int, held_out: Problem) -> float:
    """Return the held-out error after `steps` at `factor` times the strength.

    A factor of 1 advances `solver` itself, and any other factor a copy.
    """
    if factor != 1:
        solver = _copy_solver(solver)
        solver.composite_step.strength *= factor
    solver.run_steps(steps)
    assert isinstance(solver.estimator, FilteredSubsetEstimator)
    held_out = dataclasses.replace(held_out, offsets=solver.estimator.subsets[0].offsets)
    return compute_held_out_error(solver.point.w, held_out)


def compute_held_out_error(
    volume: Array, held_out: Problem, nyquist_attenuation: float = _NYQUIST_ATTENUATION
) -> float:
    """Estimate the image's squared error, up to a constant, from the views of `held_out`.

    The best image holds each voxel's mean, so its projections are slightly smoother than the data.
    Without compensating for that, an image that rings at every edge would score better.
    """
    geometry, sqrt_weights = held_out.operator.geometry, held_out.compute_sqrt_weights()
    frequency = np.arange(geometry.columns)[:, None] / (2 * geometry.columns)
    cycles_per_voxel = frequency * held_out.operator.grid.voxel_size / geometry.axis_pixel_size
    response = 1 - nyquist_attenuation * np.sin(np.pi * np.minimum(cycles_per_voxel, 0.5)) ** 2
    spectrum = fft.dct(to_host(held_out.operator.forward(volume)), axis=1)
    predicted = fft.idct(spectrum / response, axis=1).astype(np.float32)
    residual = np.asarray(predicted, like=volume) - held_out.data
    if held_out.offsets:
        residual += held_out.offsets.evaluate(held_out.views)
    residual *= sqrt_weights
    if held_out.loss:
        residual = held_out.loss.compute_derivative(residual, held_out.views, sqrt_weights)
    # FBP's ramp weights each frequency as it counts in the image.
    residual_spectrum = fft.dct(to_host(residual).astype(float), axis=1)
    return float(np.sum(frequency * (response * residual_spectrum) ** 2))


def _find_vertex(weaker_error: float, stronger_error: float, current_error: float) -> float:
    """Return the minimum in octaves from the current strength; infinite if there is none."""
    curvature = weaker_error + stronger_error - 2 * current_error
    decrease = (weaker_error - stronger_error) / 2
    if abs(decrease) <= 1e-7 * current_error:
        return 0.0
    return decrease / curvature if curvature > 0 else math.copysign(math.inf, decrease)


def _create_warm_start_solver(job: Job, training: Problem) -> ScmdSolver:
    views, rng = len(training.data), np.random.default_rng(0)
    subset_size = choose_subset_size(training.operator.geometry, is_fourier=job.is_fourier)
    subset_count = -(-views // subset_size)
    estimator = create_fast_estimator(job, training, subset_count, rng)
    # The mirror map does not change the minimizer, and the Euclidean one converges fastest.
    is_built_in = isinstance(
        get_regularizer(job.components["regularizer"]),
        VariationRegularizer | ElementwiseRegularizer,
    )
    mirror = EuclideanMirror() if is_built_in else get_mirror_map(job.components["mirror"])
    initial_volume = mirror.inside(compute_initial_volume(job, training), 1.0)
    weight = job.regularization_weight * views / job.scan.geometry.views
    step = job.create_composite_step(mirror, job.regularizer, weight)
    step_size = estimator.safe_step / mirror.stiffness(initial_volume)
    return ScmdSolver(initial_volume, estimator, step, lambda t: np.full(t.shape, step_size), {})


def _copy_solver(solver: ScmdSolver) -> ScmdSolver:
    """Return an independent copy that will visit the subsets in the same order."""
    assert isinstance(solver.estimator, FilteredSubsetEstimator)
    shared = [solver.composite_step.regularizer, solver.point]
    for subset in solver.estimator.subsets:  # Each copy has its own detector offsets.
        shared += [value for name, value in vars(subset).items() if name != "offsets"]
    return copy.deepcopy(solver, {id(value): value for value in shared})
