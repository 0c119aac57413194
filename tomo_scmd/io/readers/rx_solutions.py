"""RX Solutions scans: unireconstruction.xml, a table of per-view vectors, and TIFF projections."""

import csv
import re
from collections.abc import Hashable
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.io.formats.settings import SettingsFile
from tomo_scmd.io.formats.text import read_settings_text
from tomo_scmd.io.read_context import ReadContext
from tomo_scmd.io.readers.lab_scanner import (
    NumberedFiles,
    find_numbered_files,
    get_expected_numbers,
    open_projections,
    read_source_distances,
)
from tomo_scmd.io.readers.view_vectors import apply_view_vectors
from tomo_scmd.io.source import Source

_XML_NAME = "unireconstruction.xml"
_TABLE_NAMES = ("geom.csv", "geometry.csv")
_SUBDIRECTORY = "Proj"
_PREFIXES = ["proj_", "proj", "img_", "img", ""]
_IMAGE_NAME = re.compile(r"\.tiff?\b", re.IGNORECASE)
_VOXEL_SIZE_KEYS = ("volume_acquisition/voxelSize@X", "volume/voxelSize@X")


def is_settings_file(path: Path, context: ReadContext) -> bool:
    """A table stands for the scan only if the projections' subdirectory is next to it."""
    if path.name.lower() not in _TABLE_NAMES:
        return path.name.lower() == _XML_NAME
    directories = context.list_directory(path.parent)[1]
    return any(entry.name.lower() == _SUBDIRECTORY.lower() for entry in directories)


def get_projection_prefix(path: Path, context: ReadContext) -> str:
    return _PREFIXES[0]


def list_projection_files(path: Path, context: ReadContext) -> list[Path]:
    return [file for _, file in _find_frames(path, context)]


def get_scan_key(path: Path, context: ReadContext) -> Hashable:
    return path.parent


def _find_frames(path: Path, context: ReadContext) -> NumberedFiles:
    return find_numbered_files(path.parent, _PREFIXES, r"\d+", context, _SUBDIRECTORY)


def read_scan(path: Path, context: ReadContext) -> Source:
    files = {file.name.lower(): file for file in context.list_directory(path.parent)[0]}
    has_xml = _XML_NAME in files or path.name.lower() == _XML_NAME
    settings, is_cone = (
        _read_xml(files.get(_XML_NAME, path), context)
        if has_xml
        else (SettingsFile(path, {}), True)
    )
    table_names = (name for name in (path.name.lower(), *_TABLE_NAMES) if name in _TABLE_NAMES)
    table_path = next(filter(None, map(files.get, table_names)), None) if is_cone else None
    points = _read_table(table_path, context) if table_path else None
    view_count = settings.get_count("profile@images", None if points is None else len(points))
    frames = _find_frames(path, context)
    expected = get_expected_numbers(frames, view_count)
    source = open_projections(
        "RX Solutions", path, _PREFIXES[0], frames, expected, context, _SUBDIRECTORY, digit_count=5
    )
    # The scanner has applied the flats and darks that it saves next to the settings.
    source.contains_intensities = True
    offsets = np.array([settings.get_number(f"correction@offset{axis}", 0) for axis in "XY"])
    if table_path is None or points is None:
        _read_orbit(settings, is_cone, view_count, offsets, source, context)
    elif len(points) != view_count:
        raise settings.make_error(
            "profile@images",
            f"{view_count}, but {table_path.name} lists {len(points)} projections",
            "Copy both files from the scanner again.",
        )
    else:
        source.angles_origin = table_path.name
        apply_view_vectors(_convert_to_vectors(points, offsets, source), source, context)
    if source.center_row is not None and source.vectors is None:
        source.alternative_center_row = source.projections.shape[1] - 1 - source.center_row
    return source


