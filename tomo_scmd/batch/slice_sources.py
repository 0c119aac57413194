"""Sources of a run's projection data, by slice: a scan's files, or a scan in memory."""

import dataclasses
import functools
import glob
import hashlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from tomo_scmd.array_types import Indices
from tomo_scmd.geometry import Geometry
from tomo_scmd.io.filesystem.fingerprints import Fingerprint
from tomo_scmd.loading.resolved_scan import ROW_CHUNK_SIZE, ResolvedScan, open_scan
from tomo_scmd.loading.step import count_halo_rows
from tomo_scmd.loading.steps import STEPS
from tomo_scmd.recipe import Recipe
from tomo_scmd.scan.diagnostics import Diagnostic
from tomo_scmd.scan.model import Scan
from tomo_scmd.scan.sampling import MAX_SAMPLE_ROWS


class SlabData(NamedTuple):
    scan: Scan | None
    """The slab's corrected projections, or None if they contain no valid value."""
    defect_counts: dict[str, Indices]
    """For each type of defect, the number corrected in each slice."""


class SliceSource(Protocol):
    @property
    def slice_count(self) -> int:
        """The number of requested slices."""

    @property
    def readable_slices(self) -> range:
        """Relative to the first requested slice. For a cone beam, it can exceed the request."""

    @property
    def geometry(self) -> Geometry: ...

    @property
    def settings(self) -> dict[str, Any]:
        """The `Scan.settings` of the whole scan."""

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]: ...

    def estimate_read_floats(self, slice_count: int) -> float:
        """Return the peak memory of reading `slice_count` slices, in float32 values."""

    def read_scan(self) -> Scan:
        """Read all requested slices."""

    def read_sample(self) -> tuple[Scan, Indices]:
        """Return a few slices that span the object, and their indices."""

    def create_reader(self, slices: range, views: Indices | None = None) -> Callable[[], SlabData]:
        """Return a picklable function that reads `slices`, of all views or of `views`."""


class FileSliceSource:
    """Reopens the scan for each read, which releases the reader's memory maps."""

    def __init__(self, path: Path, scan: ResolvedScan, within: Path | None = None) -> None:
        self._path, self._load_settings, self._within = path, scan.load_settings, within
        self.slice_count, self.readable_slices = scan.slice_count, scan.readable_slices
        self.geometry = scan.geometry
        self.settings, self.diagnostics = scan.scan_settings, scan.diagnostics
        reader = scan.reader
        self._parameters, self._halo_rows = reader.parameters, count_halo_rows(STEPS, reader)
        references = (*reader.source.flats, *reader.source.darks)
        reference_count = sum(reference.frames.shape[0] for reference in references)
        self._floats_per_row = reader.width * (
            (6 if self._halo_rows else 4) * reader.view_count + 3 * reference_count + 400
        )
        self._rows_per_slice, self._detector_rows = scan.rows_per_slice, reader.height

    def estimate_read_floats(self, slice_count: int) -> float:
        if self.geometry.views_per_voxel < self.geometry.views:  # See `read_views`.
            slice_count = min(slice_count, ROW_CHUNK_SIZE)
        row_count = slice_count * self._rows_per_slice + 2 * self._halo_rows
        return min(row_count, self._detector_rows) * self._floats_per_row

    def read_scan(self) -> Scan:
        with open_scan(self._path, Recipe.from_values(**self._load_settings), self._within) as scan:
            return dataclasses.replace(scan, diagnostics=self.diagnostics).read_scan()

    def read_sample(self) -> tuple[Scan, Indices]:
        with open_scan(self._path, Recipe.from_values(**self._load_settings), self._within) as scan:
            return scan.read_sample()

    def create_reader(self, slices: range, views: Indices | None = None) -> Callable[[], SlabData]:
        settings = self._load_settings | {
            name: _make_absolute(value)
            for name in ("angles_deg", "flats", "darks")
            if isinstance(value := getattr(self._parameters, name), str)
        }
        return functools.partial(
            _read_slab_data, self._path.absolute(), settings, slices, views, self._within
        )


def _make_absolute(path_spec: str) -> str:
    """Prefix the working directory if `path_spec` matches a file in it: a worker's may differ."""
    path = path_spec.split("::")[0]
    exists = path and (os.path.lexists(path) or glob.glob(path))  # noqa: PTH207
    return os.path.join(os.getcwd(), path_spec) if exists else path_spec  # noqa: PTH109, PTH118


def _read_slab_data(
    path: Path, settings: dict[str, Any], slices: range, views: Indices | None, within: Path | None
) -> SlabData:
    with open_scan(path, Recipe.from_values(**settings), within) as scan:
        block = scan.read_block(slices) if views is None else scan.read_views(slices, views)
        starts = np.arange(len(slices)) * scan.rows_per_slice
        defect_counts = {
            name: np.add.reduceat(counts, starts) for name, counts in block.defect_counts.items()
        }
        return SlabData(
            scan.build_scan(block, slices, views) if block.is_usable else None, defect_counts
        )


@dataclass(frozen=True)
class MemorySliceSource:
    scan: Scan

    def __post_init__(self) -> None:
        vars(self)["scan"] = self.scan.replace(geometry=self.scan.geometry.simplify())

    @property
    def slice_count(self) -> int:
        return self.scan.rows

    @property
    def readable_slices(self) -> range:
        return range(self.scan.rows)

    @property
    def geometry(self) -> Geometry:
        return self.scan.geometry

    @property
    def settings(self) -> dict[str, Any]:
        return self.scan.settings

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return self.scan.diagnostics

    def estimate_read_floats(self, slice_count: int) -> float:
        return 0

    def read_scan(self) -> Scan:
        return self.scan

    def read_sample(self) -> tuple[Scan, Indices]:
        rows = self.scan.select_sample_rows(min_count=MAX_SAMPLE_ROWS)
        return self.scan.select_rows(rows), rows

    def create_reader(self, slices: range, views: Indices | None = None) -> Callable[[], SlabData]:
        slab_scan = self.scan.select_rows(slice(slices.start, slices.stop))
        slab_scan = slab_scan if views is None else slab_scan[views]
        is_usable = slab_scan.weights is None or slab_scan.weights.any()
        return functools.partial(SlabData, slab_scan if is_usable else None, {})


def compute_scan_fingerprint(scan: Scan, voxel_arrays: Iterable[Any]) -> Fingerprint:
    """Hash the geometry, settings and arrays of an in-memory scan, and `voxel_arrays`."""
    digest = hashlib.blake2b(
        repr((scan.geometry.to_dict(), scan.settings)).encode(), digest_size=12
    )
    for array in scan.data, scan.weights, scan.open_beam, *voxel_arrays:
        for plane in () if array is None else array:
            digest.update(np.ascontiguousarray(plane).data)
    return Fingerprint(digest.hexdigest(), "")
