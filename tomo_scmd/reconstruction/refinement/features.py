"""The network's inputs: bands of the image and of its residual, over the residual's local RMS.

That RMS is measured within each slice, so the inputs depend neither on the scale of the data nor on
the slab. All functions take arrays whose last axes are (y, x), on the host or on a GPU.
"""

from typing import NamedTuple

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.reconstruction.refinement.cells import (
    CELL_SIZE,
    bin_pixels,
    pad_to_cells,
    smooth_cells,
)

Z_RADIUS = 2
"""The number of slices on either side that a slice's features depend on."""

# Gaussian widths in cells, for the scale and for the noise spectrum.
_SCALE_WIDTH, _SPECTRUM_WIDTH = 2.0, 4.0
# Where the solver has fitted the noise, the image's own detail bounds the scale from below.
_DETAIL_POWER_FRACTION = 0.01
_MIN_POWER = 1e-12
# For each level of the pyramid, a factor that brings the band's typical amplitude near 1.
_BAND_GAINS = 1, 2, 5, 12


class Features(NamedTuple):
    """Arrays of shape (slices, channels, y, x), at 1, 1/2, 1/4 and 1/8 of the resolution."""

    full: Array
    half: Array
    quarter: Array
    eighth: Array
    scale: Array
    """The unit of the features and of the network's output; one channel at 1/8."""


def compute_features(
    image: Array,
    total: Array,
    noise: Array,
    slices: range,
    across_slices: bool,
    prior: Array | None = None,
) -> Features:
    """Compute the features of some slices of a volume.

    Args:
        image: The regularized (z, y, x) volume, in the solver's units.
        total: `ResidualImages.total`, in the same layout.
        noise: `ResidualImages.noise`, in the same layout.
        slices: The indices along z.
        across_slices: Whether the slices are adjacent in space.
        prior: The prior image, if the regularizer acted on the difference from one.
    """
    is_3d = across_slices and len(image) > 1

    def select_slices(volume: Array, offset: int = 0) -> Array:
        if offset:
            indices = np.pad(np.arange(len(volume)), Z_RADIUS, "reflect")[Z_RADIUS + offset :]
            return pad_to_cells(volume[indices[slices.start : slices.stop]])
        return pad_to_cells(volume[slices.start : slices.stop])

    def average_neighbors(volume: Array, distance: int) -> Array:
        if not is_3d:
            return np.zeros_like(values)
        return 0.5 * (select_slices(volume, -distance) + select_slices(volume, distance))

    def compute_z_curvature(volume: Array) -> Array:
        return bin_pixels(select_slices(volume) - average_neighbors(volume, 1)) * is_3d

    def compute_cell_means(planes: Array) -> Array:
        while planes.shape[-1] > values.shape[-1] // CELL_SIZE:
            planes = bin_pixels(planes)
        return planes

    values = select_slices(image)
    changes, curvature = values, compute_z_curvature(image)
    if prior is not None:
        changes, curvature = values - select_slices(prior), curvature - compute_z_curvature(prior)
    details = _compute_details(changes)
    residuals, noises = (_build_pyramid(select_slices(volume)) for volume in (total, noise))
    near, far = (_build_pyramid(average_neighbors(total, distance)) for distance in (1, 2))

    detail_power, *residual_powers = (
        compute_cell_means(band * band) for band in (details[0], *residuals)
    )
    power = smooth_cells(residual_powers[0] + _DETAIL_POWER_FRACTION * detail_power, _SCALE_WIDTH)
    scale = np.sqrt(power + _MIN_POWER)
    noise_powers = [
        smooth_cells(compute_cell_means(band * band), _SPECTRUM_WIDTH) for band in noises
    ]
    z_covariance = compute_cell_means(noises[1] * bin_pixels(average_neighbors(noise, 1)))
    z_correlation = smooth_cells(z_covariance, _SPECTRUM_WIDTH) / (noise_powers[1] + _MIN_POWER)
    powers = [smooth_cells(band, _SCALE_WIDTH) for band in (detail_power, *residual_powers)]
    statistics = [
        *(0.4 * np.log(band / scale**2 + 1e-3) for band in powers + noise_powers),
        np.clip(2 * z_correlation, -1, 2),
        np.zeros_like(scale) + is_3d,
    ]

    def normalize_bands(*bands: Array) -> Array:
        stack = np.stack(bands, axis=1)
        factor = stack.shape[-1] // scale.shape[-1]
        cell_rows = stack.reshape(*stack.shape[:2], -1, factor, stack.shape[-1])
        cell_rows *= np.repeat(1 / scale, factor, axis=-1)[:, None, :, None]
        return stack

    half = normalize_bands(curvature, far[1], bin_pixels(values))
    half[:, 2] = 0.5 * np.clip(half[:, 2], -3, 3)  # Tells where the image is nearly empty.
    quarter, eighth = (
        normalize_bands(residuals[level], near[level], far[level], details[level - 1])
        for level in (2, 3)
    )
    return Features(
        normalize_bands(residuals[0], details[0], near[0]),
        half,
        quarter,
        np.concatenate([eighth, np.stack(statistics, axis=1)], axis=1),
        scale[:, None],
    )


def _blur_pixels(planes: Array) -> Array:
    """Convolve with (1, 2, 1) / 4 along both axes, repeating the border."""
    padded = np.pad(planes, [(0, 0), (1, 1), (1, 1)], "edge")
    for _ in range(2):
        padded = padded[:, 1:] + padded[:, :-1]
        padded = padded[:, :, 1:] + padded[:, :, :-1]
    return padded / np.float32(16)


def _build_pyramid(planes: Array) -> list[Array]:
    """Return low-pass bands at the four resolutions, times `_BAND_GAINS`."""
    bands = [planes]
    for level in 1, 2, 3:
        source = _blur_pixels(bands[-1]) if level > 1 else planes
        bands.append(bin_pixels(source) * (_BAND_GAINS[level] / _BAND_GAINS[level - 1]))
    return bands


def _compute_details(planes: Array) -> list[Array]:
    """Return high-pass bands at 1, 1/4 and 1/8 of the resolution."""
    half = _blur_pixels(bin_pixels(planes))
    quarter = bin_pixels(half)
    smooth_quarter = _blur_pixels(quarter)
    eighth = bin_pixels(smooth_quarter)
    row_pairs = planes.reshape(len(planes), -1, 2, planes.shape[-1])
    finest = (row_pairs - np.repeat(half, 2, axis=-1)[:, :, None]).reshape(planes.shape)
    return [finest, quarter - smooth_quarter, eighth - _blur_pixels(eighth)]
