"""Solve a scan that is in host memory slab by slab, if its volume does not fit on the GPU."""

import dataclasses
import gc
from collections.abc import Callable

import numpy as np

from tomo_scmd.backends import gpu
from tomo_scmd.errors import GpuMemoryError
from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.result import Result
from tomo_scmd.reconstruction.slab_planner import SlabPlanner
from tomo_scmd.reconstruction.statistics import select_central_rows
from tomo_scmd.reconstruction.strength_search import resolve_strength
from tomo_scmd.reconstruction.verdict import SlabVerdict, combine_slab_verdicts
from tomo_scmd.scan.diagnostics import Diagnostic


def solve_in_slabs(job: Job, solve: Callable[[Job], Result]) -> Result:
    """The slab in the middle of the object goes first, and determines the passes of the others.

    A slab that runs out of memory despite the plan is halved.
    """
    if job.region:
        raise GpuMemoryError(
            "The region does not fit in the GPU's memory. Pass output, to solve it in slabs."
        )
    _release_memory()
    with gpu.translate_memory_errors("cuda"):
        job = resolve_strength(job)
    scan, size = job.scan, job.image_grid.size
    first_row, slice_count = scan.output_rows.start, len(scan.output_rows)
    geometry = scan.geometry.select_rows(first_row, slice_count)
    planner = SlabPlanner(
        geometry, slice_count, range(-first_row, scan.rows - first_row), job.recipe
    )
    slab_size = planner.select_slab_size(gpu.get_free_bytes(), 1, "cuda")
    pending = planner.partition_slices(min(slab_size, -(-slice_count // 2)))
    middle = np.clip(select_central_rows(scan, 1).start - first_row, 0, slice_count - 1)
    image = np.zeros((slice_count, size, size), np.float32)
    calibration: Result | None = None
    verdicts: list[SlabVerdict] = []
    while pending:
        pending.sort(key=lambda slices: middle in slices)
        slices = pending.pop()
        slab = job.select_slab(
            *(
                range(rows.start + first_row, rows.stop + first_row)
                for rows in (planner.get_required_rows(slices), slices)
            )
        )
        if calibration and slab.scan.weights is not None and not slab.scan.weights.any():
            continue
        try:
            result = solve(slab)
        except GpuMemoryError:
            if len(slices) == 1:
                raise
            pending += slices[: len(slices) // 2], slices[len(slices) // 2 :]
        else:
            image[slices.start : slices.stop] = result.image
            verdicts.append(SlabVerdict.from_result(result, image[slices.start : slices.stop]))
            calibration = calibration or dataclasses.replace(result, image=image)
            job = job.with_settings(passes=result.recipe.passes)
        del slab
        _release_memory()
    assert calibration
    result, slab_count = combine_slab_verdicts(calibration, verdicts), len(verdicts)
    message = f"The volume did not fit in the GPU's memory, and was solved in {slab_count} slabs."
    return dataclasses.replace(
        result,
        image=image if scan.data.ndim == 3 else image[0],
        geometry=scan.geometry,
        volume_center=job.image_box.center,
        diagnostics=(*result.diagnostics, Diagnostic("gpu_slabs", message)),
    )


def _release_memory() -> None:
    """ASTRA cannot use CuPy's pooled blocks, and a traceback may hold a failed run's arrays."""
    gc.collect()
    gpu.release_memory()
