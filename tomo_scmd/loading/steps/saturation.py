"""The step that reports saturation, and estimates the open beam of saturated flats."""

import numpy as np

from tomo_scmd.array_types import get_spaced_indices
from tomo_scmd.loading.estimation import EstimationContext, select_sample_rows
from tomo_scmd.loading.step import PreparationStep, Stage, read_block
from tomo_scmd.preprocess.estimators.overexposure import estimate_overexposure
from tomo_scmd.recipe.resolved import ScanParameters

_MAX_VIEWS = 360


class Saturation(PreparationStep):
    """Its estimate needs the center. `FrameReader` applies it, in the flat-field correction."""

    def estimate(self, context: EstimationContext) -> None:
        reader = context.reader
        level = reader.parameters.saturation
        if level and reader.parameters.logarithm and context.is_unresolved("overexposure"):
            stored = reader.read_stored(reader.source.projections, context.rows)
            overexposure = _estimate_from_row(context, level)
            context.resolve(overexposure=overexposure)
            context.invalidate_sample()
            message = (
                f"The detector saturates at {level:.0f}, in {np.count_nonzero(stored >= level):,} "
                f"of {stored.size:,} sampled values."
            )
            if overexposure > 1:
                message += f" The open beam is estimated at {overexposure:g} times the flats."
            context.warn("saturation", message)
        context.resolve(overexposure=1.0)

    def describe(self, parameters: ScanParameters) -> list[str]:
        return ["saturation"] if parameters.saturation and parameters.logarithm else []


def _estimate_from_row(context: EstimationContext, level: float) -> float:
    """Use the middle one of the sample rows whose open beam depends on `overexposure`."""
    reader, rows = context.reader, context.rows
    if reader.is_cone:
        rows = select_sample_rows(reader, np.arange(reader.height), reader.middle_row)
    beam, doubled_beam = (
        each.read_line_integrals(rows, slice(1))[1]
        for each in (reader, reader.with_settings(overexposure=2.0))
    )
    assert beam is not None
    assert doubled_beam is not None
    rows = rows[np.mean(doubled_beam > beam, axis=1) > 0.8 * np.mean(beam > 0, axis=1)]
    if not len(rows):
        return 1.0
    rows, views = rows[[len(rows) // 2]], get_spaced_indices(reader.view_count, _MAX_VIEWS)
    data = read_block(context.steps, reader, rows, Stage.CORRECTED).data[views]
    is_clipped = reader.read_stored(reader.source.projections, rows)[views] >= level
    return estimate_overexposure(data, is_clipped, reader.geometry[views])
