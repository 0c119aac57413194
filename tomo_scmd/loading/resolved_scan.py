"""An open scan file whose load settings are resolved, so that any of its slices can be read."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tomo_scmd.array_types import Indices
from tomo_scmd.geometry import Geometry, create_cone_from_fan
from tomo_scmd.geometry.grid import get_offset_scan_size
from tomo_scmd.io.filesystem.files import PathLike
from tomo_scmd.io.readers import open_source
from tomo_scmd.io.source import Source
from tomo_scmd.loading.estimation import select_sample_rows
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.preparation import describe_defects, estimate_scan_settings, prepare_rows
from tomo_scmd.loading.row_block import RowBlock, concatenate_blocks
from tomo_scmd.loading.steps.binning import count_rows_per_slice
from tomo_scmd.recipe import LOAD_SETTINGS, Recipe
from tomo_scmd.scan.diagnostics import Diagnostic
from tomo_scmd.scan.index_ranges import format_rows, parse_row_step
from tomo_scmd.scan.model import Scan
from tomo_scmd.scan.sampling import count_sample_rows

ROW_CHUNK_SIZE = 16


@contextlib.contextmanager
def open_scan(
    path: PathLike, recipe: Recipe, within: PathLike | None = None
) -> Iterator["ResolvedScan"]:
    with open_source(path, recipe, within) as source:
        yield ResolvedScan.from_source(source, recipe)


@dataclass(frozen=True)
class ResolvedScan:
    """Slice 0 is the first requested one. A cone beam can also read slices outside the request."""

    reader: FrameReader
    diagnostics: tuple[Diagnostic, ...]

    @classmethod
    def from_source(cls, source: Source, recipe: Recipe) -> Self:
        if source.geometry and "center" not in recipe.model_fields_set:
            recipe = recipe.resolve(center=source.geometry.center)
        reader = FrameReader(source, recipe)
        is_sampled = recipe.is_auto("center")
        reader.require_memory(
            count_sample_rows(reader.view_count, reader.width) if is_sampled else 1
        )
        return cls(*estimate_scan_settings(reader))

    @property
    def load_settings(self) -> dict[str, Any]:
        return {name: getattr(self.reader.recipe, name) for name in LOAD_SETTINGS}

    @property
    def scan_settings(self) -> dict[str, Any]:
        """The load settings, and the solver settings that follow from the scan."""
        source = self.reader.source
        size = None if source.truth else get_offset_scan_size(self.geometry)
        implied = {"size": size, "opacity": source.opacity}
        return self.load_settings | {name: value for name, value in implied.items() if value}

    @property
    def geometry(self) -> Geometry:
        """The geometry of the requested slices, after crop and binning."""
        reader, geometry = self.reader, self.reader.geometry
        if reader.has_trajectory:
            row_count = self.slice_count * self.rows_per_slice
            geometry = reader.trajectory.select_rows(int(reader.rows[0]), row_count)
        elif reader.is_cone:
            row_count = self.slice_count * self.rows_per_slice
            geometry = create_cone_from_fan(
                geometry, row_count, reader.middle_row - int(reader.rows[0])
            )
        return geometry.bin_pixels(reader.parameters.binning)

    @property
    def rows_per_slice(self) -> int:
        return count_rows_per_slice(self.reader)

    @property
    def slice_count(self) -> int:
        return max(len(self.reader.rows) // self.rows_per_slice, 1)

    @property
    def readable_slices(self) -> range:
        if not self.reader.is_cone or self.reader.has_trajectory:
            return range(self.slice_count)
        first_row, step = int(self.reader.rows[0]), self.rows_per_slice
        return range(-(first_row // step), (self.reader.height - first_row) // step)

    def get_file_rows(self, slices: range) -> Indices:
        indices = np.arange(slices.start * self.rows_per_slice, slices.stop * self.rows_per_slice)
        return self.reader.rows[0] + indices if self.reader.is_cone else self.reader.rows[indices]

    def select_sample_slices(self, near: float | None = None) -> Indices:
        """Return a few slices that show the object: spread out, or closest to file row `near`."""
        rows = select_sample_rows(self.reader, self.reader.rows, near)
        indices = np.searchsorted(self.reader.rows, rows) // self.rows_per_slice
        return np.unique(np.minimum(indices, self.slice_count - 1))

    def select_representative_slice(self) -> int:
        near = self.reader.middle_row if self.reader.is_cone else None
        return self.geometry.select_central_row(self.select_sample_slices(near))

    def read_scan(self, slices: range | None = None, *, include_required_rows: bool = True) -> Scan:
        """Read and prepare consecutive slices.

        Args:
            slices: The slices to read; by default, all that were requested.
            include_required_rows: Also read the other rows whose rays cross these slices, as a
                cone-beam reconstruction needs.
        """
        requested = input_slices = slices or range(self.slice_count)
        if include_required_rows:
            input_slices = self.geometry.get_required_rows(requested, self.readable_slices)
        block = self.read_block(input_slices)
        scan = self.build_scan(block, input_slices)
        totals = {name: int(counts.sum()) for name, counts in block.defect_counts.items()}
        settings = self.scan_settings
        if slices and not self.reader.has_trajectory:
            rows, is_even = self.get_file_rows(requested), parse_row_step(settings["rows"])
            settings["rows"] = format_rows(rows) if is_even else ",".join(map(str, rows))
        output = slice(requested.start - input_slices.start, requested.stop - input_slices.start)
        image_slices = range(len(scan.truth if scan.truth is not None else ()))
        if input_slices != requested:
            image_slices = scan.geometry.locate_row_slices(range(output.start, output.stop))
        return scan.replace(
            output_row_slice=slice(None) if input_slices == requested else output,
            truth=None
            if scan.truth is None
            else scan.truth[image_slices.start : image_slices.stop],
            settings=settings,
            diagnostics=(*self.diagnostics, *describe_defects(totals), *scan.diagnostics),
        )

    def read_sample(self) -> tuple[Scan, Indices]:
        """Return the sample slices as one scan of independent rows, and their indices."""
        indices = self.select_sample_slices()
        block = concatenate_blocks([self.read_block(range(index, index + 1)) for index in indices])
        return self._wrap_block(block, self.geometry.to_planar()), indices

    def read_block(self, slices: range) -> RowBlock:
        return prepare_rows(self.reader, self.get_file_rows(slices))

    def read_views(self, slices: range, views: Indices) -> RowBlock:
        """Return `views` of `slices`. The corrections need all views, of a few rows at a time."""
        chunks = (slices[k : k + ROW_CHUNK_SIZE] for k in range(0, len(slices), ROW_CHUNK_SIZE))
        return concatenate_blocks([self.read_block(chunk).select_views(views) for chunk in chunks])

    def build_scan(self, block: RowBlock, slices: range, views: Indices | None = None) -> Scan:
        """Return the block of `slices` as a scan, with the true image if the file has one."""
        geometry, truth = (
            self.geometry.select_rows(slices.start, len(slices)),
            self.reader.source.truth,
        )
        if views is not None:
            return self._wrap_block(block, geometry[views])
        scan = self._wrap_block(block, geometry)
        if truth and geometry.columns == self.reader.width:
            if slice_count := geometry.fixed_slice_count:
                is_whole = (slice_count, len(slices)) == (truth.shape[1], self.reader.height)
                image = truth.read(np.arange(slice_count)).swapaxes(0, 1) if is_whole else None
                return scan.replace(truth=image)
            return scan.replace(truth=truth.read(self.get_file_rows(slices)).swapaxes(0, 1))
        return scan

    def _wrap_block(self, block: RowBlock, geometry: Geometry) -> Scan:
        # The gaps are interpolated already. Zero weights make `Scan` refuse an unusable block.
        scan = Scan(block.data, geometry, weights=None if block.is_usable else 0)
        if block.weights is not None and (self.reader.weights or block.weights.min() < 1):
            factor = 1 if scan.weights is None else scan.weights
            scan = scan.replace(weights=np.multiply(block.weights, factor, out=block.weights))
        return scan.replace(
            open_beam=block.open_beam, settings=self.scan_settings, is_prepared=True
        )
