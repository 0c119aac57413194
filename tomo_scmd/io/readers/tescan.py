"""Tescan (XRE) scans: a "settings XRE.txt" file with its TIFF projections, flats and darks."""

import re
from collections.abc import Hashable
from pathlib import Path

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.io.discovery.settings_files import has_reconstruction_name
from tomo_scmd.io.formats.ini import IniFile
from tomo_scmd.io.read_context import ReadContext, ReferenceKind, make_not_a_scan_error
from tomo_scmd.io.readers.lab_scanner import (
    NumberedFiles,
    add_reference_files,
    find_numbered_files,
    get_expected_numbers,
    make_scanner_sidecar_finder,
    open_projections,
    read_source_distances,
    validate_frame_shape,
)
from tomo_scmd.io.readers.view_vectors import apply_view_vectors, rotate_about_axis
from tomo_scmd.io.source import Source

_SETTINGS_NAME = re.compile(r".*settings[ _]xre\b.*\.txt", re.IGNORECASE)
_GEOMETRY = "[CT-parameters IN]"
_REFERENCE_NAMES: dict[ReferenceKind, tuple[str, str]] = {
    "flat": ("io", "FF"),
    "dark": ("di", "DI"),
}
"""The prefix of the files, and the abbreviation in the settings."""


def is_settings_file(path: Path, context: ReadContext) -> bool:
    return bool(_SETTINGS_NAME.fullmatch(path.name))


def get_projection_prefix(path: Path, context: ReadContext) -> str:
    return _get_prefix(IniFile(path, context))


def list_projection_files(path: Path, context: ReadContext) -> list[Path]:
    return [file for _, file in _find_frames(IniFile(path, context), context)]


def get_scan_key(path: Path, context: ReadContext) -> Hashable:
    """The scanner saves the acquisition's settings and the data set's, for the same files."""
    return path.parent, get_projection_prefix(path, context)


def _get_prefix(settings: IniFile) -> str:
    return settings.get_text("File base name") or settings.get_text("basename") or "scan_"


def _find_frames(settings: IniFile, context: ReadContext) -> NumberedFiles:
    return find_numbered_files(settings.path.parent, [_get_prefix(settings)], r"\d+", context)


def read_scan(path: Path, context: ReadContext) -> Source:
    if has_reconstruction_name(path):
        raise make_not_a_scan_error()
    settings = IniFile(path, context)
    if not (mode := settings.get_text("Vertical mode") or "cone").startswith("cone"):
        raise settings.make_error("Vertical mode", repr(mode[:40]), "Only Cone beam is supported.")
    count_keys = "total projections", "number projections"
    view_count = settings.get_count(next(filter(settings.get_text, count_keys), count_keys[0]))
    prefix, frames = _get_prefix(settings), _find_frames(settings, context)
    expected = get_expected_numbers(frames, view_count)
    source = open_projections("Tescan", path, prefix, frames, expected, context, digit_count=6)
    validate_frame_shape(source, settings, "[Camera settings] Rows", "[Camera settings] Columns")
    source.contains_intensities = True
    _read_geometry(settings, view_count, source, context)
    for kind in _REFERENCE_NAMES:
        _add_references(settings, kind, source, context)
    make_scanner_sidecar_finder(path, prefix, context).add_sidecars(source, context)
    return source


def _read_geometry(
    settings: IniFile, view_count: int, source: Source, context: ReadContext
) -> None:
    _, rows, columns = source.projections.shape
    to_axis, to_detector = read_source_distances(settings, f"{_GEOMETRY} SOD", f"{_GEOMETRY} SDD")
    pitch = settings.get_positive(f"{_GEOMETRY} Pixel size")
    # These count from the outer edge of the first pixel.
    axis_column = settings.get_number(f"{_GEOMETRY} COR", columns / 2)
    ray_column = settings.get_number(f"{_GEOMETRY} HC", axis_column)
    ray_row = settings.get_number(f"{_GEOMETRY} VC", rows / 2)
    # The beam is along y. The frames are as seen from the source, with z pointing up.
    position = np.array([(ray_column - axis_column) * pitch * to_axis / to_detector, -to_axis, 0])
    offset = [(columns / 2 - ray_column) * pitch, to_detector, (ray_row - rows / 2) * pitch]
    first_view = np.concatenate([position, position + offset, [pitch, 0, 0], [0, 0, -pitch]])
    angles_deg = _compute_angles(settings, view_count)
    apply_view_vectors(rotate_about_axis(first_view, angles_deg), source, context)
    if source.center_row is not None and source.vectors is None:
        source.alternative_center_row = rows - 1 - source.center_row
    if roll := settings.get_number(f"{_GEOMETRY} Tilt", 0):
        source.add_note("ignored_roll", f"Tilt, {roll:g}, is ignored; tilt_deg replaces it.")


def _compute_angles(settings: IniFile, view_count: int) -> Doubles:
    """The last view is at the stop angle only if the count per turn implies that."""
    first, last = (
        settings.get_number(next(filter(settings.get_text, keys), keys[0]))
        for keys in (("CT start angle", "Start angle"), ("CT stop angle", "Last angle"))
    )
    interval_count = abs(last - first) * settings.get_number("projs_per_360", 0) / 360
    includes_last = abs(interval_count - view_count) >= 0.5
    sign = -1 if settings.get_number(f"{_GEOMETRY} Direction", 0) else 1
    return sign * np.linspace(first, last, view_count, endpoint=includes_last)


def _add_references(
    settings: IniFile, kind: ReferenceKind, source: Source, context: ReadContext
) -> None:
    """Each file is the mean of a series, before the scan or after it."""
    prefix, abbreviation = _REFERENCE_NAMES[kind]
    numbered = find_numbered_files(settings.path.parent, [prefix], r"\d+", context)
    paths, view_count = [path for _, path in numbered], source.projections.shape[0]
    if len(paths) == 2 and settings.get_number(f"nr {abbreviation} after", 0):
        add_reference_files(paths[:1], kind, 0, source, context)
        add_reference_files(paths[1:], kind, view_count, source, context)
    else:
        add_reference_files(paths, kind, 0, source, context)
