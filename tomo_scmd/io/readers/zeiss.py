"""Zeiss (Xradia) .txrm scans, with their flats and per-view shifts."""

from pathlib import Path

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.io.formats.ole import OleFile, OleFrames
from tomo_scmd.io.frames import check_frame_count, check_reference_count
from tomo_scmd.io.read_context import ReadContext, ReferenceKind, make_not_a_scan_error
from tomo_scmd.io.source import Frames, ReferenceSeries, Source, StoredShifts
from tomo_scmd.validation import validate_positive_number

_DTYPES = {5: "<u2", 10: "<f4"}
_IMAGES_PER_STORAGE = 100
_CONE_BEAM = 1


def read_scan(path: Path, context: ReadContext) -> Source:
    file = OleFile(path, context)
    if _read_integer(file, "ImageInfo/AcquisitionMode", 0):
        raise make_not_a_scan_error()
    source = Source("Zeiss", _open_projections(file), angles_origin="ImageInfo/Angles")
    source.contains_intensities = True
    view_count, _, columns = source.projections.shape
    if view_count < (planned_count := _read_integer(file, "ImageInfo/NoOfImages")):
        source.add_warning(
            "incomplete_scan", f"The scan ended after {view_count} of {planned_count} views."
        )
    if "angle" in context.requested:
        source.angles_deg = _read_floats(file, "ImageInfo/Angles", view_count)
    if "flat" in context.requested and (flats := _open_flats(file)):
        source.flats = [ReferenceSeries(flats)]
    _read_lengths(file, source)
    if "Alignment/X-Shifts" in file:
        # The file stores the correction, which is opposite to the displacement.
        shifts = [-_read_floats(file, f"Alignment/{axis}-Shifts", view_count) for axis in "YX"]
        source.shifts = StoredShifts(np.column_stack(shifts), "the Alignment table")
    center_shifts = (f"{group}/CenterShift" for group in ("AutoRecon", "ReconSettings"))
    name = next(filter(file.__contains__, center_shifts), "")
    if name and (shift := _read_floats(file, name, 1)[0]):
        # The sign is undocumented, so the center is estimated from the frames.
        left, right = sorted((columns - 1) / 2 + sign * shift for sign in (-1, 1))
        source.add_note("stored_center", f"{name} implies a center of {left:.2f} or {right:.2f}.")
    return source


def open_references(
    path: Path, dataset: str | None, kind: ReferenceKind, context: ReadContext
) -> Frames:
    """Open a scan's flats, or else all of its frames."""
    file = OleFile(path, context)
    flats = _open_flats(file)
    if flats and kind == "dark":
        raise InputError("it is a scan with flats, and stores no darks. Pass other darks.")
    return flats or _open_projections(file)


def _read_integer(file: OleFile, name: str, default: int | None = None) -> int:
    if default is not None and name not in file:
        return default
    return int(file.read_array(name, "<u4", 1)[0])


def _read_floats(file: OleFile, name: str, count: int) -> Doubles:
    values = file.read_array(name, "<f4", count)
    if not np.isfinite(values).all():
        raise InputError(f"{name} is not finite. Copy the file again.")
    return values.astype(float)


def _open_frames(file: OleFile, names: list[str], dtype_name: str) -> Frames:
    if (code := _read_integer(file, dtype_name)) not in _DTYPES:
        raise InputError(f"{dtype_name} is {code}. Export the frames as uint16 or float32.")
    rows, columns = (_read_integer(file, f"ImageInfo/Image{side}") for side in ("Height", "Width"))
    return OleFrames(file, names, (rows, columns), np.dtype(_DTYPES[code]))


def _open_projections(file: OleFile) -> Frames:
    count = _read_integer(file, "ImageInfo/NoOfImages")
    count = min(count, _read_integer(file, "ImageInfo/ImagesTaken", count))
    check_frame_count(count)
    if count == 0:
        raise InputError("it contains no projections. Pass a completed scan.")
    names = [f"ImageData{k // _IMAGES_PER_STORAGE + 1}/Image{k + 1}" for k in range(count)]
    return _open_frames(file, names, "ImageInfo/DataType")


def _open_flats(file: OleFile) -> Frames | None:
    if "MultiReferenceData/Image1" in file:
        group, count = "MultiReferenceData", 1
        while f"{group}/Image{count + 1}" in file:
            count += 1
        check_reference_count(count, "flat")
        names = [f"{group}/Image{number}" for number in range(1, count + 1)]
    elif "ReferenceData/Image" in file:
        group, names = "ReferenceData", ["ReferenceData/Image"]
    else:
        return None
    dtype_names = f"{group}/DataType", f"{group}/ImageInfo/DataType", "ReferenceData/DataType"
    return _open_frames(file, names, next(filter(file.__contains__, dtype_names), dtype_names[0]))


def _read_lengths(file: OleFile, source: Source) -> None:
    name = "ImageInfo/PixelSize"  # At the axis, in micrometers.
    source.pixel_size_mm = validate_positive_number(_read_floats(file, name, 1)[0], name) / 1e3
    # Without the stream, zone plates identify the parallel-beam microscopes.
    default_geometry = 0 if "ConfigZonePlates" in file else _CONE_BEAM
    if _read_integer(file, "ImageInfo/XrayGeometry", default_geometry) != _CONE_BEAM:
        return
    source.contains_intensities = True
    view_count, _, columns = source.projections.shape
    to_source, to_detector = (
        np.abs(_read_floats(file, f"ImageInfo/{end}toRADistance", view_count)) for end in "SD"
    )
    validate_positive_number(to_source.min(), "ImageInfo/StoRADistance")
    magnifications = 1 + to_detector / to_source
    magnification, to_axis = float(np.median(magnifications)), float(np.median(to_source))
    if np.abs(magnifications / magnification - 1).max() * columns / 2 > 0.5:
        raise InputError(
            "StoRADistance and DtoRADistance change the magnification during the scan. Pass a "
            "scan on a circular orbit."
        )
    source.source_distances_mm = to_axis, to_axis * magnification
    source.distance_mm = to_axis * (magnification - 1)
    source.pixel_size_mm *= magnification
