"""Filtered back projection, which is FDK for a cone beam."""

from collections.abc import Iterator

import numpy as np

from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.method import Method, SolverState
from tomo_scmd.solvers.fbp import reconstruct_fbp


def _start_solver(job: Job) -> Iterator[SolverState]:
    volume = reconstruct_fbp(
        job.problem.data, job.scan.geometry, job.grid, job.parameters.window, job.is_fourier
    )
    yield SolverState(np.maximum(volume, 0) if job.parameters.nonnegative else volume)


METHOD = Method(
    start=_start_solver, stopping_rule=None, typical_passes=0.5, beam_specific_names={"cone": "FDK"}
)
