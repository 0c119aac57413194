"""The input of every format's writer, and checks of a stored image against its record."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tomo_scmd.array_types import Array
from tomo_scmd.errors import InputError
from tomo_scmd.io.records import Record
from tomo_scmd.io.writers.blocks import Volume, iter_slices
from tomo_scmd.io.writers.scaling import Scaling, StoredArray


@dataclass(frozen=True)
class Export:
    """An image and its metadata, ready to be written.

    Attributes:
        image: Attenuation, of shape (y, x) or (z, y, x).
        voxel_size: The voxel's width within a slice, in `unit`.
        slice_spacing: The distance between slices, in `unit`.
        unit: A key of `LENGTH_UNITS`, or "pixel" or "unit" if the unit is unknown.
        scaling: The quantization to 8 or 16 bits, or None for float32.
        record: The metadata to store as JSON.
        origin: The (x, y, z) of the center of the first voxel, in `unit`. x and z increase with
            their index, and y decreases.
        file_name: The output's final name. A writer receives only a temporary path.
    """

    image: Volume
    voxel_size: float
    slice_spacing: float
    unit: str
    scaling: Scaling | None
    record: Record
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    file_name: str = ""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.image.shape))

    @property
    def axes(self) -> str:
        return "zyx"[-self.image.ndim :]

    @property
    def spacings(self) -> tuple[float, float, float]:
        """The voxel spacing along (z, y, x), also for a 2D image."""
        return self.slice_spacing, self.voxel_size, self.voxel_size

    @property
    def index_origin(self) -> tuple[float, float, float]:
        """The first voxel's (z, -y, x), for formats whose coordinates increase with the indices."""
        x, y, z = self.origin
        return z, 0 - y, x

    @property
    def dtype(self) -> str:
        return self.scaling.dtype if self.scaling else "float32"

    def encode(self, values: Array) -> StoredArray:
        return self.scaling.quantize(values) if self.scaling else values

    def iter_encoded_slices(self) -> Iterator[StoredArray]:
        return map(self.encode, iter_slices(self.image))


def get_slice_names(record: Record, suffix: str) -> list[str]:
    """Return the file names in a directory with one file per slice."""
    slice_count = math.prod(record["shape"][:-2])
    digit_count = max(len(str(slice_count - 1)), 4)
    return [f"slice_{index:0{digit_count}}{suffix}" for index in range(slice_count)]


def get_scaling(record: Record) -> Scaling | None:
    return Scaling(**record["scaling"]) if record.get("scaling") else None


def validate_shape_and_dtype(
    array: Any, record: Record, shape: tuple[int, ...] | None = None
) -> None:
    """Raise unless `array` matches `record`, which Fiji keeps after a crop or a conversion."""
    scaling, shape = get_scaling(record), shape or tuple(record["shape"])
    dtype = scaling.dtype if scaling else "float32"
    is_same_shape = [n for n in array.shape if n != 1] == [n for n in shape if n != 1]
    if not is_same_shape or array.dtype.name != dtype:
        raise InputError(
            f"it was saved as {dtype} of shape {shape}, but contains {array.dtype.name} of shape "
            f"{array.shape}. Use a complete, unmodified copy of the result."
        )
