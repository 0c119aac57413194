"""A DICOM series of axial CT images. The first file has the record in a private element.

Patient coordinates (LPS) are (-x, -y, z), the same points as NIfTI's (x, y, z). The pixels are
ordered along them, because many importers ignore the stated orientation. pydicom is imported on
first use, since every directory is tested for a record.
"""

import datetime
import json
from pathlib import Path
from typing import Any

import numpy as np

from tomo_scmd.errors import InputError
from tomo_scmd.io.records import RECORD_KEY, Record, parse_record
from tomo_scmd.io.writers.axes import SpatialAxes, get_row_order, iter_ascending_slices
from tomo_scmd.io.writers.contiguous import get_stored_dtype
from tomo_scmd.io.writers.export import Export, get_slice_names
from tomo_scmd.io.writers.scaling import StoredArray
from tomo_scmd.version import VERSION

_PRIVATE_GROUP, _RECORD_ELEMENT = 0x0099, 0x01
_MAX_SIDE = 2**16 - 1
_EMPTY_ELEMENTS = (
    *("PatientBirthDate", "PatientSex", "ReferringPhysicianName", "AccessionNumber", "KVP"),
    *("PositionReferenceIndicator", "PatientPosition", "AcquisitionNumber", "Manufacturer"),
    "Laterality",
)
"""The standard requires these, but allows them to be unknown."""


def write(path: Path, export: Export) -> None:
    from pydicom.uid import generate_uid

    axes = SpatialAxes.from_export(export)
    if max(axes.counts[:2]) > _MAX_SIDE:
        raise InputError(f"DICOM allows {_MAX_SIDE:,} pixels a side. Choose another format.")
    dataset, names = _create_dataset(export, axes), get_slice_names(export.record, ".dcm")
    text = json.dumps(export.record).encode()
    block = dataset.private_block(_PRIVATE_GROUP, RECORD_KEY, create=True)
    block.add_new(_RECORD_ELEMENT, "OB", text + b" " * (len(text) % 2))
    x, y, _ = axes.min_corner - 2 * axes.center
    for index, values in enumerate(iter_ascending_slices(export)):
        z = axes.min_corner[2] + index * axes.spacings[2]
        dataset.SOPInstanceUID = generate_uid(None)
        dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
        dataset.InstanceNumber = index + 1
        dataset.ImagePositionPatient = [*map(_format_decimal, (x, y, z))]
        dataset.SliceLocation = _format_decimal(z)
        dataset.PixelData = values[::-1, ::-1].astype("<u2").tobytes()
        dataset.save_as(path / names[index], enforce_file_format=True)
        dataset.remove_private_tags()


def _create_dataset(export: Export, axes: SpatialAxes) -> Any:
    """Return the elements that all slices share."""
    from pydicom.dataset import Dataset, FileMetaDataset
    from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

    scaling, now = export.scaling, datetime.datetime.now()
    assert scaling  # The format has at most 16 bits.
    span = scaling.step * (2**scaling.bits - 1)
    # The name identifies the sample in a viewer's database. Some characters are delimiters.
    stem = export.file_name.removesuffix(".dcm")
    name = "".join(c if c.isprintable() and c not in "\\^=" else "_" for c in stem)
    name = name.encode()[:64].decode(errors="ignore")
    elements = {
        **dict.fromkeys(_EMPTY_ELEMENTS),
        **{f"{level}UID": generate_uid(None) for level in ("StudyInstance", "SeriesInstance")},
        "FrameOfReferenceUID": generate_uid(None),
        "SOPClassUID": CTImageStorage,
        "SpecificCharacterSet": "ISO_IR 192",
        "ImageType": ["DERIVED", "SECONDARY", "AXIAL"],
        "Modality": "CT",
        "PatientName": name,
        "PatientID": name,
        "StudyDate": f"{now:%Y%m%d}",
        "StudyTime": f"{now:%H%M%S}",
        "StudyID": "1",
        "SeriesNumber": 1,
        "SeriesDescription": f"attenuation per {export.unit}",
        "SoftwareVersions": f"{RECORD_KEY} {VERSION}",
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [_format_decimal(axes.spacings[index]) for index in (1, 0)],
        "SliceThickness": _format_decimal(axes.spacings[2]),
        "SpacingBetweenSlices": _format_decimal(axes.spacings[2]),
        "Columns": axes.counts[0],
        "Rows": axes.counts[1],
        "SamplesPerPixel": 1,
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
        "PhotometricInterpretation": "MONOCHROME2",
        "RescaleIntercept": _format_decimal(scaling.offset),
        "RescaleSlope": _format_decimal(scaling.step),
        "RescaleType": "US",  # Unspecified: the values are not Hounsfield units.
        "WindowCenter": _format_decimal(scaling.offset + span / 2),
        "WindowWidth": _format_decimal(span),
        "VOILUTFunction": "LINEAR_EXACT",  # The default requires a width of at least 1.
    }
    dataset: Any = Dataset()
    dataset.update(elements)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return dataset


def _format_decimal(value: float) -> str:
    return f"{value + 0.0:.9g}"  # At most 16 characters.


def _read_dataset(path: Path, includes_pixels: bool = False) -> Any:
    import pydicom

    return pydicom.dcmread(path, stop_before_pixels=not includes_pixels)


def _find_first_file(path: Path) -> Path | None:
    return min(filter(Path.is_file, path.glob("slice_*.dcm")), default=None)


def read_record(path: Path) -> Record | None:
    dataset = (first_path := _find_first_file(path)) and _read_dataset(first_path)
    if not dataset or RECORD_KEY not in dataset.private_creators(_PRIVATE_GROUP):
        return None
    return parse_record(dataset.private_block(_PRIVATE_GROUP, RECORD_KEY)[_RECORD_ELEMENT].value)


def read_values(path: Path, record: Record, selection: slice) -> StoredArray:
    names, shape = get_slice_names(record, ".dcm"), record["shape"]
    if missing_names := [name for name in names if not (path / name).is_file()]:
        raise InputError(f"{missing_names[0]} is missing. Copy the directory again.")
    series_uid = _read_dataset(path / names[0]).SeriesInstanceUID
    indices = range(shape[0])[selection] if len(shape) == 3 else range(1)
    values = np.empty((len(indices), *shape[-2:]), get_stored_dtype(record))
    for index, output in zip(indices, values, strict=True):
        dataset = _read_dataset(path / names[index], includes_pixels=True)
        if not _is_result_slice(dataset, series_uid, index):
            raise InputError(
                f"{names[index]} is not slice {index} of this result. Copy the directory again."
            )
        stored = np.frombuffer(dataset.PixelData, "<u2").reshape(output.shape)
        output[...] = stored[:: -get_row_order(record), ::-1]
    return values if len(shape) == 3 else values[0, selection]


def list_files(path: Path, record: Record) -> set[str]:
    """Return the names of the slices, excluding any user file that only has such a name."""
    names = get_slice_names(record, ".dcm")
    series_uid = _read_dataset(path / names[0]).SeriesInstanceUID
    return {
        name
        for index, name in enumerate(names)
        if (path / name).is_file()
        and _is_result_slice(_read_dataset(path / name), series_uid, index)
    }


def _is_result_slice(dataset: Any, series_uid: str, index: int) -> bool:
    identity = dataset.get("SeriesInstanceUID"), dataset.get("InstanceNumber")
    return bool(identity == (series_uid, index + 1))
