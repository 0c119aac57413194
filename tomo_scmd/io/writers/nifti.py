"""NIfTI, plain or gzipped. RAS coordinates are (x, y, z), and the record is a comment extension."""
# mypy: disable-error-code="no-untyped-call, attr-defined"

import gzip
import json
from io import BufferedIOBase
from pathlib import Path
from types import SimpleNamespace

import nibabel
import numpy as np

from tomo_scmd.io.records import Record, parse_record
from tomo_scmd.io.writers.axes import SpatialAxes
from tomo_scmd.io.writers.contiguous import read_contiguous_values
from tomo_scmd.io.writers.export import Export, validate_shape_and_dtype
from tomo_scmd.io.writers.scaling import StoredArray

_MAX_VERSION_1_LENGTH = 2**15 - 1


def write(path: Path, export: Export) -> None:
    axes = SpatialAxes.from_export(export)
    is_version_1 = max(axes.counts) <= _MAX_VERSION_1_LENGTH
    header = (nibabel.Nifti1Header if is_version_1 else nibabel.Nifti2Header)(endianness="<")
    header.set_data_shape(axes.counts)
    header.set_data_dtype(export.dtype)
    affine = nibabel.affines.from_matvec(np.diag(axes.steps), axes.origin)
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header.set_xyzt_units("mm" if axes.is_in_mm else "unknown")
    scaling = export.scaling
    header.set_slope_inter(*((scaling.step, scaling.offset) if scaling else (1, 0)))
    header["descrip"] = f"attenuation per {export.unit}"
    content = json.dumps(export.record).encode()
    header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", content))
    with path.open("wb") as file, _wrap_output(file, export.file_name) as stream:
        header.write_to(stream)
        for values in export.iter_encoded_slices():
            stream.write(np.ascontiguousarray(values, header.get_data_dtype()).data)


def _wrap_output(file: BufferedIOBase, name: str) -> BufferedIOBase:
    return gzip.GzipFile(name, "wb", 1, file, mtime=0) if name.lower().endswith(".gz") else file


def read_record(path: Path) -> Record | None:
    extensions = nibabel.load(path).header.extensions
    return next(filter(None, (parse_record(entry.content) for entry in extensions)), None)


def read_values(path: Path, record: Record, selection: slice) -> StoredArray:
    stored = nibabel.load(path).dataobj
    validate_shape_and_dtype(SimpleNamespace(shape=stored.shape[::-1], dtype=stored.dtype), record)
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        return read_contiguous_values(file, stored.offset, record, selection)
