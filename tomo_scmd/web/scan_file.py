"""The app's reads of a scan file, all of which are confined to one directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.assessment.slab_rows import reconstruct_fbp_slice
from tomo_scmd.batch.executors.local import LocalExecutor
from tomo_scmd.batch.scan_job import RecipeDefaults, ScanJob
from tomo_scmd.batch.volume_run import ProgressCallback, is_up_to_date, reconstruct_to_output
from tomo_scmd.io.discovery.scans import get_scan_name
from tomo_scmd.io.filesystem.fingerprints import compute_digest
from tomo_scmd.io.readers import open_source
from tomo_scmd.io.writers.registry import DEFAULT_SUFFIXES
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.load import load_for_reconstruction
from tomo_scmd.loading.resolved_scan import open_scan
from tomo_scmd.recipe import Recipe, split_settings
from tomo_scmd.reconstruction.result import Result
from tomo_scmd.scan.diagnostics import Diagnostic
from tomo_scmd.scan.model import Scan


class ScanInfo(NamedTuple):
    """A scan's dimensions, and the resolved settings and findings that `load` would produce."""

    settings: dict[str, Any]
    diagnostics: tuple[Diagnostic, ...]
    shape: tuple[int, int, int]
    """(views, rows, columns), where rows and columns are those of a full frame."""
    slice_start_rows: list[int]
    """The first detector row of each slice."""
    representative_slice_index: int
    """The index of a slice that intersects the object."""


@dataclass(frozen=True)
class ScanFile:
    """A scan that may reference only files within `root_directory`.

    The methods ignore the entries of `settings` that are not settings of `load`.
    """

    root_directory: Path
    relative_path: Path

    @property
    def path(self) -> Path:
        return self.root_directory / self.relative_path

    def read_info(self, settings: dict[str, Any]) -> ScanInfo:
        """Resolve the automatic load settings from a sample of the detector rows."""
        with open_scan(self.path, _create_load_recipe(settings), self.root_directory) as opened:
            reader, rows = (
                opened.reader,
                opened.get_file_rows(range(opened.slice_count)).reshape(opened.slice_count, -1),
            )
            shape = reader.view_count, reader.height, reader.width
            return ScanInfo(
                opened.load_settings,
                opened.diagnostics,
                shape,
                rows[:, 0].tolist(),
                opened.select_representative_slice(),
            )

    def read_projection(self, view_index: int, settings: dict[str, Any]) -> Array:
        """Return one uncorrected frame, (rows, columns), cropped and with the axis vertical."""
        recipe = _create_load_recipe(settings)
        with open_source(self.path, recipe, self.root_directory) as source:
            reader = FrameReader(source, recipe)
            frames = reader.read_stored(
                source.projections, np.arange(reader.height), slice(view_index, view_index + 1)
            )
            return frames[0].astype(np.float32)

    def load_slice(self, slice_index: int, settings: dict[str, Any]) -> Scan:
        """Read and correct only the detector rows that one slice requires."""
        with open_scan(self.path, _create_load_recipe(settings), self.root_directory) as opened:
            return opened.read_scan(range(slice_index, slice_index + 1))

    def load_all_slices(self, settings: dict[str, Any]) -> Scan:
        return load_for_reconstruction(
            self.path, None, split_settings(settings)[0], self.root_directory
        )

    def reconstruct_fbp_slice(self, result: Result, slice_index: int) -> Array:
        """Return the FBP image of one slice of `result`, from the same corrected data."""
        return reconstruct_fbp_slice(self.path, result, slice_index, self.root_directory)

    def write_volume(
        self, settings: dict[str, Any], output_directory: Path, progress: ProgressCallback
    ) -> Result:
        """Reconstruct in slabs, to a file whose name is unique to the scan and `settings`.

        The same request therefore resumes or reuses its file, and none replaces another's.
        """
        job = ScanJob.from_scan(self.path, RecipeDefaults(), settings, self.root_directory)
        stem = get_scan_name(self.path).replace(".", "_") if self.relative_path.name else "volume"
        digest = compute_digest({"request": job.origin["request"], "format": settings["format"]})[
            :8
        ]
        output = output_directory / f"{stem}-{digest}{DEFAULT_SUFFIXES[settings['format']]}"
        if not is_up_to_date(job, output):
            reconstruct_to_output(job, output, LocalExecutor(), False, progress)
        return Result.open_lazily(output)


def _create_load_recipe(settings: dict[str, Any]) -> Recipe:
    return Recipe.from_values(**split_settings(settings)[0])
