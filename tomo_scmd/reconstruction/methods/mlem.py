"""Maximum-likelihood expectation maximization."""

from collections.abc import Iterator

from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.method import Method, SolverState, StoppingRule
from tomo_scmd.solvers import classical


def _start_solver(job: Job) -> Iterator[SolverState]:
    noise = job.to_solver_units(job.parameters.noise)
    return map(SolverState, classical.iterate_mlem(job.problem, noise))


METHOD = Method(
    start=_start_solver,
    stopping_rule=StoppingRule(300, 0.0005, stops_at_best_pass=True),
    needs_nonnegative_weights=True,
    typical_passes=60,
    is_positive_only=True,
)
