"""The simultaneous algebraic reconstruction technique."""

from collections.abc import Iterator

import numpy as np

from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.method import Method, SolverState, StoppingRule
from tomo_scmd.solvers import classical


def _start_solver(job: Job) -> Iterator[SolverState]:
    rng = np.random.default_rng(job.parameters.seed)
    return map(SolverState, classical.iterate_sart(job.problem, job.parameters.nonnegative, rng))


METHOD = Method(
    start=_start_solver,
    stopping_rule=StoppingRule(30, 0.003, stops_at_best_pass=True),
    needs_nonnegative_weights=True,
    typical_passes=8,
)
