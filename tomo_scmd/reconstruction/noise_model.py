"""Ray weights and the Poisson loss's terms, from photon counts.

Counts are in the detector's units, which need not be photons. Arrays are (views, rows, columns).
"""

import math

import numpy as np

from tomo_scmd.array_types import Array, as_stack
from tomo_scmd.preprocess.estimators.noise import estimate_noise_floor
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.resolved import SolverParameters
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.array_dispatch import get_scipy_module
from tomo_scmd.runtime.chunks import run_on_view_chunks
from tomo_scmd.scan.gap_filling import fill_invalid_values
from tomo_scmd.scan.model import Scan
from tomo_scmd.scan.starved_rays import MIN_STARVED_LINE_INTEGRAL

_SMOOTHING_COLUMNS = 5
# Where more photons than this are expected, a ray without a count is a defect and not chance.
_MAX_STARVED_PHOTONS = 8
# With fewer photons than this on a typical ray through the object, the logarithm is biased.
_MIN_GAUSSIAN_PHOTONS = 6
# A scan has opaque parts if this fraction of its rays has under 1% transmission and these photons.
_MIN_OPAQUE_FRACTION, _MAX_OPAQUE_PHOTONS = 0.002, 30
# The other rays must be this many times brighter, which those of a merely thick object are not.
_MIN_OPAQUE_CONTRAST = 60
# Or else read noise must dominate their variance. Photon noise alone gives 0.45 in these units.
_MIN_READ_NOISE_GAIN = 1.0
# The `count_limit` of such a scan, as a fraction of the typical count of its other rays.
_OPAQUE_COUNT_LIMIT = 0.3


def _compute_counts(scan: Scan, opacity: float) -> Array:
    """Return the counts that the line integrals imply; without an open beam, the transmission."""
    air_offset = float(scan.settings.get("air_offset", 0))
    counts = np.multiply(scan.stack, -opacity, dtype=np.float32)
    np.exp(np.clip(counts - opacity * air_offset, -30, 30, out=counts), out=counts)
    if (beam := scan.open_beam) is not None:
        # A dead pixel's data is interpolated from its neighbors, so it needs a beam too.
        counts *= np.where(beam > 0, beam, beam.max(axis=1, keepdims=True) + 1e-20)
    return counts


def _smooth_counts(counts: Array) -> Array:
    """Average along the detector: weights that follow their rays' noise would bias the image."""
    ndimage = get_scipy_module(counts).ndimage
    return ndimage.uniform_filter1d(counts, _SMOOTHING_COLUMNS, axis=2, mode="nearest")


def suppress_dim_noise(sample: Scan, noise: float) -> Array:
    """Return the data with zeros where a value is within the larger noise of a dim beam."""
    if sample.open_beam is None or not sample.open_beam.any():
        return sample.stack
    beam = sample.open_beam.astype(np.float32)
    fill_invalid_values(beam, beam <= 0)
    excess_noise = np.sqrt(np.median(beam) / beam) - 1
    if excess_noise.max() < 0.25:
        return sample.stack
    return np.where(np.abs(sample.stack) > 4 * noise * excess_noise, sample.stack, np.float32(0))


