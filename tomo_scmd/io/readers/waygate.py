"""Waygate (GE phoenix) scans: a .pca settings file and its TIFF projections."""

from collections.abc import Hashable
from pathlib import Path

import numpy as np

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

_UNSUPPORTED_KEYS = {
    "[Trajectory] Active": "Only a circular orbit is supported.",
    "[CT] NoRotation": "Pass a scan in which the sample rotates.",
    "[Geometry] Tilt": "A tilted axis is not supported. To ignore it, set it to 0 in a copy.",
    "[Image] Rotation": "If the axis is vertical in the frames, set it to 0 in a copy.",
}
"""The remedy for each key that must be 0."""


def is_settings_file(path: Path, context: ReadContext) -> bool:
    return True  # No other format has this suffix.


def get_projection_prefix(path: Path, context: ReadContext) -> str:
    return path.stem


def list_projection_files(path: Path, context: ReadContext) -> list[Path]:
    return [file for _, file in _find_frames(path, context)]


def get_scan_key(path: Path, context: ReadContext) -> Hashable:
    return path


def _find_frames(path: Path, context: ReadContext) -> NumberedFiles:
    # The name can end in a digit, and a separator is optional.
    return find_numbered_files(path.parent, [path.stem, f"{path.stem}_"], r"\d{5}", context)


def read_scan(path: Path, context: ReadContext) -> Source:
    settings = IniFile(path, context)
    for key, remedy in _UNSUPPORTED_KEYS.items():
        if value := settings.get_number(key, 0):
            raise settings.make_error(key, f"{value:g}", remedy)
    view_count = settings.get_count("[CT] NumberImages")
    # One more image, at the end of the sector, serves the scanner's drift check.
    frames = [frame for frame in _find_frames(path, context) if frame[0] != view_count + 1]
    expected = range(1, view_count + 1)
    source = open_projections("Waygate", path, path.stem, frames, expected, context, digit_count=5)
    rows, columns = validate_frame_shape(source, settings, "[Image] DimY", "[Image] DimX")
    to_axis, to_detector = read_source_distances(settings, "[Geometry] FOD", "[Geometry] FDD")
    source.source_distances_mm = to_axis, to_detector
    source.distance_mm = to_detector - to_axis
    # Unlike the detector's PixelsizeX, the voxel size cannot differ in how it counts binning.
    width, height = (settings.get_positive(f"[Geometry] VoxelSize{axis}") for axis in "XY")
    source.pixel_size_mm = width * to_detector / to_axis
    source.check_pixel_aspect(width, height)
    source.center_row = settings.get_number("[Geometry] cy", (rows - 1) / 2)
    source.alternative_center_row = rows - 1 - source.center_row
    if not settings.get_number("[Geometry] CalibValue", 0):  # An axis offset of unknown sign.
        source.center = settings.get_number("[Geometry] cx", (columns - 1) / 2)
    if roll := settings.get_number("[Geometry] DetectorRot", 0):
        source.add_note("ignored_roll", f"DetectorRot, {roll:g}, is ignored; tilt_deg replaces it.")
    if "angle" in context.requested:
        step_deg = settings.get_number("[CT] RotationSector") / view_count
        source.angles_deg = 0 - step_deg * np.arange(view_count, dtype=float)
    # The scanner has applied the bright and dark images that it saves beside the projections.
    make_scanner_sidecar_finder(path, path.stem, context).add_angles(source, context)
    for key in "[Image] FreeRay", "[CT] Level":
        add_constant_flat(settings, key, source, context)
    return source
