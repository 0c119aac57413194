"""Cut a volume into overlapping slabs that fit in the memory of the host or of a GPU."""

import bisect
import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from tomo_scmd.geometry import Geometry, Grid, VoxelBox
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.resolved import SolverParameters
from tomo_scmd.reconstruction.memory import estimate_working_set
from tomo_scmd.reconstruction.methods import METHODS
from tomo_scmd.reconstruction.region_plan import (
    RegionPlan,
    get_halo,
    get_object_width,
    record_box,
    resolve_box,
)

# Python, its libraries and the kernels, also during compilation. It is a constant, and not the
# process's current usage, so that the same command always gives the same slabs.
BASE_BYTES = 420e6
_SIMD_WIDTH = 8
# Thicker slabs are no faster, and an interrupted one loses more work.
_MAX_SLAB_SLICES = 128


@dataclass(frozen=True)
class SlabPlanner:
    """Row 0 of `geometry` belongs to slice 0 of the volume."""

    geometry: Geometry
    slice_count: int
    readable_rows: range
    """A cone beam may read rows before the volume's first slice and after its last."""
    recipe: Recipe
    count_read_floats: Callable[[int], float] = lambda row_count: 0
    """Return the peak memory of reading this many rows, in float32 values."""

    @functools.cached_property
    def parameters(self) -> SolverParameters:
        return SolverParameters.from_recipe(self.recipe)

    @functools.cached_property
    def image_grid(self) -> Grid:
        return Grid.from_geometry(self.geometry, self.recipe.size, self.recipe.voxel_size)

    @functools.cached_property
    def halo(self) -> int:
        """The number of slices that are solved on either side of a slab, and then discarded."""
        return get_halo(self.recipe)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.slice_count, self.image_grid.size, self.image_grid.size

    def partition_slices(self, slab_size: int) -> list[range]:
        """Return the output slices of each slab."""
        starts = range(0, self.slice_count, slab_size)
        return [range(start, min(start + slab_size, self.slice_count)) for start in starts]

    def get_required_rows(self, output_slices: range) -> range:
        with_halo = range(output_slices.start - self.halo, output_slices.stop + self.halo)
        return self.geometry.get_required_rows(with_halo, self.readable_rows)

    def count_views(self, output_slices: range) -> int:
        """Return the number of views that a slab uses."""
        return self.geometry.views

    def get_solver_shape(self, output_slices: range) -> tuple[int, int, int]:
        """Return the (z, y, x) voxels that a slab solves for, with its halo and its padding."""
        rows, grid = self.get_required_rows(output_slices), self.image_grid
        if METHODS[self.recipe.method].is_iterative:
            geometry = self.geometry.select_rows(rows.start, len(rows))
            grid = grid.pad_to_object(get_object_width(self.recipe, geometry), geometry)
        return grid.count_slices(len(rows)), grid.size, grid.size

    def estimate_bytes(self, slab_size: int, device: str = "cpu") -> float:
        """Return the peak memory of solving a slab on `device`.

        The host also reads the next slab, and writes the previous one, at the same time.
        """
        sinogram_size = self.geometry.views * self.geometry.columns
        working_set = estimate_working_set(self.recipe, self.geometry, self.recipe.regularizer)

        def count_floats(output_slices: range) -> float:
            row_count = len(self.get_required_rows(output_slices))
            slices, size, _ = self.get_solver_shape(output_slices)
            ray_count = row_count * self.count_views(output_slices) * self.geometry.columns
            floats = working_set.count_floats(slices * size**2, ray_count, device)
            if device == "cuda":
                return floats
            # The scan and its weights stay in memory beside the solver's copies.
            return floats + 2 * ray_count + self.count_read_floats(row_count)

        slabs = self.partition_slices(slab_size)
        peak_floats = max(map(count_floats, [*slabs[:2], slabs[len(slabs) // 2], *slabs[-2:]]))
        # Sample views, filters and the threads' buffers grow with a slice, not with the slab.
        return 4 * peak_floats + (0 if device == "cuda" else BASE_BYTES + 24 * sinogram_size)

    @property
    def max_solver_slices(self) -> int:
        """The useful thickness of a slab, which grows with the overlap between slabs."""
        if not self.geometry.is_circular:  # A helical slab overlaps by the detector's height.
            return max(_MAX_SLAB_SLICES, 8 * len(self.readable_rows))
        ends = range(1), range(self.slice_count - 1, self.slice_count)
        unbounded = range(-(2**30), 2**30)
        overlap = max(len(self.geometry.get_required_rows(end, unbounded)) for end in ends)
        return max(_MAX_SLAB_SLICES, 8 * overlap)

    def select_slab_size(self, limit_bytes: float, worker_count: int, device: str = "cpu") -> int:
        """Return the output slices of each slab, for equal slabs that fit; at least 1."""
        total, halo = self.slice_count, self.halo
        estimate_bytes = functools.partial(self.estimate_bytes, device=device)
        sizes = range(1, min(max(self.max_solver_slices - 2 * halo, 2 * halo), total) + 1)
        max_size = max(bisect.bisect(sizes, limit_bytes, key=estimate_bytes), 1)
        slab_count = worker_count * -(-total // (max_size * worker_count))
        size = max(-(-total // slab_count), 2 * halo)
        size += -(size + 2 * halo) % _SIMD_WIDTH  # The kernels process whole vectors of slices.
        if size > max_size and 3 * _SIMD_WIDTH <= max_size < total:
            size -= _SIMD_WIDTH
        size = min(size, max_size)
        return size if estimate_bytes(size) <= limit_bytes else max_size


@dataclass(frozen=True, kw_only=True)
class RegionSlabPlanner(SlabPlanner):
    """Cuts the `box` of a scan with `row_count` rows. Each slab is solved as a region."""

    box: VoxelBox
    row_count: int

    @classmethod
    def from_scan(
        cls, geometry: Geometry, row_count: int, readable_rows: range, recipe: Recipe
    ) -> Self:
        box = resolve_box(recipe, geometry, row_count, range(row_count))
        return cls(geometry, box.shape[0], readable_rows, recipe, box=box, row_count=row_count)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.box.shape

    def plan_slab(self, output_slices: range) -> RegionPlan:
        box = self.box.select_slices(output_slices)
        return RegionPlan.from_box(
            box, self.recipe, self.geometry, self.row_count, self.readable_rows
        )

    def get_required_rows(self, output_slices: range) -> range:
        return self.plan_slab(output_slices).rows

    def count_views(self, output_slices: range) -> int:
        views = self.plan_slab(output_slices).views
        return self.geometry.views if views is None else len(views)

    def get_solver_shape(self, output_slices: range) -> tuple[int, int, int]:
        """Return the shape of the region's grid or of its exterior's, whichever is larger."""
        plan = self.plan_slab(output_slices)
        grids = filter(None, (plan.flat_grid or plan.grid, plan.object_grid))
        shapes = ((grid.count_slices(len(plan.rows)), grid.size, grid.size) for grid in grids)
        return max(shapes, key=math.prod)

    def create_slab_recipe(self, output_slices: range) -> Recipe:
        """Return the recipe that selects `output_slices` from a scan of their required rows."""
        box = self.box.select_slices(output_slices)
        if not self.geometry.couples_rows:  # Its z counts from the middle of the scan's rows.
            rows, (x, y, z) = self.get_required_rows(output_slices), box.center
            z -= (rows.start + rows.stop - self.row_count) / 2 * box.slice_spacing
            box = dataclasses.replace(box, center=(x, y, z))
        return record_box(self.recipe, box)
