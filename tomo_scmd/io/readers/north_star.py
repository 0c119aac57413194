"""North Star Imaging scans: an .nsipro project with its TIFF projections, flat and dark."""

import fnmatch
import re
from collections.abc import Hashable
from pathlib import Path, PureWindowsPath

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.io.formats.nsipro import read_nsipro
from tomo_scmd.io.formats.settings import SettingsFile
from tomo_scmd.io.formats.text import read_lowercase_text
from tomo_scmd.io.frames import OrientedFrames
from tomo_scmd.io.read_context import ReadContext, ReferenceKind
from tomo_scmd.io.readers.lab_scanner import (
    NumberedFiles,
    add_reference_files,
    find_numbered_files,
    get_expected_numbers,
    make_scanner_sidecar_finder,
    open_projections,
    validate_frame_shape,
)
from tomo_scmd.io.readers.view_vectors import apply_view_vectors, rotate_about_axis
from tomo_scmd.io.source import Source

_VIEWS, _GEOMETRY, _PROJECT = "Object Radiograph", "Geometry/Result", "CT Project Configuration"
_DETECTOR = f"{_PROJECT}/Technique Configuration/Detector"
_REFERENCE_NAMES: dict[ReferenceKind, str] = {"flat": "gain0.tif", "dark": "offset.tif"}
_NONCIRCULAR_SCAN = re.compile(r"vortex|heli|spiral|mosai")
_IMAGE_CENTER = re.compile(r"image center.{0,400}?(\d+\.\d+), *-?(\d+\.\d+)", re.DOTALL)
_MAX_REFINEMENT_PIXELS = 50


def is_settings_file(path: Path, context: ReadContext) -> bool:
    return True  # No other format has this suffix.


def get_projection_prefix(path: Path, context: ReadContext) -> str:
    return _get_location(read_nsipro(path, context))[1]


def list_projection_files(path: Path, context: ReadContext) -> list[Path]:
    return [file for _, file in _find_frames(read_nsipro(path, context), context)]


def get_scan_key(path: Path, context: ReadContext) -> Hashable:
    return path


def _get_location(settings: SettingsFile) -> tuple[str, str]:
    """Return the projections' subdirectory, and the prefix of their names."""
    pattern = PureWindowsPath(settings.get_required_text(f"{_VIEWS}/file"))
    return pattern.parent.name, pattern.name.partition("*")[0]


def _find_frames(settings: SettingsFile, context: ReadContext) -> NumberedFiles:
    (subdirectory, prefix), directory = _get_location(settings), settings.path.parent
    prefixes = [prefix + separator for separator in ("", "_", "-", " ")]
    names = [entry.name.lower() for entry in context.list_directory(directory)[1]]
    if subdirectory not in names and len(renamed := fnmatch.filter(names, "radiographs*")) == 1:
        subdirectory = renamed[0]
    return find_numbered_files(directory, prefixes, r"\d+", context, subdirectory)


def read_scan(path: Path, context: ReadContext) -> Source:
    settings = read_nsipro(path, context)
    if _NONCIRCULAR_SCAN.search(scan_type := settings.get_text(key := f"{_PROJECT}/Scan Type")):
        raise settings.make_error(key, repr(scan_type[:40]), "Pass a step or continuous scan.")
    view_count, frames = settings.get_count(f"{_VIEWS}/number"), _find_frames(settings, context)
    (subdirectory, prefix), expected = (
        _get_location(settings),
        get_expected_numbers(frames, view_count),
    )
    source = open_projections("North Star", path, prefix, frames, expected, context, subdirectory)
    source.contains_intensities = True
    validate_frame_shape(
        source, settings, f"{_DETECTOR}/height pixels", f"{_DETECTOR}/width pixels"
    )
    _orient_frames(settings, source)
    step_deg = settings.get_number(f"{_VIEWS}/angleStep")
    # Under a clockwise stage, as seen from above, the source circles the object counterclockwise.
    step_deg *= 1 if settings.get_boolean("Geometry/Processed/clockwise") else -1
    first_view = _read_first_view(settings, source, context)
    vectors = rotate_about_axis(first_view, step_deg * np.arange(view_count, dtype=float))
    apply_view_vectors(vectors, source, context)
    files, directories = context.list_directory(path.parent)
    for kind, name in _REFERENCE_NAMES.items():
        # The geometry calibration has its own subdirectory.
        preferred = sorted(directories, key=lambda entry: entry.name.lower() != "corrections")
        listings = (files, *(context.list_directory(entry)[0] for entry in preferred))
        matches = [file for listed in listings for file in listed if file.name.lower() == name]
        add_reference_files(matches[:1], kind, 0, source, context)
    make_scanner_sidecar_finder(path, prefix, context).add_sidecars(source, context)
    return source


