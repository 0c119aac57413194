"""Read rows of TIFF files: by offset if uncompressed, otherwise by strip or tile.

tifffile parses the headers and decodes the segments. Its `memmap` is 7 times slower on a series and
crashes the process if a mapped file shrinks; its `aszarr` is no faster on compressed files.
"""

import logging
import math
import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from numpy.typing import NDArray

from tomo_scmd.array_types import Indices
from tomo_scmd.errors import InputError
from tomo_scmd.io.filesystem.files import translate_read_errors
from tomo_scmd.io.formats.ome import OmeMetadata, parse_ome
from tomo_scmd.io.formats.pages import TRUNCATED_MESSAGE, read_raw_rows
from tomo_scmd.io.frames import (
    check_array,
    check_frame_count,
    iter_equal_runs,
)
from tomo_scmd.io.read_context import make_not_a_scan_error
from tomo_scmd.io.records import get_output_kind, parse_record
from tomo_scmd.io.tiff import SINGLE_FILE_FLAGS
from tomo_scmd.runtime import memory

# Silence tifffile's log messages about corrupt files; this module raises errors instead.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class TiffPage:
    """The location of one frame's data. Keeps no file open."""

    path: Path
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    offsets: Sequence[int]
    sizes: Sequence[int] = ()
    segment: tuple[int, int] = (0, 0)
    """The shape of a strip or tile."""
    decode: Callable[[bytes | None, int], Any] | None = None
    """None if the data is uncompressed and contiguous."""

    @property
    def is_compressed(self) -> bool:
        return self.decode is not None

    def read(self, rows: Indices, spans: list[slice], out: NDArray[Any]) -> None:
        with translate_read_errors(self.path, "a TIFF file"), self.path.open("rb") as file:
            if self.decode:
                return self._read_segments(file, rows, out)
            return read_raw_rows(file, self.offsets[0], self.dtype, rows, spans, out)

    def _read_segments(self, file: BinaryIO, rows: Indices, out: NDArray[Any]) -> None:
        assert self.decode
        height, width = self.segment
        segments_per_row = math.ceil(self.shape[1] / width)
        for band in iter_equal_runs(rows // height):
            segment_row = int(rows[band.start]) // height
            for index, left in enumerate(
                range(0, self.shape[1], width), segment_row * segments_per_row
            ):
                file.seek(self.offsets[index])
                values = self.decode(file.read(self.sizes[index]), index)[0]
                block = values[0, rows[band] - segment_row * height, : self.shape[1] - left, 0]
                out[band, left : left + width] = block


def parse_pages(path: Path) -> list[TiffPage]:
    """Parse the headers of `path`. Rejects results, hyperstacks, color and truncated files."""
    with (
        translate_read_errors(path, "a TIFF file"),
        tifffile.TiffFile(path, **SINGLE_FILE_FLAGS) as file,
    ):
        first, imagej = file.pages.first, file.imagej_metadata or {}
        if get_output_kind(parse_record(imagej.get("Info"))) == "result":
            raise make_not_a_scan_error()
        check_frame_count(len(file.pages))  # Follows the page offsets without parsing the tags.
        _reject_extra_axes(file)
        pages: list[TiffPage] = []
        for page in (frame.aspage() for frame in file.pages):
            if not page.is_reduced:
                check_frame_count(len(pages) + page.shaped[0])
                pages += _split_planes(path, page)
        # tifffile silently stops at an unreachable page.
        file.filehandle.seek(file.pages.next_page_offset or 0)
        next_offset = struct.unpack(
            file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize)
        )
        if next_offset[0] or not pages:
            raise InputError(TRUNCATED_MESSAGE)
        count = imagej.get("images", 1)
        if len(pages) == 1 and '"truncated": true' in first.description:
            count = file.series[0].size // first.size
        if len(pages) == 1 and count > 1:  # Above 4 GB, only the first frame has a header.
            check_frame_count(count)
            start, size = pages[0].offsets[0], first.nbytes
            if pages[0].decode or start + count * size > file.filehandle.size:
                raise InputError(TRUNCATED_MESSAGE)
            return [replace(pages[0], offsets=[start + k * size]) for k in range(count)]
        return pages


def _reject_extra_axes(file: tifffile.TiffFile) -> None:
    first, imagej = file.pages.first, file.imagej_metadata or {}
    remedy = "Save one channel and one time point as a plain stack."
    if sum(imagej.get(axis, 1) > 1 for axis in ("channels", "slices", "frames")) > 1:
        raise InputError(f"it is a hyperstack. {remedy}")
    # Each file of a series describes all the others, so `read_ome_metadata` checks only the first.
    if len(file.pages) > 1 and (ome := parse_ome(first.description)) is not None:
        ome.require_single_stack()
    # tifffile stores an array's shape in the description.
    match = re.match(r'{"shape": \[([\d, ]{1,200})]', first.description)
    shape = tuple(map(int, re.findall(r"\d+", match[1]))) if match else ()
    if first.shaped[-1] == 1 and sum(size > 1 for size in shape[:-2]) > 1 and shape[-1] > 1:
        raise InputError(f"its shape is {shape}. {remedy}")


def read_ome_metadata(path: Path) -> OmeMetadata | None:
    with tifffile.TiffFile(path, **SINGLE_FILE_FLAGS) as file:
        ome = parse_ome(file.pages.first.description)
    if ome is not None:
        ome.require_single_stack()
    return ome


def _split_planes(path: Path, page: tifffile.TiffPage) -> list[TiffPage]:
    planes, depth, rows, columns, samples = page.shaped
    # tifffile stores a stack of three or four frames as the planes of a color image.
    if samples > 1 or depth > 1 or page.photometric == 3 or (planes > 1 and not page.is_shaped):
        raise InputError("it is a color image. Pass the detector's grayscale frames.")
    dtype = np.dtype(page.dtype or bool).newbyteorder(page.parent.byteorder)
    check_array("its image", (planes, rows, columns), dtype)
    offsets, sizes, end = page.dataoffsets, page.databytecounts, page.parent.filehandle.size
    if page.is_final:
        if offsets[0] + page.nbytes > end:
            raise InputError(TRUNCATED_MESSAGE)
        starts = range(offsets[0], offsets[0] + page.nbytes, page.nbytes // planes)
        return [TiffPage(path, (rows, columns), dtype, [start]) for start in starts]
    if max(map(sum, zip(offsets, sizes, strict=True))) > end or not min(sizes):
        raise InputError(TRUNCATED_MESSAGE)
    segment = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, columns)
    if math.prod(segment) > 2**24:
        memory.check_available(2 * math.prod(segment), "One strip", "Save it without compression.")
    decode_segment, tables, count = page.decode, page.jpegtables, len(offsets) // planes

    def decode(content: bytes | None, index: int) -> Any:
        return decode_segment(content, index, jpegtables=tables)

    spans = (slice(start, start + count) for start in range(0, len(offsets), count))
    return [
        TiffPage(path, (rows, columns), dtype, offsets[span], sizes[span], segment, decode)
        for span in spans
    ]
