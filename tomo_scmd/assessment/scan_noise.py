"""A model of a scan's noise, measured on the residual, from which fresh noise is drawn.

Arrays are (views, rows, columns).
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import correlate1d, gaussian_filter, gaussian_filter1d, uniform_filter1d

from tomo_scmd.array_types import Array, Doubles, Indices, as_stack, get_spaced_indices
from tomo_scmd.preprocess.array_statistics import MAD_TO_STD
from tomo_scmd.scan.model import Scan

_MAX_SAMPLE_RAYS = 200_000
_MAX_GROUP_COUNT, _MIN_GROUP_RAYS = 16, 1000
_SMOOTH_FRACTION, _MIN_PAIR_COUNT = 0.3, 300
_DIFFERENCE_ORDER = 4
_LOW_PASS_TAPS = np.hanning(9)[1:-1] / np.linalg.norm(np.hanning(9))
_BLUR_WIDTHS = np.linspace(0.3, 3, 28)
# Relative to the noisiest group. It keeps the logarithms of noiseless data finite.
_MIN_RELATIVE_STD = 1e-3


@dataclass(frozen=True)
class ScanNoise:
    """Gaussian noise whose variance follows the line integral, the open beam and the weights.

    It is measured on differences between adjacent views, which cancel rings and most of the object.

    Attributes:
        scan: The measured rows.
        groups: The sampled rays on which levels are measured.
        line_integrals: The mean line integral of each group, ascending.
        relative_stds: The noise in each group, over that of a typical ray through the object.
        blur: The Gaussian widths along rows and columns that explain its correlation, in pixels.
    """

    scan: Scan
    groups: list[Indices]
    line_integrals: Doubles
    relative_stds: Doubles
    blur: tuple[float, float]

    @classmethod
    def from_residual(cls, scan: Scan, residual: Array) -> Self:
        line_integrals, groups = _group_rays(scan, residual)
        stds = _measure_groups(scan, residual, groups)
        stds = np.maximum(stds, _MIN_RELATIVE_STD * stds.max() or 1)
        relative_stds = stds / _average_groups(line_integrals, stds)
        # The object's texture correlates the data, and the streaks of an image its residual.
        blur = np.minimum(_estimate_blur(scan, residual), _estimate_blur(scan, scan.stack))
        return cls(scan, groups, line_integrals, relative_stds, tuple(blur))

    def measure_level(self, values: Array) -> float:
        """Return the standard deviation of `values` on a typical ray through the object."""
        return _average_groups(self.line_integrals, _measure_groups(self.scan, values, self.groups))

    def compute_relative_std(self, line_integrals: Array) -> Array:
        logarithms = np.interp(line_integrals, self.line_integrals, np.log(self.relative_stds))
        return np.exp(logarithms, dtype=np.float32)

    def apply_blur(self, data: Array) -> Array:
        """Blur as the detector does. A scintillator spreads the signal together with the noise."""
        return gaussian_filter(data, (0, *self.blur), mode="nearest") if any(self.blur) else data

    def draw_sample(self, rng: np.random.Generator) -> Array:
        """Return fresh noise whose `measure_level` is 1."""
        scan = self.scan
        sample = self.apply_blur(rng.standard_normal(scan.stack.shape, np.float32))
        for view, values in enumerate(sample):
            values *= self.compute_relative_std(_smooth_columns(scan.stack[view]))
        precisions = _compute_sqrt_precisions(scan, slice(None))
        sample = np.divide(sample, precisions, out=np.zeros_like(sample), where=precisions > 0)
        return sample / np.float32(self.measure_level(sample) or 1)


def _smooth_columns(data: Array) -> Array:
    return uniform_filter1d(data, 5, axis=-1, mode="nearest")


def _compute_sqrt_precisions(scan: Scan, views: slice | Indices) -> Array:
    """Return the square roots of the weights times the relative open beam."""
    precisions = np.ones(scan.stack.shape[1:], np.float32)
    if scan.open_beam is not None and scan.open_beam.any():
        precisions = scan.open_beam / np.median(scan.open_beam[scan.open_beam > 0])
    if scan.weights is not None:
        weights = as_stack(scan.weights)
        precisions = precisions * weights[views] / weights.max()
    return np.broadcast_to(np.sqrt(np.maximum(precisions, 0)), scan.stack[views].shape)


def _sample_view_differences(scan: Scan, values: Array) -> tuple[Array, Array]:
    """Return the line integrals, and whitened differences across views, of some of the views.

    The differences preserve the variance of independent noise. They are NaN without a weight.
    """
    order = np.argsort(scan.geometry.angles_deg, kind="stable")
    degree = min(_DIFFERENCE_ORDER, len(order) - 1)
    taps = np.diff(np.eye(degree + 1), degree)[:, 0]
    starts = get_spaced_indices(len(order) - degree, max(_MAX_SAMPLE_RAYS // values[0].size, 8))
    line_integrals, differences = np.zeros((2, len(starts), *values.shape[1:]), np.float32)
    for offset, tap in enumerate(taps / np.linalg.norm(taps)):
        views = order[starts + offset]
        precisions = _compute_sqrt_precisions(scan, views)
        differences += tap * values[views] * np.where(precisions > 0, precisions, np.nan)
        line_integrals += tap**2 * scan.stack[views]
    return _smooth_columns(line_integrals), differences


def _compute_magnitudes(scan: Scan, values: Array) -> tuple[Array, Array]:
    """Low frequencies have less of the object's aliasing, and are not reduced by detector blur."""
    line_integrals, differences = _sample_view_differences(scan, values)
    magnitudes = np.abs(correlate1d(np.nan_to_num(differences), _LOW_PASS_TAPS, axis=2))
    return line_integrals.ravel(), np.where(np.isnan(differences), np.nan, magnitudes).ravel()


