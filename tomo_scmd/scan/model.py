"""`Scan`: line integrals with their geometry and weights, and validation of its arguments."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tomo_scmd.array_types import Array, Indices, as_stack, get_spaced_indices
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import Geometry, Grid, validate_geometry
from tomo_scmd.runtime.threads import run_parallel_for
from tomo_scmd.scan.axis_order import has_swapped_axes
from tomo_scmd.scan.count_conversion import convert_counts
from tomo_scmd.scan.diagnostics import Diagnostic, get_messages
from tomo_scmd.scan.gap_filling import fill_invalid_values
from tomo_scmd.scan.sampling import (
    compute_row_contrast,
    count_sample_rows,
    select_representative_rows,
)
from tomo_scmd.scan.unlit_rows import get_reflected_rows
from tomo_scmd.validation import validate_real_array


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Scan:
    """Line integrals with their geometry and optional ray weights.

    NaN, infinite and masked values get the weight zero. Values of weight zero are interpolated
    from their neighbors, so the attribute `data` is always finite. `scan[views]` is the scan of
    those views.

    Args:
        data: Line integrals, shape (views, columns) or (views, rows, columns). Stored as float32.
        geometry: The scan geometry, with matching view and column counts.
        weights: Nonnegative statistical weights that broadcast to `data`. Default: uniform.

    Raises:
        InputError: If a shape does not match, a weight is negative or not finite, no value is
            usable, or the first two axes of `data` appear to be swapped.
    """

    data: Array
    geometry: Geometry
    weights: Array | None
    open_beam: Array | None
    """For a scan from counts: the flat minus the dark, shape (rows, columns)."""
    output_row_slice: slice
    """The rows whose slices form the output image. A cone beam also needs adjacent rows."""
    truth: Array | None
    """The ground-truth image, for a simulated scan."""
    truth_grid: Grid | None
    settings: dict[str, Any]
    """The recipe's settings that are already applied to `data`."""
    is_prepared: bool
    """Whether the scan comes from `load` or `prepare`."""
    diagnostics: tuple[Diagnostic, ...]
    """The assumptions that were made and the corrections that were applied."""
    origin: dict[str, Any] | None
    """For a scan from `load`: the digest of its path, which its results inherit."""

    def __init__(
        self, data: ArrayLike, geometry: Geometry, *, weights: ArrayLike | None = None
    ) -> None:
        with np.errstate(over="ignore"):
            values = validate_data(data, "data", geometry).astype(np.float32, copy=False)
        ray_weights = None if weights is None else _validate_weights(weights, values.shape)
        is_invalid = np.zeros((), bool) if _is_all_finite(values) else ~np.isfinite(values)
        diagnostics: tuple[Diagnostic, ...] = ()
        if is_invalid.any():
            invalid_count, total_count = is_invalid.sum(), is_invalid.size
            message = f"{invalid_count:,} of {total_count:,} values are unusable and get no weight."
            diagnostics = (Diagnostic("unusable", message),)
        if ray_weights is not None:
            is_invalid = is_invalid | (ray_weights == 0)
        if is_invalid.all():
            raise InputError(
                "The scan has no usable value: each is NaN, infinite, of weight zero or not above "
                "the dark level. Check the data, and that flats and darks are not swapped."
            )
        if is_invalid.any():
            ray_weights = np.where(
                is_invalid, np.float32(0), np.float32(1) if ray_weights is None else ray_weights
            )
            values = values.copy()
            fill_invalid_values(values, is_invalid)
        if has_swapped_axes(values, geometry.angles_deg) and geometry.simplify().is_circular:
            raise InputError(
                f"The first two axes of data, {values.shape}, look swapped: the object rotates "
                "along the second, and not along the first. Pass data.swapaxes(0, 1)."
            )
        vars(self).update(
            data=values,
            geometry=geometry,
            weights=ray_weights,
            open_beam=None,
            output_row_slice=slice(None),
            truth=None,
            truth_grid=None,
            settings={},
            is_prepared=False,
            diagnostics=diagnostics,
            origin=None,
        )

    @classmethod
    def from_counts(
        cls,
        counts: ArrayLike,
        geometry: Geometry,
        *,
        flats: ArrayLike,
        darks: ArrayLike | None = None,
    ) -> Self:
        """Create a scan with the line integrals -log((counts - dark) / (flat - dark)).

        Faulty flats and darks are excluded. Detector gaps and pixels without illumination get the
        weight zero, as do counts that do not exceed the dark, except behind opaque material.

        Args:
            counts: Raw frames, shape (views, columns) or (views, rows, columns).
            geometry: The scan geometry.
            flats: The open-beam counts: a number, one frame, or a stack of frames to average.
            darks: The counts without beam, in the same forms. Default: zero.

        Raises:
            InputError: If a shape does not match, or no value is usable.
        """
        frames = validate_data(counts, "counts", geometry)
        flat_stack, dark_stack = (
            _validate_reference_frames(values, name, frames.shape[1:])
            for name, values in {"flats": flats, "darks": 0 if darks is None else darks}.items()
        )
        data, beam, diagnostics = convert_counts(
            as_stack(frames), flat_stack, dark_stack, geometry.angles_deg
        )
        scan = cls(data.reshape(frames.shape), geometry)
        return scan.replace(open_beam=beam, diagnostics=(*scan.diagnostics, *diagnostics))

    @property
    def rows(self) -> int:
        """The number of detector rows; 1 for a single sinogram."""
        return self.stack.shape[1]

    @property
    def output_rows(self) -> range:
        """The indices of the rows whose slices form the output image."""
        return range(self.rows)[self.output_row_slice]

    @property
    def notes(self) -> tuple[str, ...]:
        """The messages of `diagnostics`."""
        return get_messages(self.diagnostics)

    @property
    def stack(self) -> Array:
        """`data` as (views, rows, columns), also for a single sinogram."""
        return as_stack(self.data)

    def select_sample(self, is_central: bool = False) -> tuple[Array, Array, Geometry]:
        """Return (data, weights, geometry) of a few rows for estimation, sorted by angle.

        The arrays are (views, rows, columns). The rows of a cone beam are treated as fan beams;
        `is_central` selects those nearest to the orbit plane, where that is most accurate.
        """
        order = np.argsort(self.geometry.angles_deg, kind="stable")
        indices = np.ix_(order, self.select_sample_rows(is_central))
        data, geometry = self.stack[indices], self.geometry.to_planar()[order]
        if self.weights is None:
            return data, np.broadcast_to(np.float32(1), data.shape), geometry
        return data, as_stack(self.weights)[indices], geometry

    def select_sample_rows(self, is_central: bool = False, min_count: int = 1) -> Indices:
        """Return the row indices for `select_sample`; `min_count` overrides its size limit."""
        max_count = count_sample_rows(len(self.data), self.geometry.columns, min_count)
        near_row = self.geometry.midplane_row if is_central else None
        weights = self.weights
        is_usable = None if weights is None else np.asarray(as_stack(weights).any(axis=(0, 2)))
        contrast = compute_row_contrast(
            self.stack[get_spaced_indices(len(self.data), 4)], self.open_beam
        )
        return select_representative_rows(contrast, max_count, is_usable, near_row)

    def select_rows(self, rows: slice | Indices) -> Self:
        """Return the scan of `rows`. A cone becomes a fan unless `rows` is a unit-step slice."""
        geometry = self.geometry.to_planar()
        if isinstance(rows, slice) and rows.step in (None, 1):
            run = range(self.rows)[rows]
            geometry = self.geometry.select_rows(run.start, len(run))
        return self.replace(
            geometry=geometry,
            output_row_slice=slice(None),
            data=self.stack[:, rows],
            weights=None if self.weights is None else as_stack(self.weights)[:, rows],
            open_beam=None if self.open_beam is None else self.open_beam[rows],
            truth=None,
        )

    def __getitem__(self, views: int | slice | ArrayLike) -> Self:
        """Return the scan of `views`: an index, a slice, an index array or a boolean mask."""
        geometry = self.geometry[views]  # It validates the selection.
        selection = views if isinstance(views, slice) else np.atleast_1d(views)
        weights = None if self.weights is None else self.weights[selection]
        scan = self.replace(geometry=geometry, data=self.data[selection], weights=weights)
        # A part of a helix has its own default volume.
        is_same_volume = geometry.fixed_slice_count == self.geometry.fixed_slice_count
        return scan if is_same_volume else scan.replace(truth=None, truth_grid=None)

    def find_lit_source_rows(self) -> Indices | None:
        """Return the lit row that substitutes for each row; None if none is needed or possible."""
        beam = None if self.geometry.couples_rows else self.open_beam
        return None if beam is None else get_reflected_rows(beam)

    def replace(self, **changes: object) -> Self:
        """Return a shallow copy with these attributes replaced, without validation."""
        scan = copy.copy(self)
        vars(scan).update(changes)
        return scan

    def __repr__(self) -> str:
        return f"Scan({self.data.shape}, {self.geometry!r})"


