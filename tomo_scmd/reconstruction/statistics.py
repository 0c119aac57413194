"""Estimate a scan's noise, level, width and sign from a sample, and the strength's scale from them.

The constants here and in `strength_search` were fitted to the oracle strengths of 210 scans of nine
objects, with 128 to 512 columns, 30 to 720 views and 0 to 10% noise.
"""

import contextlib
import math
from collections.abc import Callable

import numpy as np

from tomo_scmd.array_types import Array, as_stack, get_spaced_indices
from tomo_scmd.backends import gpu
from tomo_scmd.backends.selection import get_device_transfer
from tomo_scmd.errors import GpuMemoryError, InputError
from tomo_scmd.geometry import Geometry, Grid
from tomo_scmd.preprocess.estimators import negative_values, noise
from tomo_scmd.preprocess.estimators.object_width import estimate_object_width
from tomo_scmd.preprocess.subsampling import select_staggered_views
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.coordinates import has_adjacent_slices
from tomo_scmd.recipe.resolved import SolverParameters
from tomo_scmd.reconstruction import noise_model
from tomo_scmd.reconstruction.method import Method
from tomo_scmd.runtime.threads import submit_task
from tomo_scmd.scan.model import Scan
from tomo_scmd.scan.sampling import compute_row_contrast

_ESTIMATED_SETTINGS = (
    "noise", "model_error", "level", "nonnegative", "object_width", "strength_scale",
    "weight_scale", "loss",
)  # fmt: skip
_ALIASING_FACTOR = 0.14


def estimate_statistics(scan: Scan, recipe: Recipe, method: Method, grid: Grid) -> Recipe:
    """Resolve what an iterative method takes from the data, except `strength` and `passes`."""
    if recipe.loss == "poisson" and recipe.count_weights is False:
        raise InputError("The poisson loss weights rays by their counts. Omit count_weights.")
    has_counts = scan.open_beam is not None and method.is_regularized
    recipe = recipe.resolve(count_weights=has_counts or recipe.loss == "poisson")
    count_settings = ("count_limit", "count_per_photon") if recipe.count_weights else ()
    if not any(map(recipe.is_auto, (*_ESTIMATED_SETTINGS, *count_settings))):
        return recipe
    sample = _extract_sample(scan)
    if recipe.loss == "robust":
        sample = sample.replace(data=noise.remove_spikes(sample.data, 0))
    data, geometry = sample.data, sample.geometry
    typical_depth = submit_task(noise.estimate_typical_attenuation, data)
    relative_voxel_size = max(grid.voxel_size / geometry.axis_pixel_size, 1)

    def estimate_errors(weights: Array | None) -> tuple[float, float]:
        """Return the standard deviations of the noise and of the model error."""
        weights = np.broadcast_to(np.float32(1), data.shape) if weights is None else weights
        subsample, weights, angles_deg = select_staggered_views(data, weights, geometry.angles_deg)
        if (deviation := recipe.noise) == "auto":
            deviation = noise.estimate_noise_std(subsample, weights, angles_deg)
            # Errors that persist across views are underestimated, and average out more slowly.
            deviation *= noise.estimate_correlation_factor(subsample, deviation) ** 1.25
        detail = math.sqrt(max(noise.estimate_roughness(subsample, weights) ** 2 - deviation**2, 0))
        return deviation, 0.45 * relative_voxel_size * max(detail, 0.02 * typical_depth.result())

    deviation, model_error = estimate_errors(sample.weights)
    level, unweighted_deviation = typical_depth.result(), deviation
    denoised = noise_model.suppress_dim_noise(sample, unweighted_deviation)
    object_width = submit_task(estimate_object_width, denoised, geometry, unweighted_deviation)
    if recipe.count_weights:
        recipe = noise_model.estimate_count_settings(sample, recipe, deviation, model_error)
    weights = noise_model.compute_ray_weights(sample, SolverParameters.from_recipe(recipe))
    if recipe.count_weights:
        deviation, model_error = estimate_errors(weights)
    recipe = recipe.resolve(
        loss="squared",
        noise=deviation,
        model_error=model_error,
        level=level / geometry.axis_pixel_size,
        weight_scale=1.0 if weights is None else float(weights[weights > 0].mean(dtype=float)),
    )
    model_error = SolverParameters.from_recipe(recipe).model_error
    misfit = math.hypot(1.1 * deviation, model_error, 1e-6 * level)
    # On a wider detector, features span more voxels and so tolerate more smoothing.
    width_factor = np.clip((geometry.columns / 256) ** 0.4, 0.5, 2)
    stack_factor = 0.85 if scan.rows > 1 and has_adjacent_slices(recipe) else 1
    views = scan.geometry.views_per_voxel
    # Aliasing at sharp edges is similar in neighboring views, so more views do not average it out.
    aliasing = _ALIASING_FACTOR * level * (model_error / level) ** 0.6 * views
    scale = math.hypot(misfit * math.sqrt(views) * width_factor, aliasing) * stack_factor
    if method.is_nonnegative_by_default and not scan.geometry.is_circular:
        is_signed = negative_values.has_negative_rays(denoised, unweighted_deviation)
        recipe = recipe.resolve(nonnegative=not is_signed)
    if recipe.is_auto("nonnegative") and method.is_nonnegative_by_default:
        width = object_width.result() if recipe.is_auto("object_width") else recipe.object_width
        is_signed = _is_signed(
            denoised,
            geometry,
            unweighted_deviation,
            float(width),
            _compute_row_slopes(scan),
            recipe.device,
            isinstance(recipe.metal, tuple),
        )
        recipe = recipe.resolve(nonnegative=not is_signed)
    # A simulated object lies within the grid of its truth.
    width = min(object_width.result(), 2 * scan.truth_grid.radius if scan.truth_grid else math.inf)
    return recipe.resolve(strength_scale=float(scale), object_width=width)


