"""Measure each pass of an iterative run, and test its stopping rule."""

import math

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.errors import DivergenceError
from tomo_scmd.reconstruction.early_stopping import BestPassSearch
from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.metal_prior import get_exempt_metal
from tomo_scmd.reconstruction.method import StoppingRule
from tomo_scmd.reconstruction.verdict import get_reference_noise
from tomo_scmd.runtime.vectors import (
    choose_row_stride,
    compute_squared_distance,
    compute_squared_norm,
)

_SAMPLE_VIEWS = 12
_MIN_PASSES_WITH_OFFSETS, _MIN_PASSES_WITH_METAL = 10, 8
# Nonnegativity can confine unstable steps to an endless oscillation of this relative size.
_OSCILLATION_CHANGE = 0.4
# With a cone beam's corners left out, the longer steps make a pass's change larger at equal error.
_SUPPORT_TOLERANCE_FACTOR = 1.5


class ConvergenceMonitor:
    """It looks at a sample of the views and of the voxels, which costs little."""

    def __init__(self, job: Job, rule: StoppingRule) -> None:
        self.rule, self._has_been_steady = rule, False
        # The search would double the time of a run on one slice, so given passes skip it.
        searches = rule.stops_at_best_pass and job.parameters.passes is None
        self._search = BestPassSearch(job) if searches else None
        problem, parameters, view_count = job.problem, job.parameters, len(job.problem.data)
        self._sample = problem.select_views(
            problem.partition_views(max(view_count // _SAMPLE_VIEWS, 1))[0]
        )
        self._data_norm = math.sqrt(
            compute_squared_norm(self._sample.apply_weights(self._sample.data, 0.5))
        )
        has_weight = self._sample.apply_weights(np.ones_like(self._sample.data)) > 0
        self._reference_norm = math.sqrt(float(has_weight.sum())) * job.to_solver_units(
            get_reference_noise(parameters)
        )
        self._may_diverge = (parameters.step_size or 1) > 1 or callable(job.components["schedule"])
        self._slices = slice(job.output_slices.start, job.output_slices.stop)
        # Outside the field of view, few rays hold the voxels, so they drift long after the image.
        radius = max(job.scan.geometry.field_radius, job.image_grid.outer_radius / math.sqrt(2))
        margin = max(int((job.grid.radius - radius) / job.grid.voxel_size), 0)
        self._inner = slice(margin, job.grid.size - margin)
        self._tolerance = rule.tolerance
        if rule.converges_linearly:  # A change matters in proportion to the image's final error.
            scale = job.to_solver_units(parameters.strength_scale)
            final_error = math.sqrt(scale / (job.scan.geometry.views_per_voxel * job.grid.size))
            # The fitted factor leaves about a tenth of that error.
            self._tolerance = min(max(0.16 * final_error, 0.002), rule.tolerance)
            if math.isfinite(job.grid.support_radius):
                self._tolerance *= _SUPPORT_TOLERANCE_FACTOR
        # Wide detector offsets converge too slowly to show in the change of one pass.
        self._min_passes = max(rule.min_passes, _MIN_PASSES_WITH_OFFSETS if problem.offsets else 0)
        if job.method.is_regularized and get_exempt_metal(job.recipe):
            # The metal dominates the image's norm, and would hide the change of the rest.
            self._min_passes = max(self._min_passes, _MIN_PASSES_WITH_METAL)
        self._pass_count, self._misfit = 0, self._data_norm
        self._previous_voxels: Array | None = None
        self._recent_changes: list[float] = []

    def measure_pass(self, volume: Array) -> tuple[float, float | None]:
        """Return the relative residual, and the relative change since the previous pass."""
        misfit = math.sqrt(
            compute_squared_norm(
                self._sample.apply_weights(self._sample.compute_residual(volume), 0.5)
            )
        )
        # Unstable steps need not overflow, but then they fit no better than an empty image.
        if not math.isfinite(misfit) or (self._may_diverge and misfit > 0.999 * self._data_norm):
            raise DivergenceError
        stride = max(choose_row_stride(volume), 3)
        voxels, change = volume[self._inner, self._inner, self._slices][::stride].copy(), None
        if self._previous_voxels is not None:
            distance = compute_squared_distance(voxels, self._previous_voxels)
            change = math.sqrt(distance / (compute_squared_norm(voxels) or 1))
        self._previous_voxels, self._pass_count = voxels, self._pass_count + 1
        if self._may_diverge and self._pass_count > 2 and (change or 0) > _OSCILLATION_CHANGE:
            raise DivergenceError
        self._misfit = misfit
        is_steady = change is not None and self._estimate_remaining_change(change) < self._tolerance
        self._has_been_steady |= is_steady and self._pass_count >= self._min_passes
        return misfit / (self._data_norm or 1), change

    def has_converged(self) -> bool | None:
        """Return whether any pass so far met the rule; None if the best pass is not searched for.

        This may advance that search.
        """
        if self._has_been_steady or not self._pass_count:
            return self._has_been_steady
        if self._search:
            return self._search.is_reached(self._pass_count)
        return None if self.rule.stops_at_best_pass else False

    @property
    def residual_ratio(self) -> float | None:
        """The last pass's weighted residual over the noise; None if no error is expected."""
        return self._misfit / self._reference_norm if self._reference_norm else None

    def _estimate_remaining_change(self, change: float) -> float:
        """Sum the future changes, assuming that they keep shrinking at their recent rate."""
        recent = self._recent_changes = [*self._recent_changes[-2:], change]
        if not self.rule.converges_linearly or len(recent) < 3 or not recent[0]:
            return change
        ratio = min(max(math.sqrt(change / recent[0]), 0.5), 0.85)
        return change * ratio / (1 - ratio)
