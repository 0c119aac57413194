"""Read back the formats that store a volume as one contiguous, little-endian array."""

import math
from io import BufferedIOBase

import numpy as np

from tomo_scmd.errors import InputError
from tomo_scmd.io.records import Record
from tomo_scmd.io.writers.export import get_scaling
from tomo_scmd.io.writers.scaling import StoredArray


def get_stored_dtype(record: Record) -> np.dtype[np.generic]:
    scaling = get_scaling(record)
    return np.dtype(scaling.dtype if scaling else "float32").newbyteorder("<")


def read_contiguous_values(
    file: BufferedIOBase, offset: int, record: Record, selection: slice, row_order: int = 1
) -> StoredArray:
    """Return `selection` of the first axis. `row_order` is -1 if the stored rows are reversed."""
    dtype, shape = get_stored_dtype(record), record["shape"]
    indices = range(shape[0])[selection] if len(shape) == 3 else range(1)
    values = np.empty((len(indices), *shape[-2:]), dtype)
    for index, stored_slice in zip(indices, values, strict=True):
        file.seek(offset + index * math.prod(shape[-2:]) * dtype.itemsize)
        if file.readinto(stored_slice.data.cast("B")) != stored_slice.nbytes:
            raise InputError(f"it ends in slice {index}. Copy the result again.")
    values = values[:, ::row_order]
    return np.ascontiguousarray(values if len(shape) == 3 else values[0, selection])
