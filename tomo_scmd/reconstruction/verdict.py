"""A run's verdict: its warnings, and its combination over the slabs of a volume."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.recipe.resolved import SolverParameters
from tomo_scmd.reconstruction.methods import METHODS
from tomo_scmd.reconstruction.result import Result
from tomo_scmd.scan.diagnostics import Diagnostic

PASS_LIMIT, HIGH_RESIDUAL = "pass_limit", "high_residual"
# The residual's RMS over the noise and the model error combined, above which a run gets a warning.
_MAX_MISFIT_RATIO = 3.0
# A residual below this fraction of the data's norm gets no warning, however low the noise is.
_MAX_RELATIVE_RESIDUAL = 0.02
# Slabs run the calibration slab's passes, so some miss the criterion by a small margin.
_MAX_CHANGE_RATIO = 2.0


class SlabVerdict(NamedTuple):
    """A slab's verdict, with the values that weight it in the volume's."""

    converged: bool
    residual_ratio: float | None
    change: float | None
    """The relative change of the image in the last pass."""
    slice_count: int
    squared_norm: float

    @classmethod
    def from_result(cls, result: Result, image: Array) -> Self:
        """`image` is the part of `result.image` that goes into the volume, without the halo."""
        squared_norm = sum(float(np.square(plane, dtype=float).sum()) for plane in image)
        change = result.history[-1].change
        return cls(bool(result.converged), result.residual_ratio, change, len(image), squared_norm)


def combine_slab_verdicts(calibration: Result, slabs: Sequence[SlabVerdict]) -> Result:
    """Return `calibration`, the run that determined the passes, with the verdict of all `slabs`."""
    ratios = [slab for slab in slabs if slab.residual_ratio is not None]
    if not ratios:
        return calibration
    mean_square = np.average(
        [(slab.residual_ratio or 0) ** 2 for slab in ratios],
        weights=[slab.slice_count for slab in ratios],
    )
    # Weighted by the norms, because the relative change of a slab of air is always large.
    unconverged = [slab for slab in slabs if not slab.converged]
    squared_change = sum((slab.change or 0) ** 2 * slab.squared_norm for slab in unconverged)
    max_change = _MAX_CHANGE_RATIO * (calibration.history[-1].change or 0)
    is_within_margin = squared_change <= max_change**2 * sum(slab.squared_norm for slab in slabs)
    converged = not unconverged or (calibration.converged and is_within_margin)
    ratio = math.sqrt(mean_square)
    return add_verdict_warnings(
        dataclasses.replace(calibration, converged=converged, residual_ratio=ratio),
        calibration,
    )


def add_verdict_warnings(result: Result, calibration: Result | None = None) -> Result:
    """Return `result` with the warnings that its verdict calls for, in place of earlier ones.

    `calibration` is the run that `result.history` comes from, if `result` combines slabs.
    """
    diagnostics = [
        entry for entry in result.diagnostics if entry.code not in (PASS_LIMIT, HIGH_RESIDUAL)
    ]
    rule = METHODS[result.recipe.method].stopping_rule
    if rule is None or result.residual_ratio is None:
        return result
    pass_count = len(result.history)
    is_at_limit = not result.converged and pass_count >= rule.max_passes
    if is_at_limit:
        message = (
            f"The run did not converge in {pass_count} passes. Likely causes are few views, a "
            "limited angular range, a low strength, or a wrong center or angles. Check these, or "
            "set passes to a larger number."
        )
        diagnostics.append(Diagnostic(PASS_LIMIT, message, "warning"))
    # The residual of a run that the user ended early says nothing about the model.
    calibration = calibration or result
    if (calibration.converged or is_at_limit) and _is_residual_high(result, calibration):
        message = (
            f"The residual is {result.residual_ratio:.3g} times the noise, so the image does not "
            "explain the data. Likely causes are a wrong center, angles or distances, motion, "
            "outliers, beam hardening, an object wider than the detector, or too large a strength."
        )
        diagnostics.append(Diagnostic(HIGH_RESIDUAL, message, "warning"))
    return dataclasses.replace(result, diagnostics=tuple(diagnostics))


def _is_residual_high(result: Result, calibration: Result) -> bool:
    parameters = SolverParameters.from_recipe(result.recipe)
    residual_rms = (result.residual_ratio or 0) * get_reference_noise(parameters)
    expected_rms = math.hypot(parameters.noise, parameters.model_error)
    scale = (result.residual_ratio or 0) / (calibration.residual_ratio or 1)
    is_visible = scale * (calibration.history[-1].residual or 0) > _MAX_RELATIVE_RESIDUAL
    return is_visible and residual_rms > _MAX_MISFIT_RATIO * expected_rms


def get_reference_noise(parameters: SolverParameters) -> float:
    """Return the denominator of `residual_ratio`: the noise, with a floor for noiseless data."""
    return max(parameters.noise, 0.25 * parameters.model_error)
