"""A small SCMD run with TV, against which estimators test a hypothesis about the instrument."""

import math

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.geometry import Geometry, Grid
from tomo_scmd.objective.mirrors import EuclideanMirror
from tomo_scmd.objective.regularizers import create_composite_step
from tomo_scmd.objective.tv import TotalVariation
from tomo_scmd.operators import layout
from tomo_scmd.operators.native import create_native_operator
from tomo_scmd.solvers.fbp import reconstruct_fbp
from tomo_scmd.solvers.problem import Problem
from tomo_scmd.solvers.scmd import ScmdSolver
from tomo_scmd.solvers.subsets import (
    FilteredSubsetEstimator,
    choose_primal_dual_ratio,
    choose_subset_size,
)


class SampleFit:
    """A run that starts from FBP, and whose data can be corrected between passes.

    Args:
        data: (views, rows, columns) line integrals. The rows need not be adjacent, unless
            `geometry` is a cone beam.
        geometry: The geometry of `data`.
        noise_std: The expected misfit of a ray, which sets the weight of TV.
        weights: Ray weights in the shape of `data`, or None for uniform ones.
        grid: The voxels; by default, one for each column.
        nonnegative: Whether to constrain the image.
    """

    def __init__(
        self, data: Array, geometry: Geometry, noise_std: float, weights: Array | None = None,
        grid: Grid | None = None, nonnegative: bool = True,
    ) -> None:  # fmt: skip
        grid = grid or Grid.from_geometry(geometry).pad_to_object(0, geometry)
        targets = layout.to_operator_data(data)
        start = reconstruct_fbp(targets, geometry, grid)
        # The solver's unit is the mean attenuation of the object, as in `reconstruct`.
        self._level = float(np.square(start, dtype=float).sum() / (np.abs(start).sum() or 1)) or 1
        targets /= self._level
        start /= self._level
        self._problem = Problem(
            create_native_operator(geometry, grid),
            targets,
            None if weights is None else weights.swapaxes(1, 2),
        )
        weight = noise_std / self._level * math.sqrt(geometry.views)
        estimator = FilteredSubsetEstimator(
            self._problem,
            -(-geometry.views // choose_subset_size(geometry)),
            np.random.default_rng(0),
            choose_primal_dual_ratio(geometry, grid, weight),
        )
        regularizer = TotalVariation(across_slices=geometry.couples_rows)
        self._solver = ScmdSolver(
            np.maximum(start, 0) if nonnegative else start,
            estimator,
            create_composite_step(EuclideanMirror(), regularizer, weight, nonnegative),
            lambda t: np.full(t.shape, estimator.safe_step),
            {},
        )

    def run_passes(self, pass_count: int) -> None:
        self._solver.run_steps(pass_count * self._solver.estimator.steps_per_pass)

    def set_data(self, data: Array) -> None:
        """Continue with `data`, which has the shape of the original."""
        self._problem.all_data[:] = layout.to_operator_data(data, 1 / self._level)

    def project_image(self) -> Array:
        """Return the (views, rows, columns) line integrals that the current image predicts."""
        projections = self._problem.operator.forward(self._solver.point.w)
        return layout.from_operator_data(projections, self._level)

    def get_image(self) -> Array:
        """Return the current (z, y, x) image, in attenuation per voxel."""
        return layout.from_operator_volume(self._solver.point.w, self._level)
