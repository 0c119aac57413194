"""Frames that are stored as the pages of one or more image files."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from io import BufferedReader
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tomo_scmd.array_types import Indices
from tomo_scmd.errors import InputError
from tomo_scmd.io.frames import allocate_frames, iter_consecutive_runs
from tomo_scmd.runtime.threads import get_thread_count

TRUNCATED_MESSAGE = "the file is truncated. Copy it again."


class Page(Protocol):
    """The location of one frame's data. Keeps no file open."""

    @property
    def path(self) -> Path: ...

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def is_compressed(self) -> bool: ...

    def read(self, rows: Indices, spans: list[slice], out: NDArray[Any]) -> None:
        """Read `rows` into `out`. `spans` are the runs of consecutive indices in `rows`."""


def read_raw_rows(
    file: BufferedReader,
    offset: int,
    dtype: np.dtype[Any],
    rows: Indices,
    spans: list[slice],
    out: NDArray[Any],
) -> None:
    """Implement `Page.read` for contiguous values of `dtype` that start at byte `offset`."""
    values = out if out.dtype == dtype else np.empty(out.shape, dtype)
    for span in spans:
        file.seek(offset + int(rows[span.start]) * values.strides[0])
        if file.readinto(values[span].data) != values[span].nbytes:
            raise InputError(TRUNCATED_MESSAGE)
    if values is not out:
        out[...] = values


class PagedFrames:
    """The pages of `paths`. With `one_frame_each`, headers are parsed on first use."""

    def __init__(
        self,
        paths: Sequence[Path],
        parse_pages: Callable[[Path], Sequence[Page]],
        one_frame_each: bool = False,
    ) -> None:
        self._parse_pages, first_pages = parse_pages, parse_pages(paths[0])
        self._first = _get_single_page(first_pages) if one_frame_each else first_pages[0]
        self._pages: list[Page | Path] = [*first_pages]
        if one_frame_each:
            self._pages += paths[1:]
        else:
            self._pages += (page for path in paths[1:] for page in parse_pages(path))
            for index in range(len(self._pages)):
                self._get_page(index)
        self.shape = len(self._pages), *self._first.shape

    def _get_page(self, index: int) -> Page:
        page, first = self._pages[index], self._first
        if isinstance(page, Path):
            page = self._pages[index] = _get_single_page(self._parse_pages(page))
        if page.shape != first.shape:
            raise InputError(
                f"frame {index}, in {page.path.name}, is {page.shape[0]} × {page.shape[1]} pixels, "
                f"but the first, in {first.path.name}, is {first.shape[0]} × {first.shape[1]}. "
                "Export all frames with the same crop and binning, or move this file."
            )
        return page

    def read(self, rows: Indices, frames: slice = slice(None)) -> NDArray[Any]:
        pages = [self._get_page(index) for index in range(self.shape[0])[frames]]
        dtype = np.result_type(self._first.dtype, *{page.dtype for page in pages})
        values = allocate_frames((len(pages), len(rows), self.shape[2]), dtype)
        spans = [*iter_consecutive_runs(rows)]

        def read_pages(indices: range) -> None:
            for index in indices:
                pages[index].read(rows, spans, values[index])

        # Decoding releases the GIL; small uncompressed reads would only contend for it.
        worker_count = min(get_thread_count(), len(pages)) if self._first.is_compressed else 1
        if worker_count > 1:
            ranges = (range(first, len(pages), worker_count) for first in range(worker_count))
            with ThreadPoolExecutor(worker_count) as pool:
                list(pool.map(read_pages, ranges))
        else:
            read_pages(range(len(pages)))
        return values


def _get_single_page(pages: Sequence[Page]) -> Page:
    if len(pages) > 1:
        raise InputError(
            f"{pages[0].path.name} contains {len(pages)} frames, so the numbered files are not "
            "a series of projections. Pass one of them, or concatenate them into one stack."
        )
    return pages[0]
