"""FISTA, on the same objective as SCMD."""

from collections.abc import Iterator

from tomo_scmd.objective.mirrors import EuclideanMirror
from tomo_scmd.reconstruction.initialization import compute_initial_volume
from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.method import Method, SolverState, StoppingRule
from tomo_scmd.solvers import classical

# Momentum amplifies the error of an inexact proximal step.
_INNER_ITERATIONS = 10


def _start_solver(job: Job) -> Iterator[SolverState]:
    regularizer = job.get_regularizer_with_iterations(_INNER_ITERATIONS)
    initial_volume = compute_initial_volume(job, job.problem)
    step = job.create_composite_step(EuclideanMirror(), regularizer, job.regularization_weight)
    return map(SolverState, classical.iterate_fista(job.problem, initial_volume, step))


METHOD = Method(
    start=_start_solver,
    stopping_rule=StoppingRule(300, 0.0005, min_passes=20),
    typical_passes=60,
    is_regularized=True,
)
