"""Nikon scans: an .xtekct settings file and its TIFF projections."""

import math
import re
from collections.abc import Hashable
from pathlib import Path, PureWindowsPath

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import TomoError
from tomo_scmd.io.formats.ini import IniFile
from tomo_scmd.io.formats.text import read_lowercase_text
from tomo_scmd.io.formats.units import MILLIMETERS_PER_UNIT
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

_ANGLE_FILE_HEADERS = {".ang": 1, "_ctdata.txt": 3}
"""The number of header lines, by the ending of the file name."""
_SCAN_KEYS = (
    *("Projections", "InitialAngle", "AngularStep", "WhiteLevel", "Units"),
    *("SrcToObject", "SrcToDetector", "DetectorPixelSizeX", "DetectorPixelSizeY"),
    *("CentreOfRotationTop", "CentreOfRotationBottom", "ObjectOffsetX", "ObjectTilt"),
    *("DetectorOffsetX", "DetectorOffsetY"),
)
"""The keys that determine the scan. Nikon's software saves a copy for each reconstruction."""
_MAX_TILT_DEG = 85


def is_settings_file(path: Path, context: ReadContext) -> bool:
    return True  # No other format has this suffix.


def get_projection_prefix(path: Path, context: ReadContext) -> str:
    return _get_prefixes(IniFile(path, context))[0]


def list_projection_files(path: Path, context: ReadContext) -> list[Path]:
    return [file for _, file in _find_frames(IniFile(path, context), context)]


def get_scan_key(path: Path, context: ReadContext) -> Hashable:
    settings = IniFile(path, context)
    frames = tuple(_find_frames(settings, context))
    return frames or path, *map(settings.get_text, _SCAN_KEYS)


def _get_prefixes(settings: IniFile) -> list[str]:
    separator = settings.get_text("InputSeparator", "_")
    return [name + separator for name in (settings.get_text("Name"), settings.path.stem) if name]


def _find_frames(settings: IniFile, context: ReadContext) -> NumberedFiles:
    subdirectory = PureWindowsPath(settings.get_text("InputFolderName")).name
    prefixes = _get_prefixes(settings)
    return find_numbered_files(settings.path.parent, prefixes, r"\d+", context, subdirectory)


def read_scan(path: Path, context: ReadContext) -> Source:
    settings = IniFile(path, context)
    view_count = settings.get_count("Projections")
    prefix, frames = _get_prefixes(settings)[0], _find_frames(settings, context)
    subdirectory = settings.get_text("InputFolderName")
    source = open_projections(
        "Nikon", path, prefix, frames, range(1, view_count + 1), context, subdirectory
    )
    rows, columns = validate_frame_shape(source, settings, "DetectorPixelsY", "DetectorPixelsX")
    unit = settings.get_text("Units") or "mm"
    if unit not in MILLIMETERS_PER_UNIT:
        raise settings.make_error("Units", repr(unit[:40]), "Specify the lengths in mm.")
    to_axis, to_detector = read_source_distances(settings, "SrcToObject", "SrcToDetector")
    width, height = (settings.get_positive(f"DetectorPixelSize{axis}") for axis in "XY")
    source.source_distances_mm = (
        to_axis * MILLIMETERS_PER_UNIT[unit],
        to_detector * MILLIMETERS_PER_UNIT[unit],
    )
    source.distance_mm = source.source_distances_mm[1] - source.source_distances_mm[0]
    source.pixel_size_mm = width * MILLIMETERS_PER_UNIT[unit]
    top, bottom = (settings.get_number(f"CentreOfRotation{end}", 0) for end in ("Top", "Bottom"))
    shift = (top + bottom) / 2
    if settings.get_text("ObjectOffsetX"):
        shift = settings.get_number("ObjectOffsetX") * to_detector / to_axis
    source.center = (columns - 1) / 2 + (shift - settings.get_number("DetectorOffsetX", 0)) / width
    if offset := settings.get_number("DetectorOffsetY", 0):
        source.center_row = (rows - 1) / 2 + offset / height
    source.check_pixel_aspect(width, height)
    _check_axis(settings, source)
    if "angle" in context.requested:
        rotation_deg = settings.get_number("AngularStep") * np.arange(view_count, dtype=float)
        source.angles_deg = 180 - settings.get_number("InitialAngle", 0) - rotation_deg
        _compare_angle_files(settings, rotation_deg, source, context)
    make_scanner_sidecar_finder(path, prefix, context).add_sidecars(source, context)
    add_constant_flat(settings, "WhiteLevel", source, context)
    return source


def _check_axis(settings: IniFile, source: Source) -> None:
    tilt = settings.get_number("ObjectTilt", 0)
    blur = abs(math.sin(math.radians(tilt))) * source.projections.shape[2] / 2
    if abs(tilt) > _MAX_TILT_DEG:
        raise settings.make_error(
            "ObjectTilt", f"{tilt:g}°", f"It must be within ±{_MAX_TILT_DEG}°."
        )
    if blur > 1:
        source.laminography_deg = tilt
    elif tilt:
        source.add_note(
            "ignored_tilt", f"ObjectTilt, {tilt:g}°, is ignored; it shifts at most 1 pixel."
        )
    if roll := settings.get_number("ObjectRoll", 0):
        source.add_note("ignored_roll", f"ObjectRoll, {roll:g}°, is ignored; tilt_deg replaces it.")


def _compare_angle_files(
    settings: IniFile, rotation_deg: Doubles, source: Source, context: ReadContext
) -> None:
    """Compare the logged angles with `rotation_deg`. They are too unreliable to be used."""
    stems = {settings.path.stem.lower(), settings.get_text("Name"), ""}
    headers = {stem + end: lines for stem in stems for end, lines in _ANGLE_FILE_HEADERS.items()}
    for path in context.list_directory(settings.path.parent)[0]:
        if (header := headers.get(path.name.lower())) is None:
            continue
        try:
            lines = [
                line for line in read_lowercase_text(path, context).splitlines() if line.strip()
            ]
            cells = [re.split(r"[\s:]+", line.strip(), maxsplit=2)[1] for line in lines[header:]]
            logged = np.array(
                [cell.replace(",", ".") for cell in cells[: len(rotation_deg)]], float
            )
        except (TomoError, OSError, ValueError, IndexError):
            logged = np.empty(0)
        if len(logged) < len(rotation_deg) or not (np.abs(logged) < 1e9).all():
            source.add_note("invalid_angle_file", f"{path.name} lacks angles and is ignored.")
            continue
        errors = (logged - logged[0] + sign * rotation_deg for sign in (1, -1))
        max_error = min(np.abs((error + 180) % 360 - 180).max() for error in errors)
        if max_error > abs(settings.get_number("AngularStep")) / 2:
            source.add_warning(
                "angle_file_mismatch",
                f"The angles in {path.name} differ by up to {max_error:.3g}° from the uniform "
                f"steps of {settings.path.name}, which are used. If they are correct, pass them as "
                "angles_deg.",
            )
