"""Steps that determine the shape of the beam and the columns that it illuminates."""

import numpy as np

from tomo_scmd.array_types import Indices
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import create_cone_from_fan
from tomo_scmd.loading.estimation import EstimationContext
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.row_block import RowBlock
from tomo_scmd.loading.step import PreparationStep, Stage, read_block
from tomo_scmd.scan.flat_field import mask_unlit_pixels
from tomo_scmd.scan.index_ranges import parse_row_step

_MIN_RELATIVE_ILLUMINATION = 0.02
_MIN_ILLUMINATED_COLUMNS = 16


class BeamShape(PreparationStep):
    """Parallel, fan or cone beam, and a cone's central row."""

    def estimate(self, context: EstimationContext) -> None:
        reader, stored = context.reader, context.reader.source.geometry
        has_source = bool(reader.geometry.divergence)
        is_cone = stored.couples_rows if stored and stored.divergence else reader.height > 1
        is_cone |= reader.source.vectors is not None
        context.resolve(beam="parallel" if not has_source else "cone" if is_cone else "fan")
        reader, parameters = context.reader, context.reader.parameters
        if parameters.beam != "parallel" and not has_source:
            raise InputError(
                f"beam is {parameters.beam}, which needs source_to_axis and source_to_detector. "
                "Pass both."
            )
        if not reader.is_cone:
            if parameters.center_row is not None:
                raise InputError(
                    f"center_row is for cone beam, but the beam is {parameters.beam}. Omit it, or "
                    "pass source_to_axis and source_to_detector."
                )
            context.override(center_row=None)
            return
        if parse_row_step(parameters.rows) != 1:
            raise InputError(
                f"The rows of a cone beam must be adjacent; got {parameters.rows}. Give rows as "
                "first:last."
            )
        if parameters.center_row is None:
            row = (
                stored.midplane_row if stored and stored.couples_rows else reader.source.center_row
            )
            context.override(center_row=(reader.height - 1) / 2 if row is None else float(row))
        create_cone_from_fan(
            reader.geometry, reader.height, context.reader.middle_row
        )  # Validates it.


class IlluminatedCrop(PreparationStep):
    """Restrict the later estimates, but not the scan, to the illuminated columns.

    Columns behind a slit hold noise, or interpolated values that would be taken for air.
    """

    def estimate(self, context: EstimationContext) -> None:
        reader = context.reader
        if not reader.source.flats or context.has_explicit_open_columns or context.is_tilt_series:
            return
        if not context.is_unresolved("center", "air_offset", "drift", "open_columns", "tilt_deg"):
            return
        if (lit := _find_lit_columns(reader, context.rows)) != reader.columns:
            context.override(crop=f"{lit.start}:{lit.stop}")


def _find_lit_columns(reader: FrameReader, rows: Indices) -> range:
    beam = reader.read_line_integrals(rows, slice(1))[1]
    if beam is None:
        return reader.columns
    profile = mask_unlit_pixels(np.median(beam, axis=0), _MIN_RELATIVE_ILLUMINATION)
    lit = np.flatnonzero(profile) + reader.columns.start
    return range(lit[0], lit[-1] + 1) if len(lit) >= _MIN_ILLUMINATED_COLUMNS else reader.columns


def read_uncropped_sample(context: EstimationContext) -> RowBlock | None:
    """Read the sample rows over all lit columns; None if `crop` excludes none of those.

    Air and the beam's drift can be measured there if the object fills the crop.
    """
    if context.output_crop is None:
        return None
    reader = context.reader.with_settings(crop=None, rings=False, air_offset=0)
    lit = _find_lit_columns(reader, context.rows)
    if len(lit) <= len(context.reader.columns):
        return None
    reader = reader.with_settings(crop=f"{lit.start}:{lit.stop}")
    block = read_block(context.steps, reader, context.rows, Stage.CORRECTED)
    return block if block.is_usable else None
