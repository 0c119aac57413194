"""The step that removes changes of the beam's intensity between views."""

import numpy as np

from tomo_scmd.array_types import Array, Doubles, Indices
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.row_block import RowBlock
from tomo_scmd.loading.step import PreparationStep, Stage, apply_stage
from tomo_scmd.loading.steps.beam import read_uncropped_sample
from tomo_scmd.loading.steps.views import reshape_per_view
from tomo_scmd.preprocess.estimators import beam_drift
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.scan.index_ranges import format_runs


class BeamDrift(PreparationStep):
    """Subtract each view's change in beam intensity, as measured in the open columns."""

    stage = Stage.CORRECTED

    def resolve_defaults(self, context: EstimationContext) -> None:
        if context.is_simulated:
            context.resolve(drift=None)
        if context.is_tilt_series and not context.has_explicit_open_columns:
            context.resolve(open_columns=None, drift=None)  # Its edges rarely show vacuum.

    def estimate(self, context: EstimationContext) -> None:
        if block := context.view_sample:
            # Until the center is known, a wire on the axis would be removed as a stripe.
            apply_stage(context.steps, context.reader.with_settings(rings=False), block, self.stage)
            self._estimate_drift(context, block.data)
        context.resolve(open_columns=None, drift=None)

    def _estimate_drift(self, context: EstimationContext, data: Array) -> None:
        drift = None
        if context.is_unresolved("open_columns"):
            columns, drift = _measure_drift(context.reader, data)
            context.resolve(open_columns=format_runs(columns + context.reader.columns.start))
            if not context.is_unresolved("drift"):
                return
            if not len(columns) and (block := read_uncropped_sample(context)):
                drift = _measure_drift(context.reader, block.data)[1]
        elif len(columns := context.get_open_columns()) and context.is_unresolved("drift"):
            drift = beam_drift.estimate_drift(data, columns, context.has_explicit_open_columns)
        if drift is not None:
            context.resolve(drift=tuple(float(f"{value:.4g}") for value in drift))
            data -= drift.astype(np.float32)[:, None, None]
            context.report(
                "beam_drift",
                f"The beam drifted by {np.ptp(drift):.2g} in the open columns, which is corrected.",
            )

    def apply(self, reader: FrameReader, block: RowBlock) -> None:
        if drift := reader.parameters.drift:
            offsets = reshape_per_view(drift, "drift", reader.view_count, 1)
            block.data -= offsets.astype(np.float32)[..., None]

    def describe(self, parameters: ScanParameters) -> list[str]:
        source = f" (open columns {parameters.open_columns})" if parameters.open_columns else ""
        return [f"drift{source}"] if parameters.drift else []


def _measure_drift(reader: FrameReader, data: Array) -> tuple[Indices, Doubles | None]:
    """Return the open columns of `data`, and the drift in them if it is significant."""
    may_be_offset_scan = reader.source.angles_deg is None or np.ptp(reader.angles_deg) > 300
    columns = beam_drift.find_open_columns(data, bool(may_be_offset_scan))
    if not len(columns):
        return columns, None
    return beam_drift.select_verified_drift(data, columns, reader.angles_deg)