def _group_rays(scan: Scan, residual: Array) -> tuple[Doubles, list[Indices]]:
    """Return the mean line integral of equal groups of sampled rays, and their smoothest rays.

    Where the image's projections change quickly, the residual has discretization errors too.
    """
    line_integrals, magnitudes = _compute_magnitudes(scan, residual)
    changes = np.nan_to_num(_sample_view_differences(scan, scan.stack - residual)[1])
    roughness = uniform_filter1d(np.square(changes, dtype=float), 7, axis=2).ravel()
    valid = np.flatnonzero(np.isfinite(magnitudes))
    group_count = np.clip(len(valid) // _MIN_GROUP_RAYS, 1, _MAX_GROUP_COUNT)
    groups = np.array_split(valid[np.argsort(line_integrals[valid])], group_count)
    means = np.array([line_integrals[group].mean() if len(group) else 1 for group in groups], float)
    counts = (math.ceil(_SMOOTH_FRACTION * len(group)) for group in groups)
    return means, [g[np.argsort(roughness[g])[:n]] for g, n in zip(groups, counts, strict=True)]


def _measure_groups(scan: Scan, values: Array, groups: list[Indices]) -> Doubles:
    """Return the robust standard deviation of `values` in each of `groups`."""
    magnitudes = _compute_magnitudes(scan, values)[1]
    return MAD_TO_STD * np.array([np.median(magnitudes[g]) if len(g) else 0 for g in groups], float)


def _average_groups(line_integrals: Doubles, stds: Doubles) -> float:
    return math.sqrt(np.average(stds**2, weights=np.abs(line_integrals) + 1e-300))


def _estimate_blur(scan: Scan, data: Array) -> tuple[float, float]:
    """Use the least attenuated rays, which have the least of the object's edges."""
    line_integrals, differences = _sample_view_differences(scan, data)
    differences[line_integrals > np.quantile(line_integrals, 0.3)] = np.nan
    kernels = np.array([gaussian_filter1d(np.eye(31)[15], width) for width in _BLUR_WIDTHS])
    correlations = (kernels[:, 1:] * kernels[:, :-1]).sum(axis=1) / (kernels**2).sum(axis=1)

    def estimate_width(values: Array) -> float:
        pairs = np.abs([values[1:] + values[:-1], values[1:] - values[:-1]], dtype=float)
        pairs = pairs[:, np.isfinite(pairs[0])]
        if pairs.shape[1] < _MIN_PAIR_COUNT:
            return 0.0
        sums, changes = np.median(pairs, axis=1) ** 2
        correlation = (sums - changes) / (sums + changes or 1)
        is_significant = correlation > 0.05 + 4 / math.sqrt(pairs.shape[1])
        return float(np.interp(correlation, correlations, _BLUR_WIDTHS)) * is_significant

    return estimate_width(differences.swapaxes(0, 1)), estimate_width(differences.swapaxes(0, 2))
