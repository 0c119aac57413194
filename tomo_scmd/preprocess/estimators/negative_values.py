"""Detect negative values in the object, as caused by phase fringes or difference imaging."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter1d

from tomo_scmd.array_types import Array
from tomo_scmd.geometry import Geometry, Grid
from tomo_scmd.geometry.directions import find_widest_gap
from tomo_scmd.operators.layout import to_operator_data
from tomo_scmd.preprocess.array_statistics import MAD_TO_STD, bin_array
from tomo_scmd.preprocess.estimators.noise import estimate_roughness
from tomo_scmd.preprocess.subsampling import compute_view_stride
from tomo_scmd.runtime.array_dispatch import to_host
from tomo_scmd.solvers.fbp import reconstruct_fbp
from tomo_scmd.solvers.sample_fit import SampleFit

_COARSE_COLUMN_COUNT = 40
# A negative region must be this many standard deviations of the noise below zero, and this fraction
# of the object's typical attenuation.
_MIN_Z_SCORE, _MIN_RELATIVE_DEPTH = 5.0, 0.02
# Every sector of directions must show this fraction of the depth. A streak is in one or two.
_SECTOR_COUNT, _MIN_SECTOR_FRACTION = 4, 0.75
# Artifacts scale with the image's maximum. A region must reach the first fraction of it; one that
# reaches the second is too deep for a streak, and may be elongated.
_MIN_PEAK_FRACTION, _MAX_STREAK_FRACTION = 0.025, 0.2
# The relative depth of the artifacts from treating a cone's row as a fan, per unit of its slope.
_CONE_ARTIFACT_DEPTH = 2.5
# The relative offset that the levels may have if the object is wider than the detector.
_TRUNCATION_OFFSET = 0.25
_MAX_FITTED_ROWS, _FIT_PASSES = 2, 6
_MAX_DOT_FRACTION = 0.08
_MIN_VIEWS, _MIN_COLUMNS = 16, 24
_SCALE_COUNT = 4


def has_negative_values(
    data: Array,
    geometry: Geometry,
    noise_std: float,
    to_device: Callable[[Array], Array] = np.asarray,
) -> bool:
    """Return whether the line integrals, or a coarse FBP image, have significant negative values.

    Args:
        data: Line integrals sorted by angle, shape (views, rows, columns).
        geometry: Geometry of `data`.
        noise_std: Standard deviation of the noise in `data`.
        to_device: Copies an array to the reconstruction's device, so that the FBP uses kernels
            that are loaded anyway.
    """
    return has_negative_rays(data, noise_std) or _has_negative_voxels(
        data, geometry, noise_std, to_device
    )


def has_negative_rays(data: Array, noise_std: float) -> bool:
    """Return whether (views, rows, columns) line integrals have significant negative values."""
    if len(data) >= 3:  # The median of three consecutive views removes zingers.
        stride = compute_view_stride(data)
        previous, current, following = data[:-2:stride], data[1:-1:stride], data[2::stride]
        despiked = np.clip(
            current, np.minimum(previous, following), np.maximum(previous, following)
        )
    else:
        despiked = data
    width = max(data.shape[2] // 128, 3)
    smoothed = uniform_filter1d(despiked, width, axis=2, output=float)
    return _compute_negative_fraction(smoothed, noise_std / math.sqrt(width)) > 0.02


def _compute_negative_fraction(values: Array, noise_std: float) -> float:
    """Return the norm of the values below -4 `noise_std`, relative to the norm of all values."""
    squares = np.square(values, dtype=float)
    return math.sqrt(squares[values < -4 * noise_std].sum() / (squares.sum() or 1))


def _has_negative_voxels(
    data: Array, geometry: Geometry, noise_std: float, to_device: Callable[[Array], Array]
) -> bool:
    """Test a coarse FBP image, since negative voxels can leave all line integrals positive.

    Returns False if the angular coverage is incomplete, because streaks are also negative.
    """
    fan_angle_deg = np.rad2deg(np.ptp(geometry.compute_fan_angles([0, geometry.columns])))
    has_gaps = find_widest_gap(geometry.angles_deg)[1] > 6.1
    if has_gaps or (fan_angle_deg and np.ptp(geometry.angles_deg) < 180 + fan_angle_deg):
        return False
    bin_factor = max(geometry.columns // _COARSE_COLUMN_COUNT, 1)
    coarse_geometry = geometry.bin_pixels(bin_factor)
    column_count = coarse_geometry.columns
    # Inscribe the grid in the field of view, or in the source orbit if that is smaller.
    radius = (
        np.abs(coarse_geometry.compute_ray_distances([0, column_count - 1])).max()
        / coarse_geometry.axis_pixel_size
    )
    grid = Grid(int(np.clip(1.35 * radius, 2, 2 * column_count)), coarse_geometry.axis_pixel_size)
    if grid.size <= 8:
        return False
    image = to_host(
        reconstruct_fbp(
            to_operator_data(to_device(bin_array(data, bin_factor))), coarse_geometry, grid
        )
    )
    return (
        _compute_negative_fraction(image, 0.3 * noise_std / math.sqrt(bin_factor * len(data))) > 0.1
    )


def has_negative_region(
    data: Array,
    geometry: Geometry,
    noise_std: float,
    object_width: float = 0,
    row_slopes: Array | float = 0,
    to_device: Callable[[Array], Array] = np.asarray,
) -> bool:
    """Return whether any row has a negative region, however small a part of the image it is.

    FBP finds candidates, which include streaks and rings. A nonnegative fit then decides: a real
    region leaves a residual that it cannot explain in the views of every direction.

    Args:
        data: Line integrals sorted by angle, shape (views, rows, columns).
        geometry: Planar geometry of `data`.
        noise_std: Standard deviation of the noise in `data`.
        object_width: The width that the fit's grid must have to hold the object.
        row_slopes: For the rows of a cone beam, the tangents of their angles to the orbit plane.
        to_device: Copies an array to the device that computes the candidates.
    """
    if geometry.views < _MIN_VIEWS or geometry.columns < _MIN_COLUMNS:
        return False
    bin_factor = max(math.isqrt(geometry.columns // 64), 1)
    data, geometry = bin_array(data, bin_factor), geometry.bin_pixels(bin_factor)
    scale = float(np.abs(data).max()) or 1  # Keeps the squares within the range of float32.
    data, noise_std = data / scale, noise_std / (scale * math.sqrt(bin_factor))
    grid = Grid.from_geometry(geometry)
    images = to_host(reconstruct_fbp(to_operator_data(to_device(data)), geometry, grid))
    levels = np.square(images).sum(axis=(0, 1)) / (np.abs(images).sum(axis=(0, 1)) + 1e-30)
    scores, level = np.zeros(data.shape[1]), float(levels.max())
    if not level:
        return False
    slopes = np.broadcast_to(row_slopes, scores.shape)
    min_depths = level * (_MIN_RELATIVE_DEPTH + _CONE_ARTIFACT_DEPTH * slopes)
    if object_width > 2.2 * geometry.field_radius:
        min_depths += _TRUNCATION_OFFSET * level
    for width, radii, smoothed in _iterate_scales(images, geometry):
        threshold = _MIN_Z_SCORE * noise_std * _compute_noise_gain(width, geometry.views)
        depths = -smoothed[np.isfinite(radii)].min(axis=0, initial=0)
        scores = np.maximum(scores, depths / np.maximum(threshold, min_depths))
    fit_grid = grid.pad_to_object(object_width, geometry)
    return any(
        _is_region_confirmed(data[:, [row]], geometry, fit_grid, noise_std, level, min_depths[row])
        and _is_explained_by_signed_image(data[:, [row]], geometry, fit_grid, noise_std, level)
        for row in np.argsort(-scores)[:_MAX_FITTED_ROWS]
        if scores[row] > 1
    )


def _iterate_scales(images: Array, geometry: Geometry) -> Iterator[tuple[float, Array, Array]]:
    """Yield the Gaussian pyramid of (y, x, channels) FBP images, whose voxels are columns.

    Each level is the standard deviation of its total blur, each voxel's distance from the axis, and
    the images. Lengths are in columns. The distance is infinite at and beyond the field's edge.
    """
    edge_distances = geometry.compute_ray_distances([0, geometry.columns - 1])
    field_radius = np.abs(edge_distances).max() / geometry.axis_pixel_size
    coordinates = np.arange(len(images)) - (len(images) - 1) / 2
    variance = 0.65  # Of the Hann window and the back projection's interpolation.
    for level in range(_SCALE_COUNT):
        if level:
            images = gaussian_filter(images, 1.2, axes=(0, 1), radius=3)
            variance += (1.2 * (coordinates[1] - coordinates[0])) ** 2
        radii, width = np.hypot(coordinates, coordinates[:, None]), math.sqrt(variance)
        yield width, np.where(radii < 0.95 * field_radius - 2 * width, radii, np.inf), images
        if level:
            images, coordinates = images[::2, ::2], coordinates[::2]


def _compute_noise_gain(width: float, view_count: int) -> float:
    """Return the noise of an FBP image with a Gaussian blur of `width`, for unit white noise."""
    return math.sqrt(math.sqrt(math.pi) / (16 * math.pi * view_count * width**3))


def _fit_row(
    data: Array, geometry: Geometry, grid: Grid, noise_std: float, level: float, nonnegative: bool
) -> SampleFit:
    """Fit with a weak TV, which removes streaks and keeps faint regions."""
    fit = SampleFit(data, geometry, 0.3 * max(noise_std, 0.2 * level), None, grid, nonnegative)
    fit.run_passes(_FIT_PASSES)
    return fit


def _is_explained_by_signed_image(
    data: Array, geometry: Geometry, grid: Grid, noise_std: float, level: float
) -> bool:
    """Wrong angles or a wrong center also give negative regions, but no image fits such data."""
    fit = _fit_row(data, geometry, grid, noise_std, level, nonnegative=False)
    max_std = math.hypot(1.3 * noise_std, estimate_roughness(data, np.ones_like(data)))
    return float((data - fit.project_image()).std()) <= max_std


def _is_region_confirmed(
    data: Array, geometry: Geometry, grid: Grid, noise_std: float, level: float, min_depth: float
) -> bool:
    """Test a nonnegative fit of one row plus the FBP of its residual, one sector at a time."""
    fit = _fit_row(data, geometry, grid, noise_std, level, nonnegative=True)
    residual = data - fit.project_image()
    residual_std = max(float(residual.std()), noise_std)
    stripe_std = MAD_TO_STD * float(np.median(np.abs(residual.mean(axis=0))))
    ranks = np.argsort(np.argsort(geometry.compute_view_directions(), kind="stable"))
    is_in_sector = (ranks * _SECTOR_COUNT // len(ranks))[:, None] == np.arange(_SECTOR_COUNT)
    sector_data = to_operator_data(residual * is_in_sector[..., None], _SECTOR_COUNT)
    images = reconstruct_fbp(sector_data, geometry, grid)
    images += gaussian_filter(fit.get_image()[0], 0.8)[..., None]
    peak = float(images.mean(axis=2).max())
    for width, radii, smoothed in _iterate_scales(images, geometry):
        # A stripe adds up over all views near the axis, and over fewer with distance.
        stripe_variance = geometry.views * stripe_std**2 * width / np.maximum(radii, width)
        stds = np.sqrt(residual_std**2 + stripe_variance)
        thresholds = _MIN_Z_SCORE * stds * _compute_noise_gain(width, geometry.views)
        depths = -smoothed.mean(axis=2)
        is_deep = depths > np.maximum(thresholds, max(min_depth, _MIN_PEAK_FRACTION * peak))
        # One faulty column makes a dot on the axis, which differs from a region only in size.
        is_wider_than_dot = (width > 2) & (depths > _MAX_DOT_FRACTION * peak)
        is_testable = np.isfinite(radii) & (is_wider_than_dot | (radii > 3 * width + 1))
        is_isotropic = -smoothed.max(axis=2) > _MIN_SECTOR_FRACTION * depths
        if (is_deep & is_testable & (is_isotropic | (depths > _MAX_STREAK_FRACTION * peak))).any():
            return True
    return False
