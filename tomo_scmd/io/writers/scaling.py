"""Quantize attenuation to 8 or 16 bits, and choose the value range of the levels."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tomo_scmd.array_types import Array
from tomo_scmd.errors import InputError
from tomo_scmd.io.writers.blocks import Volume, iter_slices
from tomo_scmd.validation import validate_finite_number

StoredArray = NDArray[Any]
"""Values in the dtype of the file: float32, uint8 or uint16."""

_MIN_OUTLIER_LIMIT = 10
_MAX_OUTLIER_FRACTION = 1e-5
_STRIP_VOXELS = 2**16


class Scaling(NamedTuple):
    """A linear quantization: attenuation = offset + step × level."""

    bits: int
    offset: float
    step: float

    @classmethod
    def from_range(cls, low: float, high: float, bits: int) -> Self:
        step = (high - low) / (2 ** int(bits) - 1)
        return cls(int(bits), low, step if np.float32(step) > 0 else 1.0)

    @property
    def dtype(self) -> str:
        return f"uint{self.bits}"

    def quantize(self, values: Array) -> StoredArray:
        levels = np.empty(values.shape, self.dtype)
        for rows in _partition_rows(values):
            with np.errstate(over="ignore"):  # Values that overflow are clipped below.
                scaled = (values[rows] - np.float32(self.offset)) / np.float32(self.step)
            if np.isnan(scaled.min()):
                raise _make_non_finite_error()
            levels[rows] = np.rint(scaled.clip(0, 2**self.bits - 1, out=scaled), out=scaled)
        return levels

    def dequantize(self, levels: StoredArray) -> Array:
        return (self.offset + self.step * np.arange(2**self.bits)).astype(np.float32)[levels]


def validate_value_range(value_range: Any) -> tuple[float, float]:
    try:
        raw_low, raw_high = value_range
    except (TypeError, ValueError):
        raise InputError(f"value_range must be (low, high), not {value_range!r}.") from None
    low = validate_finite_number(raw_low, "value_range")
    high = validate_finite_number(raw_high, "value_range")
    if not (high - low > 1e-30 and max(-low, high) < 1e38):
        raise InputError(
            f"value_range must have low < high, both within float32; got ({low:g}, {high:g})."
        )
    return low, high


def compute_default_range(volume: Volume) -> tuple[float, float, int]:
    """Return the minimum and maximum without isolated outliers, and the number of outliers.

    A quantile would clip a small metal inclusion, so outliers are identified by isolation. Take the
    range of the values that two adjacent voxels both attain. An outlier lies outside that range by
    more than its width.
    """
    minimum, maximum, low, high = _compute_extrema(volume)
    lower_bound, upper_bound = low - (high - low), high + (high - low)
    if high <= low or (lower_bound <= minimum and maximum <= upper_bound):
        return minimum, maximum, 0
    outlier_count = 0
    for strip in (
        values[rows] for values in iter_slices(volume) for rows in _partition_rows(values)
    ):
        inliers = strip[(strip >= lower_bound) & (strip <= upper_bound)]
        outlier_count += strip.size - inliers.size
        low, high = float(inliers.min(initial=low)), float(inliers.max(initial=high))
    if outlier_count > max(_MIN_OUTLIER_LIMIT, _MAX_OUTLIER_FRACTION * math.prod(volume.shape)):
        return minimum, maximum, 0  # Part of the object, such as fine particles.
    return low, high, outlier_count


def _compute_extrema(volume: Volume) -> tuple[float, float, float, float]:
    """Return the minimum and maximum of all voxels, then those that two adjacent voxels attain."""
    minimum, maximum, low, high = math.inf, -math.inf, math.inf, -math.inf
    previous_slice = None
    for values in iter_slices(volume):
        for rows in _partition_rows(values):
            strip = values[max(rows.start - 1, 0) : rows.stop]
            strip_min, strip_max = float(strip.min()), float(strip.max())
            if not math.isfinite(strip_min + strip_max):
                raise _make_non_finite_error()
            minimum, maximum = min(minimum, strip_min), max(maximum, strip_max)
            pairs = [(strip[:, 1:], strip[:, :-1]), (strip[1:], strip[:-1])]
            if previous_slice is not None:
                pairs.append((values[rows], previous_slice[rows]))
            for voxels, neighbors in pairs:
                if strip_min < low:
                    low = float(np.maximum(voxels, neighbors).min(initial=low))
                if strip_max > high:
                    high = float(np.minimum(voxels, neighbors).max(initial=high))
        previous_slice = values
    return minimum, maximum, low, high


def _partition_rows(values: Array) -> list[slice]:
    """Split a slice into row ranges whose temporary arrays fit in the CPU cache."""
    step = max(_STRIP_VOXELS // values.shape[1], 1)
    return [slice(start, start + step) for start in range(0, len(values), step)]


def _make_non_finite_error() -> InputError:
    return InputError("The image contains NaN or infinity, which cannot be quantized. Set bits=32.")
