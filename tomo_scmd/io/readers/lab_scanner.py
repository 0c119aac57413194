"""Shared code for lab scanners, which write a settings file and numbered TIFF projections."""

import itertools
import re
from pathlib import Path

import numpy as np

from tomo_scmd.errors import InputError
from tomo_scmd.geometry import MAX_VIEWS
from tomo_scmd.io.discovery.path_specs import open_reference_files
from tomo_scmd.io.discovery.settings_files import select_settings_files
from tomo_scmd.io.discovery.sidecars import SidecarFinder
from tomo_scmd.io.formats.settings import SettingsFile
from tomo_scmd.io.frames import match_frame_shape
from tomo_scmd.io.read_context import ReadContext, ReferenceKind, format_names
from tomo_scmd.io.source import ArrayFrames, ReferenceSeries, Source

NumberedFiles = list[tuple[int, Path]]
"""(file number, path) pairs in ascending order."""


def find_numbered_files(
    directory: Path, prefixes: list[str], digits: str, context: ReadContext, subdirectory: str = ""
) -> NumberedFiles:
    """Find the TIFF files named by the first of `prefixes` that has any, in any letter case.

    Args:
        directory: The directory of the settings file.
        prefixes: The stored prefix, then the settings file's stem, in case all were renamed.
        digits: A regular expression for the file number.
        context: The read context.
        subdirectory: The name of a subdirectory to search before `directory`.
    """
    files, directories = context.list_directory(directory)
    name = re.compile(_make_name_pattern(subdirectory), re.IGNORECASE)
    listings = [
        context.list_directory(path)[0] for path in directories if name.fullmatch(path.name)
    ]
    for prefix in prefixes:
        name = re.compile(rf"{_make_name_pattern(prefix)}({digits})\.tiff?", re.IGNORECASE)
        for paths in *listings, files:
            matches = ((name.fullmatch(path.name), path) for path in paths)
            if frames := sorted((int(match[1]), path) for match, path in matches if match):
                return frames
    return []


def _make_name_pattern(name: str) -> str:
    """Escape `name`. Characters lost to a Windows code page match any non-ASCII character."""
    return re.escape(name[:255]).replace("\ufffd", "[^\0-\x7f]")


def get_expected_numbers(frames: NumberedFiles, view_count: int) -> range:
    """Return the numbers of a series that starts at 0 by default, but may start elsewhere."""
    first = frames[0][0] if len(frames) == view_count > 0 else 0
    is_consecutive = bool(frames) and frames[-1][0] == first + view_count - 1
    return range(first, first + view_count) if is_consecutive else range(view_count)


def open_projections(
    format: str,
    settings_path: Path,
    prefix: str,
    frames: NumberedFiles,
    expected: range,
    context: ReadContext,
    subdirectory: str = "",
    digit_count: int = 4,
) -> Source:
    """Open the `frames` with `expected` numbers, and record missing and surplus files.

    `prefix`, `subdirectory` and `digit_count` are used only in messages.
    """
    from tomo_scmd.io.readers.tiff import open_series  # Discovery does not need tifffile.

    if not 0 < len(expected) <= MAX_VIEWS:
        raise InputError(f"it has {len(expected):,} projections. The range is 1 to {MAX_VIEWS:,}.")
    selected = {number: path for number, path in frames if number in expected}
    if not selected:
        raise InputError(
            f"its projections are missing: {prefix[:255]}{expected[0]:0{digit_count}}.tif and up, "
            f"in any letter case. Copy them next to {settings_path.name}"
            + (f", or to its subdirectory {subdirectory[:255]}." if subdirectory else ".")
        )
    for (number, path), (next_number, next_path) in itertools.pairwise(frames):
        if number == next_number:
            raise InputError(
                f"{path.name} and {next_path.name} have the same number. Move one elsewhere."
            )
    stack = open_series(list(selected.values()), context, one_frame_each=True)
    source = Source(format, stack, angles_origin=settings_path.name)
    if missing := [number for number in expected if number not in selected]:
        last, path = max(selected.items())
        stem_prefix = path.stem.removesuffix(f"{last:0{digit_count}}")
        missing_names = [f"{stem_prefix}{number:0{digit_count}}{path.suffix}" for number in missing]
        source.missing_files = f"the series lacks {format_names(missing_names, 3)}"
        source.projection_mask = np.isin(expected, list(selected))
    if excluded := [path.name for number, path in frames if number not in expected]:
        source.add_note(
            "excluded_files",
            f"Excluded, as {settings_path.name} omits them: {format_names(excluded)}.",
        )
    return source


def validate_frame_shape(source: Source, settings: SettingsFile, *keys: str) -> tuple[int, int]:
    """Return the frames' (rows, columns), after comparing them with the settings' `keys`."""
    shape = source.projections.shape[1:]
    for key, size in zip(keys, shape, strict=True):
        if (stored_size := settings.get_count(key, size)) != size:
            raise settings.make_error(
                key,
                f"{stored_size}, but the frames are {shape[0]} × {shape[1]} pixels",
                "Use the frames as the scanner saved them, or correct the file's counts and "
                "pixel sizes.",
            )
    return shape


def read_source_distances(
    settings: SettingsFile, axis_key: str, detector_key: str
) -> tuple[float, float]:
    to_axis, to_detector = settings.get_positive(axis_key), settings.get_positive(detector_key)
    if to_detector < to_axis:
        raise settings.make_error(
            detector_key, f"less than {axis_key}", "Measure both from the source."
        )
    return to_axis, to_detector


def make_scanner_sidecar_finder(
    settings_path: Path, prefix: str, context: ReadContext
) -> SidecarFinder:
    files, directories = context.list_directory(settings_path.parent)
    other_files = [path for path in files if path not in context.files]
    is_only_scan = len(select_settings_files([settings_path, *other_files], context)) <= 1
    return SidecarFinder(prefix, [(other_files, directories)], is_only_scan)


def add_reference_files(
    paths: list[Path], kind: ReferenceKind, position: float, source: Source, context: ReadContext
) -> None:
    """Add flats or darks that were acquired after `position` projections."""
    if paths and kind in context.requested:
        frames = open_reference_files(paths, kind, context)
        frames = match_frame_shape(frames, source.projections, kind, paths[0].name)
        (source.flats if kind == "flat" else source.darks).append(ReferenceSeries(frames, position))


def add_constant_flat(
    settings: SettingsFile, key: str, source: Source, context: ReadContext
) -> None:
    needs_flat = "flat" in context.requested and not source.flats
    if needs_flat and (level := settings.get_number(key, 0)) > 0:
        source.flats = [ReferenceSeries(ArrayFrames.from_constant(level, source.projections))]
