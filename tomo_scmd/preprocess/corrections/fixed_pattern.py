"""Estimate offsets in all columns, as from noisy flats, by Wiener-filtering each octave band."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.geometry import Geometry
from tomo_scmd.preprocess.estimators.stripe_spectrum import Spectrum, estimate_offset_spectrum
from tomo_scmd.preprocess.stripe_bands import (
    AxisMirror,
    BandMeasurement,
    ViewGroups,
    compute_band_gain,
    compute_local_power,
    count_bands,
    measure_common_bands,
    measure_opposite_bands,
)

# The fraction of the object's variance between the groups that remains in their weighted mean.
_OBJECT_VARIANCE_FRACTION = 0.4
# Power above this multiple of the expected one is attributed to a concentric object.
_MAX_POWER_RATIO = 3
_MIN_VIEWS_FOR_CHANGE = 60


class OffsetSpectra(NamedTuple):
    """The spectra of the constant offsets, and of their change from the middle view to the last."""

    constant: Spectrum | None
    change: Spectrum | None


class FixedPatternEstimator:
    """The offsets of a block of rows. Each row's result is independent of the other rows.

    Args:
        data: Line integrals, shape (views, rows, columns).
        geometry: The geometry of `data`.
        groups: The means of groups of views of `data`.
        centers: Each row's center of rotation as a column, shape (rows,); None if unknown.
        has_opposite_rays: Whether opposite views may be compared, which requires a still object.
    """

    def __init__(
        self, data: Array, geometry: Geometry, groups: ViewGroups, centers: Doubles | None,
        has_opposite_rays: bool = True,
    ) -> None:  # fmt: skip
        self._data, self._geometry, self._groups = data, geometry, groups
        self._mirror = None if centers is None else AxisMirror(centers, data.shape[2])
        self._centers, self._has_opposite_rays = centers, has_opposite_rays

    def estimate_spectra(self) -> OffsetSpectra:
        """Measure both spectra on all rows together."""
        groups, band_count = self._groups, count_bands(self._data.shape[2])
        data_range = float(np.ptp(groups.means))
        change = None
        if len(self._data) >= _MIN_VIEWS_FOR_CHANGE:
            change = estimate_offset_spectrum(
                groups.compute_slopes(), band_count, self._mirror, self._measure_opposite(1),
                parity=1, data_range=data_range,
            )  # fmt: skip
        samples = groups.means - groups.phases[:, None, None] * self._estimate_slopes(change)
        constant = estimate_offset_spectrum(
            samples, band_count, self._mirror, self._measure_opposite(-1), data_range=data_range
        )
        return OffsetSpectra(constant, change)

    def estimate_fine_spectra(self) -> OffsetSpectra:
        """Measure only the two finest bands of the constant offsets, which needs no center."""
        samples = self._groups.means
        spectrum = estimate_offset_spectrum(
            samples, 2, self._mirror, data_range=float(np.ptp(samples))
        )
        return OffsetSpectra(spectrum, None)

    def estimate_offsets(self, spectra: OffsetSpectra) -> tuple[Doubles, Doubles]:
        """Return the (rows, columns) constant offsets, and their slopes per unit of phase."""
        slopes = self._estimate_slopes(spectra.change)
        samples = self._groups.means - self._groups.phases[:, None, None] * slopes
        opposite_bands = self._measure_opposite(-1) if len(spectra.constant or ()) > 2 else None
        amplitudes = self._adapt_to_rows(samples, spectra.constant)
        return self._filter_bands(samples, amplitudes, opposite_bands), slopes

    def _adapt_to_rows(self, samples: Doubles, spectrum: Spectrum | None) -> Doubles:
        """Return (bands, rows, 1) amplitudes: `spectrum`, raised in rows with a stronger pattern.

        The flats of a dim row are noisier than those of the rows on which `spectrum` was measured.
        """
        _, row_count, column_count = samples.shape
        amplitudes = np.zeros((len(spectrum or ()) or count_bands(column_count), row_count, 1))
        amplitudes += np.reshape(spectrum or 0, (-1, 1, 1))
        finest = next(measure_common_bands(samples))
        expected = amplitudes[0] ** 2 * compute_band_gain(0) + finest.noise_variance
        for row in np.flatnonzero(np.median(finest.values**2 / expected, axis=1) > 1.5):
            rows = slice(row, row + 1)
            mirror = (
                None if self._centers is None else AxisMirror(self._centers[rows], column_count)
            )
            data_range = float(np.ptp(samples[:, rows]))
            if own := estimate_offset_spectrum(samples[:, rows], 2, mirror, data_range=data_range):
                amplitudes[:, row] = np.maximum(amplitudes[:, row], min(own))
        return amplitudes if amplitudes.any() else amplitudes[:0]

    def _estimate_slopes(self, spectrum: Spectrum | None) -> Doubles:
        return self._filter_bands(self._groups.compute_slopes(), np.array(spectrum or ()), None)

    def _measure_opposite(self, parity: int) -> Iterator[BandMeasurement] | None:
        if self._mirror is None or not self._has_opposite_rays:
            return None
        return measure_opposite_bands(self._data, self._geometry, self._mirror, parity)

    def _filter_bands(
        self, samples: Doubles, amplitudes: Doubles,
        opposite_bands: Iterator[BandMeasurement] | None,
    ) -> Doubles:  # fmt: skip
        offsets, mirror = np.zeros(samples.shape[1:]), self._mirror
        bands = zip(amplitudes, measure_common_bands(samples), strict=False)
        for band, (amplitude, common) in enumerate(bands):
            prior = amplitude**2 * compute_band_gain(band)
            excess = compute_local_power(common.values, band)
            excess -= _MAX_POWER_RATIO * (prior + common.noise_variance)
            excess = maximum_filter1d(np.maximum(excess, 0), 2 * 2**band + 1)
            if mirror is not None:  # A concentric object shows on both sides of the axis.
                mirrored = 10 * mirror.take_nearest(maximum_filter1d(excess, 3))
                excess = np.where(mirror.overlap, np.minimum(excess, mirrored), excess)
            errors = common.noise_variance + _OBJECT_VARIANCE_FRACTION * common.object_variance
            errors += 5 * excess
            gains = prior / (prior + errors)
            estimate = gains * common.values
            if mirror is not None and opposite_bands is not None:  # A Kalman update.
                opposite, posterior = next(opposite_bands), gains * errors
                innovation = opposite.values - (estimate - mirror.interpolate(estimate))
                total = posterior + mirror.take_nearest(posterior) + 1e-60
                total += opposite.noise_variance + opposite.object_variance
                total += prior if band == 0 else 0  # The error of the mirror's interpolation.
                estimate += mirror.overlap * posterior / total * innovation
            offsets += estimate
        return offsets
