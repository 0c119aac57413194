"""NPY, with the record appended after the array's last byte, where NumPy ignores it."""

import json
from pathlib import Path

import numpy as np

from tomo_scmd.io.records import Record, parse_record
from tomo_scmd.io.writers.export import Export, validate_shape_and_dtype
from tomo_scmd.io.writers.scaling import StoredArray

_RECORD_MARKER = b"\ntomo-scmd\n"


def write(path: Path, export: Export) -> None:
    header = {"descr": np.dtype(export.dtype).str, "fortran_order": False, "shape": export.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for values in export.iter_encoded_slices():
            file.write(values.data)
        file.write(_RECORD_MARKER + json.dumps(export.record).encode())


def read_record(path: Path) -> Record | None:
    mapped_array = np.load(path, mmap_mode="r", allow_pickle=False)
    with path.open("rb") as file:
        file.seek(mapped_array.offset + mapped_array.nbytes)
        return (
            parse_record(file.read()) if file.read(len(_RECORD_MARKER)) == _RECORD_MARKER else None
        )


def read_values(path: Path, record: Record, selection: slice) -> StoredArray:
    values = np.load(path, mmap_mode="r", allow_pickle=False)
    validate_shape_and_dtype(values, record)
    return np.array(values[selection])
