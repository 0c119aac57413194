"""Steps that decide, for the whole detector, which stored frames, values and rows are usable.

`FrameReader` applies their settings, because they precede the flat-field correction.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomo_scmd.array_types import get_spaced_indices
from tomo_scmd.errors import InputError
from tomo_scmd.io.source import Frames
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.step import PreparationStep
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.scan import detector_limits, reference_frames
from tomo_scmd.scan.index_ranges import format_runs
from tomo_scmd.scan.unlit_rows import find_unlit_rows

_FRAME_SETTINGS = ("excluded_flats", "excluded_darks", "gap_values", "saturation")
_MAX_SAMPLE_VALUES = 2**26


class FrameScreening(PreparationStep):
    """Find faulty flats and darks, gap markers and saturation, regardless of `rows` and `crop`."""

    def estimate(self, context: EstimationContext) -> None:
        source = context.reader.source
        has_stored_counts = not (source.geometry or source.contains_line_integrals)
        if (source.flats or has_stored_counts) and context.is_unresolved(*_FRAME_SETTINGS):
            self._screen_sample(context)
        context.resolve(**dict.fromkeys(_FRAME_SETTINGS))

    def _screen_sample(self, context: EstimationContext) -> None:
        source = context.reader.source
        view_count, height, width = source.projections.shape
        view_indices = get_spaced_indices(view_count, reference_frames.SAMPLE_VIEW_COUNT)
        frame_count = sum(series.frames.shape[0] for series in (*source.flats, *source.darks))
        rows = reference_frames.select_screening_rows(height)
        max_row_count = _MAX_SAMPLE_VALUES // (width * (frame_count + len(view_indices)))
        if not max_row_count:
            return
        rows = rows[get_spaced_indices(len(rows), max_row_count)]
        views = np.concatenate(
            [source.projections.read(rows, slice(v, v + 1)) for v in view_indices]
        )

        def read_frames(stacks: list[Frames]) -> NDArray[Any]:
            return np.concatenate([stack.read(rows) for stack in stacks] or [views[:0]])

        flats, darks = (read_frames([x.frames for x in y]) for y in (source.flats, source.darks))
        if context.is_unresolved("gap_values"):
            gap_values = detector_limits.find_gap_values(views, flats)
            context.resolve(gap_values=gap_values or None)
            context.diagnostics += detector_limits.describe_gap_values(gap_values, views)
        flats, darks, views = (
            detector_limits.mask_gap_values(frames, context.reader.parameters.gap_values)
            for frames in (flats, darks, views)
        )
        labels = np.repeat(
            np.arange(len(source.flats)), [series.frames.shape[0] for series in source.flats] or 0
        )
        faulty = reference_frames.find_faulty_references(flats, darks, views, labels)
        for kind, indices, frames in zip(("flats", "darks"), faulty, (flats, darks), strict=True):
            if context.is_unresolved(f"excluded_{kind}"):
                context.resolve(**{f"excluded_{kind}": format_runs(indices)})
                context.diagnostics += reference_frames.describe_excluded_frames(
                    kind, indices, len(frames)
                )
        valid_flats = np.delete(flats, faulty[0], axis=0)
        context.resolve(saturation=detector_limits.find_saturation_level(views, valid_flats))

    def describe(self, parameters: ScanParameters) -> list[str]:
        names = {
            "faulty flats": parameters.excluded_flats,
            "faulty darks": parameters.excluded_darks,
            "detector gaps": parameters.gap_values,
        }
        return [name for name, value in names.items() if value]


class UnlitRows(PreparationStep):
    """Find the rows that the beam does not reach, by comparison with the brightest rows."""

    def estimate(self, context: EstimationContext) -> None:
        reader = context.reader
        is_testable = reader.source.flats and reader.height * reader.width <= _MAX_SAMPLE_VALUES
        if is_testable and reader.height > 1 and context.is_unresolved("unlit_rows"):
            rows = find_unlit_rows(reader.with_settings(crop=None).read_first_beam())
            context.resolve(unlit_rows=format_runs(rows))
            if np.isin(reader.rows, rows).all():
                raise InputError(
                    f"The beam does not reach the rows {format_runs(rows)}, so the requested rows "
                    "have no usable value. Set rows to others."
                )
        context.resolve(unlit_rows=None)
