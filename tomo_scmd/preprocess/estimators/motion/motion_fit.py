"""Estimate each view's shift together with the image, from coarse to fine resolution.

Between the passes of a small reconstruction, one Gauss-Newton step registers each view to its
reprojection. Shifts are (row, column) displacements of the frames' content, in pixels.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.geometry import Geometry, Grid
from tomo_scmd.preprocess.array_statistics import bin_array
from tomo_scmd.preprocess.corrections.frame_warp import FrameWarp
from tomo_scmd.preprocess.estimators.motion.motion_detection import build_harmonic_basis
from tomo_scmd.preprocess.estimators.noise import estimate_noise_std
from tomo_scmd.preprocess.estimators.rotation_center import is_object_truncated
from tomo_scmd.solvers.sample_fit import SampleFit

MIN_ROWS_FOR_ROW_SHIFTS = 8
_MIN_LEVEL_COLUMNS = 24
# The voxels times the views of one level. It limits the number of rows.
_MAX_LEVEL_UPDATES = 60_000_000
# The standard deviation of the antialiasing filter, in the pixels of a level.
_SMOOTHING_STD = 0.6
_MOMENTUM = 0.5
# In pixels. If a coarse level finds smaller shifts with a smaller error, the fit ends there.
_NEGLIGIBLE_SHIFT, _MAX_NEGLIGIBLE_ERROR = 0.07, 0.04
_PLANAR_ROW_COUNT = 4
_TRIAL_HARDENING = 0.2
# The floor of the misfit that sets the weight of TV, relative to the data's RMS.
_MIN_RELATIVE_MISFIT = 0.01


@dataclass(frozen=True)
class MotionEstimate:
    """The shifts less what a translation of the object gives, and the evidence for them."""

    shifts: Doubles
    """Shape (views, 2). Their column component has no constant term."""
    center_offset: float
    """The constant term: the axis's mean column less the geometry's `center`."""
    misfit_ratio: float
    """The squared misfit with `shifts`, divided by that with `center_offset` alone."""
    has_model_error: bool
    """Whether the views are beam-hardened or truncated, which may resemble a small drift."""


def estimate_motion(data: Array, weights: Array, geometry: Geometry) -> MotionEstimate:
    """Fit the shifts of all views.

    Args:
        data: Line integrals of adjacent rows less the air offset, in acquisition order, shape
            (views, rows, columns).
        weights: Ray weights with the shape of `data`.
        geometry: The geometry of `data`, with an approximate center.
    """
    data = data / np.abs(data).max()
    shifts, errors = np.zeros((len(data), 2)), np.full(2, np.inf)
    level_count = max(int(math.log2(geometry.columns / _MIN_LEVEL_COLUMNS)), 0) + 1
    fits_rows, best_row_share = data.shape[1] >= MIN_ROWS_FOR_ROW_SHIFTS, 0.0
    for index in reversed(range(level_count)):
        level = _Level(data, weights, geometry, 2**index, shifts, fits_rows)
        if index == level_count - 1:
            # Beam hardening moves the centroids of the views, and would be taken for a drift.
            shifts = level.refine_shifts(shifts, 4)[0]
            hardening = level.estimate_hardening(shifts)
            data += np.float32(hardening) * data**2
            level = _Level(data, weights, geometry, 2**index, shifts, fits_rows)
        level.fits_rows &= level.row_share > best_row_share / 4
        best_row_share = max(best_row_share, level.row_share * level.fits_rows)
        shifts, level_errors = level.refine_shifts(shifts, 16 if level.columns < 100 else 6)
        errors = np.where(np.isfinite(level_errors), level_errors, errors)
        if np.isfinite(errors[0]) and shifts[:, 0].std() < max(2 * errors[0], 0.05):
            fits_rows, shifts[:, 0] = False, 0
        if index and np.all(
            (shifts.std(axis=0) < _NEGLIGIBLE_SHIFT)
            & (np.nan_to_num(errors, posinf=0) < _MAX_NEGLIGIBLE_ERROR)
        ):
            return MotionEstimate(np.zeros_like(shifts), 0.0, 1.0, False)
    for axis in np.flatnonzero(np.isfinite(errors)):
        shifts[:, axis] = _remove_white_noise(shifts[:, axis], errors[axis])
    offset = np.linalg.lstsq(build_harmonic_basis(geometry.angles_deg, 1), shifts[:, 1])[0][0]
    still = np.broadcast_to([0, offset], shifts.shape)
    ratios = level.compute_misfits(shifts) / level.compute_misfits(still)
    return MotionEstimate(
        shifts - still, float(offset), float(ratios.min()), hardening > 0 or level.is_truncated
    )


class _Level:
    """The data binned by `factor`, and limited to as many rows as `_MAX_LEVEL_UPDATES` allows."""

    def __init__(
        self, data: Array, weights: Array, geometry: Geometry, factor: int, shifts: Doubles,
        fits_rows: bool,
    ) -> None:  # fmt: skip
        view_count, row_count, _ = data.shape
        self.columns = geometry.columns // factor
        max_rows = _MAX_LEVEL_UPDATES // (view_count * self.columns**2)
        is_cone = geometry.couples_rows and row_count >= 4 * factor
        if is_cone and factor == 1 and not fits_rows and _shows_object_in_midplane(data, geometry):
            is_cone, row_factor, max_rows = False, 1, _PLANAR_ROW_COUNT  # A tenth of the time.
        elif is_cone:
            row_factor, max_rows = factor, max(max_rows, 12)
        elif geometry.couples_rows:
            row_factor, max_rows = min(factor, row_count), 1
        elif fits_rows:
            row_factor, max_rows = min(factor, max(row_count // 16, 1)), max(max_rows, 12)
        else:
            max_rows = min(max(max_rows, 1), 4)
            row_factor = max(row_count // max_rows, 1)
        count = min(row_count // row_factor, max_rows) * row_factor
        first = _select_first_row(data, geometry, count)
        geometry = geometry.select_rows(first, count) if is_cone else geometry.to_planar()
        self._geometry, self._factors = geometry.bin_pixels(factor), np.array([row_factor, factor])
        self.fits_rows = fits_rows and count >= MIN_ROWS_FOR_ROW_SHIFTS * row_factor
        # The known shifts are undone before the rows are selected, so no edge row is repeated.
        self._applied_shifts = shifts.copy()
        warp = FrameWarp(0, (0, 0), shifts, is_smooth=True)
        data, weights = warp.apply(data, weights, 0, np.arange(first, first + count))
        data, self._weights = (
            bin_array(bin_array(each, row_factor, 1), factor // 2 or 1) for each in (data, weights)
        )
        last_factor = min(factor, 2)
        self._weights = bin_array(self._weights, last_factor)
        self._weights /= self._weights.max() or 1
        order = np.argsort(geometry.angles_deg, kind="stable")
        noise_std = estimate_noise_std(
            bin_array(data[order], last_factor), self._weights[order], geometry.angles_deg[order]
        )
        stds = 0, _SMOOTHING_STD * (is_cone or self.fits_rows), _SMOOTHING_STD * last_factor
        self._data = bin_array(ndimage.gaussian_filter(data, stds, mode="nearest"), last_factor)
        self._misfit_std = max(noise_std, _MIN_RELATIVE_MISFIT * math.sqrt(np.mean(data**2)))
        self.is_truncated = is_object_truncated(self._data)
        row_energy, column_energy = (
            np.square(np.diff(self._data, axis=axis)).sum() / size**2
            for axis, size in zip((1, 2), self._factors, strict=True)
        )
        self.row_share = float(row_energy / (column_energy + 1e-30))

    def refine_shifts(self, shifts: Doubles, max_steps: int) -> tuple[Doubles, Doubles]:
        """Return better shifts, and the standard error of each axis: infinite if it is not fit."""
        fit, velocity = self._start_fit(self._warp_views(shifts)[0]), np.zeros_like(shifts)
        for _ in range(max_steps):
            data, weights = self._warp_views(shifts)
            fit.set_data(data)
            fit.run_passes(1)
            step, errors, _ = self._compute_step(data, fit.project_image(), weights)
            step = remove_translation(step * self._factors, self._geometry.angles_deg)
            velocity = step + _MOMENTUM * velocity * (np.sum(step * velocity, axis=0) > 0)
            shifts = shifts + velocity
            if np.sqrt(np.mean(velocity**2, axis=0)).max() < 0.01:
                break
        return shifts, errors * self._factors

    def estimate_hardening(self, shifts: Doubles) -> float:
        """Return the c >= 0 for which an image and further shifts best explain p + c p²."""
        data, weights = self._warp_views(shifts)
        residuals = []
        for values in data, data + np.float32(_TRIAL_HARDENING) * data**2:
            scaled = values * (np.abs(data).sum() / np.abs(values).sum())
            residuals.append(self._compute_step(scaled, self._reproject_views(scaled), weights)[2])
        change = (residuals[1] - residuals[0]) / _TRIAL_HARDENING
        curvature = np.sum(weights * change**2) + 1e-30
        hardening = -np.sum(weights * change * residuals[0]) / curvature
        is_evident = hardening**2 * curvature > 0.1 * np.sum(weights * residuals[0] ** 2)
        return float(np.clip(hardening, 0, 1)) if is_evident else 0.0

    def compute_misfits(self, shifts: Doubles) -> Doubles:
        """Return the mean squared residual under `shifts`, at a fine and at a coarse scale."""
        data, weights = self._warp_views(shifts)
        residual = self._filter_views(data - self._reproject_views(data)) * np.sqrt(
            weights / weights.mean()
        )
        smoothed = (ndimage.gaussian_filter1d(residual, std) for std in (0.5, 2))
        return np.array([np.mean(each**2, dtype=float) + 1e-30 for each in smoothed])

    def _reproject_views(self, data: Array) -> Array:
        fit = self._start_fit(data)
        fit.run_passes(2)
        return fit.project_image()

    def _warp_views(self, shifts: Doubles) -> tuple[Array, Array]:
        warp = FrameWarp(0, (0, 0), (shifts - self._applied_shifts) / self._factors, is_smooth=True)
        return warp.apply(self._data, self._weights, 0, np.arange(self._data.shape[1]))

    def _start_fit(self, data: Array) -> SampleFit:
        geometry = self._geometry
        width = 2 * geometry.field_radius * (1.5 if self.is_truncated else 1)
        size = min(geometry.columns, Grid.compute_max_size(geometry))
        grid = Grid(size, geometry.axis_pixel_size).pad_to_object(width, geometry)
        is_nonnegative = np.quantile(data, 0.01) > -0.1 * data.max()
        weights = None if self._weights.min() > 0.99 else self._weights
        fit = SampleFit(data, geometry, self._misfit_std, weights, grid, bool(is_nonnegative))
        fit.run_passes(2 if self.is_truncated else 1)
        return fit

    def _filter_views(self, values: Array) -> Array:
        """Remove what a change of the beam, or matter outside the grid, adds to a view."""
        if self.is_truncated:
            return values - ndimage.gaussian_filter1d(values, 4, mode="nearest")
        return values - values.mean(axis=2, keepdims=True)

    def _compute_step(
        self, data: Array, model: Array, weights: Array
    ) -> tuple[Doubles, Doubles, Doubles]:
        """Return the (views, 2) Gauss-Newton step, its standard errors, and the residual after it.

        The step and the errors are in binned pixels.
        """
        weights = weights.copy()
        weights[..., [0, -1]] = 0
        if self.fits_rows:
            weights[:, [0, -1]] = 0
        residual = self._filter_views(model - data).reshape(len(data), -1, 1)
        row_gradient = np.gradient(model, axis=1) if self.fits_rows else np.zeros_like(model)
        gradients = self._filter_views(row_gradient), self._filter_views(np.gradient(model, axis=2))
        jacobian = np.stack(gradients, axis=1).reshape(len(data), 2, -1)
        weighted = jacobian * weights.reshape(len(data), 1, -1)
        hessian = (weighted @ jacobian.swapaxes(1, 2)).astype(float)
        # The damping holds the shifts along which a view has almost no gradient.
        damping = 0.003 * np.trace(hessian.mean(axis=0)) + 1e-30
        inverse = np.linalg.inv(hessian + damping * np.eye(2))
        step = (inverse @ (weighted @ residual))[..., 0]
        # Adjacent pixels are correlated, so the error follows from sums over groups of columns.
        remainder = residual.swapaxes(1, 2) - step[:, None] @ jacobian
        terms = (weighted * remainder).reshape(len(data), 2, *data.shape[1:])
        sums = inverse @ (4 * bin_array(terms.sum(axis=2), 4))
        errors = np.sqrt(np.median(np.sum(sums**2, axis=2), axis=0))
        errors = np.where([self.fits_rows, True], errors, np.inf)
        return np.clip(step, -2, 2), errors, remainder.reshape(data.shape)


def _shows_object_in_midplane(data: Array, geometry: Geometry) -> bool:
    """Return whether the rows at a cone's midplane are in `data`, and have its typical contrast."""
    if geometry.midplane_row is None or not 1 <= geometry.midplane_row <= data.shape[1] - 2:
        return False
    contrasts = data[:: -(-len(data) // 4)].std(axis=2).mean(axis=0)
    return bool(contrasts[round(geometry.midplane_row)] > 0.5 * contrasts.max())


def _select_first_row(data: Array, geometry: Geometry, count: int) -> int:
    """Return the start of `count` rows: around a cone's midplane, or with the most structure."""
    if geometry.midplane_row is not None:
        return int(
            np.clip(round(geometry.midplane_row - (count - 1) / 2), 0, data.shape[1] - count)
        )
    return select_structured_rows(data[:: -(-len(data) // 4)], count)


def select_structured_rows(views: Array, count: int) -> int:
    """Return the first of the `count` adjacent rows in which `views` change most along the axis."""
    if count >= views.shape[1]:
        return 0
    gradients = ndimage.gaussian_filter(views, (0, 1.5, 2), (0, 1, 0), mode="nearest")
    energies = np.square(gradients, dtype=float).sum(axis=(0, 2))
    return int(np.convolve(energies, np.hanning(count + 2)[1:-1], "valid").argmax())


def remove_translation(shifts: Doubles, angles_deg: Doubles) -> Doubles:
    """Fix the gauge: remove the constant row shift and the sinusoidal column shift."""
    basis = build_harmonic_basis(angles_deg, 1)
    sinusoid = basis[:, 1:] @ np.linalg.lstsq(basis, shifts[:, 1])[0][1:]
    return np.stack([shifts[:, 0] - shifts[:, 0].mean(), shifts[:, 1] - sinusoid], axis=1)


def _remove_white_noise(values: Doubles, noise_std: float) -> Doubles:
    """Wiener-filter a time series, so that a slow drift is not given the jitter of its estimate."""
    spectrum = fft.dct(values, norm="ortho")
    power = np.maximum(ndimage.uniform_filter1d(spectrum**2, 9), 1e-30)
    return np.asarray(fft.idct(spectrum * np.maximum(1 - noise_std**2 / power, 0), norm="ortho"))
