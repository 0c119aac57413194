"""The step that resamples each view, to undo its shift and the tilt of the rotation axis."""

import numpy as np

from tomo_scmd.array_types import as_stack
from tomo_scmd.errors import InputError
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.row_block import RowBlock
from tomo_scmd.loading.step import PreparationStep, Stage
from tomo_scmd.loading.steps.views import reshape_per_view
from tomo_scmd.preprocess.corrections.frame_warp import FrameWarp
from tomo_scmd.preprocess.estimators.motion import tilt_series_alignment
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.scan.index_ranges import parse_indices
from tomo_scmd.scan.model import Scan


class Alignment(PreparationStep):
    """It estimates a tilt series' `shifts`, and applies those of `Motion` and `tilt_deg` too."""

    stage = Stage.ALIGNED

    def estimate(self, context: EstimationContext) -> None:
        if context.is_tilt_series:
            context.resolve(align=True)
        reader = context.reader
        if context.recipe.align is not True or reader.parameters.shifts:
            return
        views = np.arange(reader.view_count)
        if blank_views := reader.parameters.blank_views:
            views = np.delete(views, parse_indices(blank_views, reader.view_count))
        estimate = tilt_series_alignment.estimate_shifts(
            lambda index: reader.read_view(views[index]), reader.angles_deg[views]
        )
        if estimate is None:
            context.override(align=False)
            context.report("alignment", "The views are aligned already.")
            return
        if not np.abs(estimate).max() < max(reader.height, reader.width):
            raise InputError(
                "The views cannot be aligned: the estimated shifts exceed the frame size. Check "
                "logarithm and axis, or set align to false."
            )
        shifts = np.zeros((reader.view_count, 2))
        shifts[views] = estimate
        context.override(shifts=tuple(shifts.round(2).ravel().tolist()))
        context.resolve(center=reader.columns.start + (len(reader.columns) - 1) / 2)
        message = f"The views were aligned, by up to {np.abs(shifts).max():.1f} pixels."
        context.report("alignment", message)

    def apply(self, reader: FrameReader, block: RowBlock) -> None:
        if warp := _build_warp(reader):
            warped = warp.apply(block.data, block.weights, int(block.rows[0]), block.output_rows)
            block.discard_halo()
            block.data, block.weights = warped

    def halo_rows(self, reader: FrameReader) -> int:
        warp = _build_warp(reader)
        return warp.compute_halo_rows(reader.height, reader.geometry.columns) if warp else 0

    def describe(self, parameters: ScanParameters) -> list[str]:
        return ["alignment"] * bool(parameters.shifts) + ["tilt"] * bool(parameters.tilt_deg)

    def update_scan(self, scan: Scan, recipe: Recipe) -> tuple[Scan, Recipe]:
        """Undo a cone beam's detector roll once, so that the solver need not in each step."""
        geometry, center = scan.geometry, ScanParameters.from_recipe(recipe).center
        if not geometry.roll_deg or (center_row := geometry.midplane_row) is None:
            return scan, recipe
        geometry = geometry.with_center(geometry.center if center is None else center)
        pivot = center_row, geometry.center
        warp = FrameWarp(geometry.roll_deg, pivot, np.zeros((geometry.views, 2)))
        weights = None if scan.weights is None else as_stack(scan.weights)
        data, weights = warp.apply(scan.stack, weights, 0, np.arange(scan.rows))
        if not weights.any():
            raise InputError(
                f"Rotated by roll_deg ({geometry.roll_deg:g}) about center_row "
                f"({center_row:g}), the views leave the detector. Check both."
            )
        data, weights = data.reshape(scan.data.shape), weights.reshape(scan.data.shape)
        return scan.replace(data=data, weights=weights, geometry=geometry.remove_roll()), recipe


def _build_warp(reader: FrameReader) -> FrameWarp | None:
    tilt_deg, view_count = reader.parameters.tilt_deg, reader.view_count
    if not (tilt_deg or reader.parameters.shifts):
        return None
    if reader.height == 1 and tilt_deg:
        raise InputError(
            f"tilt_deg is {tilt_deg:g}, but a single sinogram has no rows to rotate. Omit tilt_deg."
        )
    values = reader.parameters.shifts or (0,) * 2 * view_count
    shifts = reshape_per_view(values, "shifts", view_count, 2)
    largest_shift, max_shift = np.abs(shifts).max(), max(reader.width, reader.height)
    if largest_shift > max_shift:
        raise InputError(
            f"shifts must be in pixels and at most {max_shift} in magnitude; got {largest_shift:g}."
        )
    return FrameWarp(tilt_deg, (reader.middle_row, reader.geometry.center), shifts)
