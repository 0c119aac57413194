"""Find and read the detector rows from which some slices of a result were reconstructed."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.assessment.model import get_stack
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import Geometry, Grid, region
from tomo_scmd.io.filesystem.files import PathLike
from tomo_scmd.loading.resolved_scan import open_scan
from tomo_scmd.recipe import Recipe, split_settings
from tomo_scmd.recipe.coordinates import get_slice_spacing
from tomo_scmd.reconstruction.result import Result
from tomo_scmd.reconstruction.run import reconstruct_in_memory
from tomo_scmd.reconstruction.statistics import select_central_rows
from tomo_scmd.scan.model import Scan, validate_scan

MISMATCH_REMEDY = "Pass the scan that result was reconstructed from, loaded with the same settings."
# The slices around a box whose rows are read too.
_BOX_HALO = 4


class SlabRows(NamedTuple):
    """The rows for some slices of a result.

    Attributes:
        scan: The rows.
        grid_settings: The settings with which a reconstruction of `scan` has the result's voxels.
        slices: The result's slices that such a reconstruction has. For a cone beam, they exceed
            those requested, and may exceed the result's.
    """

    scan: Scan
    grid_settings: dict[str, Any]
    slices: range


@dataclass(frozen=True)
class RowSource:
    """A result's scan, in memory or in a file. Row 0 is the first of `row_count` output rows."""

    result: Result
    geometry: Geometry
    row_count: int
    readable_rows: range
    read_rows: Callable[[range], Scan]
    select_central_row: Callable[[], int]

    def __post_init__(self) -> None:
        slice_count = get_stack(self.result).shape[0]
        actual = (
            self.geometry.views,
            slice_count if self._is_box else self.row_count,
            self.geometry.columns,
        )
        expected = self.result.geometry.views, slice_count, self.result.geometry.columns
        if actual != expected:
            raise InputError(
                f"scan has (views, slices, columns) = {actual}, but result is of {expected}. "
                + MISMATCH_REMEDY
            )

    @property
    def _is_box(self) -> bool:
        return self.result.recipe.volume_shape is not None

    def select_central_slices(self, max_count: int) -> range:
        """Return adjacent slices at the center of the object, or of a box."""
        slice_count = get_stack(self.result).shape[0]
        center = slice_count // 2 if self._is_box else self.select_central_row()
        count = min(slice_count, max_count)
        start = min(max(center - count // 2, 0), slice_count - count)
        return range(start, start + count)

    def read_slab(self, slices: range) -> SlabRows:
        recipe = self.result.recipe
        settings: dict[str, Any] = {"size": recipe.size, "voxel_size": recipe.voxel_size}
        if not self._is_box:
            rows = self.geometry.get_required_rows(slices, self.readable_rows)
            return SlabRows(self.read_rows(rows), settings, rows)
        box = self.result.box.select_slices(slices)
        settings |= {"volume_shape": box.shape, "volume_center": box.center}
        if self.geometry.couples_rows:
            padded = box.select_slices(range(-_BOX_HALO, len(slices) + _BOX_HALO))
            rows = region.find_crossing_rows(padded, self.geometry, self.readable_rows)
            return SlabRows(self.read_rows(rows), settings, slices)
        row_box = Grid.from_geometry(self.geometry, 2).get_box(self.geometry, self.row_count)
        spacing = row_box.slice_spacing * (get_slice_spacing(recipe) or 1)
        rows = region.locate_slices(box, dataclasses.replace(row_box, slice_spacing=spacing))
        # A planar beam's z is relative to the middle of its rows.
        return SlabRows(self.read_rows(rows), settings | {"volume_center": box.center[:2]}, slices)


@contextlib.contextmanager
def open_row_source(
    scan: Scan | PathLike, result: Result, within: PathLike | None
) -> Iterator[RowSource]:
    """Raise `InputError` if the shapes of `scan` and `result` differ."""
    if not isinstance(scan, str | os.PathLike):
        validate_scan(scan)
        yield _wrap_scan(scan, result)
        return
    load_settings = split_settings(result.recipe.get_explicit_settings())[0]
    with open_scan(scan, Recipe.from_values(**load_settings), within) as resolved:
        yield RowSource(
            result,
            resolved.geometry,
            resolved.slice_count,
            resolved.readable_slices,
            lambda rows: resolved.read_scan(rows, include_required_rows=False),
            resolved.select_representative_slice,
        )


def _wrap_scan(scan: Scan, result: Result) -> RowSource:
    first, count = scan.output_rows.start, len(scan.output_rows)

    def read_rows(rows: range) -> Scan:
        if scan.data.ndim == 2:  # A custom regularizer expects the layout that it had before.
            return scan
        return scan.select_rows(slice(first + rows.start, first + rows.stop))

    return RowSource(
        result,
        scan.geometry.select_rows(first, count),
        count,
        range(-first, scan.rows - first),
        read_rows,
        lambda: select_central_rows(scan, 1).start - first,
    )


def reconstruct_fbp_slice(
    scan: Scan | PathLike, result: Result, slice_index: int, within: PathLike | None = None
) -> Array:
    """Return the (y, x) FBP image of one slice of `result`, from the same corrected data."""
    with open_row_source(scan, result, within) as source:
        rows = source.read_slab(range(slice_index, slice_index + 1))
    settings = {name: getattr(result.recipe, name) for name in ("window", "center", "air_offset")}
    image = reconstruct_in_memory(rows.scan, method="fbp", **settings, **rows.grid_settings).image
    return np.reshape(image, (-1, *image.shape[-2:]))[slice_index - rows.slices.start]
