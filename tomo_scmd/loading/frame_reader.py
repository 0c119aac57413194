"""Read a source's frames as uncorrected line integrals: oriented, cropped and flat-fielded."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tomo_scmd.array_types import Array, Doubles, Indices, get_spaced_indices
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import Geometry, VectorGeometry
from tomo_scmd.io.frames import SelectedFrames
from tomo_scmd.io.source import Frames, ReferenceSeries, Source
from tomo_scmd.loading.acquisition import build_geometry, build_trajectory, get_angles
from tomo_scmd.preprocess.corrections import saturation
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.runtime import memory
from tomo_scmd.runtime.threads import run_parallel_for
from tomo_scmd.scan.detector_limits import mask_gap_values
from tomo_scmd.scan.flat_field import (
    compute_mean_frame,
    convert_to_line_integrals,
    mask_unlit_pixels,
)
from tomo_scmd.scan.index_ranges import parse_indices

_ALL = slice(None)
_CONVERSION_CHUNK_SIZE = 200_000


@dataclass(frozen=True)
class FrameReader:
    """A source under a recipe. Rows are counted along the rotation axis."""

    source: Source
    recipe: Recipe
    weights: Frames | None = None
    """The ray weights of a scan that was given as arrays."""

    def with_settings(self, **values: Any) -> Self:
        return replace(self, recipe=self.recipe.model_copy(update=values))

    @functools.cached_property
    def parameters(self) -> ScanParameters:
        return ScanParameters.from_recipe(self.recipe)

    @functools.cached_property
    def geometry(self) -> Geometry:
        """The in-plane geometry after the crop and before binning."""
        return build_geometry(self.source, self.parameters, self.width, self.columns)

    @property
    def has_trajectory(self) -> bool:
        """Whether the scan is helical, inclined or given by vectors, rather than circular."""
        parameters = self.parameters
        return bool(self.source.vectors or parameters.helical_pitch or parameters.laminography_deg)

    @functools.cached_property
    def trajectory(self) -> VectorGeometry:
        """The geometry of all rows, after the crop and before binning."""
        arguments = self.source, self.parameters, self.geometry, self.height, self.columns
        return build_trajectory(*arguments)

    @property
    def angles_deg(self) -> Doubles:
        return get_angles(self.source, self.parameters)

    @property
    def view_count(self) -> int:
        return self.source.projections.shape[0]

    @property
    def _is_transposed(self) -> bool:
        return self.parameters.axis == "horizontal"

    @property
    def height(self) -> int:
        return self.source.projections.shape[1 + self._is_transposed]

    @property
    def width(self) -> int:
        """The number of columns before the crop."""
        return self.source.projections.shape[2 - self._is_transposed]

    @functools.cached_property
    def rows(self) -> Indices:
        """The requested rows."""
        return parse_indices(self.parameters.rows, self.height)

    @functools.cached_property
    def columns(self) -> range:
        """The columns within the crop."""
        columns = parse_indices(self.parameters.crop, self.width, "crop", "columns")
        return range(columns[0], columns[-1] + 1)

    @functools.cached_property
    def flats(self) -> list[ReferenceSeries]:
        """The source's flats, without `excluded_flats`."""
        return _exclude_frames(self.source.flats, self.parameters.excluded_flats, "flats")

    @functools.cached_property
    def darks(self) -> list[ReferenceSeries]:
        """The source's darks, without `excluded_darks`."""
        return _exclude_frames(self.source.darks, self.parameters.excluded_darks, "darks")

    @property
    def is_cone(self) -> bool:
        return self.parameters.beam == "cone"

    @property
    def middle_row(self) -> float:
        """The row of the central ray, about which a tilt correction rotates the frames."""
        center_row = self.parameters.center_row if self.is_cone else None
        return (self.height - 1) / 2 if center_row is None else center_row

    @property
    def is_from_counts(self) -> bool:
        return self.parameters.logarithm or (
            self.source.open_beam is not None and self.source.opacity in (None, 1)
        )

    def require_memory(self, max_rows: int | None = None) -> None:
        """Refuse, from the shapes alone, a scan whose requested rows do not fit in memory.

        With `max_rows`, only that many of them have to fit.
        """
        try:
            row_count = min(len(self.rows), max_rows or self.height)
        except (
            InputError
        ):  # `rows` may refer to the other axis; it is validated once that is known.
            row_count = 1
        references = (series.frames.shape[0] for series in (*self.source.flats, *self.source.darks))
        frame_count = max([self.view_count, *references])
        memory.check_available(
            4 * frame_count * row_count * self.width,
            f"Loading {frame_count:,} frames of {row_count:,} × {self.width:,} pixels",
            "Load fewer rows at a time, with rows."
            if row_count > 1
            else "Export the scan with fewer views or columns, or use a machine with more memory.",
        )

    def read_stored(self, frames: Frames, rows: Indices, views: slice = _ALL) -> NDArray[Any]:
        """Return (views, rows, columns) values of `frames`, in the file's data type.

        With `gap_values`, they are float32, and NaN in the gaps.
        """
        indices = range(frames.shape[0])[views]
        memory.check_available(
            4 * len(indices) * len(rows) * self.width,
            f"Reading {len(indices)} frames of {len(rows)} × {self.width} pixels",
            "Read fewer rows at a time, with rows.",
        )
        if self._is_transposed:
            file_rows = np.array(self.columns)
            stored = np.array(
                [frames.read(file_rows, slice(view, view + 1))[0][:, rows].T for view in indices]
            )
        else:
            stored = frames.read(rows, views)[..., self.columns.start : self.columns.stop]
        return mask_gap_values(stored, self.parameters.gap_values)

    def read_first_beam(self) -> Array:
        """Return the first flat less the first dark, for all rows."""
        rows, first = np.arange(self.height), slice(1)
        flat = self.read_stored(self.flats[0].frames, rows, first)[0]
        return np.subtract(
            flat, self._average_series(self.darks[:1], rows, first), dtype=np.float32
        )

    def read_line_integrals(
        self, rows: Indices, views: slice = _ALL, reference_frames: slice = _ALL
    ) -> tuple[Array, Array | None]:
        """Read and flat-field these rows.

        Args:
            rows: Ascending detector rows.
            views: The projections to read.
            reference_frames: The frames of each series of flats and darks to average.

        Returns:
            (views, rows, columns) line integrals, which are not finite where a ray has no valid
            value, and the (rows, columns) open-beam counts if they are known.
        """
        parameters = self.parameters
        stored = self.read_stored(self.source.projections, rows, views)
        dark = self._average_series(self.darks, rows, reference_frames)
        positions, flats = self._read_flats(rows, reference_frames)
        beams, is_flat_clipped = (flats - dark) * np.float32(self.source.flat_scale), None
        if parameters.saturation and parameters.logarithm:
            masks = saturation.find_clipped_pixels(flats, parameters.saturation)
            for beam, is_clipped in zip(beams, masks, strict=True):
                saturation.restore_clipped_beam(beam, is_clipped, parameters.overexposure)
            is_flat_clipped = masks.any(axis=0) if masks.any() else None
        if self.source.flats:
            beams = mask_unlit_pixels(beams, parameters.least_beam)
        if parameters.unlit_rows:
            unlit_rows = parse_indices(parameters.unlit_rows, self.height, "unlit_rows")
            beams[:, np.isin(rows, unlit_rows)] = 0
        data = np.empty(stored.shape, np.float32)
        view_times = np.arange(self.view_count)[views] + 0.5
        flat_positions = np.interp(view_times, positions, np.arange(len(beams)))
        chunk_size = max(_CONVERSION_CHUNK_SIZE // stored[0].size, 1) if len(beams) == 1 else 1

        def convert_chunks(first: int, last: int) -> None:
            for start in range(first * chunk_size, last * chunk_size, chunk_size):
                chunk = slice(start, start + chunk_size)
                index, fraction = int(flat_positions[start]), np.float32(flat_positions[start] % 1)
                beam = beams[index]
                if fraction:
                    beam = beam + fraction * (beams[index + 1] - beam)
                with np.errstate(all="ignore"):
                    np.subtract(stored[chunk], dark, out=data[chunk], dtype=np.float32)
                    if parameters.logarithm:
                        convert_to_line_integrals(data[chunk], beam)
                        if is_flat_clipped is not None:
                            is_clipped = is_flat_clipped & (stored[chunk] >= parameters.saturation)
                            saturation.restore_clipped_rays(data[chunk], is_clipped)
                    elif self.source.flats:
                        data[chunk] /= np.where(beam > 0, beam, np.nan)

        run_parallel_for(convert_chunks, -(-len(data) // chunk_size), work=data.size)
        if parameters.logarithm:
            return data, np.where(beams.min(axis=0) > 0, beams.mean(axis=0), np.float32(0))
        if self.source.open_beam is None:
            return data, None
        return data, self.read_stored(self.source.open_beam, rows)[0].astype(np.float32)

    def read_view(self, view: int, rows: Indices | None = None) -> Array:
        """Return one view for a rough estimate: all finite, from the first flat and dark only."""
        return self._read_view_and_beam(view, np.arange(self.height) if rows is None else rows)[0]

    def read_sample_views(self, rows: Indices) -> tuple[Array, Array | None]:
        """Return four views of `rows`, as `read_view` does, and their open beam."""
        pairs = [self._read_view_and_beam(v, rows) for v in get_spaced_indices(self.view_count, 4)]
        return np.array([view for view, _ in pairs]), pairs[0][1]

    def _read_view_and_beam(self, view: int, rows: Indices) -> tuple[Array, Array | None]:
        (data,), beam = self.read_line_integrals(rows, slice(view, view + 1), slice(1))
        is_finite = np.isfinite(data)
        median = np.median(data[is_finite]) if is_finite.any() else np.float32(0)
        return np.where(is_finite, data, median), beam

    def _read_flats(self, rows: Indices, frames: slice) -> tuple[list[float], Array]:
        """Return each flat series' position among the projections, and its mean frame."""
        flats = self.flats
        if not flats:
            level = self.parameters.flats if isinstance(self.parameters.flats, float) else 1
            return [0], np.full((1, len(rows), len(self.columns)), level, np.float32)
        if not self.parameters.interpolate_flats:
            return [0], self._average_series(flats, rows, frames)[None]
        positions = sorted({series.position for series in flats})
        groups = [[series for series in flats if series.position == p] for p in positions]
        return positions, np.array([self._average_series(group, rows, frames) for group in groups])

    def _average_series(self, series: list[ReferenceSeries], rows: Indices, frames: slice) -> Array:
        """Return the mean frame of `series` or, if it is empty, the constant dark level."""
        if not series:
            level = self.parameters.darks if isinstance(self.parameters.darks, float) else 0
            return np.full((len(rows), len(self.columns)), level, np.float32)
        return compute_mean_frame(
            np.concatenate([self.read_stored(each.frames, rows, frames) for each in series])
        )


def _exclude_frames(
    series: list[ReferenceSeries], excluded: str | None, kind: str
) -> list[ReferenceSeries]:
    """Return `series` without the `excluded` frames, whose indices count through all series."""
    if not excluded:
        return series
    counts = [each.frames.shape[0] for each in series]
    is_kept = np.ones(sum(counts), bool)
    is_kept[parse_indices(excluded, len(is_kept), f"excluded_{kind}", kind)] = False
    if not is_kept.any():
        raise InputError(
            f"excluded_{kind} ({excluded}) leaves no frame. Set {kind} to none instead."
        )
    return [
        each._replace(frames=SelectedFrames(each.frames, np.flatnonzero(mask)))
        for each, mask in zip(series, np.split(is_kept, np.cumsum(counts)[:-1]), strict=True)
        if mask.any()
    ]
