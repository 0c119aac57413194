"""The prior of the detector offsets that are solved for with the image. See docs/method.md."""

import math
from collections.abc import Callable

import numpy as np
from scipy.ndimage import maximum_filter1d

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.preprocess import stripe_bands
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.scan.model import Scan
from tomo_scmd.solvers.detector_offsets import DetectorOffsets

# A term is solved for if its power in some band is this many times that of the noise in the mean
# view. Below that, the direct estimate leaves too little to repay the additional passes.
_MIN_POWER_RATIO = 60
# Each of the finest bands is masked where its power, common to all views, is this many times the
# expected one. Coarser bands have more of the smooth parts of the object.
_MASK_POWER_RATIOS = 4, 12, 36
_MASKED_BAND_COUNT = len(_MASK_POWER_RATIOS)
# Limits what the regularizer can move from a concentric object into the offsets.
_ABSORPTION_LIMIT = 28
# The factor on the variance of wide offsets, which otherwise converge slowly.
_WIDE_OFFSET_DAMPING = 0.2


def create_detector_offsets(
    scan: Scan, parameters: ScanParameters, data_unit: float, misfit: float, weight: float,
    to_device: Callable[[Array], Array],
) -> DetectorOffsets | None:  # fmt: skip
    """Return the offsets that remain after `load`'s direct estimate; None if they are negligible.

    Args:
        scan: The rows that are solved for, on the host.
        parameters: The settings with which `scan` was prepared.
        data_unit: The line integral that is 1 in the solver's units.
        misfit: The expected misfit of a ray, in the solver's units.
        weight: The regularizer's weight λ, in the solver's units.
        to_device: Copies an array to the solver's device.
    """
    view_count, row_count, column_count = scan.stack.shape
    spectra = parameters.ring_spectrum, parameters.ring_change_spectrum
    is_too_small = view_count < stripe_bands.VIEW_GROUP_COUNT or column_count < 16
    # Phase retrieval filters the offsets, so that they no longer have the measured spectrum.
    if not (any(spectra) and misfit and weight) or is_too_small or parameters.delta_beta:
        return None
    frequencies = np.maximum(np.arange(column_count), 0.5) / (2 * column_count)
    bands = np.log2(stripe_bands.FINEST_BAND_FREQUENCY / frequencies)
    phases = stripe_bands.compute_view_phases(scan.geometry.angles_deg)
    groups, basis, variances, bounds, masks = None, [], [], [], []
    for is_change, spectrum in enumerate(spectra):
        if spectrum is None:
            continue
        factors = phases if is_change else np.ones(view_count)
        rms = math.sqrt(np.mean(factors**2))
        binned_bands = np.arange(len(spectrum)) - math.log2(parameters.binning)
        amplitudes = np.array(spectrum) / math.sqrt(parameters.binning)
        ratios = rms * np.interp(bands, binned_bands, amplitudes) / (data_unit * misfit)
        if view_count * ratios.max() ** 2 < _MIN_POWER_RATIO:
            continue
        if not is_change:  # The air level was measured on a few pixels, so it has their offset.
            level_error = stripe_bands.compute_offset_std(spectrum) * math.sqrt(column_count)
            ratios[0] = max(ratios[0], level_error / (data_unit * misfit))
        limits = _ABSORPTION_LIMIT * ratios * misfit / weight / math.sqrt(column_count)
        damping = np.minimum(_WIDE_OFFSET_DAMPING + (8 * frequencies) ** 2, 1)
        damping[0] = 1
        limits /= np.maximum(frequencies, 1 / column_count)
        variances.append(damping * np.minimum(ratios**2, limits))
        bounds.append(ratios * misfit)
        basis.append(factors / rms)
        groups = groups or stripe_bands.average_view_groups(scan.stack, scan.geometry.angles_deg)
        masks.append(
            _compute_band_masks(
                groups.compute_slopes() if is_change else groups.means,
                np.interp(np.arange(_MASKED_BAND_COUNT), binned_bands, amplitudes),
                stripe_bands.AxisMirror(np.full(row_count, scan.geometry.center), column_count),
                is_change,
            )
        )
    if not basis:
        return None
    distances = np.clip(bands, 0, _MASKED_BAND_COUNT) - np.arange(_MASKED_BAND_COUNT + 1)[:, None]
    arrays = (
        np.transpose(basis),
        np.array(variances)[..., None],
        np.array(bounds)[..., None],
        np.maximum(1 - np.abs(distances), 0)[:, None, :, None],
        np.transpose(masks, (1, 0, 3, 2)),
    )
    return DetectorOffsets(*(to_device(np.ascontiguousarray(a, np.float32)) for a in arrays))


def _compute_band_masks(
    samples: Doubles, amplitudes: Doubles, mirror: stripe_bands.AxisMirror, is_change: int
) -> Doubles:
    """Return (bands + 1, rows, columns) factors that vanish at edges concentric with the axis."""
    masks = np.ones((len(amplitudes) + 1, *samples.shape[1:]))
    measurements = zip(amplitudes, stripe_bands.measure_common_bands(samples), strict=False)
    for band, (amplitude, common) in enumerate(measurements):
        power = stripe_bands.compute_local_power(common.values, band)
        power = maximum_filter1d(power, 2 * 2**band + 1)
        power = np.where(mirror.overlap, np.minimum(power, 4 * mirror.take_nearest(power)), power)
        expected = amplitude**2 * stripe_bands.compute_band_gain(band) + common.noise_variance
        if is_change:  # Any feature that moves has a slope, but it differs between the groups.
            expected += common.object_variance
        masks[band] = 1 / (1 + (power / (_MASK_POWER_RATIOS[band] * expected)) ** 2)
    return masks
