"""The table of result formats, and the functions that dispatch on it."""

import importlib
import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol, cast

from tomo_scmd.array_types import Array
from tomo_scmd.errors import FileError, InputError
from tomo_scmd.io import writers
from tomo_scmd.io.filesystem.files import PathLike, translate_read_errors
from tomo_scmd.io.records import Record, get_output_kind
from tomo_scmd.io.writers.export import Export, get_scaling
from tomo_scmd.io.writers.scaling import StoredArray

_NO_RECORD_MESSAGE = "it contains no recipe. Specify a result that tomo-scmd wrote."


class FormatModule(Protocol):
    """The functions that the module of a result format defines."""

    def write(self, path: Path, export: Export) -> None:
        """Write the image and its record to a temporary file or an empty directory."""

    def read_record(self, path: Path) -> Record | None:
        """Return the stored record, or None if there is none."""

    def read_values(self, path: Path, record: Record, selection: slice) -> StoredArray:
        """Return `selection` of the image's first axis, in the stored dtype."""

    def list_files(self, path: Path, record: Record) -> set[str]:
        """Return the relative paths of the files that `write` created. Directory formats only."""

    def write_header(self, path: Path, data_path: Path, export: Export) -> None:
        """Describe the temporary file that `write` created. Formats with a header file only."""


class ResultFormat(NamedTuple):
    """A row of `RESULT_FORMATS`.

    Attributes:
        module_name: The `FormatModule` in this package. It is imported on first use, because h5py
            and zarr are slow to import.
        suffixes: The accepted suffixes, with the default first. "" denotes no suffix.
        is_directory: Whether the result is a directory.
        header_suffix: The suffix of a second file, which describes the first. Either names the
            result.
        max_bits: The largest `bits` that the format stores.
    """

    module_name: str
    suffixes: tuple[str, ...]
    is_directory: bool = False
    header_suffix: str | None = None
    max_bits: int = 32


RESULT_FORMATS = {
    "tiff": ResultFormat("tiff", (".tif", ".tiff")),
    "tiff-slices": ResultFormat("tiff_slices", ("",), is_directory=True),
    "hdf5": ResultFormat("hdf5", (".h5", ".hdf5")),
    "zarr": ResultFormat("zarr", (".zarr",), is_directory=True),
    "npy": ResultFormat("npy", (".npy",)),
    "png": ResultFormat("png", (".png",), max_bits=8),
    "dicom": ResultFormat("dicom", ("", ".dcm"), is_directory=True, max_bits=16),
    "nifti": ResultFormat("nifti", (".nii", ".nii.gz")),
    "mrc": ResultFormat("mrc", (".mrc", ".rec")),
    "raw": ResultFormat("raw", (".raw", ".vol", ".vgi"), header_suffix=".vgi"),
}
"""Of the formats that share a suffix, the first is written unless `format` selects another."""

DEFAULT_SUFFIXES = {name: entry.suffixes[0] for name, entry in RESULT_FORMATS.items()}


def import_format(format: str) -> FormatModule:
    module_name = f"{writers.__name__}.{RESULT_FORMATS[format].module_name}"
    return cast(FormatModule, importlib.import_module(module_name))


def _find_by_suffix(suffix: str) -> list[str]:
    return [name for name, entry in RESULT_FORMATS.items() if suffix in entry.suffixes]


def get_suffix(path: PathLike) -> str:
    """Return the suffix in lower case. That of a compressed file has two parts, as in .nii.gz."""
    suffixes = Path(Path(path).name.lower()).suffixes
    return "".join(suffixes[-2:]) if suffixes[-1:] == [".gz"] else Path(path).suffix.lower()


def list_output_files(path: Path, format: str) -> list[Path]:
    """Return the file with the values and, if the format has one, the header file."""
    entry = RESULT_FORMATS[format]
    if entry.header_suffix is None:
        return [path]
    if get_suffix(path) == entry.header_suffix:
        return [path.with_suffix(entry.suffixes[0]), path]
    return [path, path.with_suffix(entry.header_suffix)]


def match_formats(path: PathLike) -> list[str]:
    """Return the formats that fit the name. An existing directory may have an unknown suffix."""
    formats = _find_by_suffix(get_suffix(path))
    return _find_by_suffix("") if not formats and os.path.isdir(path) else formats  # noqa: PTH112


def resolve_format(path: PathLike, format: str | None) -> str:
    """Return the format to write. It must fit the suffix, by which other programs open a file."""
    formats = match_formats(path)
    if format is None:
        if not formats:
            suffixes = ", ".join(filter(None, DEFAULT_SUFFIXES.values()))
            raise FileError(
                f"Cannot write {path}: its name must end in one of {suffixes}, or have no suffix "
                "for a directory of TIFF slices. A DICOM directory can end in .dcm."
            )
        return formats[0]
    if not isinstance(format, str) or format not in RESULT_FORMATS:
        raise InputError(f"format must be one of {', '.join(RESULT_FORMATS)}, not {format!r}.")
    if format not in (formats or _find_by_suffix("")):
        suffix = RESULT_FORMATS[format].suffixes[0]
        remedy = f"end in {suffix}" if suffix else "be a directory name without a suffix"
        raise FileError(f"Cannot write {path} as {format}: its name must {remedy}.")
    return format


def _detect_format(path: Path) -> FormatModule:
    """Return the module that reads `path`. The record decides between formats with one suffix."""
    modules = [
        import_format(name)
        for name in match_formats(path)
        if (path.is_dir() if RESULT_FORMATS[name].is_directory else path.is_file())
    ]
    if not modules:
        raise InputError(_NO_RECORD_MESSAGE)
    return next((module for module in modules[:-1] if module.read_record(path)), modules[-1])


def translate_result_errors(path: PathLike) -> AbstractContextManager[Path]:
    return translate_read_errors(path, "a result of tomo-scmd", allow_directory=True)


def read_record(path: PathLike) -> Record:
    """Return the record of the result at `path`. Raise a TomoError if it is not a result."""
    with translate_result_errors(path) as path:
        record = _detect_format(path).read_record(path)
        if record is None or get_output_kind(record) != "result":
            raise InputError(_NO_RECORD_MESSAGE)
        return record


def read_image(path: PathLike, record: Record, selection: slice = slice(None)) -> Array:
    """Return `selection` of the first axis of a saved image, as float32 attenuation."""
    with translate_result_errors(path) as path:
        values = _detect_format(path).read_values(path, record, selection)
        values, scaling = values.reshape(-1, *record["shape"][1:]), get_scaling(record)
        return scaling.dequantize(values) if scaling else values


def list_result_files(path: Path) -> set[str]:
    """Return the relative paths of the files that belong to the result directory `path`."""
    record = read_record(path)
    with translate_result_errors(path):
        return _detect_format(path).list_files(path, record)
