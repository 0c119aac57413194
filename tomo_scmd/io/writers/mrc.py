"""MRC2014, with the record as its extended header. Rows are stored by increasing y."""

import json
import math
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from mrcfile.dtypes import HEADER_DTYPE

from tomo_scmd.io.records import Record, parse_record
from tomo_scmd.io.writers.axes import SpatialAxes, get_row_order, iter_ascending_slices
from tomo_scmd.io.writers.contiguous import read_contiguous_values
from tomo_scmd.io.writers.export import Export, validate_shape_and_dtype
from tomo_scmd.io.writers.scaling import StoredArray

_HEADER_DTYPE = HEADER_DTYPE.newbyteorder("<")
_MODES = {"uint8": 0, "float32": 2, "uint16": 6}
_BYTE_OFFSET = 128
"""Mode 0 is signed, so it stores each 8-bit level minus this."""
_ANGSTROMS_PER_MM = 1e7
_EXTENSION_TYPE = b"MRCO"
_EXTENSION_ALIGNMENT = 80  # Readers treat this type as lines of text.


def write(path: Path, export: Export) -> None:
    # mrcfile writes large files only through a memory map, which crashes if the disk is full.
    text = json.dumps(export.record).encode()
    text += b" " * (-len(text) % _EXTENSION_ALIGNMENT)
    header = _create_header(export, len(text))
    statistics = []
    with path.open("wb") as file:
        file.write(header.tobytes() + text)
        for values in iter_ascending_slices(export):
            stored = (
                (values ^ np.uint8(_BYTE_OFFSET)).view("i1") if values.itemsize == 1 else values
            )
            file.write(stored.data)
            with np.errstate(invalid="ignore"):
                moments = stored.mean(dtype=float), stored.var(dtype=float)
            statistics.append((stored.min(), stored.max(), *moments))
        minima, maxima, means, variances = np.array(statistics, float).T
        with np.errstate(invalid="ignore"):
            header["dmin"], header["dmax"] = minima.min(), maxima.max()
            header["dmean"], header["rms"] = means.mean(), math.sqrt(variances.mean() + means.var())
        file.seek(0)
        file.write(header.tobytes())


def _create_header(export: Export, extension_bytes: int) -> Any:
    axes = SpatialAxes.from_export(export)
    factor = _ANGSTROMS_PER_MM if axes.is_in_mm else 1
    label = f"tomo-scmd: attenuation per {export.unit}"
    if scaling := export.scaling:
        offset = scaling.offset + scaling.step * _BYTE_OFFSET * (scaling.bits == 8)
        label += f" = {offset:.8g} + {scaling.step:.8g} * value"
    fields = {
        **dict(zip(("nx", "ny", "nz", "mx", "my", "mz"), 2 * axes.counts, strict=True)),
        "mapc": 1,
        "mapr": 2,
        "maps": 3,
        "ispg": 1,
        "nversion": 20141,
        "map": b"MAP ",
        "mode": _MODES[export.dtype],
        "cella": tuple(factor * axes.spacings * axes.counts),
        "cellb": (90, 90, 90),
        "origin": tuple(factor * axes.min_corner),
        "nsymbt": extension_bytes,
        "exttyp": _EXTENSION_TYPE,
        "machst": (0x44, 0x44, 0, 0),
        "nlabl": 1,
    }
    header = np.zeros((), _HEADER_DTYPE)
    for name, value in fields.items():
        header[name] = value
    header["label"][0] = label
    return header


def _read_header(path: Path) -> Any:
    return np.fromfile(path, _HEADER_DTYPE, 1)[0]


def read_record(path: Path) -> Record | None:
    header = _read_header(path)
    # Other programs copy the extended header, but add a label or a type of their own.
    if header["exttyp"] != _EXTENSION_TYPE or header["nlabl"] != 1 or header["nsymbt"] <= 0:
        return None
    with path.open("rb") as file:
        file.seek(_HEADER_DTYPE.itemsize)
        return parse_record(file.read(min(int(header["nsymbt"]), path.stat().st_size)))


def read_values(path: Path, record: Record, selection: slice) -> StoredArray:
    header = _read_header(path)
    dtype = np.dtype(next((name for name in _MODES if _MODES[name] == header["mode"]), "void"))
    shape = tuple(int(header[name]) for name in ("nz", "ny", "nx"))
    validate_shape_and_dtype(SimpleNamespace(shape=shape, dtype=dtype), record)
    with path.open("rb") as file:
        offset = _HEADER_DTYPE.itemsize + int(header["nsymbt"])
        values = read_contiguous_values(file, offset, record, selection, get_row_order(record))
    return values ^ np.uint8(_BYTE_OFFSET) if values.itemsize == 1 else values