def estimate_count_settings(
    sample: Scan, recipe: Recipe, noise: float, model_error: float
) -> Recipe:
    """Resolve `count_per_photon`, `count_limit` and `loss`.

    `noise` is the standard deviation on rays through the object, without weights from counts.
    """
    measured = _compute_counts(sample, recipe.opacity)
    counts = _smooth_counts(measured) + 1e-20
    typical_count = _compute_typical_count(counts, np.abs(sample.stack))
    sqrt_counts = np.sqrt(counts if sample.weights is None else counts * (sample.weights > 0))
    photon_noise = min(
        estimate_noise_floor(sample.stack, sqrt_counts / math.sqrt(typical_count)), noise
    )
    recipe = recipe.resolve(count_per_photon=typical_count * (recipe.opacity * photon_noise) ** 2)
    # The model error is largest on bright rays that graze the object, so counts may favor those
    # only to the extent that photon noise is the dominant error.
    photon_fraction = photon_noise**2 / (noise**2 + model_error**2 + 1e-60)
    count_per_photon = SolverParameters.from_recipe(recipe).count_per_photon
    is_starved = typical_count < _MIN_GAUSSIAN_PHOTONS * count_per_photon
    is_transparent = sample.stack * recipe.opacity < MIN_STARVED_LINE_INTEGRAL
    is_opaque = ~is_transparent & (measured < _MAX_OPAQUE_PHOTONS * count_per_photon)
    if recipe.starved_rays is not False and is_opaque.mean() > _MIN_OPAQUE_FRACTION:
        # Opaque rays would set the typical count, and so get nearly the weight of the others.
        bright_count = _compute_typical_count(counts, np.abs(sample.stack) * is_transparent)
        is_isolated = bright_count > _MIN_OPAQUE_CONTRAST * np.median(measured[is_opaque])
        adjacent = (np.roll(measured, 1, axis=0) + np.roll(measured, -1, axis=0)) / 2
        gain = np.median(((measured - adjacent) ** 2 / (1.5 * counts))[is_opaque])
        if is_isolated or gain > _MIN_READ_NOISE_GAIN * count_per_photon:
            # The residual is mostly the aliasing of those parts, which `refine` would restore.
            limit = _OPAQUE_COUNT_LIMIT * bright_count
            return recipe.resolve(count_limit=limit, loss="poisson", refine=False)
    return recipe.resolve(
        count_limit=typical_count * max(photon_fraction**2, 1e-3),
        loss="poisson" if is_starved else "squared",
    )


def _compute_typical_count(counts: Array, line_integrals: Array) -> float:
    """Return the geometric mean of `counts`, weighted by the rays' attenuation."""
    return math.exp(np.average(np.log(counts), weights=line_integrals + 1e-20))


def compute_ray_weights(scan: Scan, parameters: SolverParameters) -> Array | None:
    """Return the scan's weights; with `count_weights`, times count / (count + count_limit)."""
    scan_weights = None if scan.weights is None else as_stack(scan.weights)
    if not parameters.count_weights:
        return scan_weights
    view_count, row_count, column_count = scan.stack.shape
    # In memory, they have the solver's order of axes.
    weights = memory.allocate_empty((view_count, column_count, row_count), scan.data).swapaxes(1, 2)

    def weight_views(views: slice) -> None:
        counts = _compute_counts(scan.replace(data=scan.stack[views]), parameters.opacity)
        given = None if scan_weights is None else scan_weights[views]
        weights[views] = _weight_by_counts(_smooth_counts(counts), given, parameters.count_limit)

    run_on_view_chunks(weight_views, weights)
    return weights


def _weight_by_counts(counts: Array, scan_weights: Array | None, count_limit: float) -> Array:
    weights = counts / (counts + np.float32(count_limit))
    return weights if scan_weights is None else np.multiply(weights, scan_weights, out=weights)


def compute_poisson_terms(scan: Scan, parameters: SolverParameters) -> tuple[Array, Array, Array]:
    """Return the smoothed line integrals, weights and relative counts that `PoissonLoss` takes.

    A ray that no photon reached has no line integral, and so has zero weight in the scan. Here it
    is a valid count of zero.
    """
    counts = _compute_counts(scan, parameters.opacity)
    weights = None if scan.weights is None else as_stack(scan.weights)
    measured, photon = counts.copy(), parameters.count_per_photon
    if weights is not None:
        is_working = weights.any(axis=0) & weights.any(axis=2, keepdims=True)
        is_dark = _smooth_counts(counts) < _MAX_STARVED_PHOTONS * photon
        is_starved = (weights == 0) & is_working & is_dark
        measured[is_starved] = 0
        weights = np.where(is_starved, weights.max(axis=0), weights)
    # The expected count ignores the ray's own, unless that differs significantly, as at an edge.
    neighbor_taps = np.asarray(np.array([1, 1, 1, 0, 1, 1, 1]) / 6, like=counts)
    expected = get_scipy_module(counts).ndimage.correlate1d(
        measured, neighbor_taps, axis=2, mode="nearest"
    )
    margin = 3 * np.sqrt(photon * (expected + photon))
    expected = np.maximum(np.clip(expected, measured - margin, measured + margin), photon + 1e-20)
    data = scan.stack + np.log(counts / expected) / np.float32(parameters.opacity)
    measured /= expected
    weights = _weight_by_counts(expected, weights, parameters.count_limit)
    return data.astype(np.float32, copy=False), weights, measured
