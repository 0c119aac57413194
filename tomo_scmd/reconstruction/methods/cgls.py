"""Conjugate gradients for least squares. `nonnegative` clips its outputs, not its iterates."""

from collections.abc import Iterator

import numpy as np

from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.method import Method, SolverState, StoppingRule
from tomo_scmd.solvers import classical


def _start_solver(job: Job) -> Iterator[SolverState]:
    for volume in classical.iterate_cgls(job.problem):
        yield SolverState(np.maximum(volume, 0) if job.parameters.nonnegative else volume)


METHOD = Method(
    start=_start_solver,
    stopping_rule=StoppingRule(50, 0.002, stops_at_best_pass=True),
    typical_passes=12,
    is_nonnegative_by_default=False,
)
