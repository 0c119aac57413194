"""One scan to reconstruct, with its requested settings and the fingerprint of its inputs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tomo_scmd.batch.request import RunRequest
from tomo_scmd.batch.slab_sizing import require_estimation_memory
from tomo_scmd.batch.slice_sources import (
    FileSliceSource,
    MemorySliceSource,
    SliceSource,
    compute_scan_fingerprint,
)
from tomo_scmd.io.discovery.file_names import MIN_SERIES_LENGTH
from tomo_scmd.io.filesystem.files import PathLike
from tomo_scmd.io.filesystem.fingerprints import (
    Fingerprint,
    compute_fingerprint,
    compute_path_digest,
)
from tomo_scmd.io.readers import open_source
from tomo_scmd.io.registry import get_format
from tomo_scmd.io.writers.identification import is_result
from tomo_scmd.loading.resolved_scan import ResolvedScan
from tomo_scmd.recipe import LOAD_SETTINGS, READING_SETTINGS, Recipe, split_settings
from tomo_scmd.reconstruction.result import load_recipe, read_result_fields
from tomo_scmd.reconstruction.voxel_arrays import get_image_paths
from tomo_scmd.scan.model import Scan


def compute_series_key(scan_path: Path, files: list[Path]) -> str | None:
    """Identify a series by its first frame, whichever path opened it. None for other scans."""
    frames = [path for path in files if get_format(path).is_series]
    is_series = scan_path.is_dir() or get_format(scan_path).is_series
    return (
        compute_path_digest(frames[0]) if is_series and len(frames) >= MIN_SERIES_LENGTH else None
    )


@dataclass(frozen=True)
class RecipeDefaults:
    """Default settings, from a recipe or a saved result.

    Attributes:
        settings: All settings that the recipe sets.
        origin: The saved result's origin, if it records which settings were estimated.
        path: The file that the settings were read from.
    """

    settings: dict[str, Any] = field(default_factory=dict)
    origin: dict[str, Any] | None = None
    path: Path | None = None

    @classmethod
    def from_file(cls, path: PathLike) -> Self:
        origin = (read_result_fields(path)[1]["origin"] or {}) if is_result(path) else {}
        # Only a run with an output records which settings it estimated.
        return cls(
            load_recipe(path).get_explicit_settings(),
            origin if "measured" in origin else None,
            Path(path),
        )

    @property
    def estimated_names(self) -> list[str]:
        return list(self.origin["measured"]) if self.origin else []

    @property
    def explicit_settings(self) -> dict[str, Any]:
        return {k: v for k, v in self.settings.items() if k not in self.estimated_names}


@dataclass(frozen=True)
class ScanJob:
    """A scan and the request to apply to it.

    Attributes:
        scan: The scan's path, or a scan in memory.
        request: The requested settings, merged with the defaults.
        fingerprinted_paths: The files of the scan and of the per-voxel settings.
        scan_fingerprint: The fingerprint of these files, or of the arrays in memory.
        inherited_names: Settings in `request` that an earlier run estimated on the same scan.
        recipe_path: The file that the defaults were read from.
        within: If given, the directory outside which no file of the scan is read.
    """

    scan: Path | Scan
    request: RunRequest
    fingerprinted_paths: list[Path]
    scan_fingerprint: Fingerprint
    inherited_names: tuple[str, ...] = ()
    recipe_path: Path | None = None
    within: Path | None = None

    @classmethod
    def from_scan(
        cls,
        scan: PathLike | Scan,
        defaults: RecipeDefaults,
        settings: dict[str, Any],
        within: Path | None = None,
    ) -> Self:
        """Merge `settings` over `defaults`, and fingerprint the inputs.

        The estimates of a saved result are reused only for the same scan and the same settings.
        """
        if isinstance(scan, Scan):
            applicable = {k: v for k, v in defaults.settings.items() if k not in READING_SETTINGS}
            request = RunRequest.from_settings(applicable | settings)
            voxel_arrays = request.voxel_arrays.values()
            return cls(scan, request, [], compute_scan_fingerprint(scan, voxel_arrays))
        request = RunRequest.from_settings(defaults.explicit_settings | settings, LOAD_SETTINGS)
        with open_source(scan, request.recipe, within) as source:
            paths = source.files
        paths += filter(Path.is_file, get_image_paths(request.image_settings).values())
        scan_fingerprint = compute_fingerprint(paths)
        overrides = RunRequest.from_settings(settings).image_settings
        has_same_settings = all(defaults.settings.get(k) == v for k, v in overrides.items())
        is_same_scan = defaults.origin and defaults.origin["scan"] == scan_fingerprint.content
        inherited_names: tuple[str, ...] = ()
        if is_same_scan and has_same_settings:
            request = RunRequest.from_settings(defaults.settings | settings, LOAD_SETTINGS)
            inherited_names = tuple(k for k in defaults.estimated_names if k not in settings)
        return cls(
            Path(scan), request, paths, scan_fingerprint, inherited_names, defaults.path, within
        )

    @property
    def display_name(self) -> str:
        return "The scan" if isinstance(self.scan, Scan) else str(self.scan)

    @property
    def origin(self) -> dict[str, Any]:
        """The digests of the scan's content, its path and the request, as a result stores them."""
        path_origin = {
            "place": compute_path_digest(None if isinstance(self.scan, Scan) else self.scan)
        }
        if isinstance(self.scan, Scan) and self.scan.origin:
            path_origin = self.scan.origin
        return self.request.create_origin(self.scan_fingerprint) | path_origin

    @property
    def input_paths(self) -> list[Path]:
        """Every file that the run reads: the scan's, the per-voxel settings' and the recipe."""
        image_paths = get_image_paths(self.request.image_settings).values()
        recipe_paths = [self.recipe_path] if self.recipe_path else []
        return [*self.fingerprinted_paths, *image_paths, *recipe_paths]

    def list_estimated_names(self, resolved_recipe: Recipe) -> list[str]:
        """Return the settings of `resolved_recipe` whose values the user did not specify."""
        requested = self.request.recipe
        return [
            name
            for name in resolved_recipe.get_explicit_settings()
            if name in self.inherited_names
            or name not in requested.model_fields_set
            or (requested.is_auto(name) and not resolved_recipe.is_auto(name))
        ]

    def has_input_changed(self) -> bool:
        paths = self.fingerprinted_paths
        try:
            return bool(paths) and compute_fingerprint(paths) != self.scan_fingerprint
        except OSError:
            return True

    def create_slice_source(self, resumed_recipe: Recipe | None, limit_bytes: float) -> SliceSource:
        """Return the scan's slices, with the load settings estimated or from `resumed_recipe`."""
        if isinstance(self.scan, Scan):
            return MemorySliceSource(self.scan)
        recipe = Recipe.from_values(
            **split_settings((resumed_recipe or self.request.recipe).get_explicit_settings())[0]
        )
        with open_source(self.scan, recipe, self.within) as source:
            require_estimation_memory(source.projections.shape, limit_bytes)
            return FileSliceSource(self.scan, ResolvedScan.from_source(source, recipe), self.within)
