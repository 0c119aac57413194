"""HDF5: the dataset /image, with its voxel size, and the record as an attribute of the file."""

import json
from pathlib import Path

import h5py
import numpy as np

from tomo_scmd.io.formats.hdf5_locking import open_read_only
from tomo_scmd.io.records import RECORD_KEY, Record, parse_record
from tomo_scmd.io.writers.blocks import iter_blocks
from tomo_scmd.io.writers.export import Export, validate_shape_and_dtype
from tomo_scmd.io.writers.scaling import StoredArray
from tomo_scmd.units import LENGTH_UNITS, get_conversion_factor


def write(path: Path, export: Export) -> None:
    # With a Python file object, a full disk raises OSError. HDF5's driver fails again on close.
    with path.open("wb+") as stream, h5py.File(stream, "w") as file:
        file.attrs[RECORD_KEY] = json.dumps(export.record)
        image = file.create_dataset("image", export.shape, export.dtype)
        image.attrs.update(
            axes=":".join(export.axes),
            voxel_size=export.spacings[-image.ndim :],
            unit=export.unit,
            origin_xyz=export.origin,
        )
        if export.unit in LENGTH_UNITS:
            factor = get_conversion_factor(export.unit, "um")
            image.attrs["element_size_um"] = np.multiply(export.spacings, factor)
        if export.scaling:
            image.attrs.update(add_offset=export.scaling.offset, scale_factor=export.scaling.step)
        start = 0
        for values in map(export.encode, iter_blocks(export.image)):
            image[slice(start, start + len(values)) if image.ndim == 3 else ...] = values
            start += len(values)


def read_record(path: Path) -> Record | None:
    # A Python file object takes no HDF5 lock: `path` may be a scan that is still being written.
    with path.open("rb") as stream, h5py.File(stream, "r") as file:
        return parse_record(file.attrs.get(RECORD_KEY))


def read_values(path: Path, record: Record, selection: slice) -> StoredArray:
    with open_read_only(path) as file:
        validate_shape_and_dtype(file["image"], record)
        return file["image"][selection]
