"""Refine geometric parameters by the residual of a coarse least-squares reconstruction.

The image is eliminated by variable projection: a parameter's derivative is the change of the
projections that no change of the image can explain. Gauss-Newton steps then need a few iterations.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.geometry import Grid, VectorGeometry
from tomo_scmd.operators.vector import VectorOperator
from tomo_scmd.preprocess.geometry_checks.coarse_fit import CoarseFit

Values = Mapping[str, float]

_MAX_STEPS = 6
# The width of the grid for a truncated object, in fields of view.
_TRUNCATED_WIDTH = 1.6
# The fit ends when a step would lower the squared residual by less than this fraction.
_MIN_RELATIVE_DECREASE = 0.02
_DAMPING = 0.01
# In units of each parameter's scale.
_DIFFERENCE_STEP, _MAX_STEP = 0.25, 3.0


class Calibration(NamedTuple):
    values: dict[str, float]
    misfit: float
    """The squared residual at `values`."""
    names: list[str]
    """The parameters that were fitted."""
    hessian: Doubles
    """The quadratic form that gives the increase of `misfit` for errors in `names`."""

    def compute_excess(self, stated: Values, free_names: Collection[str]) -> float:
        """Return the relative increase of `misfit` if all but `free_names` keep `stated` values."""
        errors = np.array([stated[name] - self.values[name] for name in self.names])
        is_free = np.isin(self.names, list(free_names))
        gradient = self.hessian[is_free] @ errors
        errors[is_free] -= np.linalg.solve(self.hessian[np.ix_(is_free, is_free)], gradient)
        return float(errors @ self.hessian @ errors / (self.misfit or 1))


class CalibrationFit:
    """Coarse views, and the geometry that they have under any parameter values.

    Args:
        data: Binned line integrals, shape (views, rows, columns).
        build_geometry: Returns the geometry of `data` for the parameters' values.
    """

    def __init__(self, data: Array, build_geometry: Callable[[Values], VectorGeometry]) -> None:
        self._fit, self._build_geometry = CoarseFit(data), build_geometry
        magnitudes = np.abs(self._fit.data)
        edges = magnitudes[:, [0, -1]].mean(axis=(0, 2))
        self._is_truncated = edges.min() > 0.1 * magnitudes.mean()

    def compute_misfit(self, values: Values) -> float:
        """Return the squared residual of the best image."""
        geometry = self._build_geometry(values)
        return self._fit.compute_misfit(geometry, self._create_grid(geometry))

    def refine_values(self, start: Values, scales: Values) -> Calibration:
        """Fit the parameters in `scales`, each given with a change that moves about a pixel."""
        values, best, fit = dict(start), None, self._fit
        for _ in range(_MAX_STEPS):
            geometry = self._build_geometry(values)
            operator = fit.create_operator(geometry, self._create_grid(geometry))
            volume, residual = fit.solve(operator, fit.data)
            misfit = fit.compute_product(residual, residual)
            if best and misfit >= best.misfit:
                break
            derivatives = [
                fit.solve(
                    operator, self._compute_derivative(values, name, scale, operator, volume)
                )[1]
                for name, scale in scales.items()
            ]
            gradient = np.array([fit.compute_product(each, residual) for each in derivatives])
            hessian = np.array(
                [[fit.compute_product(a, b) for a in derivatives] for b in derivatives]
            )
            # The damping keeps a parameter that the object does not reveal at its value.
            hessian += (_DAMPING * misfit + 1e-30) * np.eye(len(scales))
            units = np.array(list(scales.values()))
            best = Calibration(values, misfit, list(scales), hessian / np.outer(units, units))
            steps = np.linalg.solve(hessian, gradient)
            is_converged = gradient @ steps <= _MIN_RELATIVE_DECREASE * misfit
            steps /= max(np.abs(steps).max() / _MAX_STEP, 1)
            values = values | {
                name: values[name] + float(step) * scale
                for (name, scale), step in zip(scales.items(), steps, strict=True)
            }
            if is_converged:
                return best._replace(values=values)
        assert best
        return best

    def _create_grid(self, geometry: VectorGeometry) -> Grid:
        width = 2 * geometry.field_radius * (_TRUNCATED_WIDTH if self._is_truncated else 1)
        return Grid(2, geometry.axis_pixel_size).pad_to_object(width, geometry)

    def _compute_derivative(
        self, values: Values, name: str, scale: float, operator: VectorOperator, volume: Array
    ) -> Array:
        """Return the change of the projections of `volume` per `scale` of the parameter `name`."""
        axis, projections = operator.grid.slice_axis, []
        assert axis
        reference = operator.geometry.compute_view_heights()
        for sign in 1, -1:
            geometry = self._build_geometry(
                {**values, name: values[name] + sign * _DIFFERENCE_STEP * scale}
            )
            # The slices follow the detector, so that less of the change is the image's to explain.
            heights = geometry.compute_view_heights()
            height = operator.geometry.rows * axis.spacing
            stretch = (np.ptp(heights) + height) / (np.ptp(reference) + height)
            z = heights.mean() + (axis.center - reference.mean()) * stretch
            moved = axis._replace(center=z, spacing=axis.spacing * stretch)
            grid = dataclasses.replace(operator.grid, slice_axis=moved)
            projections.append(self._fit.create_operator(geometry, grid).forward(volume))
        return (projections[0] - projections[1]) / np.float32(2 * _DIFFERENCE_STEP)
