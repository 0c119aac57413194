"""Estimate the noise level and the typical attenuation from a (views, rows, columns) sample."""

import math

import numpy as np
from scipy.ndimage import correlate1d, maximum_filter1d, median_filter, uniform_filter1d

from tomo_scmd.array_types import Array, Doubles, get_spaced_indices
from tomo_scmd.preprocess.array_statistics import MAD_TO_STD
from tomo_scmd.preprocess.subsampling import split_into_view_chunks

_MAX_SAMPLE_RAYS = 30_011
_MIN_AIR_RAYS = 200
_VIEW_DIFFERENCE_ORDER = 8
# The wavelet's width divided by the largest displacement of a feature between adjacent views.
_WAVELET_WIDTH_RATIO = 1.2


def _compute_second_difference(values: Doubles, axis: int) -> Doubles:
    """Return second differences, scaled to preserve the standard deviation of white noise."""
    return np.diff(values, 2, axis=axis) / math.sqrt(6) if values.shape[axis] > 2 else values


def _compute_normalized_sqrt_weights(weights: Array) -> Doubles:
    return np.sqrt(weights / weights[weights > 0].mean(dtype=float))


def estimate_noise_std(data: Array, weights: Array, angles_deg: Doubles) -> float:
    """Estimate the standard deviation of the noise on rays through the object.

    The result is the lower of two estimates that are biased upward by different effects: fine
    texture in the object, and beam flicker.

    Args:
        data: Line integrals sorted by angle, shape (views, rows, columns).
        weights: Ray weights; same shape as `data`.
        angles_deg: View angles, shape (views,).

    Returns:
        The standard deviation for a ray of mean weight, or 0 for fewer than 8 columns.
    """
    if data.shape[2] < 8:
        return 0.0
    pairs, sqrt_weights = _sum_column_pairs(data, _compute_normalized_sqrt_weights(weights))
    attenuations, stds = _estimate_std_from_second_differences(pairs, sqrt_weights)
    spatial_std = math.sqrt(np.average(stds**2, weights=attenuations))
    return min(
        spatial_std, 1.2 * _estimate_std_from_view_differences(pairs, sqrt_weights, angles_deg)
    )


