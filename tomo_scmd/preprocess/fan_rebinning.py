"""Fan-to-parallel rebinning, for the estimators that assume a parallel beam."""

import numpy as np

from tomo_scmd.array_types import Array, Doubles, Mask
from tomo_scmd.geometry import Geometry


class ViewInterpolator:
    """Linear interpolation between views, periodic over 360°."""

    def __init__(self, angles_deg: Doubles) -> None:
        self.unique_angles_deg, self._view_indices = np.unique(
            np.round(angles_deg, 4) % 360, return_index=True
        )
        steps = np.diff(self.unique_angles_deg, append=self.unique_angles_deg[0] + 360)
        self._is_gap = steps > max(3 * np.quantile(steps, 0.8, method="lower"), 1)

    def interpolate(self, data: Array, angles_deg: Doubles) -> tuple[Array, Mask]:
        """Interpolate each column of `data` at its own angles.

        Args:
            data: Views at the constructor's angles, shape (views, rows, columns).
            angles_deg: Target angles, shape (targets, columns).

        Returns:
            The values, shape (targets, rows, columns), and a (targets, columns) mask that is false
            where a target angle lies in a gap of the angular coverage.
        """
        count, knots = (
            len(self.unique_angles_deg),
            np.append(self.unique_angles_deg, self.unique_angles_deg[0] + 360),
        )
        coordinates = np.interp(
            (angles_deg - knots[0]) % 360 + knots[0], knots, np.arange(count + 1)
        )
        lower = np.minimum(coordinates.astype(int), count - 1)
        fraction = (coordinates - lower).astype(np.float32)
        lower_values, upper_values = (
            np.take_along_axis(data, self._view_indices[index][:, None], axis=0)
            for index in (lower, (lower + 1) % count)
        )
        return lower_values + fraction[:, None] * (upper_values - lower_values), ~(
            self._is_gap[lower] & (fraction > 0)
        )


def interpolate_columns(data: Array, columns: Doubles) -> Array:
    """Linearly interpolate (views, rows, columns) `data` at fractional `columns`."""
    left = np.clip(columns.astype(int), 0, data.shape[2] - 2)
    fraction = (columns - left).astype(np.float32)
    return data[..., left] * (1 - fraction) + data[..., left + 1] * fraction


def rebin_to_parallel(
    data: Array, geometry: Geometry, max_fan_angle_deg: float = 80
) -> tuple[Array, Doubles]:
    """Rebin fan-beam views to parallel-beam views with the same center.

    Args:
        data: Line integrals, shape (views, rows, columns).
        geometry: Geometry of `data`.
        max_fan_angle_deg: Rays beyond this fan angle repeat the value at this angle.

    Returns:
        The rebinned views and their angles in degrees, omitting directions that only part of the
        fan measured. The input is returned for a parallel beam, or if fewer than 3 views remain.
    """
    if not geometry.divergence:
        return data, geometry.angles_deg
    max_sine = np.sin(np.deg2rad(max_fan_angle_deg))
    interpolator, columns = ViewInterpolator(geometry.angles_deg), np.arange(geometry.columns)
    tangents = np.tan(
        np.arcsin(
            np.clip(
                geometry.compute_column_offsets(columns) * geometry.divergence, -max_sine, max_sine
            )
        )
    )
    fan_columns = geometry.center + tangents / (geometry.divergence * geometry.axis_pixel_size)
    fan_columns = np.clip(fan_columns, 0, columns[-1])
    angles_deg = interpolator.unique_angles_deg[:, None] + np.rad2deg(
        geometry.compute_fan_angles(fan_columns)
    )
    views, is_measured = interpolator.interpolate(
        interpolate_columns(data, fan_columns), angles_deg
    )
    is_complete = is_measured.all(axis=1)
    return (
        (views[is_complete], interpolator.unique_angles_deg[is_complete])
        if is_complete.sum() >= 3
        else (data, geometry.angles_deg)
    )
