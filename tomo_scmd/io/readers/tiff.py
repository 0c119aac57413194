"""Scans in TIFF files: a stack, a sinogram, or a numbered series."""

from pathlib import Path

from tomo_scmd.errors import InputError
from tomo_scmd.io.formats.pages import PagedFrames
from tomo_scmd.io.formats.tiff import parse_pages, read_ome_metadata
from tomo_scmd.io.read_context import ReadContext, ReferenceKind
from tomo_scmd.io.readers.series import read_image_scan
from tomo_scmd.io.source import Frames, Source

_MAX_NEGLECTED_PIXELS = 0.5


def read_scan(path: Path, context: ReadContext) -> Source:
    return read_image_scan(path, context)


def open_series(paths: list[Path], context: ReadContext, one_frame_each: bool = False) -> Frames:
    return PagedFrames([*map(context.register_input_file, paths)], parse_pages, one_frame_each)


def open_references(
    path: Path, dataset: str | None, kind: ReferenceKind, context: ReadContext
) -> Frames:
    return open_series([path], context)


def count_frames(path: Path) -> int:
    return len(parse_pages(path))


def add_metadata(paths: list[Path], source: Source, context: ReadContext) -> None:
    if (ome := read_ome_metadata(paths[0])) is None:
        return
    if ome.pixel_size_mm and source.pixel_size_mm is None:
        source.pixel_size_mm, source.is_pixel_size_at_axis = ome.pixel_size_mm[0], True
        if source.projections.shape[1] > 1:
            source.check_pixel_aspect(*ome.pixel_size_mm)
    if ome.angles_deg is not None and source.angles_deg is None and "angle" in context.requested:
        source.angles_deg, source.angles_origin = ome.angles_deg, "its OME-XML"
    if ome.stage_travel_pixels > _MAX_NEGLECTED_PIXELS and "motion" in context.requested:
        raise InputError(
            f"the Plane positions in its OME-XML vary by {ome.stage_travel_pixels:.1f} pixels, as "
            "in a tiled scan. Save one position, or set align explicitly to ignore them."
        )
