"""The data term of a reconstruction: ½ Σ weights · (A w - data)², or another per-ray loss."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from tomo_scmd.array_types import Array, Indices
from tomo_scmd.operators.native import create_native_operator
from tomo_scmd.operators.protocol import Operator
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.array_dispatch import as_contiguous
from tomo_scmd.runtime.vectors import compute_squared_norm
from tomo_scmd.solvers.detector_offsets import DetectorOffsets
from tomo_scmd.solvers.losses import RayLoss

# Detector rows of a cone beam from which the step size is estimated.
_STEP_SIZE_ROW_COUNT = 8


@dataclass(frozen=True)
class Problem:
    """The projector, data, weights and loss of a scan, or of a subset of its views.

    Volumes `w` have shape (y, x, slices). A subset shares the arrays of the whole scan, and
    indexes them with `views` on access.

    Attributes:
        operator: The projector A for `views`.
        all_data: Line integrals of all views, shape (views, columns, rows).
        all_weights: Ray weights with the axes of `all_data`, or None for uniform weights.
        mean_weight: The divisor that normalizes `all_weights`.
        views: The indices into `all_data` of this problem's views.
        loss: The per-ray loss, or None for the squared loss.
        offsets: The detector offsets that are added to A w, or None. All subsets share them, and
            the fast estimator updates them in place.
    """

    operator: Operator
    all_data: Array
    all_weights: Array | None = None
    mean_weight: float = 1.0
    views: Indices | slice = field(default_factory=lambda: slice(None))
    loss: RayLoss | None = None
    offsets: DetectorOffsets | None = None

    @property
    def data(self) -> Array:
        """The line integrals of `views`."""
        return self.all_data[self.views]

    @property
    def volume_shape(self) -> tuple[int, int, int]:
        """The shape (y, x, slices) of the volume."""
        grid = self.operator.grid
        return grid.size, grid.size, grid.count_slices(self.all_data.shape[2])

    @property
    def couples_rows(self) -> bool:
        """Whether rays cross slices. If not, all slices have the same system matrix."""
        return self.operator.geometry.couples_rows

    def allocate_volume(self) -> Array:
        """Return a zero-filled volume on the device of the data."""
        return memory.allocate_zeros(self.volume_shape, self.all_data)

    def compute_sqrt_weights(self) -> Array | float:
        """Return the square roots of the normalized weights, or 1.0 for uniform weights."""
        if self.all_weights is None:
            return 1.0
        return np.sqrt(self.all_weights[self.views] / self.mean_weight)

    def compute_loss_derivative(self, projections: Array, sqrt_weights: Array | float) -> Array:
        """Return each ray's derivative of the loss over `sqrt_weights`. Overwrites A w."""
        residual = self._subtract_data(projections)
        residual *= sqrt_weights
        return (
            self.loss.compute_derivative(residual, self.views, sqrt_weights)
            if self.loss
            else residual
        )

    def compute_loss(self, w: Array) -> float:
        """Return the loss, summed over the rays."""
        sqrt_weights = self.compute_sqrt_weights()
        residual = self.compute_residual(w) * sqrt_weights
        return (
            self.loss.compute_value(residual, self.views, sqrt_weights)
            if self.loss
            else compute_squared_norm(residual) / 2
        )

    def apply_weights(self, values: Array, power: float = 1) -> Array:
        """Return values · (normalized weights) ** power; for uniform weights, `values` itself."""
        if self.all_weights is None:
            return values
        return values * (self.all_weights[self.views] / self.mean_weight) ** power

    def compute_residual(self, w: Array) -> Array:
        """Return the unweighted residual A w + offsets - data."""
        return self._subtract_data(self.operator.forward(w))

    def _subtract_data(self, projections: Array) -> Array:
        projections -= self.data
        if self.offsets:
            projections += self.offsets.evaluate(self.views)
        return projections

    def apply_adjoint(self, values: Array) -> Array:
        """Return Aᵀ values as a new volume."""
        slice_count = self.operator.grid.count_slices(values.shape[2])
        volume = memory.allocate_zeros((*self.volume_shape[:2], slice_count), values)
        self.operator.add_adjoint(as_contiguous(values), volume)
        return volume

    def compute_gradient(self, w: Array) -> Array:
        """Return the gradient of the loss with respect to `w`."""
        sqrt_weights = self.compute_sqrt_weights()
        derivative = self.compute_loss_derivative(self.operator.forward(w), sqrt_weights)
        return self.apply_adjoint(derivative * sqrt_weights)

    def select_views(self, views: Indices) -> Self:
        """Restrict the problem to `views`, which index its own views and not the whole scan's."""
        global_indices = np.arange(len(self.all_data))[self.views][views]
        return replace(self, operator=self.operator.subset(views), views=global_indices)

    def partition_views(self, subset_count: int) -> list[Indices]:
        """Partition the view indices into interleaved subsets that each span all directions."""
        order = np.argsort(self.operator.geometry.compute_view_directions(), kind="stable")
        return [order[start::subset_count] for start in range(subset_count)]

    def create_subsets(self, subset_count: int) -> list[Self]:
        """Return one problem for each subset of `partition_views`."""
        return [self.select_views(views) for views in self.partition_views(subset_count)]

    def create_worst_case_slice(self) -> Self:
        """Return a one-slice problem whose stable step size is stable for all slices.

        Each ray has its maximum weight over the detector rows, and the data are zero.
        """
        if not self.operator.geometry.is_circular:  # No slice stands for the others.
            return replace(self, loss=None, offsets=None)
        weights, zero = self.all_weights, memory.allocate_zeros((1, 1, 1), self.all_data)
        max_weights = None if weights is None else weights.max(axis=2, keepdims=True)
        operator, geometry, row_count = self.operator, self.operator.geometry, 1
        if geometry.couples_rows:
            # A few rows around the orbit plane capture the higher ray density near the source.
            row_count = _STEP_SIZE_ROW_COUNT
            grid = operator.grid.to_planar()
            if axis := operator.grid.slice_axis:
                slice_count = math.ceil(row_count * geometry.axis_pixel_size / axis.spacing)
                grid = replace(grid, slice_axis=axis._replace(slice_count=slice_count, center=0.0))
            operator = create_native_operator(geometry.select_midplane_rows(row_count), grid)
            secant_squared = float(geometry.compute_secants().max()) ** 2
            max_weights = zero + self.mean_weight if max_weights is None else max_weights
            max_weights = np.broadcast_to(
                max_weights * secant_squared, (*self.all_data.shape[:2], 1)
            )
        data = np.broadcast_to(zero, (*self.all_data.shape[:2], row_count))
        return replace(
            self, operator=operator, all_data=data, all_weights=max_weights, loss=None, offsets=None
        )
