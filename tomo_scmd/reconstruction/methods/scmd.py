"""Stochastic composite mirror descent: assemble the solver's components from a job."""

import math
from collections.abc import Iterator

import numpy as np

from tomo_scmd.errors import InputError
from tomo_scmd.objective.formulas import Loss
from tomo_scmd.objective.mirrors import EuclideanMirror
from tomo_scmd.objective.registry import get_mirror_map
from tomo_scmd.operators.sparse import build_system_matrix
from tomo_scmd.reconstruction.initialization import compute_initial_volume, create_fast_estimator
from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.method import Method, SolverState, StoppingRule
from tomo_scmd.runtime.vectors import choose_row_stride
from tomo_scmd.solvers import compiled
from tomo_scmd.solvers.rows import RandomRowEstimator
from tomo_scmd.solvers.scmd import GradientEstimator, ScmdSolver
from tomo_scmd.solvers.scmd_config import ScmdConfig
from tomo_scmd.solvers.subsets import (
    ViewSubsetEstimator,
    choose_subset_size,
)

# For the variants whose convergence cannot be judged from successive outputs.
_FIXED_PASSES = 10
# Steps times voxels in one pass. Beyond this, a pass takes minutes.
_MAX_UPDATES_PER_PASS = 2e10
# With few slices, the Fourier projections dominate a step, so a more exact TV step is worthwhile.
_MIN_THICK_SLICES, _THIN_DUAL_ITERATIONS = 8, 4


def _resolve_settings(job: Job) -> Job:
    is_fast = job.recipe.estimator == "fast"
    recipe = job.recipe.resolve(
        schedule="constant" if is_fast else "sqrt",
        batch=1
        if job.recipe.estimator == "rays"
        else choose_subset_size(job.scan.geometry, is_fast, job.is_fourier),
    )
    is_constant = recipe.schedule == "constant"
    if not (is_fast and is_constant and recipe.output_rule in ("selected", "last")):
        recipe = recipe.resolve(passes=_FIXED_PASSES)
    # A decaying schedule keeps "auto", which caps all of its steps and not only the early ones.
    return job.with_recipe(recipe.resolve(step_size=1.0) if is_constant else recipe)


def _start_solver(job: Job) -> Iterator[SolverState]:
    parameters = job.parameters
    sampling_rng, output_rng = np.random.default_rng(parameters.seed).spawn(2)
    mirror = get_mirror_map(job.components["mirror"])
    estimator, objective_fraction = _create_estimator(job, sampling_rng)
    weight = job.regularization_weight * objective_fraction
    is_thin = job.is_fourier and job.problem.volume_shape[2] < _MIN_THICK_SLICES
    regularizer = (
        job.get_regularizer_with_iterations(_THIN_DUAL_ITERATIONS) if is_thin else job.regularizer
    )
    step = job.create_composite_step(mirror, regularizer, weight)
    updates_per_pass = estimator.steps_per_pass * math.prod(job.problem.volume_shape)
    has_sparse_steps = compiled.is_supported(estimator, step) and step.regularizer is None
    is_too_slow = updates_per_pass > _MAX_UPDATES_PER_PASS and not has_sparse_steps
    if parameters.estimator == "rays" and is_too_slow:
        raise InputError(
            f"With this regularizer and mirror map, each of the {estimator.steps_per_pass:,} steps "
            "of a pass visits the whole image. Use a larger batch, or the fast estimator."
        )

    initial_volume = mirror.inside(compute_initial_volume(job, job.problem), 1.0)
    safe_step = estimator.safe_step / mirror.stiffness(initial_volume)
    schedule = job.components["schedule"]
    is_sampled = parameters.estimator == "fast" and type(mirror) is EuclideanMirror
    plan = ScmdConfig(
        steps=estimator.steps_per_pass * (parameters.passes or 1),
        schedule=(lambda t: safe_step * schedule(t))
        if callable(schedule)
        else str(parameters.schedule),
        step_size=parameters.step_size and safe_step * parameters.step_size,
        safe_step=safe_step,
        anytime=True,
        selection_stride=choose_row_stride(initial_volume) if is_sampled else 1,
    )
    solver = plan.create_solver(
        initial_volume, estimator, step, [parameters.output_rule], output_rng
    )
    return _iterate_passes(solver, parameters.output_rule)


def _iterate_passes(solver: ScmdSolver, output_rule: str) -> Iterator[SolverState]:
    while True:
        solver.run_steps(solver.estimator.steps_per_pass)
        selected_step = solver.selection.selected_step if solver.selection else None
        yield SolverState(solver.get_output(output_rule), solver.t - 1, selected_step)


def _create_estimator(job: Job, rng: np.random.Generator) -> tuple[GradientEstimator, float]:
    """Return the estimator, and the fraction of the objective whose gradient it estimates."""
    problem, batch = job.problem, job.parameters.batch or 1
    views, columns, _ = problem.data.shape
    if job.parameters.estimator == "rays":
        if problem.volume_shape[2] > 1:
            raise InputError(
                f"The rays estimator takes one slice, not {problem.volume_shape[2]}. Pass one "
                "row, or use the fast estimator."
            )
        matrix = build_system_matrix(problem.operator.geometry, problem.operator.grid)
        sqrt_weights = problem.apply_weights(np.ones_like(problem.data), 0.5).ravel()
        matrix.sort_indices()
        matrix.data *= np.repeat(sqrt_weights, np.diff(matrix.indptr))
        targets = (problem.data.ravel() * sqrt_weights).astype(float)
        estimator = RandomRowEstimator(matrix, targets, Loss.SQUARED, min(batch, len(targets)), rng)
        return estimator, 1 / (views * columns)
    subset_count = -(-views // batch)
    if job.parameters.estimator == "views":
        return ViewSubsetEstimator(problem, subset_count, rng), 1
    return create_fast_estimator(job, problem, subset_count, rng), 1


METHOD = Method(
    start=_start_solver,
    resolve_settings=_resolve_settings,
    stopping_rule=StoppingRule(60, 0.01, converges_linearly=True),
    typical_passes=6,
    is_regularized=True,
    uses_mirror_map=True,
    is_row_action=lambda recipe: recipe.estimator == "rays",
)