def _read_xml(path: Path, context: ReadContext) -> tuple[SettingsFile, bool]:
    """Return the attributes by keys such as "profile@images", and whether the beam is a cone."""
    try:
        root = ElementTree.fromstring(read_settings_text(path, context).lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{path.name} is not valid XML ({error}). Copy it again.") from None
    beams = [child for child in root if child.tag.lower() in ("conebeam", "parallelbeam")]
    if len(beams) != 1:
        raise InputError(
            f"{path.name} has {len(beams)} conebeam or parallelbeam elements. It must have one."
        )
    elements = {(child.tag, child) for child in beams[0]}
    elements |= {(f"{tag}/{child.tag}", child) for tag, parent in elements for child in parent}
    values: dict[str, set[str]] = {}
    for tag, element in elements:
        for name, value in element.items():
            values.setdefault(f"{tag}@{name}".lower(), set()).add(value.strip().lower())
    return SettingsFile(path, values), beams[0].tag.lower() == "conebeam"


def _read_table(path: Path, context: ReadContext) -> Doubles:
    """Return the four points of each projection, shape (views, 4, 3), in file number order."""
    rows = []
    for number, line in enumerate(read_settings_text(path, context).splitlines(), 1):
        if not _IMAGE_NAME.search(line):
            continue
        delimiter = next((mark for mark in ";\t" if mark in line), ",")
        name, *cells = next(csv.reader([line[:4096]], delimiter=delimiter, skipinitialspace=True))
        try:
            values = [float(cell.replace(",", ".").replace("−", "-")) for cell in cells[:12]]
        except ValueError:
            values = []
        if len(values) < 12 or not all(abs(value) < 1e9 for value in values):
            raise InputError(
                f"line {number} of {path.name} must have a file name and 12 numbers, separated by "
                "semicolons. Copy the file from the scanner again."
            )
        rows.append((PureWindowsPath(name.strip().lower()), values))
    # Other rows describe the reference images of the drift correction.
    rows = [row for row in rows if row[0].parent.name == _SUBDIRECTORY.lower()] or rows
    if not rows:
        raise InputError(f"{path.name} lists no TIFF file. Copy it from the scanner again.")
    rows.sort(key=lambda row: (len(row[0].name), row[0].name))
    if len({name for name, _ in rows}) < len(rows):
        raise InputError(f"{path.name} lists a projection twice. Remove the duplicate line.")
    return np.array([values for _, values in rows]).reshape(-1, 4, 3)


def _convert_to_vectors(points: Doubles, offsets: Doubles, source: Source) -> Doubles:
    """Convert the source, and the middles of the detector, its top edge and its last column."""
    _, rows, columns = source.projections.shape
    position, center, top, side = np.roll(points, 1, axis=2).swapaxes(0, 1)  # The axis is y.
    column_step, row_step = (side - center) * 2 / columns, (center - top) * 2 / rows
    center = center - offsets[0] * column_step + offsets[1] * row_step
    return np.hstack([position, center, column_step, row_step])


def _read_orbit(
    settings: SettingsFile,
    is_cone: bool,
    view_count: int,
    offsets: Doubles,
    source: Source,
    context: ReadContext,
) -> None:
    """Read the nominal circular orbit, for a scan without a table."""
    table = " or ".join(_TABLE_NAMES)
    magnification, (_, rows, columns) = 1.0, source.projections.shape
    source.center = (columns - 1) / 2 + offsets[0]
    if is_cone:
        distance_keys = (f"acquisitionInfo/geometry@{name}" for name in ("sod", "sdd"))
        to_axis, to_detector = read_source_distances(settings, *distance_keys)
        source.source_distances_mm = to_axis, to_detector
        source.distance_mm, magnification = to_detector - to_axis, to_detector / to_axis
        source.center_row = (rows - 1) / 2 - offsets[1]
    if "angle" in context.requested:
        if (turns := settings.get_number("profile@turns", 1)) not in (0, 1):
            raise settings.make_error(
                "profile@turns",
                f"{turns:g}, so the orbit may be a helix",
                f"Copy {table} next to it or, for a circular orbit, pass angles_deg.",
            )
        source.angles_deg = np.arange(view_count) * 360 / view_count
    if key := next(filter(settings.get_text, _VOXEL_SIZE_KEYS), None):
        source.pixel_size_mm = settings.get_positive(key) * magnification
        if "pixel_size" in context.requested:
            source.add_warning(
                "assumed_pixel_size",
                f"Without {table}, the pixel size at the axis is assumed to be {key}. If the "
                "scanner's volume was binned, pass pixel_size.",
            )
    elif is_cone and "pixel_size" in context.requested:
        raise InputError(
            f"{settings.path.name} has no pixel size. Copy {table} next to it, or pass the "
            "detector's pitch in mm as pixel_size."
        )
