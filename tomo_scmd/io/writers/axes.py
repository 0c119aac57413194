"""The right-handed coordinates of the formats whose readers place a volume in space."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.io.records import LEFT_HANDED_AXES, Record
from tomo_scmd.io.writers.export import Export
from tomo_scmd.io.writers.scaling import StoredArray
from tomo_scmd.units import LENGTH_UNITS, get_conversion_factor


@dataclass(frozen=True)
class SpatialAxes:
    """The voxel grid along (x, y, z), in mm or, if the unit is unknown, in the result's lengths.

    Attributes:
        counts: The numbers of columns, rows and slices.
        steps: The displacement per index. That along y is usually negative.
        origin: The center of the first voxel.
    """

    counts: tuple[int, ...]
    steps: Doubles
    origin: Doubles
    is_in_mm: bool

    @classmethod
    def from_export(cls, export: Export) -> Self:
        is_in_mm = export.unit in LENGTH_UNITS
        factors = np.array([1, -get_row_order(export.record), 1], float)
        factors *= get_conversion_factor(export.unit, "mm") if is_in_mm else 1
        steps = factors * export.spacings[::-1] * [1, -1, 1]
        return cls((1, *export.shape)[:-4:-1], steps, factors * export.origin, is_in_mm)

    @property
    def spacings(self) -> Doubles:
        return np.abs(self.steps)

    @property
    def center(self) -> Doubles:
        return self.origin + self.steps * np.subtract(self.counts, 1) / 2

    @property
    def min_corner(self) -> Doubles:
        """The center of the voxel with the lowest coordinates."""
        return self.center - self.spacings * np.subtract(self.counts, 1) / 2


def get_row_order(record: Record) -> int:
    """Return the slice step that sorts rows by increasing y, which is negated if left-handed."""
    codes = {diagnostic["code"] for diagnostic in record.get("diagnostics", ())}
    return 1 if LEFT_HANDED_AXES in codes else -1


def iter_ascending_slices(export: Export) -> Iterator[StoredArray]:
    """Yield the encoded slices, contiguous and little-endian, with y increasing with the row."""
    dtype, order = np.dtype(export.dtype).newbyteorder("<"), get_row_order(export.record)
    return (np.ascontiguousarray(values[::order], dtype) for values in export.iter_encoded_slices())
