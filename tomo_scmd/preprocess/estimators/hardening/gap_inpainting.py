"""Fill detector gaps with values that are consistent with the measured rays."""

import numpy as np

from tomo_scmd.array_types import Array, Mask
from tomo_scmd.geometry import Geometry
from tomo_scmd.scan.gap_filling import fill_invalid_values
from tomo_scmd.solvers.sample_fit import SampleFit

# Linear interpolation suffices if pairs of invalid columns hold less of the data's sum than this.
_MIN_GAP_FRACTION = 0.003
# The misfit that sets the weight of TV, relative to the RMS of the data.
_RELATIVE_MISFIT = 0.01
_PASS_COUNT = 8


def inpaint_gaps(data: Array, is_invalid: Mask, geometry: Geometry) -> Array:
    """Return (views, rows, columns) `data` with a reprojection in place of interpolated gaps.

    Linear interpolation loses the mass of a dense feature while that crosses a gap, which is more
    inconsistent than beam hardening. The residual is interpolated instead, so no step arises.
    """
    magnitudes = np.abs(data[..., 1:])
    is_in_gap = is_invalid[..., 1:] & is_invalid[..., :-1]
    if magnitudes[is_in_gap].sum() <= _MIN_GAP_FRACTION * magnitudes.sum():
        return data
    misfit = _RELATIVE_MISFIT * float(np.sqrt(np.square(data, dtype=float).mean()))
    fit = SampleFit(data, geometry, misfit, (~is_invalid).astype(np.float32))
    fit.run_passes(_PASS_COUNT)
    projections = fit.project_image()
    residuals = data - projections
    fill_invalid_values(residuals, is_invalid.copy())
    return np.where(is_invalid, projections + residuals, data)
