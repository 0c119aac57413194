"""`assess`: rerun a result's recipe on a thin slab, with fresh noise and with probes."""

import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.assessment.detection import DetectionExperiment
from tomo_scmd.assessment.deviation import DeviationModel
from tomo_scmd.assessment.model import Assessment
from tomo_scmd.assessment.probes import Probe, rasterize_probes
from tomo_scmd.assessment.scan_noise import ScanNoise
from tomo_scmd.assessment.significance import compute_significance
from tomo_scmd.assessment.slab import AssessedSlab
from tomo_scmd.errors import InputError
from tomo_scmd.io.filesystem.files import PathLike
from tomo_scmd.reconstruction.result import Result
from tomo_scmd.scan.model import Scan

RECONSTRUCTION_COUNT = 4
# The added noise, over the scan's own. A full dose would move the image out of its operating
# point, and a tiny one would overrate the voxels that are at a threshold.
_NOISE_FRACTION = 0.5
# Of the largest line integral: about the solver's rounding errors.
_MIN_RELATIVE_NOISE = 1e-4


def assess(
    scan: Scan | PathLike,
    result: Result,
    *,
    progress: Callable[[int, int], object] | None = None,
    within: PathLike | None = None,
    **objects: Any,
) -> Assessment:
    """Measure the noise, the resolution and the detection limits of a reconstruction.

    The result's recipe is rerun four times, on at most 16 slices at the center of the object.

    Args:
        scan: The scan that `result` was reconstructed from, or its path.
        result: A result of any method, also a saved one.
        progress: Called with the number of finished reconstructions, and their total.
        within: If given, no file outside this directory is read for the path `scan`.
        **objects: The settings that a recipe cannot store, as they were passed to `reconstruct`:
            arrays such as `mask`, and objects such as a `Regularizer`.

    Raises:
        InputError: If `result` is not a reconstruction of `scan`, or one of `objects` is missing.
        FileError: If the scan cannot be read.
        DeviceError: If the slab does not fit in memory.
    """
    if not isinstance(result, Result):
        raise InputError(
            f"result must be a Result; got {type(result).__name__}. Pass that of reconstruct or "
            "load_result."
        )
    slab, counter = AssessedSlab.from_scan(scan, result, objects, within), itertools.count(1)
    rng, z = np.random.default_rng([result.recipe.seed, 2]), slab.middle_index

    def reconstruct_data(added_data: Array, noise_factor: float = 1) -> Array:
        rerun = slab.reconstruct_data(added_data, noise_factor)
        if progress:
            progress(next(counter), RECONSTRUCTION_COUNT)
        return rerun

    image = slab.image
    residual = slab.compute_residual()
    noise = ScanNoise.from_residual(slab.solver_scan, residual)
    sample, residual_level = noise.draw_sample(rng), noise.measure_level(residual)

    # Adding and subtracting the sample gives two noisier scans, which get more regularization.
    min_level = _MIN_RELATIVE_NOISE * float(np.abs(slab.scan.data).max()) or 1.0
    step, factor = _NOISE_FRACTION * max(residual_level, min_level), math.hypot(1, _NOISE_FRACTION)
    plus, minus = (reconstruct_data(sign * step * sample, factor) for sign in (1, -1))
    slab.require_same_image(plus[z], minus[z])
    image_noise = (plus - minus) / (2 * step)
    # The residual lacks the noise that the image has absorbed. That of the sample shows how much.
    unfitted_fraction = noise.measure_level(sample - slab.project_image(image_noise))
    noise_level = residual_level / (unfitted_fraction or 1)
    image_noise *= noise_level

    model_error = 0 if result.recipe.is_auto("model_error") else float(result.recipe.model_error)
    fbp_noise = slab.reconstruct_fbp(sample, "ramp")[z]
    residual_image = slab.reconstruct_fbp(residual, "ramp")[z]
    del sample, residual, plus, minus

    def compute_response(probes: Sequence[Probe]) -> Array:
        projections = slab.project_image(rasterize_probes(probes, image.shape, z))
        return reconstruct_data(noise.apply_blur(projections))[z] - image[z]

    misfit = math.hypot(noise_level, model_error, min_level)
    level = _estimate_typical_attenuation(image[z])
    detection = DetectionExperiment(
        compute_response, image[z], level, image_noise[z], misfit * fbp_noise, rng
    ).run()
    squared_errors = np.square(image_noise[slab.accurate_slices], dtype=float)
    return Assessment(
        result=result,
        slices=slab.slices,
        resolution=detection.resolution,
        detection_limits=detection.limits,
        fbp_image=slab.reconstruct_fbp(slab.solver_scan.stack, result.recipe.window)[z],
        residual_significance=compute_significance(residual_image, misfit * fbp_noise),
        typical_attenuation=level,
        resolution_contrast=detection.resolution_contrast,
        deviation_model=DeviationModel.from_samples(
            image[slab.accurate_slices], squared_errors, noise, result.recipe.voxel_size or 1
        ),
        scan_name=None if isinstance(scan, Scan) else Path(scan).absolute().name,
    )


def _estimate_typical_attenuation(image: Array) -> float:
    """Return the magnitude that divides the slice's mass in half; 1 for an empty slice."""
    magnitudes = np.abs(image, dtype=float).ravel()[:: image.size // 100_000 | 1]
    if not magnitudes.any():
        return 1.0
    return float(np.quantile(magnitudes, 0.5, weights=magnitudes, method="inverted_cdf"))
