"""Estimate the time, memory and disk space of a run without performing it."""

import functools
from typing import NamedTuple

import numpy as np

from tomo_scmd.backends.selection import resolve_backend
from tomo_scmd.batch.executors.protocol import Executor
from tomo_scmd.batch.scan_job import ScanJob
from tomo_scmd.batch.slab_plan import SlabPlan
from tomo_scmd.geometry import Geometry, create_uniform_geometry
from tomo_scmd.recipe import Recipe
from tomo_scmd.reconstruction.methods import METHODS, create_workload
from tomo_scmd.reconstruction.run import reconstruct_in_memory
from tomo_scmd.simulation.simulate import simulate

_CONE_BEAM_COST_FACTOR = 2
# The Fourier back end's cost that does not depend on the views, over that of one view per column.
_FOURIER_TRANSFORM_COST = 2
# The fixed cost of a slab, in slices: the kernels' SIMD lanes do not speed up a single slice.
_SLAB_OVERHEAD_SLICES = 4
_CALIBRATION_COST_SLICES = 20


class CostEstimate(NamedTuple):
    shape: tuple[int, int, int]
    slab_count: int
    seconds: float
    memory_bytes: float
    disk_bytes: float


def estimate_cost(job: ScanJob, executor: Executor) -> CostEstimate:
    """Plan the slabs of `job`, and extrapolate their time from a small benchmark on `executor`."""
    recipe = job.request.recipe
    limit_bytes = float(recipe.memory or executor.get_memory_limit_bytes())
    source = job.create_slice_source(None, limit_bytes)
    plan = SlabPlan.from_source(source, job.request, limit_bytes, executor, always_sample=True)
    planner, geometry, method = plan.planner, source.geometry, METHODS[recipe.method]
    slab_size = plan.slab_size or planner.slice_count
    shapes = [planner.get_solver_shape(output) for output in planner.partition_slices(slab_size)]
    thickness = float(np.mean([shape[0] for shape in shapes]))
    passes = method.typical_passes
    if method.is_iterative:  # The setup costs about one pass.
        passes = (planner.parameters.passes or passes) + 1
    slabs_per_worker = -(-len(shapes) // executor.count_workers())
    slices_per_worker = slabs_per_worker * (thickness + _SLAB_OVERHEAD_SLICES)
    if plan.slab_size:
        slices_per_worker += _CALIBRATION_COST_SLICES
    size = max(planner.image_shape[1:])
    benchmark = functools.partial(_benchmark_device, recipe, geometry, round(thickness) * size**2)
    voxel_passes = slices_per_worker * shapes[0][1] ** 2 * passes
    return CostEstimate(
        planner.image_shape,
        len(shapes),
        voxel_passes * executor.call_function(benchmark),
        planner.estimate_bytes(slab_size),
        plan.estimate_disk_bytes(recipe.bits),
    )


def _benchmark_device(recipe: Recipe, geometry: Geometry, voxel_count: int) -> float:
    """Return the seconds per voxel and pass where a slab of `voxel_count` voxels would run."""
    resolved = resolve_backend(recipe, create_workload(recipe, geometry, voxel_count))[0]
    is_fourier = resolved.backend == "fourier"
    cost = _compute_relative_cost(geometry, is_fourier)
    return cost * _measure_seconds_per_cost(resolved.device, is_fourier)


def _compute_relative_cost(geometry: Geometry, is_fourier: bool) -> float:
    """Return a number proportional to the time per voxel and pass on one back end."""
    if is_fourier:
        return _FOURIER_TRANSFORM_COST + geometry.views / geometry.columns
    return geometry.views * (_CONE_BEAM_COST_FACTOR if geometry.couples_rows else 1)


@functools.cache
def _measure_seconds_per_cost(device: str, is_fourier: bool) -> float:
    """Time a small reconstruction on this machine."""
    slices, size, views = (128, 512, 360) if device == "cuda" else (16, 256, 360)
    single_slice = simulate("ellipses", create_uniform_geometry(size, views, 180), noise=0.02)
    scan = single_slice.replace(data=np.repeat(single_slice.stack, slices, axis=1))
    backend = "fourier" if is_fourier else "native"
    result = reconstruct_in_memory(scan, strength=1, passes=3, device=device, backend=backend)
    history = result.history
    voxel_count = (slices + _SLAB_OVERHEAD_SLICES) * size**2
    cost = 2 * voxel_count * _compute_relative_cost(scan.geometry, is_fourier)
    return (history[2].seconds - history[0].seconds) / cost
