"""The memory limit of a run with an output, and the slab size that follows from it."""

import dataclasses
import math

from tomo_scmd.batch.slice_sources import SliceSource
from tomo_scmd.errors import DeviceError
from tomo_scmd.recipe import Recipe
from tomo_scmd.reconstruction.region_plan import has_region
from tomo_scmd.reconstruction.slab_planner import BASE_BYTES, RegionSlabPlanner, SlabPlanner
from tomo_scmd.runtime.limits import get_available_bytes
from tomo_scmd.scan.sampling import count_sample_rows

# Voxels times views of a run that takes about a minute, and so needs no checkpoints.
_SHORT_RUN_UPDATES = 3e10
# From a scan with more values, a region's slabs read only their own rows.
_MAX_SINGLE_REGION_FLOATS = 1e8


def get_default_memory_limit() -> float:
    """Return the memory limit in bytes for a run on this machine with no `memory` setting."""
    return BASE_BYTES + 0.8 * get_available_bytes()


def _require_memory(task: str, required_bytes: float, limit_bytes: float, remedy: str = "") -> None:
    if required_bytes > limit_bytes:
        raise DeviceError(
            f"{task} requires about {required_bytes / 1e9:,.2f} GB of memory, but the limit is "
            f"{limit_bytes / 1e9:,.2f} GB. Increase the memory setting{remedy}."
        )


def require_estimation_memory(shape: tuple[int, int, int], limit_bytes: float) -> None:
    """Raise `DeviceError` if the estimators of a (views, rows, columns) scan exceed the limit."""
    views, rows, columns = shape
    sample_rows = min(rows, count_sample_rows(views, columns))
    required_bytes = BASE_BYTES + columns * max(60 * views * sample_rows, 24 * rows)
    _require_memory("Estimating the scan's settings", required_bytes, limit_bytes)


def create_planner(source: SliceSource, recipe: Recipe) -> SlabPlanner:
    geometry, row_count = source.geometry, source.slice_count
    create = RegionSlabPlanner.from_scan if has_region(recipe, geometry) else SlabPlanner
    planner = create(geometry, row_count, source.readable_slices, recipe)
    return dataclasses.replace(planner, count_read_floats=source.estimate_read_floats)


def is_single_slab(planner: SlabPlanner, limit_bytes: float) -> bool:
    """Return whether the volume fits in memory and is small enough to need no checkpoints."""
    slices, requested = planner.slice_count, planner.parameters.slab
    if requested:
        is_small = requested >= slices
    else:
        updates = math.prod(planner.image_shape) * planner.geometry.views
        is_small = slices <= planner.max_solver_slices or updates <= _SHORT_RUN_UPDATES
    if isinstance(planner, RegionSlabPlanner):  # A single slab reads all rows of the scan.
        scan_floats = planner.row_count * planner.geometry.views * planner.geometry.columns
        is_small &= bool(requested) or scan_floats <= _MAX_SINGLE_REGION_FLOATS
        is_small |= planner.geometry.is_inclined and not requested
        limit_bytes -= 4 * planner.count_read_floats(planner.row_count)
    return is_small and planner.estimate_bytes(slices) <= limit_bytes


def resolve_slab_size(planner: SlabPlanner, limit_bytes: float, worker_count: int) -> int:
    """Return the requested or the automatic slab size. Raise `DeviceError` if it does not fit."""
    requested = planner.parameters.slab
    min_size = requested or 1
    shape = max(map(planner.get_solver_shape, planner.partition_slices(min_size)))
    _require_memory(
        f"A slab of {' × '.join(map(str, shape))} voxels",
        planner.estimate_bytes(min_size),
        limit_bytes,
        f", or use {'a smaller slab, ' if min_size > 1 else ''}binning or crop",
    )
    if requested:
        return min(requested, planner.slice_count)
    if planner.geometry.is_inclined:  # Any slab would solve the whole volume.
        return planner.slice_count
    return planner.select_slab_size(limit_bytes, worker_count)
