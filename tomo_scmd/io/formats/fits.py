"""Read rows of FITS images: by offset if uncompressed, otherwise by tile.

Astropy parses the headers and decodes tiles. Offsets are kept, since reopening a file through it
costs a millisecond for each frame of each read.
"""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from tomo_scmd.array_types import Indices
from tomo_scmd.errors import InputError
from tomo_scmd.io.filesystem.files import translate_read_errors
from tomo_scmd.io.formats.pages import TRUNCATED_MESSAGE, read_raw_rows
from tomo_scmd.io.frames import check_array

_DTYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_UINT16_ZERO = 32_768
_SIGNATURE = b"SIMPLE"


@dataclass(frozen=True)
class FitsPage:
    """One frame. Its values are `zero` + `scale` × the stored ones, and NaN for `blank`."""

    path: Path
    shape: tuple[int, int]
    stored_dtype: np.dtype[Any]
    scale: float
    zero: float
    blank: int | None
    offset: int
    compressed_index: tuple[int, ...] | None
    """The frame's index in a tile-compressed image; None if `offset` applies."""

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.scale == 1 and self.blank is None:
            if self.zero == 0:
                return self.stored_dtype
            if self.zero == _UINT16_ZERO and self.stored_dtype == ">i2":
                return np.dtype(np.uint16)
        return np.result_type(self.stored_dtype, np.float32)

    @property
    def is_compressed(self) -> bool:
        return False  # Astropy's warning filters, unlike its decoders, are not thread-safe.

    def read(self, rows: Indices, spans: list[slice], out: NDArray[Any]) -> None:
        stored = np.empty(out.shape, self.stored_dtype)
        if self.compressed_index is None:
            with translate_read_errors(self.path, "a FITS file"), self.path.open("rb") as file:
                read_raw_rows(file, self.offset, self.stored_dtype, rows, spans, stored)
        else:
            with _open_image(self.path) as (_, image):
                for span in spans:
                    stored_rows = slice(int(rows[span][0]), int(rows[span][-1]) + 1)
                    stored[span] = image.section[*self.compressed_index, stored_rows]
        with np.errstate(all="ignore"):
            out[...] = stored if self.dtype == stored.dtype else stored * self.scale + self.zero
        if self.blank is not None:
            out[stored == self.blank] = np.nan


@contextlib.contextmanager
def _open_image(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yield the file's header-data units, and the first that contains an image."""
    with translate_read_errors(path, "a FITS file"), path.open("rb") as stream:
        # Astropy would decompress an archive that has this suffix, and its offsets would not apply.
        if stream.read(len(_SIGNATURE)) != _SIGNATURE:
            raise InputError("it has no FITS header. Copy it again, or decompress it.")
        stream.seek(0)
        with (
            warnings.catch_warnings(action="ignore"),  # Camera software violates the standard.
            fits.open(stream, memmap=False, do_not_scale_image_data=True) as units,
        ):
            image = next((unit for unit in units if unit.is_image and unit.shape), None)
            if image is None:
                raise InputError("it contains no image. Pass the detector's frames.")
            yield units, image


def parse_pages(path: Path) -> list[FitsPage]:
    """Parse the header of the first image in `path`. A cube has one page per plane."""
    with _open_image(path) as (_, image):
        header, shape = image.header, image.shape
        dtype = np.dtype(_DTYPES[header["BITPIX"]])
        check_array("its image", (*(size for size in shape[:-2] if size != 1), *shape[-2:]), dtype)
        rows, columns = (1, *shape)[-2:]
        indices, frame_bytes = list(np.ndindex(shape[:-2])), rows * columns * dtype.itemsize
        is_compressed, start = isinstance(image, fits.CompImageHDU), image.fileinfo()["datLoc"]
        size = image.fileinfo()["datSpan"] if is_compressed else len(indices) * frame_bytes
        if start + size > path.stat().st_size:
            raise InputError(TRUNCATED_MESSAGE)
        scale, zero = float(header.get("BSCALE", 1)), float(header.get("BZERO", 0))
        blank = header.get("BLANK") if dtype.kind != "f" else None
        return [
            FitsPage(
                path,
                (rows, columns),
                dtype,
                scale,
                zero,
                blank if isinstance(blank, int) else None,
                start + number * frame_bytes,
                index if is_compressed else None,
            )
            for number, index in enumerate(indices)
        ]


def read_cards(path: Path) -> dict[str, str]:
    """Return the valid cards of the primary header and the image's, as lowercase text."""
    cards = {}
    with _open_image(path) as (units, image):
        for card in (*units[0].header.cards, *(() if image is units[0] else image.header.cards)):
            with contextlib.suppress(fits.VerifyError):
                cards[card.keyword.lower()] = str(card.value).lower()
    return cards
