"""The line integrals through the part of the object that lies outside a result's box."""

from typing import Any

import numpy as np

from tomo_scmd.array_types import Array, Mask
from tomo_scmd.backends.projector import projector
from tomo_scmd.geometry import VoxelBox, region
from tomo_scmd.recipe import Recipe
from tomo_scmd.reconstruction.region_plan import create_field_grid
from tomo_scmd.reconstruction.run import reconstruct_in_memory
from tomo_scmd.scan.model import Scan

# Of a long helix, only this many slices on either side of the box are fitted.
_MAX_EXTRA_SLICES = 16


def project_surroundings(scan: Scan, box: VoxelBox, recipe: Recipe) -> Array:
    """Fit the voxels outside `box` to `scan`, and return their (views, rows, columns) projections.

    Args:
        scan: The measured data less the projections of the result's voxels in `box`.
        box: For a planar beam, only its x and y are used.
        recipe: The result's recipe.
    """
    geometry = scan.geometry
    field = create_field_grid(geometry, geometry.axis_pixel_size).get_box(geometry, scan.rows)
    if not (geometry.is_circular or geometry.is_inclined):
        inner = region.locate_slices(region.resize_box(field, region.compute_bounds(box)), field)
        start, stop = max(inner.start - _MAX_EXTRA_SLICES, 0), inner.stop + _MAX_EXTRA_SLICES
        slices = range(field.shape[0])
        field = field.select_slices(slices[start : max(stop, 0)] or slices)
    x, y, z = _find_outside_indices(field, box)
    mask = (z[:, None, None] & geometry.couples_rows) | y[:, None] | x
    if not mask.any():
        return np.zeros_like(scan.stack)
    grid_settings: dict[str, Any] = {"volume_shape": field.shape, "volume_center": field.center}
    grid_settings["device"] = recipe.device
    image = reconstruct_in_memory(
        scan.replace(open_beam=None, settings={}),
        mask=mask,
        strength=1,
        air_offset=0,
        nonnegative=recipe.nonnegative,
        **grid_settings,
    ).image
    return projector(geometry, **grid_settings).forward(image.reshape(field.shape))


def _find_outside_indices(field: VoxelBox, box: VoxelBox) -> list[Mask]:
    """Return, along each of (x, y, z), which voxels of `field` extend beyond `box`."""
    half_widths = np.ptp(region.compute_bounds(box), axis=0) / 2
    offsets = np.subtract(field.origin, box.center)
    return [
        np.abs(offset + step * np.arange(count)) + 0.49 * abs(step) > half_width
        for offset, step, count, half_width in zip(
            offsets, field.steps, field.shape[::-1], half_widths, strict=True
        )
    ]
