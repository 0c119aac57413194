"""Bare voxels, with rows by increasing y, and a VGSTUDIO .vgi header that contains the record."""

import json
import re
import zlib
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

import numpy as np

from tomo_scmd.errors import InputError
from tomo_scmd.io.records import Record, parse_record
from tomo_scmd.io.writers.axes import SpatialAxes, get_row_order, iter_ascending_slices
from tomo_scmd.io.writers.contiguous import read_contiguous_values
from tomo_scmd.io.writers.export import Export
from tomo_scmd.io.writers.scaling import StoredArray

_HEADER_SUFFIX = ".vgi"
_RECORD_LINE_BYTES = 48
_MAX_RECORD_BYTES = 2**30
_SAMPLE_BYTES = 2**16


def write(path: Path, export: Export) -> None:
    with path.open("wb") as file:
        for values in iter_ascending_slices(export):
            file.write(values.data)


def write_header(path: Path, data_path: Path, export: Export) -> None:
    axes, scaling = SpatialAxes.from_export(export), export.scaling
    size, bits = _format_numbers(axes.counts), scaling.bits if scaling else 32
    data_type = "unsigned integer" if scaling else "float"
    data_range = f"0 {2**bits - 1}" if scaling else _format_numbers(_find_range(data_path))
    description = f"attenuation per {export.unit}"
    if scaling:
        description += f" is {scaling.offset:.9g} + {scaling.step:.9g} * value"
    # As hexadecimal, since simple readers search all lines for words such as size and unit.
    record = zlib.compress(json.dumps(export.record).encode())
    lines = [
        *("{volume1}", "[representation]", f"size = {size}", "mirror = 0 0 0 0"),
        *(f"datatype = {data_type}", f"datarange = {data_range}", f"bitsperelement = {bits}"),
        *("[file1]", "SkipHeader = 0", "RegionOfInterestStart = 0 0 0"),
        f"RegionOfInterestEnd = {_format_numbers(count - 1 for count in axes.counts)}",
        *("FileFormat = raw", f"Size = {size}", f"Name = {export.file_name}"),
        *(f"Datatype = {data_type}", f"datarange = {data_range}", f"BitsPerElement = {bits}"),
        *("{volumeprimitive1}", "[geometry]", "status = visible", "relativeposition = 0 0 0"),
        f"position = {_format_numbers(axes.center)}",
        f"resolution = {_format_numbers(axes.spacings)}",
        *("scale = 1 1 1", f"center = {_format_numbers(count / 2 for count in axes.counts)}"),
        *("rotate = 1 0 0 0 1 0 0 0 1", f"unit = {'mm' if axes.is_in_mm else 'voxel'}"),
        *("[volume]", "volume = volume1", "[description]", f"text = {description}"),
        *("[tomo-scmd]", f"checksum = {_compute_checksum(data_path)}"),
        *(
            f"record{index} = {record[start : start + _RECORD_LINE_BYTES].hex()}"
            for index, start in enumerate(range(0, len(record), _RECORD_LINE_BYTES))
        ),
    ]
    path.write_text("\n".join(lines) + "\n", "utf-8", "surrogateescape")


def _format_numbers(numbers: Iterable[float]) -> str:
    return " ".join(f"{number:.10g}" for number in numbers)


def _find_range(data_path: Path) -> tuple[float, float]:
    """Return the range of the file's float32 values, which VGSTUDIO maps to its gray values."""
    low, high = np.inf, -np.inf
    with data_path.open("rb") as file:
        while (values := np.frombuffer(file.read(16 * _SAMPLE_BYTES), "<f4")).size:
            low, high = np.fmin.reduce(values, initial=low), np.fmax.reduce(values, initial=high)
    return low, high


def _compute_checksum(data_path: Path) -> str:
    """Identify the data by its size and its middle, so that a stale header claims no other file."""
    size = data_path.stat().st_size
    with data_path.open("rb") as file:
        file.seek(max(size - _SAMPLE_BYTES, 0) // 2)
        return f"{size}-{zlib.crc32(file.read(_SAMPLE_BYTES)):08x}"


def _read_header(path: Path) -> tuple[Record | None, Path, str]:
    """Return the record, the data file's path and its stated checksum, given either file."""
    is_header = path.suffix.lower() == _HEADER_SUFFIX
    header_path = path if is_header else path.with_suffix(_HEADER_SUFFIX)
    text = header_path.read_text("utf-8", "surrogateescape") if header_path.is_file() else ""
    entries = dict(re.findall(r"(?m)^(\w+) = (.*)$", text))
    compressed = bytes.fromhex("".join(re.findall(r"(?m)^record\d+ = (.*)$", text)))
    record = parse_record(zlib.decompressobj().decompress(compressed, _MAX_RECORD_BYTES))
    data_path = path.parent / PureWindowsPath(entries.get("Name", "")).name if is_header else path
    return record, data_path, entries.get("checksum", "")


def read_record(path: Path) -> Record | None:
    record, data_path, checksum = _read_header(path)
    return record if record and (path != data_path or _compute_checksum(path) == checksum) else None


def read_values(path: Path, record: Record, selection: slice) -> StoredArray:
    _, data_path, checksum = _read_header(path)
    if _compute_checksum(data_path) != checksum:
        raise InputError(f"{data_path.name} does not match its header. Copy both files again.")
    with data_path.open("rb") as file:
        return read_contiguous_values(file, 0, record, selection, get_row_order(record))
