"""Measure detector offsets in octave bands along the detector, each with its error variance.

Two measurements separate an offset from the object. An offset is common to all groups of views,
whereas the object's features move. And rays that run along one line in opposite directions differ
only by the offsets of their pixels, which are mirror images about the rotation axis.

Band 0 is the finest, and band j has periods near 2.5 · 2^j columns. Profiles have the shape
(..., rows, columns), and each row is processed independently.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from tomo_scmd.array_types import Array, Doubles, Indices, Mask
from tomo_scmd.geometry import Geometry
from tomo_scmd.preprocess.array_statistics import compute_running_median

VIEW_GROUP_COUNT = 12
FINEST_BAND_FREQUENCY = 0.4  # In cycles per column.
_SEAM_VIEW_COUNT = 4
_MIRROR_TAPS = range(-2, 4)
# In columns: the error of the center that remains after it is fitted.
_CENTER_ERROR = 0.02
_EXTRAPOLATION_ERROR = 3


class BandMeasurement(NamedTuple):
    """One band of a profile, and the variances of its error from noise and from the object."""

    values: Doubles
    noise_variance: Doubles
    object_variance: Doubles


class ViewGroups(NamedTuple):
    """The (groups, rows, columns) means of groups of adjacent views, and their (groups,) phases."""

    means: Doubles
    phases: Doubles

    def compute_slopes(self) -> Doubles:
        """Return the change per unit of phase between groups that are half the scan apart."""
        half = len(self.means) // 2
        distances = np.maximum(self.phases[half:] - self.phases[:half], 0.1)
        return np.asarray((self.means[half:] - self.means[:half]) / distances[:, None, None])


def compute_view_phases(angles_deg: Doubles) -> Doubles:
    """Map the angles linearly onto the interval from -1 to 1."""
    return np.asarray(2 * (angles_deg - angles_deg.min()) / (np.ptp(angles_deg) or 1) - 1)


def average_view_groups(data: Array, angles_deg: Doubles) -> ViewGroups:
    """Average (views, rows, columns) `data` in `VIEW_GROUP_COUNT` groups of adjacent angles."""
    groups = np.array_split(np.argsort(angles_deg, kind="stable"), VIEW_GROUP_COUNT)
    phases = compute_view_phases(angles_deg)
    return ViewGroups(
        np.array([data[views].mean(axis=0, dtype=float) for views in groups]),
        np.array([phases[views].mean() for views in groups]),
    )


def count_bands(column_count: int) -> int:
    """Return the number of bands whose period is at most half of `column_count`."""
    return max(int(math.log2(column_count / 2.9)), 1)


def split_into_bands(profiles: Doubles) -> Iterator[Doubles]:
    """Yield the bands of an undecimated wavelet transform. Their sum is a high-pass filter."""
    column_count, spacing = profiles.shape[-1], 1
    while spacing < column_count:
        left, right = profiles[..., spacing:0:-1], profiles[..., -2 : -spacing - 2 : -1]
        if spacing > 1:  # Point reflection continues the slope of a truncated object.
            left, right = 2 * profiles[..., :1] - left, 2 * profiles[..., -1:] - right
        padded = np.concatenate([left, profiles, right], axis=-1)
        band = 0.5 * profiles - 0.25 * (padded[..., :column_count] + padded[..., 2 * spacing :])
        yield band
        profiles, spacing = profiles - band, 2 * spacing


@functools.cache
def compute_band_gain(band: int) -> float:
    """Return the variance in `band` of white noise of unit variance."""
    impulse = np.zeros(2 ** (band + 3) + 1)
    impulse[len(impulse) // 2] = 1
    return float(np.square(list(split_into_bands(impulse))[band]).sum())


def compute_offset_std(spectrum: Sequence[float]) -> float:
    """Return the standard deviation of offsets that have the octave-band `spectrum`."""
    return math.sqrt(sum(value**2 / 2 ** (band + 1) for band, value in enumerate(spectrum)))


def compute_local_power(values: Doubles, band: int) -> Doubles:
    """Return the mean square over about two periods of `band`."""
    return np.asarray(np.maximum(uniform_filter1d(values * values, 4 * 2**band + 1), 0))


class AxisMirror:
    """The reflection of profiles about the (rows,) columns `centers` of the rotation axis."""

    def __init__(self, centers: Doubles, column_count: int) -> None:
        columns, self._last_column = np.arange(column_count), column_count - 1
        self._coordinates = 2 * centers[:, None] - columns
        self.overlap: Mask = (np.minimum(self._coordinates, columns) >= 2) & (
            np.maximum(self._coordinates, columns) <= column_count - 3
        )
        """The (rows, columns) pixels whose mirror image is on the detector."""

    def interpolate(self, profiles: Doubles) -> Doubles:
        """Reflect `profiles` with Lagrange interpolation."""
        fractions = self._coordinates[:, :1] % 1
        floors = np.rint(self._coordinates - fractions).astype(np.intp)
        result = np.zeros_like(profiles)
        for tap in _MIRROR_TAPS:
            weights = math.prod((fractions - k) / (tap - k) for k in _MIRROR_TAPS if k != tap)
            result += weights * self._gather_columns(profiles, floors + tap)
        return result

    def take_nearest(self, profiles: Doubles) -> Doubles:
        """Reflect `profiles` to the nearest column, which keeps a variance positive."""
        return self._gather_columns(profiles, np.rint(self._coordinates).astype(np.intp))

    def extend_overlap(self, profiles: Doubles) -> Doubles:
        """Replace the values outside the overlap by the nearest one within it."""
        first = self.overlap.argmax(axis=1)[:, None]
        last = self._last_column - self.overlap[:, ::-1].argmax(axis=1)[:, None]
        return self._gather_columns(
            profiles, np.clip(np.arange(self._last_column + 1), first, last)
        )

    def _gather_columns(self, profiles: Doubles, columns: Indices) -> Doubles:
        rows = np.arange(len(columns))[:, None]
        return profiles[..., rows, np.clip(columns, 0, self._last_column)]


def measure_common_bands(samples: Doubles) -> Iterator[BandMeasurement]:
    """Yield, for each band, the component that the (groups, rows, columns) `samples` share.

    It is a weighted mean that prefers the groups in which the object has no edge near the column.
    """
    min_variance = (1e-6 * np.ptp(samples, axis=(0, 2))[:, None]) ** 2 + 1e-60
    group_count = len(samples)
    for band, values in enumerate(split_into_bands(samples)):
        ordered = np.sort(values, axis=0)
        median = (ordered[(group_count - 1) // 2] + ordered[group_count // 2]) / 2
        power = compute_local_power(values - median, band)
        if band == 0:
            typical_power = compute_running_median(np.median(power, axis=0), 15)
            white_variance = (1 + 2.4 / group_count) * typical_power / compute_band_gain(0)
        noise_variance = (white_variance + min_variance) * compute_band_gain(band)
        weights = 1 / np.maximum(power, noise_variance)
        mean = (weights * values).sum(axis=0) / weights.sum(axis=0)
        weights = 1 / np.maximum(compute_local_power(values - mean, band), noise_variance)
        variance = 1 / weights.sum(axis=0)
        yield BandMeasurement(
            (weights * values).sum(axis=0) * variance,
            variance,
            np.maximum(group_count * variance - 1.5 * noise_variance, 0),
        )


def measure_opposite_bands(
    data: Array, geometry: Geometry, mirror: AxisMirror, parity: int
) -> Iterator[BandMeasurement] | None:
    """Measure each pixel's offset plus `parity` times its mirror image's, from opposite rays.

    Args:
        data: Line integrals, shape (views, rows, columns).
        geometry: The geometry of `data`.
        mirror: The reflection about the rotation axis.
        parity: -1 for the constant offsets, and 1 for their change per unit of phase.

    Returns:
        An iterator over the bands, or None if the scan has no opposite rays to compare.
    """
    view_weights = _compute_opposite_view_weights(geometry, parity)
    if view_weights is None:
        return None
    profiles = np.zeros((len(view_weights), *data.shape[1:]))
    views = np.flatnonzero(view_weights.any(axis=0))
    for row in range(data.shape[1]):
        profiles[:, row] = view_weights[:, views] @ data[views, row]
    mirrored = parity * mirror.interpolate(profiles)
    differences = profiles + mirrored
    # An error of the center adds a multiple of the profile's slope.
    slope = np.gradient(profiles[0] - mirrored[0], axis=-1) / 2 * mirror.overlap
    shift = (slope * differences[0]).sum(axis=1) / ((slope * slope).sum(axis=1) + 1e-60)
    differences[0] -= shift[:, None] * slope
    center_error = _CENTER_ERROR + 0.3 * np.abs(shift[:, None])
    object_part = (profiles[0] - mirrored[0]) / 2
    stack = mirror.extend_overlap(np.stack([*differences, center_error * slope, object_part]))
    # At the seam of a half turn, views are extrapolated, which fails for features that move by much
    # of their width from one view to the next. This is that displacement at the detector's edge.
    step = np.ptp(geometry.angles_deg) / (geometry.views - 1)
    displacement = math.radians(step) * data.shape[2] / 2 * (len(views) < geometry.views)

    def compute_object_variance(values: Doubles, band: int) -> Doubles:
        fraction = min(_EXTRAPOLATION_ERROR * (displacement / 2**band) ** 4, 1)
        slope_power, object_power = compute_local_power(values[-2:], band)
        return np.asarray(slope_power + fraction * object_power)

    return (
        BandMeasurement(
            values[0],
            compute_local_power(values[1:-2], band + 1).mean(axis=0),
            compute_object_variance(values, band),
        )
        for band, values in enumerate(split_into_bands(stack))
    )


def _compute_opposite_view_weights(geometry: Geometry, parity: int) -> Doubles | None:
    """Return (5, views) weights that sum the views into profiles.

    In the first, the offsets have weight 1, and the object has no part of this `parity` about the
    axis. The other four cancel the offsets, and have the first one's noise and interpolation error.
    """
    view_count, angles = geometry.views, geometry.angles_deg % 360
    order = np.argsort(angles, kind="stable")
    gaps = np.diff(angles[order], append=angles[order[0]] + 360)
    first = gaps.argmax() + 1
    order, gaps = np.roll(order, -first), np.roll(gaps, -first)
    angles = np.cumsum(gaps) - gaps
    step = angles[-1] / (view_count - 1)
    weights = np.zeros((5, view_count))
    if parity < 0 and gaps[-1] < 4 * step:
        # A whole turn: the mean, and harmonics near the angular Nyquist frequency.
        phases = np.outer([0.5 - 2 / view_count, 0.5 - 5 / view_count], np.arange(view_count))
        harmonics = math.sqrt(2) * np.exp(2j * np.pi * phases)
        factors = np.concatenate([np.ones((1, view_count)), harmonics.real, harmonics.imag])
        weights[:, order] = factors * (gaps + np.roll(gaps, 1)) / 720
        weights[1:] -= weights[1:].sum(axis=1, keepdims=True) * weights[0]
        return weights
    if geometry.divergence or angles[-1] < 180 - 2.5 * step:
        return None

    def add_linear_fit(index: int, views: Indices, angle: float, factor: float) -> None:
        design = np.vander(angles[views] - angle, 2)
        weights[index, order[views]] += factor * np.linalg.pinv(design)[1]

    count = _SEAM_VIEW_COUNT
    for angle, factor in ((angles[-1] - 180) / 2, -parity / 2), ((angles[-1] + 180) / 2, 0.5):
        add_linear_fit(0, np.argsort(np.abs(angles - angle), kind="stable")[:count], angle, factor)
    for index, view in enumerate([count, count + 2, view_count - count - 2, view_count - count], 1):
        angle = (angles[view - 1] + angles[view]) / 2
        add_linear_fit(index, np.arange(view - count, view), angle, 0.5)
        add_linear_fit(index, np.arange(view, view + count), angle, -0.5)
    if parity < 0:
        return weights
    response = weights[0] @ compute_view_phases(geometry.angles_deg)
    return weights / response if abs(response) > 0.2 else None
