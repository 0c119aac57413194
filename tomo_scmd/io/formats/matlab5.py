"""Parse the arrays, strings and structs of MATLAB v5 to v7 files.

`scipy.io.loadmat` does not validate sizes and types, so a corrupt file can crash the process. It
also loads a whole variable, where this parser memory-maps an uncompressed one.
"""

import contextlib
import itertools
import math
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tomo_scmd.errors import InputError
from tomo_scmd.runtime import memory

_DTYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8"}
_DTYPES |= {13: "u8", 16: "u1", 17: "u2", 18: "u4"}
_COMPRESSED = 15
_STRUCT, _TEXT, _NUMERIC = 2, 4, range(6, 16)
_IS_COMPLEX = 0x800
_HEADER_BYTES, _NAME_SEARCH_BYTES = 128, 512
_MAX_ARRAYS, _MAX_DIMENSIONS = 100_000, 64

_Elements = Iterator[tuple[int, memoryview]]


def list_variables(path: Path) -> dict[str, Callable[[], Any]]:
    """Map each variable name to a loader of its array, string or dict (None for other types)."""
    content = memoryview(np.memmap(path, np.uint8, "r").data)
    byte_order = {b"IM": "<", b"MI": ">"}.get(bytes(content[_HEADER_BYTES - 2 : _HEADER_BYTES]))
    if byte_order is None:
        raise ValueError("it has no header of version 5 or later")
    loaders: dict[str, Callable[[], Any]] = {}
    for index, (type_code, data) in enumerate(_iter_elements(content[_HEADER_BYTES:], byte_order)):
        _check_array_index(index)
        prefix = (
            zlib.decompressobj().decompress(data, _NAME_SEARCH_BYTES)
            if type_code == _COMPRESSED
            else b""
        )
        elements = _iter_elements(memoryview(prefix)[8:] if prefix else data, byte_order)
        with contextlib.suppress(StopIteration):
            name = bytes([next(elements) for _ in range(3)][2][1]).decode(errors="replace")
            loaders[name] = (
                partial(_decompress_variable, data, prefix, byte_order)
                if prefix
                else partial(_parse_array, data, byte_order)
            )
    return loaders


def _check_array_index(index: int) -> None:
    if index >= _MAX_ARRAYS:
        raise InputError(
            f"it exceeds the limit of {_MAX_ARRAYS:,} variables or struct fields. Save the scan's "
            "variable alone."
        )


def _iter_elements(content: memoryview, byte_order: str) -> _Elements:
    start = 0
    while start + 8 <= len(content):
        type_code, size = struct.unpack_from(f"{byte_order}II", content, start)
        if type_code >> 16:  # Small element format: up to four data bytes in the tag.
            yield type_code & 0xFFFF, content[start + 4 : start + 8][: type_code >> 16]
            start += 8
            continue
        if start + 8 + size > len(content):
            raise ValueError("it ends inside a variable")
        yield type_code, content[start + 8 : start + 8 + size]
        start += 8 + size + (0 if type_code == _COMPRESSED else -size % 8)


def _decompress_variable(data: memoryview, prefix: bytes, byte_order: str) -> Any:
    size = struct.unpack_from(f"{byte_order}I", prefix, 4)[0]
    memory.check_available(size / 2, "Decompressing the variable", "Save it with -v7.3.")
    stream = zlib.decompressobj()
    content = stream.decompress(data, size + 16)
    if not stream.eof:  # zlib verifies the checksum only at the end of the stream.
        raise ValueError("a variable is corrupt")
    return _parse_array(memoryview(content)[8:], byte_order)


def _parse_array(content: memoryview, byte_order: str, counter: Iterator[int] | None = None) -> Any:
    """`counter` numbers the arrays of one variable, across all levels of nested structs."""
    counter = counter or itertools.count()
    _check_array_index(next(counter))
    elements = _iter_elements(content, byte_order)

    def read_numbers() -> Any:
        type_code, data = next(elements, (0, b""))
        if type_code not in _DTYPES:
            raise ValueError("a variable is corrupt")
        return np.frombuffer(data, byte_order + _DTYPES[type_code])

    flags = int(read_numbers()[0]) if len(content) else 0
    type_code = flags & 0xFF
    if flags & _IS_COMPLEX or type_code not in (_STRUCT, _TEXT, *_NUMERIC):
        return None
    shape, _ = read_numbers()[: _MAX_DIMENSIONS + 1].tolist(), next(elements, None)
    if type_code == _TEXT:
        return "".join(map(chr, read_numbers()[:256].tolist()))
    if type_code in _NUMERIC:
        return read_numbers().reshape(shape, order="F")
    if math.prod(shape) != 1:
        return None
    width, names = int(read_numbers()[0]), read_numbers().tobytes()
    return {
        names[start : start + width].partition(b"\0")[0].decode(): _parse_array(
            data, byte_order, counter
        )
        for start, (_, data) in zip(range(0, len(names), width), elements, strict=True)
    }
