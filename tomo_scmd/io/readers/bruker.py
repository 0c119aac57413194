"""Bruker SkyScan scans: a .log settings file and its TIFF projections."""

import contextlib
import os
import re
from collections.abc import Hashable
from pathlib import Path

import numpy as np

from tomo_scmd.errors import InputError
from tomo_scmd.io.formats.ini import IniFile
from tomo_scmd.io.read_context import ReadContext
from tomo_scmd.io.readers.lab_scanner import (
    NumberedFiles,
    add_constant_flat,
    find_numbered_files,
    make_scanner_sidecar_finder,
    open_projections,
    read_source_distances,
    validate_frame_shape,
)
from tomo_scmd.io.source import Source

_PARALLEL_MM = 1e5
"""SkyScan denotes a parallel beam by a source distance of at least this."""
_SIGNATURE = re.compile(rb"object to source *\(mm\)\s*=|scanner\s*=\s*skyscan", re.IGNORECASE)
_SIGNATURE_SEARCH_BYTES = 2**14


def is_settings_file(path: Path, context: ReadContext) -> bool:
    """Search the start of the file, since other instruments write .log files too."""
    if context.is_allowed(path) and os.path.isfile(path):  # noqa: PTH113
        with contextlib.suppress(OSError), path.open("rb") as file:
            return bool(_SIGNATURE.search(file.read(_SIGNATURE_SEARCH_BYTES).replace(b"\0", b"")))
    return False


def get_projection_prefix(path: Path, context: ReadContext) -> str:
    return _get_prefixes(IniFile(path, context))[0]


def list_projection_files(path: Path, context: ReadContext) -> list[Path]:
    return [file for _, file in _find_frames(IniFile(path, context), context)]


def get_scan_key(path: Path, context: ReadContext) -> Hashable:
    return path


def _get_prefixes(settings: IniFile) -> list[str]:
    return [name for name in (settings.get_text("Filename Prefix"), settings.path.stem) if name]


def _find_frames(settings: IniFile, context: ReadContext) -> NumberedFiles:
    # No separator precedes the number, and a prefix can end in a digit.
    length = min(settings.get_count("Filename Index Length", 0), 255)
    digits = rf"\d{{{length}}}" if length else r"\d{4}|\d{8}"
    return find_numbered_files(settings.path.parent, _get_prefixes(settings), digits, context)


def read_scan(path: Path, context: ReadContext) -> Source:
    settings = IniFile(path, context)
    if (orbit := settings.get_text("Scanning Trajectory")).startswith(("spiral", "helic")):
        raise settings.make_error(
            "Scanning Trajectory", orbit[:40], "Pass a scan on a circular orbit."
        )
    prefix, frames = _get_prefixes(settings)[0], _find_frames(settings, context)
    part_count = settings.get_count("Number of connected scans", 1)
    if part_count > 1 and not frames:
        raise InputError(
            f"{path.name} joins {part_count} connected scans, and its directory has no projections "
            "for it. Pass the log of one part, such as NAME~00.log."
        )
    expected = range(min(frames[0][0], 1), frames[-1][0] + 1) if frames else range(1)
    source = open_projections("Bruker SkyScan", path, prefix, frames, expected, context)
    if part_count > 1:
        source.add_note(
            "connected_scans", f"This is one of {part_count} connected scans; none are joined."
        )
    # The count can include one frame that is not a projection.
    if (file_count := settings.get_count("Number of Files", 0)) > len(expected) + 1:
        source.add_warning(
            "file_count_mismatch",
            f"The log counts {file_count:,} files, but they end at {frames[-1][1].name}.",
        )
    validate_frame_shape(source, settings, "Number of Rows", "Number of Columns")
    size_key, axis_key = "Image Pixel Size (um)", "Object to Source (mm)"
    if settings.get_positive(axis_key) < _PARALLEL_MM:
        to_axis_mm, to_detector_mm = source.source_distances_mm = read_source_distances(
            settings, axis_key, "Camera to Source (mm)"
        )
        source.distance_mm = to_detector_mm - to_axis_mm
        source.pixel_size_mm = settings.get_positive(size_key) / 1e3 * to_detector_mm / to_axis_mm
        if settings.get_text(row_key := "Optical Axis (line)"):
            source.center_row = settings.get_number(row_key)
            source.alternative_center_row = source.projections.shape[1] - 1 - source.center_row
    elif settings.get_text(size_key):
        source.pixel_size_mm = settings.get_positive(size_key) / 1e3
    if "angle" in context.requested:
        sign = -1 if settings.get_text("Rotation Direction") == "cw" else 1
        source.angles_deg = sign * settings.get_number("Rotation Step (deg)") * np.array(expected)
    is_corrected = settings.get_text("Flat Field Correction").startswith("on")
    finder = make_scanner_sidecar_finder(path, prefix, context)
    (finder.add_angles if is_corrected else finder.add_sidecars)(source, context)
    if "flat" in context.requested and not (is_corrected or source.flats):
        source.add_warning("missing_flats", "The frames are uncorrected, and no flats were found.")
    add_constant_flat(settings, "Reference Intensity", source, context)
    return source
