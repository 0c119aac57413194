"""Steps that remove the detector's defects: invalid values, dead pixels and zingers."""

from typing import ClassVar

import numpy as np

from tomo_scmd.array_types import Doubles, Indices
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.row_block import RowBlock, count_by_row
from tomo_scmd.loading.step import PreparationStep, Stage
from tomo_scmd.preprocess.corrections.dead_pixels import find_constant_gaps, find_dead_pixels
from tomo_scmd.preprocess.corrections.zingers import find_zingers
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.scan.starved_rays import STARVED_RAYS_MESSAGE, restore_starved_rays
from tomo_scmd.scan.unlit_rows import UNLIT_ROWS_MESSAGE

_DEFAULT_ZINGER_THRESHOLD = 5.0


class InvalidValues(PreparationStep):
    """Exclude gaps and values that are not finite, but keep starved rays. Count unlit rows."""

    defect_messages: ClassVar = {
        "unusable": "Values that are unlit, not finite or not above the dark get no weight: {:,}.",
        "unlit": UNLIT_ROWS_MESSAGE,
        "starved_rays": STARVED_RAYS_MESSAGE,
    }

    def resolve_defaults(self, context: EstimationContext) -> None:
        context.resolve(starved_rays=True)

    def apply(self, reader: FrameReader, block: RowBlock) -> None:
        is_invalid = ~np.isfinite(block.data)
        if reader.parameters.starved_rays and reader.parameters.logarithm:
            block.defect_counts["starved_rays"] = np.zeros(len(block.rows), np.intp)
            if is_invalid.any():
                is_starved = restore_starved_rays(block.data, reader.angles_deg)
                block.defect_counts["starved_rays"] = count_by_row(is_starved)
                is_invalid &= ~is_starved
        if reader.parameters.dead_pixels:
            is_invalid |= find_constant_gaps(block.data)
        block.defect_counts["unusable"] = count_by_row(is_invalid)
        if block.open_beam is not None:
            is_unlit = ~(block.open_beam > 0).any(axis=1)
            block.defect_counts["unlit"] = is_unlit.astype(np.intp)
        block.exclude_values(is_invalid)


class DeadPixels(PreparationStep):
    stage = Stage.CORRECTED
    defect_messages: ClassVar = {"dead": "Stuck or erratic pixels get no weight: {:,}."}

    def resolve_defaults(self, context: EstimationContext) -> None:
        context.resolve(dead_pixels=can_detect_defects(context))

    def apply(self, reader: FrameReader, block: RowBlock) -> None:
        if reader.parameters.dead_pixels:
            is_dead = find_dead_pixels(block.data, get_row_centers(reader, block.rows))
            block.defect_counts["dead"] = is_dead.sum(axis=1)
            block.exclude_values(is_dead)

    def describe(self, parameters: ScanParameters) -> list[str]:
        return ["dead pixels"] * parameters.dead_pixels


class Zingers(PreparationStep):
    stage = Stage.CORRECTED
    defect_messages: ClassVar = {"zingers": "Zingers and other spikes get no weight: {:,}."}

    def resolve_defaults(self, context: EstimationContext) -> None:
        context.resolve(zingers=_DEFAULT_ZINGER_THRESHOLD if can_detect_defects(context) else None)

    def apply(self, reader: FrameReader, block: RowBlock) -> None:
        if threshold := reader.parameters.zingers:
            angles_deg = reader.geometry.angles_deg
            is_zinger = find_zingers(block.data, angles_deg, threshold, reader.is_from_counts)
            block.defect_counts["zingers"] = count_by_row(is_zinger)
            block.exclude_values(is_zinger)

    def describe(self, parameters: ScanParameters) -> list[str]:
        return ["zingers"] if parameters.zingers else []


def can_detect_defects(context: EstimationContext) -> bool:
    """A simulated scan has no defects, and the views of an unaligned tilt series do not match."""
    return not (context.is_simulated or context.is_tilt_series)


def get_row_centers(reader: FrameReader, rows: Indices) -> Doubles | None:
    """Return the column of the rotation axis in each of `rows`; None until it is known."""
    if reader.parameters.center is None:
        return None
    slope = np.tan(np.deg2rad(reader.parameters.tilt_deg))
    return reader.geometry.center + slope * (rows - reader.middle_row)
