"""Estimate the spectrum of the detector's offsets from the part that no object explains.

Offsets have equal power in the parts that are symmetric and antisymmetric about the rotation axis.
An object that is concentric with the axis imitates only the symmetric part of a constant offset,
and one that is slightly off the axis only the antisymmetric part of a changing offset. So each
spectrum is measured on the other part.

A spectrum has one value for each octave band of `stripe_bands`: the standard deviation of the white
noise that has the offsets' power in that band.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from tomo_scmd.array_types import Doubles, Mask
from tomo_scmd.preprocess.stripe_bands import (
    AxisMirror,
    BandMeasurement,
    compute_band_gain,
    compute_local_power,
    measure_common_bands,
)

type Spectrum = tuple[float, ...]

# The candidate amplitudes, in octaves relative to the range of the data.
_OCTAVES = np.arange(-14, 1, 0.25)
# An antisymmetric feature that varies as the sine of the angle has, over half a turn, a squared
# mean of 4.3 times its variance.
_OBJECT_VARIANCE_FACTOR = 5
# The fraction of the finest band's power that aliasing moves between the two parts.
_ALIASED_FRACTION = 0.35
# The error variances are upper bounds, which biases the fitted amplitudes by about this factor.
_AMPLITUDE_BIAS = 0.87
_DEGREES_OF_FREEDOM = 8  # Of the Student's t likelihood, which tolerates the object's edges.
_MIN_LOG_LIKELIHOOD_RATIO = 4
# Relative to the range of the data. Below it, the errors of interpolation imitate offsets.
_MIN_AMPLITUDE = 3e-4
# In coarser bands, the object itself changes steadily, so only opposite rays are evidence.
_MAX_COMMON_CHANGE_BANDS = 3
_MAX_SAMPLES_PER_BAND = 1500
# The typical change of the amplitude from one band to the next coarser one, in octaves.
_TYPICAL_RISE, _TYPICAL_FALL = 1.2, 0.3


def estimate_offset_spectrum(
    samples: Doubles,
    band_count: int,
    mirror: AxisMirror | None,
    opposite_bands: Iterator[BandMeasurement] | None = None,
    *,
    parity: int = -1,
    data_range: float,
) -> Spectrum | None:
    """Estimate the spectrum of the component that all `samples` share.

    Args:
        samples: Profiles of groups of views, shape (groups, rows, columns).
        band_count: The number of bands to estimate.
        mirror: The reflection about the axis. If it is None, concentric features count as offsets.
        opposite_bands: The result of `measure_opposite_bands`, if there is one.
        parity: -1 to measure the antisymmetric part, and 1 to measure the symmetric part.
        data_range: The range of the line integrals, which limits the amplitudes.

    Returns:
        The spectrum, or None if the offsets are not significant.
    """
    is_measured = np.ones(samples.shape[1:], bool) if mirror is None else mirror.overlap
    if is_measured.sum() < 8 or not data_range:
        return None
    amplitudes, scores = data_range * 2**_OCTAVES, []
    for band, common in zip(range(band_count), measure_common_bands(samples), strict=False):
        values = common.values
        variances = common.noise_variance + _OBJECT_VARIANCE_FACTOR * common.object_variance
        if parity > 0 and band >= _MAX_COMMON_CHANGE_BANDS:
            variances += data_range**2
        if mirror is not None:
            mirrored = parity * mirror.interpolate(values)
            excess = compute_local_power(values - mirrored, band)
            if band < 2:  # Only the object aliases, so discount the offsets' own typical power.
                own_power = compute_local_power(values + mirrored, band)
                excess -= 1.5 * np.median(own_power, axis=1, keepdims=True)
            aliased = _ALIASED_FRACTION * np.maximum(excess, 0) / 2
            if band == 0:
                white_aliased = aliased / 2 / compute_band_gain(0)
            values = (values + mirrored) / math.sqrt(2)
            variances = (variances + mirror.take_nearest(variances)) / 2
            variances += maximum_filter1d(aliased, 3) / 2**band
            if opposite_bands is not None:
                opposite = next(opposite_bands)
                errors = (opposite.noise_variance + opposite.object_variance) / 2
                errors += aliased / 32**band
                values = np.where(errors < variances, opposite.values / math.sqrt(2), values)
                variances = np.minimum(errors, variances)
            if band:  # Sharp edges also alias into the coarser bands.
                variances += uniform_filter1d(white_aliased, 2**band + 1) * compute_band_gain(band)
        variances += (_MIN_AMPLITUDE * data_range) ** 2 * compute_band_gain(band)
        scores.append(_compute_likelihood_ratios(values, variances, is_measured, band, amplitudes))
    indices, score = _find_smooth_path(scores)
    if score < _MIN_LOG_LIKELIHOOD_RATIO:
        return None
    return tuple(float(f"{value:.2g}") for value in amplitudes[indices] / _AMPLITUDE_BIAS)


def _compute_likelihood_ratios(
    values: Doubles, variances: Doubles, is_measured: Mask, band: int, amplitudes: Doubles
) -> Doubles:
    """Return the log-likelihood ratio of each of `amplitudes` to an amplitude of zero."""
    sample_count = int(is_measured.sum())
    stride = max(2**band // 2, -(-sample_count // _MAX_SAMPLES_PER_BAND))
    scale = amplitudes[-1] ** 2 * compute_band_gain(band)  # Keeps the terms within float32.
    powers = (values[is_measured][::stride] ** 2 / scale).astype(np.float32)
    candidates = np.r_[0, amplitudes / amplitudes[-1]].astype(np.float32)[:, None] ** 2
    totals = (variances[is_measured][::stride] / scale + 1e-14).astype(np.float32) + candidates
    tails = (_DEGREES_OF_FREEDOM + 1) * np.log1p(powers / totals / _DEGREES_OF_FREEDOM)
    losses = (np.log(totals) + tails).mean(axis=1, dtype=float) / 2
    # Mirror images and adjacent columns are not independent, and rows share the object's errors.
    independent_count = sample_count / (2 * max(0.8 * 2**band, 1.5) * math.sqrt(len(values)))
    return np.asarray((losses[0] - losses[1:]) * independent_count)


def _find_smooth_path(scores: Iterable[Doubles]) -> tuple[list[int], float]:
    """Return the most probable amplitude index of each band, and their score (Viterbi algorithm).

    A band that the object hides thereby takes its amplitude from its neighbors.
    """
    rises = _OCTAVES[:, None] - _OCTAVES
    penalties = np.hypot(1, rises / np.where(rises > 0, _TYPICAL_RISE, _TYPICAL_FALL)) - 1
    totals, *remaining = scores
    predecessors = []
    for band_scores in remaining:
        predecessors.append((totals - penalties).argmax(axis=1))
        totals = (totals - penalties).max(axis=1) + band_scores
    path = [int(totals.argmax())]
    for indices in reversed(predecessors):
        path.append(int(indices[path[-1]]))
    return path[::-1], float(totals.max())
