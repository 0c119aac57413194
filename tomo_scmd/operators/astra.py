"""The ASTRA back end: 2D projectors applied slice by slice, and 3D projectors on a GPU.

In ASTRA, row 0 of a slice is at +y in 2D and at -y in 3D, and 3D data is (row, view, column). On a
GPU, its back projection is only approximately the transpose of its forward projection.
"""

import contextlib
import math
import threading
import weakref
from collections import defaultdict
from typing import Any, NamedTuple, Self

import astra
import astra.experimental
import numpy as np

from tomo_scmd.array_types import Array, Indices
from tomo_scmd.errors import DeviceError, GpuMemoryError
from tomo_scmd.geometry import Geometry, Grid
from tomo_scmd.runtime.array_dispatch import as_contiguous, is_gpu_array

# ASTRA stores a call's geometry in one buffer per GPU, which a concurrent call would overwrite.
_gpu_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


class _Projector3d(NamedTuple):
    id: int
    volume_geometry: dict[str, Any]
    projection_geometry: dict[str, Any]


class AstraOperator:
    """`Operator` backed by ASTRA. It runs on the device that holds its input arrays."""

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        self.geometry, self.grid = geometry, grid
        self._projectors: dict[tuple[int, bool], Any] = {}

    def forward(self, volume: Array) -> Array:
        geometry, slice_count = self.geometry, volume.shape[2]
        row_count = geometry.fixed_row_count or slice_count
        data = np.empty((row_count, geometry.views, geometry.columns), np.float32, like=volume)
        self._run_projector("FP", self._to_astra_layout(volume).copy(), data, slice_count)
        return as_contiguous(data.transpose(1, 2, 0))

    def add_adjoint(self, data: Array, volume: Array) -> None:
        target = self._to_astra_layout(volume)
        back_projection = np.empty(target.shape, np.float32, like=volume)
        self._run_projector("BP", data.transpose(2, 0, 1).copy(), back_projection, len(target))
        target += back_projection

    def subset(self, views: Indices) -> Self:
        return type(self)(self.geometry[views], self.grid)

    def _uses_3d_projector(self, array: Array) -> bool:
        """Fan beam always runs in 2D, because ASTRA has no 3D geometry for a stack of fans."""
        return self.geometry.couples_rows or (is_gpu_array(array) and not self.geometry.divergence)

    def _to_astra_layout(self, volume: Array) -> Array:
        slices = volume.transpose(2, 0, 1)
        return slices[:, ::-1] if self._uses_3d_projector(volume) else slices

    def _run_projector(self, operation: str, source: Array, out: Array, slice_count: int) -> None:
        """Write the forward ("FP") or back ("BP") projection of `source` to `out`."""
        is_3d = self._uses_3d_projector(source)
        key = slice_count * is_3d, is_gpu_array(source)
        if key not in self._projectors:
            self._projectors[key] = (
                self._create_projector_3d(slice_count)
                if is_3d
                else self._create_projector_2d(is_gpu_array(source))
            )
        # Sentinel value: an ASTRA call can fail silently and leave `out` unchanged.
        out[-1, -1, -1] = math.inf
        float(out[-1, -1, -1])  # Synchronizes with the GPU, since ASTRA uses its own streams.
        run_projector = _run_projector_3d if is_3d else _run_projector_2d
        with _gpu_locks[str(out.device)] if is_gpu_array(out) else contextlib.nullcontext():
            succeeded = run_projector(operation, self._projectors[key], source, out)
        if not succeeded or (float(out[-1, -1, -1]) == math.inf and np.isfinite(source).all()):
            raise (GpuMemoryError if is_gpu_array(out) else DeviceError)(
                f"ASTRA did not complete a projection of {slice_count} slice(s), probably because "
                "it ran out of memory. Process fewer rows at a time, or set backend to native."
            )

    def _compute_window(self) -> list[float]:
        """Return the grid's minimum and maximum x, and its minimum and maximum y, in voxels."""
        grid = self.grid
        return [(c + side * grid.radius) / grid.voxel_size for c in grid.center for side in (-1, 1)]

    def _create_projector_2d(self, is_on_gpu: bool) -> int:
        beam_type = "fanflat_vec" if self.geometry.divergence else "parallel_vec"
        view_vectors = self.geometry.compute_view_vectors(self.grid.voxel_size)
        vectors = np.hstack([vector[:, :2] for vector in view_vectors[:3]])
        name = "cuda" if is_on_gpu else "line_fanflat" if self.geometry.divergence else "linear"
        detector = astra.create_proj_geom(beam_type, self.geometry.columns, vectors)
        volume = astra.create_vol_geom(self.grid.size, self.grid.size, *self._compute_window())
        projector_id = astra.create_projector(name, detector, volume)
        weakref.finalize(self, astra.projector.delete, projector_id)
        return int(projector_id)

    def _create_projector_3d(self, slice_count: int) -> _Projector3d:
        geometry, grid = self.geometry, self.grid
        beam_type = "cone_vec" if geometry.divergence else "parallel3d_vec"
        row_count = geometry.fixed_row_count or slice_count
        z_range = (
            np.array([-slice_count, slice_count]) / 2
        )  # The rows of a planar beam are 1 apart.
        if geometry.couples_rows:
            box = grid.get_box(geometry, row_count)
            z_range = (box.center[2] + z_range * box.slice_spacing) / grid.voxel_size
        vectors = np.hstack(geometry.compute_view_vectors(self.grid.voxel_size))
        detector = astra.create_proj_geom(beam_type, row_count, geometry.columns, vectors)
        shape, window = (
            (self.grid.size, self.grid.size, slice_count),
            (*self._compute_window(), *z_range),
        )
        volume = astra.create_vol_geom(*shape, *window)
        projector_id = astra.create_projector("cuda3d", detector, volume)
        weakref.finalize(self, astra.projector3d.delete, projector_id)
        return _Projector3d(int(projector_id), volume, detector)


def _run_projector_2d(operation: str, projector_id: int, source: Array, out: Array) -> bool:
    """Return True on success. ASTRA's direct calls log their errors instead of raising them."""
    _pop_last_error()
    for source_slice, out_slice in zip(source, out, strict=True):
        getattr(astra.projector, f"direct_{operation}")(projector_id, source_slice, out=out_slice)
    return not _pop_last_error()


def _pop_last_error() -> str:
    """Return and clear the last error that ASTRA logged in this thread."""
    return str(astra.log.AstraError(append_log=True))


def _run_projector_3d(operation: str, projector: _Projector3d, source: Array, out: Array) -> bool:
    """Return True on success. ASTRA's direct 3D calls would discard errors and output zeros."""
    volume, data = (source, out) if operation == "FP" else (out, source)
    with contextlib.ExitStack() as stack:
        ids = []
        for link_arguments in (
            ("-vol", projector.volume_geometry, volume),
            ("-sino", projector.projection_geometry, data),
        ):
            ids.append(astra.data3d.link(*link_arguments))
            stack.callback(astra.data3d.delete, ids[-1])
        try:
            getattr(astra.experimental, f"do_composite_{operation}")(projector.id, ids[:1], ids[1:])
        except astra.log.AstraError:
            return False
    return True
