"""Restrict a job to the box of `volume_shape` and `volume_center`. See docs/method.md."""

import contextlib
import dataclasses
from collections.abc import Callable

from tomo_scmd.backends import gpu
from tomo_scmd.backends.selection import Workload, prefers_fourier
from tomo_scmd.errors import GpuMemoryError
from tomo_scmd.geometry import VoxelBox
from tomo_scmd.reconstruction.exterior import create_exterior_job, project_exterior
from tomo_scmd.reconstruction.flat_sample import select_grid
from tomo_scmd.reconstruction.job import Job, Region
from tomo_scmd.reconstruction.memory import require_job_memory
from tomo_scmd.reconstruction.region_plan import RegionPlan
from tomo_scmd.reconstruction.strength_search import resolve_strength


def restrict_to_box(job: Job, box: VoxelBox) -> Job:
    """Return the job that solves for `box`, from the `job` of the whole field of view."""
    scan = job.scan
    plan = RegionPlan.from_box(box, job.recipe, scan.geometry, scan.rows, range(scan.rows))
    if len(plan.rows) < scan.rows:
        scan = scan.select_rows(slice(plan.rows.start, plan.rows.stop))
    if plan.views is not None:
        scan = scan[plan.views]
    scan = scan.replace(output_row_slice=slice(plan.output_rows.start, plan.output_rows.stop))
    region = Region(box, job.scan.geometry)
    grid = select_grid(scan, plan.flat_grid, plan.grid) if plan.flat_grid else plan.grid
    part = dataclasses.replace(job, scan=scan, image_grid=grid, grid=grid, region=region)
    require_job_memory(part, "cpu")
    if plan.object_grid:
        whole = create_exterior_job(part, plan.object_grid)
        require_job_memory(whole, "cpu")
        exterior = _run_on_field(whole, lambda job: project_exterior(job, plan.grid))
        part = dataclasses.replace(part, region=region._replace(exterior=exterior))
    # The user's images cover only the box. Without them, it gets the whole volume's strength.
    has_images = any(array.ndim for array in job.voxel_arrays.values())
    has_images |= not isinstance(job.components["regularizer"], str | None)
    if has_images or not job.method.is_regularized or not scan.geometry.is_circular:
        return part
    resolved = _run_on_field(job, resolve_strength).recipe
    return part.with_settings(strength=resolved.strength, smoothing=resolved.smoothing)


def _run_on_field[T](job: Job, function: Callable[[Job], T]) -> T:
    """Call `function` with a back end for the job's grid; on the CPU if the GPU is full."""
    if job.parameters.device == "cuda":
        with contextlib.suppress(GpuMemoryError), gpu.translate_memory_errors("cuda"):
            return function(dataclasses.replace(job))  # A copy, so that its arrays are freed.
    is_fourier = prefers_fourier(Workload(job.scan.geometry, 0, grid=job.grid))
    return function(job.with_settings(backend="fourier" if is_fourier else "native", device="cpu"))
