"""OME-Zarr 0.4: a resolution pyramid in which each level averages voxel pairs of the previous.

ngff-zarr is not used, because it needs more time and memory (see docs/benchmarks.md).
"""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.errors import InputError
from tomo_scmd.io.records import RECORD_KEY, Record
from tomo_scmd.io.writers import blocks
from tomo_scmd.io.writers.export import Export, validate_shape_and_dtype
from tomo_scmd.io.writers.scaling import StoredArray
from tomo_scmd.units import LENGTH_UNITS

if TYPE_CHECKING:
    import zarr

_BLOSC_CONFIG: dict[str, Any] = {"id": "blosc", "cname": "lz4", "clevel": 1, "shuffle": 1}
_MAX_COARSEST_SIDE = 256
_MAX_CHUNK_DEPTH = 64
_CHUNK_VOXELS = 2**20


class _PyramidLevel(NamedTuple):
    shape: tuple[int, ...]
    factors: tuple[int, ...]
    """The downsampling factors relative to level 0. Both fields are along (z, y, x)."""


def write(path: Path, export: Export) -> None:
    import zarr  # Slow to import, and `read_record` does not need it.

    levels = _plan_pyramid(export)
    attributes = {
        "multiscales": [_build_multiscale_metadata(export, levels)],
        RECORD_KEY: export.record,
    }
    group = zarr.create_group(path, zarr_format=2, attributes=attributes)
    # The levels form a chain of generators, so the volume is read only once.
    stream = blocks.iter_slices(export.image)
    for index, level in enumerate(levels):
        if index:
            stream = _downsample_stream(
                stream, along_z=level.factors[0] > levels[index - 1].factors[0]
            )
        array = group.create_array(
            str(index),
            shape=level.shape[-export.image.ndim :],
            chunks=_choose_chunk_shape(level.shape, blocks.BLOCK_BYTES >> index)[
                -export.image.ndim :
            ],
            dtype=export.dtype,
            compressors=_BLOSC_CONFIG,
            chunk_key_encoding={"name": "v2", "separator": "/"},
            config={"write_empty_chunks": True},  # A missing chunk then indicates damage.
        )
        stream = _write_and_forward(stream, array, export)
    for _ in stream:
        pass


def _plan_pyramid(export: Export) -> list[_PyramidLevel]:
    levels = [_PyramidLevel((1, *export.shape)[-3:], (1, 1, 1))]
    while max(levels[-1].shape[1:]) > _MAX_COARSEST_SIDE:
        shape, factors = levels[-1]
        z, y, _ = np.multiply(factors, export.spacings)
        steps = (2 if shape[0] > 1 and z < 1.5 * y else 1, 2, 2)  # Keeps voxels nearly cubic.
        levels.append(
            _PyramidLevel(
                tuple(math.ceil(n / step) for n, step in zip(shape, steps, strict=True)),
                tuple(factor * step for factor, step in zip(factors, steps, strict=True)),
            )
        )
    return levels


def _choose_chunk_shape(shape: tuple[int, ...], buffer_bytes: int) -> tuple[int, int, int]:
    """Limit the depth to the slices that fit in `buffer_bytes`, so each chunk is written once."""
    depth = min(blocks.get_max_slice_count(buffer_bytes, shape), _MAX_CHUNK_DEPTH, shape[0])
    side = math.sqrt(_CHUNK_VOXELS / depth)
    height, width = (math.ceil(n / math.ceil(n / side)) for n in shape[1:])
    return depth, height, width


def _build_multiscale_metadata(export: Export, levels: list[_PyramidLevel]) -> dict[str, Any]:
    unit = {"unit": LENGTH_UNITS[export.unit].name} if export.unit in LENGTH_UNITS else {}
    datasets = []
    for index, level in enumerate(levels):
        scale = np.multiply(level.factors, export.spacings)
        translation = (scale - export.spacings) / 2  # To the center of the averaged voxels.
        transformations = _build_transformations(export, scale, translation)
        datasets.append({"path": str(index), "coordinateTransformations": transformations})
    return {
        "version": "0.4",
        "name": "attenuation",
        "type": "mean",
        "axes": [{"name": name, "type": "space", **unit} for name in export.axes],
        "datasets": datasets,
        "coordinateTransformations": _build_transformations(export, (1, 1, 1), export.index_origin),
    }


