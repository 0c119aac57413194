"""Iterate over a volume that may be larger than memory."""

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from tomo_scmd.array_types import Array

BLOCK_BYTES = 2**24


class Volume(Protocol):
    """A (y, x) image or (z, y, x) volume: an array, or an object that reads slices on demand."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def ndim(self) -> int: ...

    def __getitem__(self, selection: slice, /) -> Array: ...


def get_max_slice_count(max_bytes: int, shape: tuple[int, ...]) -> int:
    """Return the number of float32 slices that fit in `max_bytes`, but at least 1."""
    return max(max_bytes // (4 * math.prod(shape[-2:])), 1)


def iter_blocks(volume: Volume) -> Iterator[Array]:
    """Yield consecutive (z, y, x) blocks of at most `BLOCK_BYTES`, or of one slice."""
    length = volume.shape[0]
    step = length if volume.ndim == 2 else get_max_slice_count(BLOCK_BYTES, volume.shape)
    for start in range(0, length, step):
        block = np.ascontiguousarray(volume[start : min(start + step, length)], np.float32)
        yield block.reshape(-1, *volume.shape[-2:])


def iter_slices(volume: Volume) -> Iterator[Array]:
    for block in iter_blocks(volume):
        yield from block
