"""Run a job's passes, from a scan in memory to its result."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

from tomo_scmd.array_types import Array
from tomo_scmd.backends import gpu
from tomo_scmd.backends.selection import describe_cpu_fallback
from tomo_scmd.errors import GpuMemoryError
from tomo_scmd.operators.layout import from_operator_data
from tomo_scmd.recipe import Recipe
from tomo_scmd.reconstruction.convergence import ConvergenceMonitor
from tomo_scmd.reconstruction.gpu_slabs import solve_in_slabs
from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.memory import require_job_memory
from tomo_scmd.reconstruction.method import SolverState
from tomo_scmd.reconstruction.refinement.refine import refine_volume
from tomo_scmd.reconstruction.resolution import create_job
from tomo_scmd.reconstruction.result import PassState, Result
from tomo_scmd.reconstruction.strength_search import resolve_strength
from tomo_scmd.reconstruction.verdict import add_verdict_warnings
from tomo_scmd.scan.model import Scan


class ReconstructionRun:
    """Iterating over it computes the passes. Its timer runs only while it computes."""

    def __init__(self, job: Job, start_time: float) -> None:
        device = job.parameters.device
        self._translate_errors = functools.partial(gpu.translate_memory_errors, device)
        if device == "cuda":
            require_job_memory(job, device)
        with self._translate_errors():
            self.job = job = job.method.resolve_settings(resolve_strength(job))
            self._states = job.method.start(job)
            rule = job.method.stopping_rule
            self._monitor = ConvergenceMonitor(job, rule) if rule else None
        self._fixed_passes = job.parameters.passes if rule else 1
        self._history: list[PassState] = []
        self._state: SolverState | None = None
        self._seconds = time.perf_counter() - start_time

    def __iter__(self) -> Iterator[PassState]:
        while not self.is_done():
            start_time = time.perf_counter()
            self._state = None  # Otherwise the previous volume stays in memory during the pass.
            with self._translate_errors():
                self._state = next(self._states)
                measures = self._monitor.measure_pass(self._state.volume) if self._monitor else ()
                if self._monitor and self._fixed_passes is None:
                    self._monitor.has_converged()  # The automatic stop counts toward the time.
            self._seconds += time.perf_counter() - start_time
            self._history.append(PassState(len(self._history) + 1, self._seconds, *measures))
            yield self._history[-1]
        self._states = iter(())  # Frees the solver's arrays before the image is allocated.
        if self.job.parameters.device == "cuda":
            gpu.release_memory(min_fraction=0.1)

    def is_done(self) -> bool:
        if self._monitor and self._fixed_passes is None:
            return (
                self._monitor.has_converged() or len(self._history) == self._monitor.rule.max_passes
            )
        return len(self._history) == self._fixed_passes

    def estimate_progress(self) -> float:
        """Return a fraction from 0 to 1. It is exact only if the number of passes is fixed."""
        pass_count = len(self._history)
        return 1.0 if self.is_done() else pass_count / (self._fixed_passes or pass_count + 2)

    def get_middle_slice(self) -> Array:
        """Return the current image's middle slice, without converting the whole volume."""
        assert self._state is not None
        slices = self.job.output_slices
        middle = len(slices) // 2
        return self.job.to_image(self._state.volume, slices[middle : middle + 1]).squeeze()

    def compute_residual(self) -> Array:
        """Return the data less the projections of the padded volume; 0 on rays without weight."""
        assert self._state is not None
        problem = self.job.problem
        residual = problem.compute_residual(self._state.volume) * (
            problem.compute_sqrt_weights() > 0
        )
        return from_operator_data(residual, -self.job.data_unit)

    def get_result(self) -> Result:
        """Return the result of the passes so far. The refinement counts toward its last pass."""
        assert self._state is not None
        with self._translate_errors():
            start_time = time.perf_counter()
            volume = refine_volume(self.job, self._state.volume)
            seconds = self._seconds + time.perf_counter() - start_time
            image = self.job.to_image(volume)
            converged = self._monitor.has_converged() if self._monitor else True
        recipe = self.job.recipe
        result = Result(
            image=image,
            recipe=recipe.resolve(passes=len(self._history)) if self._monitor else recipe,
            geometry=(self.job.region or self.job.scan).geometry,
            history=(*self._history[:-1], self._history[-1]._replace(seconds=seconds)),
            diagnostics=self.job.diagnostics,
            steps=self._state.steps,
            selected_step=self._state.selected_step,
            origin=self.job.scan.origin,
            converged=converged,
            residual_ratio=self._monitor.residual_ratio if self._monitor else None,
            volume_center=self.job.image_box.center,
        )
        return add_verdict_warnings(result)


def reconstruct_in_memory(
    scan: Scan,
    *,
    recipe: Recipe | None = None,
    progress: Callable[[PassState], object] | None = None,
    **settings: Any,
) -> Result:
    """`reconstruct` for a `Scan`. A job that is too large for the GPU is solved in slabs."""
    start_time = time.perf_counter()

    def solve_job(job: Job) -> Result:
        run = ReconstructionRun(job, start_time)
        for record in run:
            if progress:
                progress(record)
        return run.get_result()

    job = create_job(scan, recipe, settings)
    with contextlib.suppress(GpuMemoryError):
        return solve_job(dataclasses.replace(job))  # A copy, so that a failure frees its arrays.
    try:
        return solve_in_slabs(job, solve_job)
    except GpuMemoryError:
        if not job.allows_cpu_fallback:
            raise
    gpu.release_memory()
    return solve_job(_move_to_cpu(job))


def start_run(scan: Scan, recipe: Recipe | None, settings: dict[str, Any]) -> ReconstructionRun:
    """Set up a run of the whole volume, for callers that inspect each pass."""
    start_time = time.perf_counter()
    job = create_job(scan, recipe, settings)
    try:
        return ReconstructionRun(job, start_time)
    except GpuMemoryError:
        if not job.allows_cpu_fallback:
            raise
    return ReconstructionRun(_move_to_cpu(job), start_time)


def iterate(scan: Scan, *, recipe: Recipe | None = None, **settings: Any) -> Iterator[Result]:
    """Reconstruct a scan in memory, pass by pass. Leaving the loop ends the run.

    Args:
        scan: The line integrals and their geometry.
        recipe: Default values for `settings`.
        **settings: The solver settings of `reconstruct`.

    Returns:
        An iterator with one `Result` for each pass. The last is that of `reconstruct`.

    Raises:
        InputError: If a setting is invalid.
        DeviceError: If the device is not available, or the volume does not fit in its memory.
        DivergenceError: During the iteration, if the step size is unstable.
    """
    run = start_run(scan, recipe, settings)
    return (run.get_result() for _ in run)


def _move_to_cpu(job: Job) -> Job:
    diagnostics = *job.diagnostics, describe_cpu_fallback("it has too little free memory")
    job = dataclasses.replace(job, recipe=job.recipe.with_device("cpu"), diagnostics=diagnostics)
    require_job_memory(job, "cpu")
    return job
