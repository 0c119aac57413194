"""The reconstruction of one slab, which is the same on every executor."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.backends.selection import CPU_FALLBACK
from tomo_scmd.batch.checkpoint import SlabStore
from tomo_scmd.batch.request import RunRequest
from tomo_scmd.batch.slice_sources import SlabData, SliceSource
from tomo_scmd.errors import InputError
from tomo_scmd.recipe import Recipe
from tomo_scmd.reconstruction.result import Result
from tomo_scmd.reconstruction.run import reconstruct_in_memory
from tomo_scmd.reconstruction.slab_planner import RegionSlabPlanner, SlabPlanner
from tomo_scmd.reconstruction.verdict import SlabVerdict
from tomo_scmd.reconstruction.voxel_arrays import select_slices
from tomo_scmd.scan.diagnostics import serialize_diagnostics


@dataclass(frozen=True)
class Slab:
    """The inputs of one slab's reconstruction.

    Attributes:
        read_data: Reads the slab's projections.
        recipe: The settings that all slabs share.
        custom_objects: The settings that a recipe cannot store.
        voxel_arrays: The per-voxel settings, for a volume of `volume_slice_count` slices.
        slices: The slab's slices in that volume, including the halo.
    """

    read_data: Callable[[], SlabData]
    recipe: Recipe
    custom_objects: dict[str, Any]
    voxel_arrays: dict[str, Any]
    slices: range
    volume_slice_count: int

    @classmethod
    def from_source(
        cls, source: SliceSource, slices: range, recipe: Recipe, request: RunRequest
    ) -> Self:
        reader, objects = source.create_reader(slices), request.custom_objects
        return cls(reader, recipe, objects, request.voxel_arrays, slices, source.slice_count)

    @classmethod
    def from_region(
        cls, source: SliceSource, planner: RegionSlabPlanner, slices: range, request: RunRequest
    ) -> Self:
        """Return the slab whose image has exactly these `slices` of the planner's box."""
        plan = planner.plan_slab(slices)
        reader = source.create_reader(plan.rows, plan.views)
        recipe, objects = planner.create_slab_recipe(slices), request.custom_objects
        return cls(reader, recipe, objects, request.voxel_arrays, slices, planner.slice_count)

    def crop_voxel_arrays(self) -> Self:
        """Return a copy that holds only its own slices of the voxel arrays, to send to a worker."""
        arrays = select_slices(self.voxel_arrays, self.slices, self.volume_slice_count)
        return dataclasses.replace(
            self,
            custom_objects={k: v for k, v in self.custom_objects.items() if k not in arrays},
            voxel_arrays=arrays,
            slices=range(len(self.slices)),
            volume_slice_count=len(self.slices),
        )

    def reconstruct_data(self, data: SlabData) -> Result | None:
        """Return the slab's result, or None if `data` contains no valid value."""
        if data.scan is None:
            return None
        settings = self.custom_objects | self.crop_voxel_arrays().voxel_arrays
        return reconstruct_in_memory(data.scan, recipe=self.recipe, **settings)

    def run_calibration(self) -> Result:
        """Reconstruct the slab. Return the resolved recipe and the history, with an empty image."""
        result = self.reconstruct_data(self.read_data())
        if result is None:
            raise InputError(
                "The calibration slices, at the center of the object, have no usable value. "
                "Set rows to a range with valid data."
            )
        return dataclasses.replace(result, image=np.empty(0, np.float32))


@dataclass(frozen=True)
class SlabTask:
    """Reconstructs `slab` and writes its `output_slices`, which exclude the halo, to `store`."""

    slab: Slab
    store: SlabStore
    slab_index: int
    output_slices: slice
    output_rows: slice
    """The rows of the slab's data whose defects it reports."""

    @classmethod
    def from_plan(
        cls, source: SliceSource, planner: SlabPlanner, request: RunRequest, store: SlabStore,
        index: int,
    ) -> Self:  # fmt: skip
        slices = store.get_slab_slices(index)
        if isinstance(planner, RegionSlabPlanner):
            slab = Slab.from_region(source, planner, slices, request)
            rows = planner.plan_slab(slices).output_rows
            if index and not planner.geometry.is_circular:  # All of its slabs read the same rows.
                rows = range(0)
            return cls(slab, store, index, slice(None), slice(rows.start, rows.stop))
        rows = planner.get_required_rows(slices)
        output = slice(slices.start - rows.start, slices.stop - rows.start)
        slab = Slab.from_source(source, rows, planner.recipe, request)
        return cls(slab, store, index, output, output)

    def compute_output(self, data: SlabData) -> tuple[Array, dict[str, Any]]:
        """Return the output slices and the JSON details to store with them."""
        result = self.slab.reconstruct_data(data)
        defect_counts = {
            name: int(counts[self.output_rows].sum()) for name, counts in data.defect_counts.items()
        }
        if result is None:
            shape = len(self.store.get_slab_slices(self.slab_index)), *self.store.shape[1:]
            return np.zeros(shape, np.float32), {"found": defect_counts}
        fallbacks = tuple(entry for entry in result.diagnostics if entry.code == CPU_FALLBACK)
        image = result.image[self.output_slices]
        return image, {
            "found": defect_counts,
            "where": {"backend": result.recipe.backend, "device": result.recipe.device},
            "verdict": SlabVerdict.from_result(result, image)._asdict(),
            **serialize_diagnostics(fallbacks),
        }

    def run(self) -> None:
        self.store.write_slab(self.slab_index, *self.compute_output(self.slab.read_data()))
