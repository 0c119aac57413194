"""MRC tilt series, with the metadata of FEI's and SerialEM's headers and of .mdoc files."""

import contextlib
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mrcfile
import numpy as np
from numpy.typing import NDArray

from tomo_scmd.array_types import Indices
from tomo_scmd.errors import InputError, TomoError
from tomo_scmd.io.discovery.sidecars import make_sidecar_finder
from tomo_scmd.io.formats import mdoc, mrc_header
from tomo_scmd.io.formats.text import read_lowercase_text
from tomo_scmd.io.frames import wrap_array
from tomo_scmd.io.read_context import ReadContext, ReferenceKind, make_not_a_scan_error
from tomo_scmd.io.readers.view_vectors import add_handedness_note
from tomo_scmd.io.source import Frames, Source
from tomo_scmd.io.writers.identification import is_result

_MAX_SPACING_RATIO = 1.01


@dataclass(frozen=True)
class _OffsetByteFrames:
    """Signed bytes that were mapped as uint8. Inverting the sign bit adds 128."""

    stack: Frames

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.stack.shape

    def read(self, rows: Indices, frames: slice = slice(None)) -> NDArray[Any]:
        return self.stack.read(rows, frames) ^ np.uint8(0x80)


def read_scan(path: Path, context: ReadContext) -> Source:
    source, labels = _open_stack(path, context)
    if is_result(path):
        raise make_not_a_scan_error()
    view_count = source.projections.shape[0]
    if view_count == 1:
        raise InputError("it contains one image. Pass the stack of the whole tilt series.")
    make_sidecar_finder(path, context).add_angles(source, context)
    spacings: list[float] = []
    if mdoc_path := _find_mdoc_file(path, context):
        needs_angles = source.angles_deg is None and "angle" in context.requested
        with contextlib.suppress(*() if needs_angles else (TomoError, OSError)):
            text = read_lowercase_text(mdoc_path, context)
            if needs_angles:
                source.angles_deg = mdoc.parse_tilt_angles(text, mdoc_path.name, view_count)
                source.angles_origin = mdoc_path.name
            labels += f"\n{text}"
            spacings = mdoc.find_numbers(text.partition("zvalue")[2], "pixelspacing")
            # The stack may have been binned since the acquisition.
            if mdoc.find_number(text, "imagesize") == source.projections.shape[2]:
                angstroms = mdoc.find_number(text, "pixelspacing") or 0
                source.pixel_size_mm = source.pixel_size_mm or _convert_angstroms(angstroms)
    if mdoc_path and spacings and max(spacings) > _MAX_SPACING_RATIO * min(spacings):
        raise InputError(
            f"PixelSpacing in {mdoc_path.name} ranges from {min(spacings):g} to {max(spacings):g}. "
            "Resample the views to one magnification, and move that file."
        )
    _read_axis_angle(labels, path, source)
    return source


def open_references(
    path: Path, dataset: str | None, kind: ReferenceKind, context: ReadContext
) -> Frames:
    return _open_stack(path, context)[0].projections


def _open_stack(path: Path, context: ReadContext) -> tuple[Source, str]:
    """Return the source with the header's metadata, and the header's labels."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # Old FEI files lack the map tag and the machine stamp.
        file = context.open_files.enter_context(
            mrcfile.mmap(context.register_input_file(path), permissive=True)
        )
        if file.data is None:
            raise InputError(
                "it is truncated, or is not an MRC file of a known mode. Copy it again."
            )
        # On closing, mrcfile unmaps its array even if views of it still exist.
        values = np.memmap(path, mrc_header.get_dtype(file), "r", file.data.offset, file.data.shape)
        frames = wrap_array("its data", values)
        if mrc_header.has_offset_bytes(file):
            frames = _OffsetByteFrames(frames)
        angles, meters = mrc_header.read_extended_header(file, frames.shape[0])
        cell_mm, cell_height_mm = map(_convert_angstroms, file.voxel_size.item()[:2])
    if values.itemsize == 1 and mrc_header.has_packed_nibbles(file):
        raise InputError("its bytes contain two 4-bit pixels. Unpack it with IMOD's newstack.")
    if file.header.maps in (1, 2):
        raise InputError(
            f"maps in its header is {file.header.maps}, so its sections are not views. Save it "
            "with the axis order 1, 2, 3."
        )
    source = Source("MRC tilt series", frames, is_tilt_series=True)
    if angles is not None and len(np.unique(angles)) > 1 and (np.abs(angles) <= 360).all():
        source.angles_deg, source.angles_origin = angles, "its header"
    # When IMOD bins a stack, it updates the cell size but copies the extended header.
    fei_mm = _convert_angstroms(1e10 * meters)
    is_cell_current = mrc_header.has_imod_stamp(file)
    source.pixel_size_mm = (cell_mm or fei_mm) if is_cell_current else (fei_mm or cell_mm)
    if cell_mm and cell_height_mm and source.pixel_size_mm == cell_mm:
        source.check_pixel_aspect(cell_mm, cell_height_mm)
    source.flipped_axes = bool(file.header.mapr == -2), False
    if mrc_header.is_top_down_fei(file) and not source.flipped_axes[0]:
        add_handedness_note(source)
    return source, mrc_header.read_labels(file)


def _convert_angstroms(angstroms: float) -> float | None:
    """Return a pixel size in mm. One ångström is the placeholder for an unknown size."""
    return float(f"{1e-7 * angstroms:.7g}") if 1e-3 < angstroms < 1e9 and angstroms != 1 else None


def _find_mdoc_file(path: Path, context: ReadContext) -> Path | None:
    files = {file.name.lower(): file for file in context.list_directory(path.parent)[0]}
    names = (f"{path.stem}{suffix}.mdoc".lower() for suffix in (path.suffix, "", ".mrc", ".st"))
    return next((files[name] for name in names if name in files), None)


def _read_axis_angle(labels: str, path: Path, source: Source) -> None:
    """Read SerialEM's title. IMOD copies it to aligned stacks too, whose axis is vertical."""
    stage = re.search(r"[._](ali|preali)\b", path.name.lower())
    if stage and stage[1] == "ali":
        return
    angle = mdoc.find_number(labels, "tilt axis angle")
    if angle is None:
        angle = mdoc.find_number(labels, "tiltaxisangle")
        cause = "the sign convention of TiltAxisAngle varies"
    elif not stage and "transformed" in labels:
        cause = "its labels show that the frames were transformed since"
    else:
        source.axis_angle_deg = angle
        return
    if angle:
        source.add_warning(
            "unused_axis_angle",
            f"The file's tilt axis angle, {angle:g}°, is not applied, because {cause}. If the axis "
            "is oblique in the frames, pass tilt_deg.",
        )
