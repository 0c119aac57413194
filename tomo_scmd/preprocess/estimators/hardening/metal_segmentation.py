"""Find the metal in a (views, rows, columns) sample, and choose its threshold and its weights."""

import numpy as np
from scipy import ndimage

from tomo_scmd.array_types import Array
from tomo_scmd.geometry import Geometry
from tomo_scmd.preprocess.corrections import metal
from tomo_scmd.preprocess.estimators.hardening.flatness import estimate_material_level

# Metal attenuates at least this many times as much as the main material.
_MIN_CONTRAST = 1.7
_MIN_WEIGHT = 0.02
# q is clipped at this multiple of its maximum in the sample, which other rows may exceed.
_HEADROOM = 1.2
# If the metal covers more of the object, only what exceeds this fraction of its peak counts.
_MAX_AREA_FRACTION, _DENSE_FRACTION = 0.12, 0.4
# The regularizer does not deform metal with a higher weight, or a greater thickness in columns.
_MAX_EXEMPT_WEIGHT, _MAX_EXEMPT_THICKNESS = 0.25, 32
# The edge threshold, from 0 at the main material's level to 1 at the metal's threshold.
_EDGE_FRACTION = 0.25


def round_values(*values: float) -> tuple[float, ...]:
    """Round to the digits that a recipe stores."""
    return tuple(float(f"{value:.5g}") for value in values)


def find_metal(data: Array, geometry: Geometry) -> tuple[metal.MetalModel, Array] | None:
    """Return a model without coefficients, and the metal's projection; None without metal."""
    volume, grid = metal.reconstruct_first_image(data, geometry)
    levels = np.array([estimate_material_level(plane) for plane in np.moveaxis(volume, 2, 0)])
    peaks = ndimage.uniform_filter(volume, 2, axes=(0, 1)).max(axis=(0, 1))
    peak = float(peaks.max())
    # The threshold must exceed the main material of every row, such as that of a holder.
    level = float(levels[_MIN_CONTRAST * levels < peak].max(initial=0))
    if not (level and peak > _MIN_CONTRAST * estimate_material_level(volume)):
        return None
    threshold = 1.25 * level + 0.1 * (peak - level)
    object_area = np.sum(volume > levels / 2)
    area, dense_area = (np.sum(volume > value) for value in (threshold, _DENSE_FRACTION * peak))
    # Most rays cross so much metal, and they cannot all do without weight. So only the rays through
    # its densest part lose weight.
    weight_threshold = 0.0
    if area > _MAX_AREA_FRACTION * object_area and dense_area < 0.4 * area:
        weight_threshold, area = _DENSE_FRACTION * peak, dense_area
    # The denser the metal, the larger the error that the correction leaves on its rays; most of all
    # in the row with the faintest material. The larger the metal, the more the image needs them.
    contrast = peak / levels[peaks > threshold].min()
    min_weight = np.clip(max(2.5 / contrast, 2 * area / object_area) ** 2, _MIN_WEIGHT, 1)
    metal_integrals = metal.project_metal(volume, threshold, geometry, grid)
    max_integral = float(metal_integrals.max())
    thickness = max_integral / (peak - threshold) / geometry.axis_pixel_size
    is_exempt = min_weight < _MAX_EXEMPT_WEIGHT and thickness < _MAX_EXEMPT_THICKNESS
    values = round_values(
        threshold, min_weight, _HEADROOM * max_integral, float(data.max()), *metal.NO_CORRECTION,
        level + _EDGE_FRACTION * (threshold - level) if is_exempt else 0, weight_threshold,
    )  # fmt: skip
    return metal.MetalModel.from_values(values), metal_integrals