def _build_transformations(export: Export, scale: Any, translation: Any) -> list[dict[str, Any]]:
    return [
        {"type": kind, kind: list(map(float, values[-export.image.ndim :]))}
        for kind, values in (("scale", scale), ("translation", translation))
    ]


def _write_and_forward(
    stream: Iterator[Array], array: "zarr.Array[Any]", export: Export
) -> Iterator[Array]:
    slice_count, depth, height = (1, *array.shape)[-3], *(1, *array.chunks)[-3:-1]
    buffer = np.empty((depth, *array.shape[-2:]), export.dtype) if depth > 1 else None
    for index, values in enumerate(stream):
        buffer_index, slab = index % depth, export.encode(values)[None]
        if buffer is not None:
            buffer[buffer_index] = slab
            slab = buffer[: buffer_index + 1]
        if buffer_index + 1 == depth or index + 1 == slice_count:
            for first_row in range(0, len(values), height):  # Zarr copies its entire input.
                rows = slice(first_row, first_row + height)
                if array.ndim == 2:
                    array[rows] = slab[0, rows]
                else:
                    array[index - buffer_index : index + 1, rows] = slab[:, rows]
        yield values


def _downsample_stream(stream: Iterator[Array], along_z: bool) -> Iterator[Array]:
    downsampled = (_average_row_pairs(_average_row_pairs(values).T).T for values in stream)
    for values in downsampled:
        yield (values + next(downsampled, values)) / 2 if along_z else values


def _average_row_pairs(values: Array) -> Array:
    """Average consecutive pairs of rows. An unpaired last row is copied."""
    means = values[::2].copy(order="K")
    paired = means[: len(values) // 2]
    paired += values[1::2]
    paired /= 2
    return means


def read_record(path: Path) -> Record | None:
    attributes = path / ".zattrs"
    return json.loads(attributes.read_bytes()).get(RECORD_KEY) if attributes.is_file() else None


def read_values(path: Path, record: Record, selection: slice) -> StoredArray:
    import zarr

    finest_level = zarr.open_array(path / "0", mode="r")
    validate_shape_and_dtype(finest_level, record)
    # Zarr would read a missing chunk as zeros.
    if damaged_names := [
        name for name in _list_level_files(path, "0")[1:] if not _is_chunk_complete(path / name)
    ]:
        raise InputError(
            f"its chunk {damaged_names[0]} is missing or truncated. Copy the directory again."
        )
    return np.asarray(finest_level[selection])


def _is_chunk_complete(chunk: Path) -> bool:
    """Check the length in the Blosc header, since Blosc reads past the end of a truncated chunk."""
    if not chunk.is_file():
        return False
    with chunk.open("rb") as file:
        return int.from_bytes(file.read(16)[12:], "little") == chunk.stat().st_size


def list_files(path: Path, record: Record) -> set[str]:
    levels = json.loads((path / ".zattrs").read_bytes())["multiscales"][0]["datasets"]
    names = {".zattrs", ".zgroup", *(f"{index}/.zattrs" for index in range(len(levels)))}
    return names.union(*(_list_level_files(path, str(index)) for index in range(len(levels))))


def _list_level_files(path: Path, level: str) -> list[str]:
    header = json.loads((path / level / ".zarray").read_bytes())
    grid = [math.ceil(n / size) for n, size in zip(header["shape"], header["chunks"], strict=True)]
    chunks = ("/".join(map(str, (level, *index))) for index in np.ndindex(*grid))
    return [f"{level}/.zarray", *chunks]
