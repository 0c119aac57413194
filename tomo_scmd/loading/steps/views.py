"""The step that excludes blank views.

The estimates of per-view quantities share `EstimationContext.view_sample`: `BlankViews` reads it,
`BeamDrift` corrects it, and `ScanArc` releases it.
"""

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.row_block import RowBlock
from tomo_scmd.loading.step import PreparationStep, Stage, read_block
from tomo_scmd.preprocess.estimators import beam_intensity
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.scan.index_ranges import format_runs, parse_indices


class BlankViews(PreparationStep):
    """Exclude views that were taken without the beam or without the object."""

    def resolve_defaults(self, context: EstimationContext) -> None:
        if context.is_simulated:
            context.resolve(blank_views=None)

    def estimate(self, context: EstimationContext) -> None:
        reader = context.reader
        if reader.source.angles_deg is None or context.is_unresolved("blank_views", "drift"):
            sample = read_block(context.steps, reader, context.rows, Stage.VALIDATED)
            context.view_sample = sample if sample.is_usable else None
        if (block := context.view_sample) and context.is_unresolved("blank_views"):
            blank = beam_intensity.find_blank_views(
                block.data, block.get_weights() == 0, reader.angles_deg, reader.is_from_counts
            )
            context.resolve(blank_views=format_runs(blank))
            self.apply(context.reader, block)
            if len(blank):
                message = f"The views {format_runs(blank)} are blank, and get no weight."
                context.report("blank_views", message)
        context.resolve(blank_views=None)

    def apply(self, reader: FrameReader, block: RowBlock) -> None:
        if text := reader.parameters.blank_views:
            blank = parse_indices(text, reader.view_count, "blank_views", "views")
            block.exclude_values(np.isin(np.arange(reader.view_count), blank)[:, None, None])

    def describe(self, parameters: ScanParameters) -> list[str]:
        return ["blank views"] if parameters.blank_views else []


def reshape_per_view(values: tuple[float, ...], name: str, views: int, per_view: int) -> Doubles:
    """Return the values of the setting `name` as a (views, per_view) array."""
    if len(values) != views * per_view:
        raise InputError(
            f"{name} has {len(values)} numbers, but {views} views need {views * per_view}. If it "
            "comes from another scan's recipe, omit it."
        )
    return np.array(values, float).reshape(views, per_view)
