"""Score a hypothesis about the angles and the center by the misfit of a coarse reconstruction."""

import copy
import math
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d, shift

from tomo_scmd.array_types import Array, get_spaced_indices
from tomo_scmd.geometry import Geometry, Grid
from tomo_scmd.preprocess.array_statistics import bin_array, compute_robust_std
from tomo_scmd.preprocess.estimators.air import estimate_air_offset
from tomo_scmd.preprocess.estimators.rotation_center import is_object_truncated
from tomo_scmd.solvers.sample_fit import SampleFit

SCREENING_PASSES = 4
"""Enough passes to confirm a hypothesis, or to rank hypotheses that differ greatly."""
DECISION_PASSES = 16
"""Enough passes to reject one: limited arcs and truncated objects converge slowly."""
DECISIVE_RATIO = 2.0
"""A hypothesis is rejected if its misfit is at least this many times that of another."""
TIE_RATIO = 1.3
"""Hypotheses tie if their misfits are within this ratio."""

_COLUMN_COUNT = 48
_MAX_VIEWS = 72
# Voxels as wide as the columns cannot model the highest frequencies, so the data is smoothed.
_SMOOTHING_COLUMNS = 0.8
# The misfit of the correct geometry without noise, as a fraction of the data's contrast.
_MODEL_ERROR = 0.01
# The grid's width for a truncated object, as a multiple of the field of view.
_TRUNCATED_GRID_RATIO = 1.6
# The largest plausible motion of the views, as a root mean square over the detector's width.
_MAX_RELATIVE_MOTION = 0.018


class Misfit(NamedTuple):
    """Root mean squares of a residual, as multiples of the noise and the model error."""

    total: float
    angular: float
    """Without the parts that stripes, flicker and small shifts of the views explain."""


class CoarseSample:
    """One binned sinogram, whose size does not depend on that of the scan.

    Args:
        data: Line integrals in any view order, shape (views, rows, columns). The sinogram is the
            row, or the mean of the rows, that varies most clearly with the view.
        weights: Ray weights; same shape as `data`. Only their zeros are used.

    Attributes:
        factor: The number of columns in a bin.
        contrast: The `Misfit.total` of a model that predicts a constant.
        angular_contrast: The same for the part of the data that varies with the view.
    """

    def __init__(self, data: Array, weights: Array) -> None:
        self._views = get_spaced_indices(len(data), _MAX_VIEWS)
        # With few views, wider columns keep the fit overdetermined.
        column_count = max(min(len(self._views), _COLUMN_COUNT), _COLUMN_COUNT // 2)
        self.factor = max(round(data.shape[2] / column_count), 1)
        rows, is_valid = data[self._views], weights[self._views] > 0
        rows = np.concatenate([rows, rows.mean(axis=1, keepdims=True)], axis=1)
        is_valid = np.concatenate([is_valid, is_valid.mean(axis=1, keepdims=True) > 0.5], axis=1)
        differences = np.diff(rows[:: max(len(rows) // 8, 1)], 2).swapaxes(0, 1)
        bin_stds = compute_robust_std(differences.reshape(len(differences), -1))[:, 0]
        bin_stds = bin_stds / math.sqrt(6 * self.factor)
        binned = bin_array(rows, self.factor)
        noise_stds = bin_stds / math.sqrt(2 * math.sqrt(math.pi) * _SMOOTHING_COLUMNS)
        expected_stds = np.hypot(noise_stds, _MODEL_ERROR * binned.std((0, 2), dtype=float)) + 1e-30
        row = int(np.argmax(_remove_means(binned).std((0, 2), dtype=float) / expected_stds))
        sinogram = binned[:, [row]] - np.float32(
            estimate_air_offset(binned[:, [row]], bin_stds[row])
        )
        # In units of the expected misfit, so that nothing depends on the scale of the data.
        self.data: Array = gaussian_filter1d(sinogram, _SMOOTHING_COLUMNS, mode="nearest")
        self.data /= np.float32(expected_stds[row])
        self._weights = (bin_array(is_valid[:, [row]] * 1.0, self.factor) > 0.6).astype(np.float32)
        self._is_nonnegative = bool(self.data.min() > -0.1 * self.data.max() - 5)
        self.is_truncated = is_object_truncated(self.data)
        self.contrast = float(self.data.std(dtype=float))
        self.angular_contrast = float(_remove_means(self.data).std(dtype=float))

    @property
    def is_informative(self) -> bool:
        """Whether there are enough views, columns and contrast to tell hypotheses apart."""
        is_large = min(self.data.shape[0], self.data.shape[2]) >= 12
        return is_large and self.contrast > 3 and bool(self._weights.mean() > 0.5)

    def to_coarse_geometry(self, geometry: Geometry) -> Geometry:
        return geometry[self._views].bin_pixels(self.factor)

    def align_views(self, geometry: Geometry) -> Self | None:
        """Return a copy whose centers of mass follow a sinusoid; None if motion is implausible."""
        sinogram, angles_rad = self.data[:, 0], np.deg2rad(geometry.angles_deg[self._views])
        masses = sinogram.sum(axis=1)
        if self.is_truncated or masses.min() <= 0:
            return None
        centroids = sinogram @ np.arange(sinogram.shape[1]) / masses
        basis = np.stack([np.ones_like(angles_rad), np.cos(angles_rad), np.sin(angles_rad)], axis=1)
        offsets = basis @ np.linalg.lstsq(basis, centroids)[0] - centroids
        if offsets.std() > _MAX_RELATIVE_MOTION * sinogram.shape[1]:
            return None
        aligned = copy.copy(self)
        views = [shift(*pair, mode="nearest") for pair in zip(sinogram, offsets, strict=True)]
        aligned.data = np.array(views)[:, None]
        return aligned

    def compute_misfit(self, geometry: Geometry, pass_count: int = SCREENING_PASSES) -> Misfit:
        """Reconstruct under `geometry`, which describes the data before binning and selection."""
        geometry = self.to_coarse_geometry(geometry)
        width = 2 * geometry.field_radius * (_TRUNCATED_GRID_RATIO if self.is_truncated else 1)
        grid = Grid(2, geometry.axis_pixel_size).pad_to_object(width, geometry)
        weights = None if self._weights.all() else self._weights
        fit = SampleFit(self.data.copy(), geometry, 1, weights, grid, self._is_nonnegative)
        fit.run_passes(pass_count)
        prediction = fit.project_image()
        residual = (prediction - self.data) * self._weights
        angular = _remove_shifts(_remove_means(residual), prediction)
        return Misfit(*(math.sqrt(np.square(r, dtype=float).mean()) for r in (residual, angular)))


def _remove_means(data: Array) -> Array:
    """Subtract each column's mean over the views, and each view's mean: stripes and flicker."""
    data = data - data.mean(axis=0)
    return data - data.mean(axis=2, keepdims=True)


def _remove_shifts(residual: Array, prediction: Array) -> Array:
    """Subtract from each view the first-order effect of shifting it along the detector."""
    gradients = np.gradient(prediction, axis=2)
    shifts = (residual * gradients).sum(axis=2) / (np.square(gradients).sum(axis=2) + 1e-9)
    return residual - shifts[..., None] * gradients
