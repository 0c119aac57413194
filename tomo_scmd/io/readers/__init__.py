"""Open a scan: dispatch to its format's reader, then apply the angles, flats and darks settings."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from tomo_scmd.errors import InputError
from tomo_scmd.geometry import MAX_COLUMNS, deserialize_geometry
from tomo_scmd.io.discovery.angles import resolve_angles
from tomo_scmd.io.discovery.file_names import FileSeries
from tomo_scmd.io.discovery.path_specs import open_references_at
from tomo_scmd.io.discovery.scans import find_single_scan
from tomo_scmd.io.discovery.settings_files import find_settings_for_frame, is_settings_file
from tomo_scmd.io.filesystem.files import PathLike, split_dataset, translate_read_errors
from tomo_scmd.io.frames import (
    OrientedFrames,
    check_frame_count,
    check_reference_count,
    match_frame_shape,
)
from tomo_scmd.io.read_context import ReadContext, ReferenceKind, format_names
from tomo_scmd.io.readers.series import read_series
from tomo_scmd.io.registry import HDF5_FORMAT, SCAN_SUFFIXES, Reader, get_format
from tomo_scmd.io.source import ArrayFrames, ReferenceSeries, Source
from tomo_scmd.io.view_selection import select_views
from tomo_scmd.recipe import Recipe


@contextlib.contextmanager
def open_source(path: PathLike, recipe: Recipe, within: PathLike | None = None) -> Iterator[Source]:
    """Open a scan for the duration of a `with` block, without reading its projections.

    Args:
        path: A scan file, a settings file, any file of a series, or a directory with one scan.
            FILE::name selects a dataset or variable.
        recipe: Supplies `dataset`, `image_key`, `angles_deg`, `flats`, `darks` and `views`.
        within: If given, no file outside this directory is read.

    Yields:
        The source, whose frames are (views, rows, columns) and whose angles are in degrees.

    Raises:
        FileError: A file is missing, corrupt or outside `within`.
        InputError: The content is invalid, ambiguous or above a limit.
    """
    path, dataset = split_dataset(path)
    is_automatic = {
        "angle": recipe.angles_deg in (None, "auto"),
        "flat": recipe.flats == "auto",
        "dark": recipe.darks == "auto",
        "distances": recipe.beam != "parallel"
        and not (recipe.source_to_axis and recipe.source_to_detector),
        "motion": recipe.align == "auto" and not recipe.shifts,
        "pixel_size": not recipe.pixel_size,
    }
    requested = frozenset(name for name in is_automatic if is_automatic[name])
    context = ReadContext(within, requested, dataset or recipe.dataset, recipe.image_key)
    scan: Path | FileSeries = path
    if context.is_allowed(path) and os.path.isdir(path):  # noqa: PTH112  # Never raises.
        with translate_read_errors(path, "a scan", within, allow_directory=True):
            scan = find_single_scan(path, context)
    path = scan if isinstance(scan, Path) else path
    label = f"{get_format(path).name} data" if path.suffix.lower() in SCAN_SUFFIXES else "a scan"
    with translate_read_errors(path, label, within, allow_directory=True), context.open_files:
        source = _read_scan(scan, context)
        views, rows, columns = source.projections.shape
        check_frame_count(views)
        if not (views and rows <= MAX_COLUMNS and 2 <= columns <= MAX_COLUMNS):
            raise InputError(
                f"its projections have the shape {source.projections.shape} as (views, rows, "
                f"columns). A scan must have at least one view, at most {MAX_COLUMNS:,} rows, and "
                f"2 to {MAX_COLUMNS:,} columns."
            )
        resolve_angles(source, None if is_automatic["angle"] else recipe.angles_deg, path, context)
        source.flats = _resolve_references(recipe.flats, "flat", source, path, context)
        source.darks = _resolve_references(recipe.darks, "dark", source, path, context)
        if source.geometry:
            fields = source.geometry.to_dict() | {"angles_deg": source.angles_deg}
            source.geometry = deserialize_geometry(fields)
        if any(source.flipped_axes):
            _undo_flips(source)
        source.files = list(context.files)
        # Without angles, loading must first estimate their range from all views.
        yield (
            select_views(source, recipe.views)
            if recipe.views and source.angles_deg is not None
            else source
        )


def _read_scan(scan: Path | FileSeries, context: ReadContext) -> Source:
    """Select the reader. A projection file is read through its scanner's settings file, if any."""
    path = scan.paths[0] if isinstance(scan, FileSeries) else scan
    if get_format(path).is_series:
        settings_files = find_settings_for_frame(path, context)
        if len(settings_files) > 1:
            names = format_names([file.name for file in settings_files])
            raise InputError(f"it belongs to {names}. Pass one of those files.")
        if settings_files:
            path = settings_files[0]
        elif isinstance(scan, FileSeries):
            return read_series(scan, context)
    scan_format = get_format(path)
    if scan_format.is_settings and not is_settings_file(path, context):
        scan_format = HDF5_FORMAT
    return scan_format.load_reader(Reader).read_scan(path, context)


def _resolve_references(
    setting: float | str | None,
    kind: ReferenceKind,
    source: Source,
    scan_path: Path,
    context: ReadContext,
) -> list[ReferenceSeries]:
    if setting is None:
        return []
    if setting == "auto":
        references = source.flats if kind == "flat" else source.darks
    elif isinstance(setting, str):
        frames = open_references_at(setting, kind, scan_path, context)
        references = [ReferenceSeries(match_frame_shape(frames, source.projections, kind, setting))]
    else:
        references = [ReferenceSeries(ArrayFrames.from_constant(setting, source.projections))]
    check_reference_count(sum(series.frames.shape[0] for series in references), kind)
    return references


def _undo_flips(source: Source) -> None:
    flips = source.flipped_axes
    source.projections = OrientedFrames(source.projections, flips)
    source.flats, source.darks = (
        [ReferenceSeries(OrientedFrames(frames, flips), position) for frames, position in series]
        for series in (source.flats, source.darks)
    )
    axes = " and ".join(name for name, flip in zip(("rows", "columns"), flips, strict=True) if flip)
    source.add_note("flipped_axes", f"The file marks its {axes} as flipped; the flip is reverted.")