def estimate_noise_floor(data: Array, sqrt_weights: Doubles) -> float:
    """Estimate the noise of `data * sqrt_weights` on the rays with the least texture, usually air.

    Args:
        data: Line integrals, shape (views, rows, columns).
        sqrt_weights: Square roots of the ray weights; same shape as `data`.

    Returns:
        The standard deviation, or 0 for fewer than 8 columns.
    """
    if data.shape[2] < 8:
        return 0.0
    # Exclude strongly attenuated rays: at low counts, their log-transformed noise is biased low.
    _, stds = _estimate_std_from_second_differences(*_sum_column_pairs(data, sqrt_weights))
    return float(stds[: -(-len(stds) // 4)].min())


def _sum_column_pairs(data: Array, sqrt_weights: Doubles) -> tuple[Doubles, Doubles]:
    """Bin columns in pairs. Detector blur correlates the noise of adjacent columns, not pairs."""
    even, odd = slice(0, -1, 2), slice(1, None, 2)
    pairs = (data[..., even].astype(float) + data[..., odd]) / math.sqrt(2)
    return pairs, np.minimum(sqrt_weights[..., even], sqrt_weights[..., odd])


def _estimate_std_from_second_differences(
    pairs: Doubles, sqrt_weights: Doubles
) -> tuple[Doubles, Doubles]:
    """Return the mean attenuation and the noise standard deviation of each attenuation group.

    Second differences over views and columns cancel a smooth object, but not fine texture.
    """
    magnitudes = np.abs(_compute_second_difference(_compute_second_difference(pairs, 2), 0))
    magnitudes *= sqrt_weights[1:-1, :, 1:-1] if len(sqrt_weights) > 2 else sqrt_weights[..., 1:-1]
    if not magnitudes.any():
        return np.ones(1), np.zeros(1)
    # Average over the difference stencil, so that the grouping is nearly independent of the noise.
    attenuations = np.abs(_compute_three_point_mean(_compute_three_point_mean(pairs, 2), 0))
    return _group_by_attenuation(attenuations[magnitudes > 0], magnitudes[magnitudes > 0])


def _estimate_std_from_view_differences(
    pairs: Doubles, sqrt_weights: Doubles, angles_deg: Doubles
) -> float:
    """Estimate the noise at low spatial and high angular frequency; infinity if undersampled.

    Features much wider than their displacement between adjacent views vary slowly with the angle.
    Fast variation at that scale is therefore noise or beam flicker, regardless of the texture.
    """
    if len(pairs) < 2 * _VIEW_DIFFERENCE_ORDER:
        return math.inf
    displacement = pairs.shape[2] / 2 * math.radians(np.ptp(angles_deg) / (len(pairs) - 1))
    width = max(_WAVELET_WIDTH_RATIO * displacement, 1)
    if width > pairs.shape[2] / 6:
        return math.inf
    coordinates = np.arange(-math.ceil(4 * width), math.ceil(4 * width) + 1) / width
    wavelet = (1 - coordinates**2) * np.exp(-(coordinates**2) / 2)
    differences = np.diff(pairs, _VIEW_DIFFERENCE_ORDER, axis=0) / math.sqrt(
        math.comb(2 * _VIEW_DIFFERENCE_ORDER, _VIEW_DIFFERENCE_ORDER)
    )
    interior = slice(_VIEW_DIFFERENCE_ORDER // 2, -_VIEW_DIFFERENCE_ORDER // 2)
    filtered = correlate1d(
        differences, wavelet / math.sqrt(np.sum(wavelet**2)), axis=2, mode="constant"
    )
    attenuations = (
        np.abs(uniform_filter1d(pairs, _VIEW_DIFFERENCE_ORDER + 1, axis=0))[interior]
        * (sqrt_weights[interior] > 0)
        + 1e-300
    )
    return math.sqrt(np.average((filtered * sqrt_weights[interior]) ** 2, weights=attenuations))


def _compute_three_point_mean(values: Doubles, axis: int) -> Doubles:
    if values.shape[axis] <= 2:
        return values
    transposed = np.moveaxis(values, axis, 0)
    return np.moveaxis(transposed[:-2] + transposed[1:-1] + transposed[2:], 0, axis) / 3


def _group_by_attenuation(attenuations: Doubles, magnitudes: Doubles) -> tuple[Doubles, Doubles]:
    """Return the mean attenuation and robust standard deviation of equal groups, ascending."""
    indices = get_spaced_indices(len(attenuations), _MAX_SAMPLE_RAYS)
    groups = np.array_split(
        indices[np.argsort(attenuations[indices])], np.clip(len(indices) // 200, 1, 12)
    )
    stds = [MAD_TO_STD * np.median(magnitudes[group]) for group in groups]
    return np.array([attenuations[group].mean() for group in groups]) + 1e-300, np.array(stds)


def estimate_correlation_factor(data: Array, noise_std: float) -> float:
    """Estimate the ratio of the total noise in air to the part that varies from view to view.

    Args:
        data: Line integrals sorted by angle, shape (views, rows, columns).
        noise_std: Standard deviation of the uncorrelated noise in `data`.

    Returns:
        A factor from 1 to 8. It exceeds 1 only if air is visible and its errors are correlated
        over several views, as with afterglow or stripes.
    """
    if min(len(data), data.shape[2]) < 12:
        return 1.0
    pairs, _ = _sum_column_pairs(data, np.ones(data.shape[2]))
    attenuations = maximum_filter1d(np.abs(uniform_filter1d(pairs, 9, axis=0)), 3, axis=2)
    air_level = np.quantile(attenuations, 0.02)
    is_air = (attenuations <= 4 * air_level)[1:-1, :, 1:-1]
    if air_level > 0.05 * attenuations.max() or is_air.sum() < _MIN_AIR_RAYS:
        return 1.0
    column_differences = _compute_second_difference(pairs, 2)
    total_std, uncorrelated_std = (
        MAD_TO_STD * np.median(np.abs(differences[is_air]))
        for differences in (
            column_differences[1:-1],
            _compute_second_difference(column_differences, 0),
        )
    )
    is_significant = (
        uncorrelated_std > 0.05 * noise_std
        and total_std > (1.05 + 3 / math.sqrt(is_air.sum())) * uncorrelated_std
    )
    return min(float(total_std / uncorrelated_std), 8.0) if is_significant else 1.0


def estimate_roughness(data: Array, weights: Array) -> float:
    """Estimate the weighted RMS of column-scale detail, which voxels cannot model exactly."""
    if data.shape[2] < 3:
        return 0.0
    magnitudes = (
        np.abs(_compute_second_difference(data.astype(float), 2))
        * _compute_normalized_sqrt_weights(weights)[..., 1:-1]
    )
    # Clip, so that a few outlier pixels do not outweigh the object's edges.
    return math.sqrt(np.mean(np.minimum(magnitudes, np.quantile(magnitudes, 0.998)) ** 2))


def remove_spikes(data: Array, noise_std: float, axis: int = 2) -> Array:
    """Return a copy of `data` with outliers replaced by the 5-point median along `axis`."""
    medians = median_filter(data, 5, mode="mirror", axes=axis)
    return np.where(
        np.abs(data - medians) > 4 * noise_std + 0.1 * np.abs(medians).max(), medians, data
    )


def estimate_typical_attenuation(data: Array) -> float:
    """Estimate the object's attenuation per column width; within 10% for a uniform disk."""
    magnitudes = (np.abs(chunk, dtype=float) for chunk in split_into_view_chunks(data))
    sums = [(values.sum(axis=(0, 2)), (values**2).sum(axis=(0, 2))) for values in magnitudes]
    mass, energy = np.sum(sums, axis=0) / len(data)
    if not mass.any():
        return 1.0
    return float(np.average(energy[mass > 0] ** 2 / mass[mass > 0] ** 3, weights=mass[mass > 0]))