def validate_scan(scan: object) -> None:
    if not isinstance(scan, Scan):
        raise InputError(
            f"scan must be a Scan; got {type(scan).__name__}. Create one with load(path) or "
            "Scan(data, geometry)."
        )


def validate_data(values: ArrayLike, name: str, geometry: Geometry) -> NDArray[Any]:
    """Return `values` as a real array, or raise `InputError` if its shape mismatches `geometry`."""
    validate_geometry(geometry)
    array = validate_real_array(values, name)
    validate_data_shape(array.shape, name, geometry)
    return array


def validate_data_shape(shape: tuple[int, ...], name: str, geometry: Geometry) -> None:
    views, columns = geometry.views, geometry.columns
    if rows := geometry.fixed_row_count:
        expected = views, rows, columns
        if shape == expected or (rows == 1 and shape == (views, columns)):
            return
        remedy = (
            "Reorder its axes with numpy.moveaxis."
            if sorted(expected) == sorted(shape)
            else "Check the geometry."
        )
        raise InputError(
            f"{name} has the shape {shape}, but this geometry needs {expected}. {remedy}"
        )
    if len(shape) in (2, 3) and (shape[0], shape[-1]) == (views, columns):
        return
    is_reordered = views in shape and columns in shape
    remedy = "Reorder its axes with numpy.moveaxis." if is_reordered else "Check the geometry."
    raise InputError(
        f"{name} has the shape {shape}, but {views} angles and {columns} columns need "
        f"({views}, {columns}) or ({views}, rows, {columns}). {remedy}"
    )


def _is_all_finite(values: Array) -> bool:
    results = []

    def check_views(first: int, last: int) -> None:
        results.append(np.isfinite([values[first:last].min(), values[first:last].max()]).all())

    run_parallel_for(check_views, len(values), work=values.size / 20)
    return all(results)


def _validate_weights(weights: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = validate_real_array(weights, "weights").astype(np.float32, copy=False)
    if not (np.isfinite(array).all() and array.min() >= 0):
        raise InputError("weights must be finite and nonnegative. Use 0 to exclude a value.")
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(
            f"weights must broadcast to the data's shape {shape}; got {array.shape}."
        ) from None


def _validate_reference_frames(
    frames: ArrayLike, name: str, shape: tuple[int, ...]
) -> NDArray[Any]:
    """Return flats or darks as (frames, rows, columns), for projections of this frame `shape`."""
    array = validate_real_array(frames, name)
    if array.ndim and shape not in (array.shape, array.shape[1:]):
        raise InputError(
            f"{name} have the shape {array.shape}, but a frame of the scan is {shape}. "
            "Pass one such frame, or a stack of them."
        )
    stack = np.broadcast_to(array, shape)[None] if array.ndim <= len(shape) else array
    return as_stack(stack)
