"""The simultaneous iterative reconstruction technique."""

from collections.abc import Iterator

from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.method import Method, SolverState, StoppingRule
from tomo_scmd.solvers import classical


def _start_solver(job: Job) -> Iterator[SolverState]:
    return map(SolverState, classical.iterate_sirt(job.problem, job.parameters.nonnegative))


METHOD = Method(
    start=_start_solver,
    stopping_rule=StoppingRule(300, 0.0005, stops_at_best_pass=True),
    needs_nonnegative_weights=True,
    typical_passes=60,
)
