"""A directory with one ImageJ TIFF per slice, each with the voxel size and the complete record."""

from pathlib import Path

import numpy as np

from tomo_scmd.errors import InputError
from tomo_scmd.io.records import Record
from tomo_scmd.io.writers import tiff
from tomo_scmd.io.writers.export import Export, get_scaling, get_slice_names
from tomo_scmd.io.writers.scaling import StoredArray


def write(path: Path, export: Export) -> None:
    names = get_slice_names(export.record, ".tif")
    for index, values in enumerate(export.iter_encoded_slices()):
        record = export.record | {"slice": index}
        tiff.write_pages(path / names[index], iter([values]), values.shape, export, record)


def read_record(path: Path) -> Record | None:
    first_path = min(filter(Path.is_file, path.glob("slice_*.tif")), default=None)
    record = tiff.read_record(first_path) if first_path else None
    return record if record and "slice" in record else None


def read_values(path: Path, record: Record, selection: slice) -> StoredArray:
    names = get_slice_names(record, ".tif")
    shape, scaling = tuple(record["shape"][-2:]), get_scaling(record)
    if missing_names := [name for name in names if not (path / name).is_file()]:
        raise InputError(f"{missing_names[0]} is missing. Copy the directory again.")
    is_2d = len(record["shape"]) == 2
    selected_slices = list(enumerate(names))[slice(None) if is_2d else selection]
    values = np.empty((len(selected_slices), *shape), scaling.dtype if scaling else np.float32)
    for output_index, (index, name) in enumerate(selected_slices):
        if not _is_result_slice(path / name, record, index):
            raise InputError(
                f"{name} is not slice {index} of this result. Copy the directory again."
            )
        values[output_index] = tiff.read_pages(path / name, record, shape, slice(None))
    return values[0, selection] if is_2d else values


def list_files(path: Path, record: Record) -> set[str]:
    """Return the names of the slices, excluding any user file that only has such a name."""
    return {
        name
        for index, name in enumerate(get_slice_names(record, ".tif"))
        if (path / name).is_file() and _is_result_slice(path / name, record, index)
    }


def _is_result_slice(path: Path, record: Record, index: int) -> bool:
    return tiff.read_record(path) == record | {"slice": index}