def _orient_frames(settings: SettingsFile, source: Source) -> None:
    """Apply the flips, and then the clockwise rotation."""
    if (degrees := settings.get_number(key := "Correction/rotate", 0)) % 90:
        raise settings.make_error(key, f"{degrees:g}", "It must be a multiple of 90.")
    quarter_turns = int(degrees // 90) % 4
    flipped_axes = (
        settings.get_boolean("Correction/flipV") != (quarter_turns in (1, 2)),
        settings.get_boolean("Correction/flipH") != (quarter_turns in (2, 3)),
    )
    source.projections = OrientedFrames(source.projections, flipped_axes, quarter_turns % 2 == 1)


def _read_first_view(settings: SettingsFile, source: Source, context: ReadContext) -> Doubles:
    """Return the vectors of the first view, with z along the axis and pointing up."""
    position, reference = (
        settings.get_numbers(f"{_GEOMETRY}/{name}", 3) for name in ("source", "reference")
    )
    axis, normal, horizontal = (
        _read_direction(settings, f"{_GEOMETRY}/{name}")
        for name in ("axis", "normal", "horizontal")
    )
    if (pitch := settings.get_numbers(f"{_VIEWS}/pitch", 2)).min() < 1e-12:
        raise settings.make_error(f"{_VIEWS}/pitch", f"{pitch.min():g}", "It must be positive.")
    if max(abs(normal @ horizontal), abs(normal @ axis), abs(horizontal @ axis)) > 0.9:
        raise settings.make_error(
            _GEOMETRY, "degenerate", "Its axis, normal and horizontal must be independent."
        )
    _refine_reference(reference, pitch[0], settings.path.parent, context)
    column_step, row_step = pitch[0] * horizontal, pitch[1] * np.cross(normal, horizontal)
    _, rows, columns = source.projections.shape
    center = reference + (columns - 1) / 2 * column_step + (rows - 1) / 2 * row_step
    z = -axis if axis @ row_step > 0 else axis
    x = np.cross(normal, z) / np.linalg.norm(np.cross(normal, z))
    basis = np.column_stack([x, np.cross(z, x), z])
    return (np.array([position, center, column_step, row_step]) @ basis).ravel()


def _read_direction(settings: SettingsFile, key: str) -> Doubles:
    vector = settings.get_numbers(key, 3)
    if abs((length := np.linalg.norm(vector)) - 1) > 0.01:
        raise settings.make_error(key, f"of length {length:.4g}", "It must be a unit vector.")
    return vector / length


def _refine_reference(
    reference: Doubles, pitch: float, directory: Path, context: ReadContext
) -> None:
    """Replace x and y by the more precise values of the geometry report, if it has them."""
    files = context.list_directory(directory)[0]
    reports = [path for path in files if fnmatch.fnmatch(path.name.lower(), "geometry*.rtf")]
    if len(reports) == 1 and (
        match := _IMAGE_CENTER.search(read_lowercase_text(reports[0], context))
    ):
        refined = np.copysign(np.array(match.groups(), float), reference[:2])
        if np.abs(refined - reference[:2]).max() < _MAX_REFINEMENT_PIXELS * pitch:
            reference[:2] = refined
