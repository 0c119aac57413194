"""Lazy views of frame stacks, and the validation of their shapes and sizes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tomo_scmd.array_types import Indices, get_spaced_indices
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import MAX_COLUMNS, MAX_VIEWS
from tomo_scmd.io.source import ArrayFrames, Frames, ReferenceSeries, Source
from tomo_scmd.runtime import memory
from tomo_scmd.scan.axis_order import is_transposed_sinogram

MAX_REFERENCE_FRAMES = 20_000
_ORDER_TEST_VIEWS = 128


def check_array(name: str, shape: tuple[int, ...] | None, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "iuf":
        raise InputError(f"{name} must be an array of real numbers. Export the scan again.")
    if shape is None or len(shape) not in (1, 2, 3) or min(shape) < 1:
        raise InputError(
            f"{name} has the shape {shape}. Save it as (views, rows, columns), or as (views, "
            "columns) for one sinogram."
        )
    if max(shape) > MAX_VIEWS:
        raise InputError(f"{name} has the shape {shape}; the limit per axis is {MAX_VIEWS:,}.")


def check_list_length(name: str, length: int) -> None:
    """Reject an oversized list of per-view values, such as angles, before it is read."""
    if length > MAX_VIEWS:
        raise InputError(
            f"{name} has {length:,} values; the limit is {MAX_VIEWS:,}. Pass a list with one value "
            "per view."
        )


def check_frame_count(frame_count: int) -> None:
    if frame_count > MAX_VIEWS:
        raise InputError(
            f"it has {frame_count:,} frames or more; the limit is {MAX_VIEWS:,}. Split it into "
            "several scans."
        )


def check_reference_count(frame_count: int, kind: str) -> None:
    """Reject too many reference frames. `kind` is "flat" or "dark"."""
    if frame_count > MAX_REFERENCE_FRAMES:
        raise InputError(
            f"it has {frame_count:,} {kind}s; the limit is {MAX_REFERENCE_FRAMES:,}. Pass their "
            f"mean or a subset as {kind}s (--{kind}s)."
        )


def wrap_array(name: str, values: NDArray[Any]) -> Frames:
    """Validate `values` and wrap it as frames. A 2D array is one frame."""
    check_array(name, values.shape, values.dtype)
    return ArrayFrames(values[(None,) * (3 - values.ndim)])


def allocate_frames(shape: tuple[int, int, int], dtype: DTypeLike) -> NDArray[Any]:
    """Allocate a stack after a memory check, since a small file can declare a huge shape."""
    operation = "Reading {} frames of {} × {} pixels".format(*shape)
    float32_count = math.prod(shape) * np.dtype(dtype).itemsize / 4
    memory.check_available(float32_count, operation, "Read fewer rows at a time, with rows.")
    return np.empty(shape, np.dtype(dtype).newbyteorder("="))


def iter_equal_runs(labels: NDArray[Any]) -> Iterator[slice]:
    """Yield a slice for each run of equal `labels`."""
    starts = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]
    return map(slice, starts[:-1], starts[1:]) if len(labels) else iter(())


def iter_consecutive_runs(indices: Indices) -> Iterator[slice]:
    """Yield a slice for each run of consecutive `indices`."""
    return iter_equal_runs(indices - np.arange(len(indices)))


@dataclass(frozen=True)
class SelectedFrames:
    """The frames of `stack` at the ascending `indices`."""

    stack: Frames
    indices: Indices

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.indices), *self.stack.shape[1:]

    def read(self, rows: Indices, frames: slice = slice(None)) -> NDArray[Any]:
        indices = self.indices[frames]
        step = int(np.abs(np.diff(indices)).min()) if len(indices) > 1 else 1
        values = None
        for run in iter_equal_runs(indices - step * np.arange(len(indices))):
            block = self.stack.read(rows, slice(indices[run][0], indices[run][-1] + 1, step))
            if len(block) == len(indices):
                return block
            if values is None:
                values = allocate_frames((len(indices), len(rows), self.shape[2]), block.dtype)
            values[run] = block
        return self.stack.read(rows, slice(0)) if values is None else values


@dataclass(frozen=True)
class SinogramFrames:
    """Projections from a stack that stores one sinogram per frame."""

    stack: Frames

    @property
    def shape(self) -> tuple[int, int, int]:
        rows, views, columns = self.stack.shape
        return views, rows, columns

    def read(self, rows: Indices, frames: slice = slice(None)) -> NDArray[Any]:
        views = np.arange(self.shape[0])[frames]
        values = SelectedFrames(self.stack, rows).read(np.sort(views)).swapaxes(0, 1)
        return values[::-1] if (frames.step or 1) < 0 else values


@dataclass(frozen=True)
class TransposedSinogram:
    """A single-row stack with its views and columns exchanged."""

    stack: Frames

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.stack.shape[::-1]

    def read(self, rows: Indices, frames: slice = slice(None)) -> NDArray[Any]:
        return self.stack.read(rows).T[frames]


@dataclass(frozen=True)
class OrientedFrames:
    """A stack with its (rows, columns) reversed by `flipped_axes`, and then transposed."""

    stack: Frames
    flipped_axes: tuple[bool, bool]
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        frames, rows, columns = self.stack.shape
        return (frames, columns, rows) if self.is_transposed else (frames, rows, columns)

    def read(self, rows: Indices, frames: slice = slice(None)) -> NDArray[Any]:
        if not self.is_transposed:
            return self._read_flipped(rows, frames)
        # Each row is a stored column, so the frames are read whole, one at a time.
        indices, stored_rows = range(self.shape[0])[frames], np.arange(self.shape[2])
        values = np.empty((0, len(rows), self.shape[2]))
        for position, index in enumerate(indices):
            frame = self._read_flipped(stored_rows, slice(index, index + 1))[0]
            if position == 0:
                values = allocate_frames((len(indices), len(rows), self.shape[2]), frame.dtype)
            values = values.astype(np.result_type(values, frame), copy=False)
            values[position] = frame[:, rows].T
        return values

    def _read_flipped(self, rows: Indices, frames: slice) -> NDArray[Any]:
        stored_rows = self.stack.shape[1] - 1 - rows[::-1] if self.flipped_axes[0] else rows
        axes = tuple(axis for axis, is_flipped in enumerate(self.flipped_axes, 1) if is_flipped)
        return np.flip(self.stack.read(stored_rows, frames), axes)


@dataclass(frozen=True)
class ConcatenatedFrames:
    """The concatenation of stacks with equal frame shapes."""

    stacks: Sequence[Frames]

    @property
    def shape(self) -> tuple[int, int, int]:
        return sum(stack.shape[0] for stack in self.stacks), *self.stacks[0].shape[1:]

    def read(self, rows: Indices, frames: slice = slice(None)) -> NDArray[Any]:
        indices = np.arange(self.shape[0])[frames]
        blocks: list[NDArray[Any]] = []
        for stack in self.stacks:
            local_indices = np.sort(indices[(indices >= 0) & (indices < stack.shape[0])])
            blocks += (
                [SelectedFrames(stack, local_indices).read(rows)]
                if len(local_indices) or not blocks
                else []
            )
            indices = indices - stack.shape[0]
        return np.concatenate(blocks)[:: -1 if (frames.step or 1) < 0 else 1]


def split_by_position(
    stack: Frames, indices: Indices, positions: NDArray[Any]
) -> list[ReferenceSeries]:
    """Split the frames at `indices` into series, by the number of preceding projections."""
    return [
        ReferenceSeries(SelectedFrames(stack, indices[run]), float(positions[run][0]))
        for run in iter_equal_runs(positions)
    ]


def match_frame_shape(frames: Frames, projections: Frames, kind: str, origin: str) -> Frames:
    """Return flats or darks in the projections' frame shape, or raise InputError.

    For a single sinogram, each row of a 2D reference image is one frame. If the reader has
    reoriented the projections, `frames` are reoriented in the same way.
    """
    if isinstance(projections, OrientedFrames):
        frames = replace(projections, stack=frames)
    _, rows, columns = projections.shape
    if rows == 1 and frames.shape[0] == 1 and frames.shape[2] == columns:
        frames = SinogramFrames(frames)
    if frames.shape[1:] != (rows, columns):
        raise InputError(
            f"the {kind}s in {origin} are {frames.shape[1]} × {frames.shape[2]} pixels, but the "
            f"projections are {rows} × {columns}. Export both with the same crop and binning, or "
            f"pass other {kind}s (--{kind}s, which can be none)."
        )
    return frames


def interpret_as_projections(frames: Frames) -> Frames:
    """Interpret a single frame as a sinogram, and several as projections."""
    return SinogramFrames(frames) if frames.shape[0] == 1 else frames


def make_array_source(format: str, frames: Frames) -> Source:
    """Return the source for an array without axis labels."""
    return Source(format, interpret_as_projections(frames), may_be_transposed=frames.shape[0] == 1)


def orient_sinogram(source: Source) -> None:
    """Transpose a sinogram if the number of angles or, failing that, its values require it."""
    views, _, columns = source.projections.shape
    has_references = source.flats or source.darks  # They match the stored order.
    if not source.may_be_transposed or has_references or not 1 < views <= MAX_COLUMNS:
        return
    source.may_be_transposed = False
    if source.angles_deg is not None and views != columns:
        is_transposed = len(source.angles_deg) == columns
        evidence = f"The {columns} angles match the second axis"
    else:
        sample = SelectedFrames(source.projections, get_spaced_indices(views, _ORDER_TEST_VIEWS))
        is_transposed = is_transposed_sinogram(sample.read(np.arange(1))[:, 0])
        evidence = "The object rotates along the second axis"
    if is_transposed:
        source.projections = TransposedSinogram(source.projections)
        source.add_note("transposed_sinogram", f"{evidence}, so it is read as (columns, views).")
