"""The state that the steps' estimates share: the recipe so far, and samples of the scan."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tomo_scmd.array_types import Array, Indices, get_spaced_indices
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import Geometry
from tomo_scmd.loading.frame_reader import FrameReader
from tomo_scmd.loading.row_block import RowBlock
from tomo_scmd.loading.step import PreparationStep, Stage, read_block
from tomo_scmd.preprocess.estimators.rotation_center import (
    is_object_truncated,
    is_within_field_of_view,
)
from tomo_scmd.recipe import Recipe
from tomo_scmd.scan.diagnostics import Diagnostic
from tomo_scmd.scan.index_ranges import parse_indices
from tomo_scmd.scan.sampling import (
    compute_row_contrast,
    count_sample_rows,
    select_representative_rows,
)

# A row whose line integrals have a lower standard deviation may contain only air.
_MIN_OBJECT_CONTRAST = 0.15

Sample = tuple[Array, Array, Geometry]
"""(views, rows, columns) data less the air offset, with weights and geometry, sorted by angle."""


def select_sample_rows(reader: FrameReader, rows: Indices, near: float | None = None) -> Indices:
    """Return a few of `rows` that show the object: spread out, or closest to the row `near`."""
    rows = rows[get_spaced_indices(len(rows), 256)]
    contrast = compute_row_contrast(*reader.read_sample_views(rows))
    index = None if near is None else float(np.interp(near, rows, np.arange(len(rows))))
    count = count_sample_rows(reader.view_count, len(reader.columns))
    return rows[select_representative_rows(contrast, count, near_row=index)]


class EstimationContext:
    """A scan whose recipe is being resolved. Until a correction is resolved, it is off."""

    def __init__(self, reader: FrameReader, steps: Sequence[PreparationStep]) -> None:
        self.reader, self.steps = reader, steps
        self.requested = reader.recipe
        """The recipe before any estimate."""
        self.detected_settings: set[str] = set()
        """The settings whose current value is a first guess from the data."""
        self.diagnostics = list(reader.source.diagnostics)
        # A simulated scan with defects is corrected like a measured one.
        self.is_simulated = (
            reader.source.truth is not None and not reader.source.has_simulated_defects
        )
        self.is_tilt_series = reader.source.is_tilt_series or reader.recipe.align is True
        self.has_explicit_open_columns = reader.parameters.open_columns is not None
        self.has_explicit_air_offset = not reader.recipe.is_auto("air_offset")
        self.has_explicit_center = reader.parameters.center is not None
        self.has_explicit_center_row = reader.parameters.center_row is not None
        self.output_crop = reader.recipe.crop
        """The `crop` of the final recipe. The estimates may use a different one."""
        self.view_sample: RowBlock | None = None
        """The sample rows in acquisition order, for the estimates of per-view quantities."""
        self._block: RowBlock | None = None

    @property
    def recipe(self) -> Recipe:
        return self.reader.recipe

    def override(self, **values: Any) -> None:
        """Set these settings, whatever their current values."""
        self.reader = self.reader.with_settings(**values)

    def resolve(self, **values: Any) -> None:
        """Set those of these settings that are still "auto"."""
        self.reader = dataclasses.replace(self.reader, recipe=self.recipe.resolve(**values))

    def is_unresolved(self, *names: str) -> bool:
        """Return whether any of these settings is still "auto"."""
        return any(map(self.recipe.is_auto, names))

    def report(self, code: str, message: str) -> None:
        self.diagnostics.append(Diagnostic(code, message))

    def warn(self, code: str, message: str) -> None:
        self.diagnostics.append(Diagnostic(code, message, "warning"))

    @functools.cached_property
    def rows(self) -> Indices:
        """The sample rows. For a cone beam or a tilt series, they need not be requested ones."""
        reader = self.reader
        uses_all_rows = reader.is_cone or self.is_tilt_series
        return select_sample_rows(
            reader, np.arange(reader.height) if uses_all_rows else reader.rows
        )

    def extend_sample_to_all_rows(self) -> bool:
        """Sample the whole detector from now on, if the requested rows show no complete object."""
        reader = self.reader
        if len(reader.rows) == reader.height or reader.is_cone or not reader.is_from_counts:
            return False
        if not (is_object_truncated(self.get_sample()[0]) and _is_object_in_other_rows(reader)):
            return False
        self.rows = select_sample_rows(reader, np.arange(reader.height))
        self.invalidate_sample()
        return True

    def invalidate_sample(self) -> None:
        self._block = None

    def get_sample(self) -> Sample:
        return self.sort_by_angle(self._get_cached_block())

    def _get_cached_block(self) -> RowBlock:
        self._block = self._block or read_block(self.steps, self.reader, self.rows, Stage.ALIGNED)
        return self._block

    def read_planar_block(self, **overrides: Any) -> RowBlock:
        """Return the sample rows under `overrides`; of a cone beam, those nearest its midplane."""
        reader, rows = self.reader.with_settings(**overrides), self.rows
        if reader.is_cone:
            rows = select_sample_rows(reader, np.arange(reader.height), reader.middle_row)
        elif not overrides:
            return self._get_cached_block()
        return read_block(self.steps, reader, rows, Stage.ALIGNED)

    def sort_by_angle(self, block: RowBlock) -> Sample:
        geometry = self.reader.geometry
        order = np.argsort(geometry.angles_deg, kind="stable")
        data = block.data[order]
        data -= self.reader.parameters.air_offset
        return data, block.get_weights()[order], geometry[order]

    def get_open_columns(self) -> Indices:
        """Return the indices of `open_columns` within the crop."""
        text, crop = self.reader.parameters.open_columns, self.reader.columns
        if text is None:
            return np.arange(0)
        columns = parse_indices(text, self.reader.width, "open_columns", "columns")
        if columns[0] < crop.start or columns[-1] >= crop.stop:
            raise InputError(
                f"open_columns ({text}) must lie within the crop ({crop.start}:{crop.stop}). "
                "Change either."
            )
        return columns - crop.start


def _is_object_in_other_rows(reader: FrameReader) -> bool:
    """Return whether unrequested rows show a clearer object, with air on both sides."""
    requested = reader.rows[get_spaced_indices(len(reader.rows), 16)]
    requested_contrast = compute_row_contrast(*reader.read_sample_views(requested)).max()
    if requested_contrast > _MIN_OBJECT_CONTRAST:
        return False
    views, beam = reader.read_sample_views(get_spaced_indices(reader.height, 16))
    contrast = compute_row_contrast(views, beam)
    is_clearer = bool(contrast.max() > 3 * requested_contrast)
    return is_clearer and is_within_field_of_view(views[:, [contrast.argmax()]])
