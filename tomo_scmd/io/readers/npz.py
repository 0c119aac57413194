"""Scans in NumPy's .npz archives. Uncompressed arrays are memory-mapped."""

import functools
import struct
import zipfile
from pathlib import Path

import numpy as np

from tomo_scmd.errors import InputError
from tomo_scmd.io.frames import check_array, wrap_array
from tomo_scmd.io.read_context import ReadContext, ReferenceKind
from tomo_scmd.io.readers.named_arrays import read_named_arrays, select_array
from tomo_scmd.io.source import Frames, Source
from tomo_scmd.runtime import memory

_LOCAL_HEADER = struct.Struct("<26x2H")
"""The header of a ZIP member ends with the lengths of the two fields that precede its data."""


def read_scan(path: Path, context: ReadContext) -> Source:
    names = _list_arrays(path, context)
    return read_named_arrays("NumPy archive", names, functools.partial(_open_array, path), context)


def open_references(
    path: Path, dataset: str | None, kind: ReferenceKind, context: ReadContext
) -> Frames:
    return _open_array(path, select_array(_list_arrays(path, context), dataset, kind))


def _list_arrays(path: Path, context: ReadContext) -> list[str]:
    with zipfile.ZipFile(context.register_input_file(path)) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def _open_array(path: Path, name: str) -> Frames:
    with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as stream:
        member = archive.getinfo(f"{name}.npy")
        is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
        shape, is_fortran, dtype = (
            np.lib.format.read_array_header_1_0(stream)
            if is_version_1
            else np.lib.format.read_array_header_2_0(stream)
        )
        shape = shape or (1,)
        check_array(name, shape, dtype)
        size = member.file_size - stream.tell()
        if size != np.prod(shape) * dtype.itemsize:
            raise InputError(f"{name} has {size:,} bytes for the shape {shape}. Save it again.")
        if member.compress_type == zipfile.ZIP_STORED:
            content = np.memmap(path, np.uint8, "r")[member.header_offset :]
            start = (
                _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(content.data)) + stream.tell()
            )
            values = content[start : start + size].view(dtype)
        else:
            memory.check_available(size / 2, f"Decompressing {name}", "Save it with numpy.savez.")
            values = np.frombuffer(stream.read(), dtype)
    return wrap_array(name, values.reshape(shape, order="F" if is_fortran else "C"))
