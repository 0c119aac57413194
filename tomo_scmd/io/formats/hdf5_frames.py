"""Read rows of an HDF5 dataset in an order that decodes each chunk once."""

import functools
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from tomo_scmd.array_types import Indices
from tomo_scmd.io.frames import allocate_frames, iter_consecutive_runs, iter_equal_runs

_BLOCK_BYTES = 2**22
# libhdf5 allocates several kilobytes per chunk of one read, regardless of the chunk size.
MAX_CHUNKS_PER_READ = 20_000


@dataclass(frozen=True)
class Hdf5Frames:
    data: h5py.Dataset
    axes: tuple[int | None, ...]
    """The dataset axes of (frames, rows, columns). None inserts an axis of length 1."""
    chunks: tuple[int, ...] | None = None
    """The shape of the chunks that libhdf5 reads whole; for a virtual dataset, a source's."""

    @functools.cached_property
    def shape(self) -> tuple[int, int, int]:
        return self._reorder_sizes(self.data.shape)

    def _reorder_sizes(self, sizes: tuple[int, ...]) -> tuple[int, int, int]:
        sizes = (1, 1, *sizes)[-self.data.ndim :]
        frames, rows, columns = (1 if axis is None else sizes[axis] for axis in self.axes)
        return frames, rows, columns

    def read(self, rows: Indices, frames: slice = slice(None)) -> NDArray[Any]:
        frame_range = range(self.shape[0])[frames]
        if frame_range.step < 0:
            return self.read(
                rows, _convert_to_slice(frame_range[::-1]) if frame_range else slice(0)
            )[::-1]
        values = allocate_frames((len(frame_range), len(rows), self.shape[2]), self.data.dtype)
        if values.size == 0:
            return values
        if rows[-1] - rows[0] == len(rows) - 1:
            return self._read_block(frame_range, rows)
        # For chunked data, slices are up to ten times faster than selection by a list.
        depth, height, _ = self._reorder_sizes(self.chunks or (1, 1, 1))
        for band in iter_equal_runs(rows // height) if height > 1 else iter_consecutive_runs(rows):
            offsets = rows[band] - rows[band][0]
            frame_bytes = int(offsets[-1] + 1) * values[0, 0].nbytes
            batch_size = depth * max(1, _BLOCK_BYTES // (depth * frame_bytes))
            for start in range(0, len(frame_range), batch_size):
                block = self._read_block(frame_range[start : start + batch_size], rows[band])
                is_contiguous = block.shape[1] == len(offsets)
                values[start : start + batch_size, band] = (
                    block if is_contiguous else block[:, offsets]
                )
        return values

    def _read_block(self, frames: range, rows: Indices) -> NDArray[Any]:
        """Read `frames` for the contiguous range from `rows[0]` to `rows[-1]`."""
        depth, height, width = self._reorder_sizes(self.chunks or self.data.shape)
        chunks_per_layer = -(-len(rows) // height) * -(-self.shape[2] // width)
        batch_size = depth * max(MAX_CHUNKS_PER_READ // chunks_per_layer, 1)
        if len(frames) > batch_size:
            starts = range(0, len(frames), batch_size)
            return np.concatenate(
                [self._read_block(frames[k : k + batch_size], rows) for k in starts]
            )
        selection = _convert_to_slice(frames), slice(rows[0], rows[-1] + 1), slice(None)
        values = self.data[tuple(selection[self.axes.index(k)] for k in range(self.data.ndim))]
        ordered = values.transpose([axis for axis in self.axes if axis is not None])
        return np.expand_dims(ordered, tuple(k for k, axis in enumerate(self.axes) if axis is None))


def _convert_to_slice(frames: range) -> slice:
    return slice(frames[0], frames[-1] + 1, frames.step)
