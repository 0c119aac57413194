"""From a file, or from arrays, to a scan that is ready to reconstruct."""

from typing import Any

from tomo_scmd.array_types import as_stack
from tomo_scmd.errors import InputError
from tomo_scmd.io.filesystem.files import PathLike
from tomo_scmd.io.filesystem.fingerprints import compute_path_digest
from tomo_scmd.io.readers import open_source
from tomo_scmd.io.source import ArrayFrames, Source
from tomo_scmd.io.view_selection import parse_views
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.preparation import estimate_scan_settings
from tomo_scmd.loading.resolved_scan import ResolvedScan
from tomo_scmd.recipe import LOAD_SETTINGS, Recipe, get_recipe_settings, split_settings
from tomo_scmd.scan.model import Scan, validate_scan

_FILE_ONLY_SETTINGS = ("angles_deg", "flats", "darks", "dataset", "image_key", "logarithm")


def load(
    path: PathLike, *, recipe: Recipe | None = None, within: PathLike | None = None, **settings: Any
) -> Scan:
    """Read a scan, correct it, and find its rotation axis.

    Only the requested rows are read, with those that a correction or an estimate needs.

    Args:
        path: The scan's file or directory.
        recipe: Default values for `settings`.
        within: If given, no file outside this directory is read, whatever the scan links to.
        **settings: Load settings of `Recipe`, such as `rows`, `views`, `center`, `angles_deg`,
            `flats`, `darks`, `pixel_size` and `binning`.

    Returns:
        A scan of (views, rows, columns) line integrals.

    Raises:
        InputError: If a setting is invalid, or cannot be estimated from the data.
        FileError: If the scan cannot be read.
        DeviceError: If the requested rows do not fit in memory.
    """
    return _load_file(path, _merge_load_settings(recipe, settings), within, False)


def load_for_reconstruction(
    path: PathLike, recipe: Recipe | None, settings: dict[str, Any], within: PathLike | None = None
) -> Scan:
    """Like `load`, but add the rows that a cone beam needs for the requested slices."""
    return _load_file(path, _merge_load_settings(recipe, settings), within, True)


def _load_file(
    path: PathLike, recipe: Recipe, within: PathLike | None, include_required_rows: bool
) -> Scan:
    with open_source(path, recipe, within) as source:
        FrameReader(source, recipe).require_memory()
        resolved = ResolvedScan.from_source(source, recipe)
        scan = resolved.read_scan(include_required_rows=include_required_rows)
    return scan.replace(origin={"place": compute_path_digest(path)})


def prepare(scan: Scan, *, recipe: Recipe | None = None, **settings: Any) -> Scan:
    """Apply the corrections of `load` to a scan that was made from arrays.

    The center is estimated if the geometry has it in the exact middle of the detector.

    Args:
        scan: A scan that is not yet prepared. It is not modified.
        recipe: Default values for `settings`.
        **settings: The settings of `load`, except those that refer to files.

    Returns:
        The corrected scan, with as many dimensions as `scan`.

    Raises:
        InputError: If `scan` is prepared already, or a setting is invalid or cannot be estimated.
    """
    validate_scan(scan)
    if scan.is_prepared:
        raise InputError("This scan is prepared already. Pass the settings to load instead.")
    for name in settings.keys() & _FILE_ONLY_SETTINGS:
        raise InputError(f"{name} is for files. Give it to the geometry, or to Scan.from_counts.")
    recipe = _merge_load_settings(recipe, settings)
    if recipe.views:
        scan = scan[parse_views(recipe.views, scan.geometry.views)]
    geometry = scan.geometry.simplify()
    recipe = recipe.model_copy(update={"logarithm": False, "angles_deg": None})
    if geometry.center != (geometry.columns - 1) / 2 and "center" not in recipe.model_fields_set:
        recipe = recipe.resolve(center=geometry.center)
    source = Source(
        "arrays",
        ArrayFrames(scan.stack),
        geometry.angles_deg,
        open_beam=None if scan.open_beam is None else ArrayFrames(scan.open_beam[None]),
        opacity=scan.settings.get("opacity"),
    )
    source.set_geometry(geometry)
    weights = None if scan.weights is None else ArrayFrames(as_stack(scan.weights))
    reader, diagnostics = estimate_scan_settings(FrameReader(source, recipe, weights))
    resolved = ResolvedScan(reader, (*scan.diagnostics, *diagnostics))
    prepared = resolved.read_scan(include_required_rows=False)
    if scan.data.ndim == 2:
        row_weights = None if prepared.weights is None else prepared.weights[:, 0]
        prepared = prepared.replace(data=prepared.data[:, 0], weights=row_weights)
    is_same_volume = prepared.geometry.fixed_slice_count == geometry.fixed_slice_count
    if prepared.data.shape == scan.data.shape and is_same_volume:
        prepared = prepared.replace(truth=scan.truth, truth_grid=scan.truth_grid)
    return prepared


def _merge_load_settings(recipe: Recipe | None, settings: dict[str, Any]) -> Recipe:
    merged = Recipe.from_values(**{**split_settings(get_recipe_settings(recipe))[0], **settings})
    for name in settings.keys() - LOAD_SETTINGS:
        raise InputError(f"{name} is not a setting of load. Pass it to reconstruct.")
    return merged
