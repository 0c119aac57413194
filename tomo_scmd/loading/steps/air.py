"""The step that subtracts the line integral that air reads."""

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.row_block import RowBlock
from tomo_scmd.loading.step import PreparationStep, Stage
from tomo_scmd.loading.steps.beam import read_uncropped_sample
from tomo_scmd.preprocess.estimators.air import estimate_air_offset, find_air_offset
from tomo_scmd.preprocess.estimators.noise import estimate_noise_std
from tomo_scmd.preprocess.subsampling import select_staggered_views
from tomo_scmd.recipe import Recipe
from tomo_scmd.scan.model import Scan

# As a fraction of the largest line integrals.
_MAX_INCLINED_OFFSET = 0.05


class AirOffset(PreparationStep):
    stage = Stage.FINAL

    def estimate(self, context: EstimationContext) -> None:
        """The offset varies with the row, so other rows are used only if the sample has no air."""
        is_automatic = context.is_unresolved("air_offset")
        if is_automatic:
            context.override(air_offset=_estimate_offset(context))
        shows_no_air = is_automatic and context.recipe.air_offset == 0
        # The extended sample also serves the estimate of the center.
        may_extend = shows_no_air or context.is_unresolved("center")
        if may_extend and context.extend_sample_to_all_rows() and shows_no_air:
            context.override(air_offset=_estimate_offset(context))

    def apply(self, reader: FrameReader, block: RowBlock) -> None:
        if offset := reader.parameters.air_offset:
            block.data -= np.float32(offset)

    def update_scan(self, scan: Scan, recipe: Recipe) -> tuple[Scan, Recipe]:
        applied, offset = float(scan.settings.get("air_offset", 0)), recipe.air_offset
        if offset == "auto":
            data, weights, geometry = scan.select_sample()
            data += applied
            noise = estimate_noise_std(*select_staggered_views(data, weights, geometry.angles_deg))
            offset = estimate_air_offset(data, noise, geometry.angles_deg)
            offset = _discard_plate(offset, data) if scan.geometry.is_inclined else offset
        data = scan.data if offset == applied else scan.data - float(offset - applied)
        scan = scan.replace(data=data, settings={**scan.settings, "air_offset": offset})
        return scan, recipe.resolve(air_offset=offset)


def _discard_plate(offset: float, data: Array) -> float:
    """In laminography, a wide plate is as uniform as air, so only a small offset is the beam's."""
    return offset if offset < _MAX_INCLINED_OFFSET * np.quantile(data, 0.99) else 0.0


def _estimate_offset(context: EstimationContext) -> float:
    data, weights, geometry = context.get_sample()
    if not weights.any():
        return 0.0
    if context.has_explicit_open_columns:
        return float(np.median(data[..., context.get_open_columns()].mean(axis=2)))
    noise_std = estimate_noise_std(data, weights, geometry.angles_deg)
    offset = find_air_offset(data, noise_std, geometry.angles_deg)
    if context.reader.parameters.laminography_deg and context.reader.trajectory.is_inclined:
        return _discard_plate(offset or 0.0, data)
    # Within a crop, the flat interior of an object can pass for air.
    if offset != 0 and (block := read_uncropped_sample(context)):
        outer_offset = find_air_offset(block.data, noise_std, context.reader.angles_deg)
        # The crop may exclude a holder, which reads higher than the rays within it.
        limit = (
            np.quantile(data, 0.05) + 2 * noise_std if offset is None else offset - 0.1 * data.std()
        )
        if outer_offset is not None and outer_offset <= limit:
            return outer_offset
    return offset or 0.0