def _is_signed(
    data: Array,
    geometry: Geometry,
    deviation: float,
    object_width: float,
    row_slopes: Array,
    device: str,
    has_metal: bool,
) -> bool:
    """Test on `device`, so that no other device's kernels are compiled, unless it is full."""

    def detect_negatives(to_device: Callable[[Array], Array]) -> bool:
        if negative_values.has_negative_values(data, geometry, deviation, to_device):
            return True
        # A beam that metal hardens measures absorption, so its negative regions are streaks.
        return not has_metal and negative_values.has_negative_region(
            data, geometry, deviation, object_width, row_slopes, to_device
        )

    with contextlib.suppress(GpuMemoryError), gpu.translate_memory_errors(device):
        return detect_negatives(get_device_transfer(device))
    return detect_negatives(np.asarray)


def _compute_row_slopes(scan: Scan) -> Array:
    """Return the tangent of each sample row's largest angle to the orbit plane."""
    if not scan.geometry.couples_rows:
        return np.zeros(1, np.float32)
    secants = scan.geometry.compute_secants().max(axis=0)[scan.select_sample_rows()]
    return np.asarray(np.sqrt(np.maximum(secants**2 - 1, 0)))


def _extract_sample(scan: Scan) -> Scan:
    data, weights, geometry = scan.select_sample()
    # Rows differ little in their open beam, and the estimates need only its typical level.
    beam = None if scan.open_beam is None else scan.open_beam[select_central_rows(scan, 1)]
    weights_or_none = None if scan.weights is None else weights
    return scan.replace(data=data, weights=weights_or_none, geometry=geometry, open_beam=beam)


def select_central_rows(scan: Scan, count: int) -> slice:
    """Return `count` adjacent rows from the middle of those that show the object well."""
    contrast = compute_row_contrast(
        scan.stack[get_spaced_indices(len(scan.data), 4)], scan.open_beam
    )
    if scan.weights is not None:
        contrast *= as_stack(scan.weights).any(axis=(0, 2))
    count = min(count, scan.rows)
    block_contrast = np.lib.stride_tricks.sliding_window_view(contrast, count).min(axis=1)
    candidates = np.flatnonzero(block_contrast >= 0.5 * block_contrast.max())
    first = scan.geometry.select_central_row(candidates, count)
    return slice(first, first + count)
