"""Partition a volume into slabs, and resolve the settings that all slabs must share."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Self

from tomo_scmd.batch.executors.protocol import Executor
from tomo_scmd.batch.request import RunRequest
from tomo_scmd.batch.slab_sizing import create_planner, is_single_slab, resolve_slab_size
from tomo_scmd.batch.slab_task import Slab
from tomo_scmd.batch.slice_sources import SlabData, SliceSource
from tomo_scmd.recipe import READING_SETTINGS
from tomo_scmd.reconstruction.methods import METHODS
from tomo_scmd.reconstruction.region_plan import record_box
from tomo_scmd.reconstruction.resolution import (
    TRUNCATED_SLICES,
    check_box_coverage,
    check_slice_coverage,
    create_job,
)
from tomo_scmd.reconstruction.result import Result
from tomo_scmd.reconstruction.slab_planner import RegionSlabPlanner, SlabPlanner
from tomo_scmd.reconstruction.voxel_arrays import (
    allows_negative_values,
    select_slices,
    validate_voxel_arrays,
)
from tomo_scmd.scan.diagnostics import merge_diagnostics
from tomo_scmd.scan.model import Scan

_MAX_CALIBRATION_SLICES = 8
# Resolved for each slab: workers differ, and a run may resume on another machine.
_PER_WORKER_SETTINGS = ("backend", "device")
_BOX_SETTINGS = ("volume_shape", "volume_center")


@dataclass(frozen=True)
class SlabPlan:
    """The partition of a volume, with the settings that can be estimated without a solver run.

    Attributes:
        slab_size: The output slices per slab. None means a single slab, which is solved exactly
            as `reconstruct` solves it in memory.
        central_slice: The index of a slice at the center of the object.
        sample: A few slices that span the object.
    """

    source: SliceSource
    planner: SlabPlanner
    slab_size: int | None
    central_slice: int = 0
    sample: Scan | None = None

    @classmethod
    def from_source(
        cls,
        source: SliceSource,
        request: RunRequest,
        limit_bytes: float,
        executor: Executor,
        *,
        always_sample: bool = False,
    ) -> Self:
        """Plan slabs that fit in `limit_bytes`. A small scan is sampled only if `always_sample`."""
        requested = request.recipe
        size, rows = requested.size or source.settings.get("size"), source.settings.get("rows")
        planner = create_planner(source, requested.model_copy(update={"size": size, "rows": rows}))
        allows_single_slab = executor.allows_single_slab
        if allows_single_slab and is_single_slab(planner, limit_bytes) and not always_sample:
            return cls(source, planner, None)
        sample, indices = source.read_sample()
        settings = request.solver_settings | {"backend": "native", "device": "cpu"}
        deferred_names = ["strength_scale", *_PER_WORKER_SETTINGS]
        if not source.geometry.is_circular:  # The sample's rows are not planes through the object.
            deferred_names.append("nonnegative")
        if isinstance(planner, RegionSlabPlanner):
            # The sample lies outside the box. Of its arrays, only the sign of the bounds matters.
            arrays = validate_voxel_arrays(request.voxel_arrays, planner.image_shape)
            settings |= dict.fromkeys([*_BOX_SETTINGS, *arrays]) | {"size": 2}
            if allows_negative_values(arrays) and requested.is_auto("nonnegative"):
                settings["nonnegative"] = False
            deferred_names += arrays
        else:
            settings |= select_slices(request.voxel_arrays, indices, source.slice_count)
        estimated = create_job(sample, None, settings).recipe
        # strength_scale depends on the coupling of adjacent slices, which the sample lacks.
        deferred = {k: getattr(requested, k) for k in deferred_names}
        estimated = estimated.model_copy(update=deferred)
        if isinstance(planner, RegionSlabPlanner):
            estimated = record_box(estimated, planner.box)
        planner = create_planner(source, estimated)
        if allows_single_slab and is_single_slab(planner, limit_bytes):
            return cls(source, planner, None)
        slab_size = resolve_slab_size(planner, limit_bytes, executor.count_workers())
        return cls(source, planner, slab_size, source.geometry.select_central_row(indices), sample)

    def estimate_disk_bytes(self, bits: int) -> float:
        """Return the size of the output, at `bits` per voxel, plus that of the float32 slabs."""
        voxel_count = math.prod(self.planner.image_shape)
        return voxel_count * (bits / 8 + (4 if self.slab_size else 0))

    def calibrate_settings(self, request: RunRequest, executor: Executor) -> Result:
        """Resolve `strength` and `passes` on a thin calibration slab at the object's center.

        Returns:
            The recipe, geometry, history and diagnostics of the volume, with an empty image.
        """
        assert self.slab_size
        source, planner, center = self.source, self.planner, self.central_slice
        if isinstance(planner, RegionSlabPlanner):
            return self._calibrate_region(planner, request, executor)
        thickness = len(planner.get_required_rows(range(center, center + self.slab_size)))
        max_count = _MAX_CALIBRATION_SLICES if METHODS[planner.recipe.method].is_iterative else 1
        count = min(thickness, source.slice_count, max_count)
        start = min(max(center - count // 2, 0), source.slice_count - count)
        readable = source.readable_slices
        slices = source.geometry.get_required_rows(range(start, start + count), readable)
        slab = Slab.from_source(source, slices, planner.recipe, request)
        if not (planner.halo or source.geometry.couples_rows or request.voxel_arrays):
            # If the slices are independent, a sample that spans the object is more representative.
            slab = dataclasses.replace(slab, read_data=functools.partial(SlabData, self.sample, {}))
        result = self._run_calibration(slab, request, executor)
        truncation = check_slice_coverage(
            result.geometry.select_rows(readable.start - slices.start, len(readable)),
            range(-readable.start, source.slice_count - readable.start),
        )
        geometry = result.geometry.select_rows(-slices.start, source.slice_count)
        return dataclasses.replace(
            result,
            geometry=geometry,
            diagnostics=merge_diagnostics(result.diagnostics, truncation),
            volume_center=planner.image_grid.get_box(geometry, source.slice_count).center,
        )

    def _calibrate_region(
        self, planner: RegionSlabPlanner, request: RunRequest, executor: Executor
    ) -> Result:
        """`calibrate_settings` on the middle slices of a box."""
        count = min(self.slab_size or 1, _MAX_CALIBRATION_SLICES)
        start = (planner.slice_count - count) // 2
        slices, readable = range(start, start + count), self.source.readable_slices
        slab = Slab.from_region(self.source, planner, slices, request)
        result = self._run_calibration(slab, request, executor)
        geometry = result.geometry.select_rows(
            -planner.get_required_rows(slices).start, planner.row_count
        )
        if not geometry.is_circular:  # The slab may have only some of the views.
            geometry = planner.geometry
        truncation = check_box_coverage(
            geometry.select_rows(readable.start, len(readable)), planner.box
        )
        return dataclasses.replace(
            result,
            recipe=record_box(result.recipe, planner.box),
            geometry=geometry,
            diagnostics=merge_diagnostics(result.diagnostics, truncation),
            volume_center=planner.box.center,
        )

    def _run_calibration(self, slab: Slab, request: RunRequest, executor: Executor) -> Result:
        """Return the slab's result with the volume's settings, and without its own findings."""
        source = self.source
        result = executor.call_function(slab.crop_voxel_arrays().run_calibration)
        overrides = {k: source.settings[k] for k in READING_SETTINGS if k in source.settings}
        overrides |= {"slab": self.slab_size, "halo": self.planner.halo, "unit": result.recipe.unit}
        for name in (*request.voxel_arrays, *_PER_WORKER_SETTINGS):
            overrides[name] = getattr(request.recipe, name)
        # The ends of the calibration slab are not those of the volume.
        shared = [entry for entry in result.diagnostics if entry.code != TRUNCATED_SLICES]
        return dataclasses.replace(
            result,
            recipe=result.recipe.model_copy(update=overrides),
            diagnostics=merge_diagnostics(source.diagnostics, shared),
            steps=None,
            selected_step=None,
            origin=None,
        )
