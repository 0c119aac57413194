"""ImageJ TIFF, with the voxel size, the calibration of values, and the record in the Info field."""

import json
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from tomo_scmd.errors import InputError
from tomo_scmd.io.records import Record, parse_record
from tomo_scmd.io.tiff import SINGLE_FILE_FLAGS
from tomo_scmd.io.writers.export import Export, validate_shape_and_dtype
from tomo_scmd.io.writers.scaling import StoredArray

_LINEAR_CALIBRATION = 0  # The code of ImageJ's calibration function c0 + c1 × level.


def write(path: Path, export: Export) -> None:
    write_pages(path, export.iter_encoded_slices(), export.shape, export, export.record)


def write_pages(
    path: Path, pages: Iterator[StoredArray], shape: tuple[int, ...], export: Export, record: Record
) -> None:
    factor, unit = 1.0, export.unit
    if not 1e-6 < export.voxel_size < 1e6:  # The resolution is a ratio of 32-bit integers.
        factor = 10.0 ** round(math.log10(export.voxel_size))
        unit = f"{factor:g} {unit}"
    metadata: dict[str, Any] = {
        "axes": "ZYX"[-len(shape) :],
        "spacing": export.slice_spacing / factor,
        "unit": unit,
        "Info": json.dumps(record),
    }
    # ImageJ's origin is the index at which a coordinate is zero.
    indices = 0 - np.divide(export.index_origin, export.spacings)
    metadata.update(
        zip(("xorigin", "yorigin", "zorigin"), indices[::-1][: len(shape)], strict=False)
    )
    if scaling := export.scaling:
        metadata.update(cf=_LINEAR_CALIBRATION, c0=scaling.offset, c1=scaling.step)
        metadata.update(vunit=f"1/{export.unit}", min=0, max=2**scaling.bits - 1)
    with warnings.catch_warnings():
        # Above 4 GB, the ImageJ layout has a single page header, which Fiji and tifffile read.
        warnings.filterwarnings("ignore", ".*truncating ImageJ file")
        tifffile.imwrite(
            path,
            pages,
            shape=shape,
            dtype=export.dtype,
            imagej=True,
            photometric="minisblack",
            resolution=(factor / export.voxel_size,) * 2,
            metadata=metadata,
        )


def read_record(path: Path) -> Record | None:
    with tifffile.TiffFile(path, **SINGLE_FILE_FLAGS) as file:
        return parse_record((file.imagej_metadata or {}).get("Info"))


def read_values(path: Path, record: Record, selection: slice) -> StoredArray:
    if "slice" in record:
        raise InputError("it is one slice of a result. Specify its directory.")
    return read_pages(path, record, tuple(record["shape"]), selection)


def read_pages(path: Path, record: Record, shape: tuple[int, ...], selection: slice) -> StoredArray:
    with tifffile.TiffFile(path, **SINGLE_FILE_FLAGS) as file:
        validate_shape_and_dtype(file.series[0], record, shape)
        return np.array(file.series[0].asarray(out="memmap").reshape(shape)[selection])
