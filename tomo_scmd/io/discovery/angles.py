"""Resolve and validate one finite angle per projection."""

from pathlib import Path

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.io.discovery.path_specs import read_angles_at
from tomo_scmd.io.frames import orient_sinogram
from tomo_scmd.io.read_context import ReadContext
from tomo_scmd.io.source import Source
from tomo_scmd.recipe.scan_settings import ANGLE_RANGE_PATTERN

_REMEDY = (
    "Pass angles_deg (--angles-deg) with one angle per view: a list, a file, or first:last "
    "for uniform steps."
)


def resolve_angles(
    source: Source, requested: tuple[float, ...] | str | None, scan_path: Path, context: ReadContext
) -> None:
    """Set `source.angles_deg` from the `angles_deg` setting, or validate the scan's own."""
    view_count, projection_mask = source.projections.shape[0], source.projection_mask
    if requested is not None:
        source.angles_origin = "angles_deg"
        if not isinstance(requested, str):
            source.angles_deg = np.array(requested, float)
        elif ANGLE_RANGE_PATTERN.fullmatch(requested):
            source.angles_deg = None  # A range fits either axis.
            orient_sinogram(source)
            view_count = source.projections.shape[0]
            # The range includes missing files, but not flats and darks.
            count = (
                (0 if projection_mask is None else len(projection_mask))
                if source.missing_files
                else view_count
            )
            first, last = np.clip([float(end) for end in requested.split(":")], -1e300, 1e300)
            source.angles_deg = np.linspace(first, last, count)
        else:
            source.angles_deg = read_angles_at(requested, scan_path, context, source.diagnostics)
            source.angles_origin = requested
    orient_sinogram(source)
    angles = source.angles_deg
    covers_all_frames = (
        angles is not None and projection_mask is not None and len(angles) == len(projection_mask)
    )
    if source.missing_files:
        if (angles is None or len(angles) != view_count) and not (
            covers_all_frames and requested is not None
        ):
            suggestion = "first:last of the whole series, or a file"
            if angles is not None and covers_all_frames:
                suggestion = _find_uniform_range(angles, len(angles)) or source.angles_origin
            raise InputError(
                f"{source.missing_files}. Restore the missing files, or skip them by passing "
                f"angles_deg: --angles-deg={suggestion}."
            )
        source.add_warning(
            "missing_files", f"{source.missing_files[0].upper()}{source.missing_files[1:]}."
        )
    if angles is not None:
        source.angles_deg = _validate_angles(
            angles[projection_mask] if covers_all_frames else angles, source
        )


def _validate_angles(angles: Doubles, source: Source) -> Doubles:
    (view_count, rows, columns), origin = source.projections.shape, source.angles_origin
    if not (is_valid := np.abs(angles) < 1e9).all():
        index = np.flatnonzero(~is_valid)[0]
        raise InputError(f"angle {index} in {origin} is {angles[index]:g}. {_REMEDY}")
    if len(angles) != view_count:
        remedy = _REMEDY
        if arc := _find_uniform_range(angles, view_count):
            remedy = (
                f"Without the duplicates at both ends, {view_count} uniform steps remain. If those "
                f"are the views, pass angles_deg as --angles-deg={arc}."
            )
        elif len(angles) in (rows, columns):
            expected = (
                (len(angles), view_count, columns)
                if len(angles) == rows
                else (columns, rows, view_count)
            )
            remedy = (
                f"If its axes are in another order, save it as {expected}. Otherwise: {_REMEDY}"
            )
        raise InputError(
            f"{origin} has {len(angles)} angles for {view_count} views; the data is "
            f"{source.projections.shape} as (views, rows, columns). {remedy}"
        )
    if view_count > 1 and np.ptp(angles) == 0:
        raise InputError(f"all {view_count} angles in {origin} are {angles[0]:g}. {_REMEDY}")
    return angles


def _find_uniform_range(angles: Doubles, view_count: int) -> str | None:
    """Return "first:last" if `angles` has `view_count` uniform steps plus duplicated end points."""
    if len(angles) < 2 or view_count < 2 or not (np.abs(angles) < 1e9).all():
        return None
    tolerance = 0.02 * np.ptp(angles) / view_count
    step_indices = np.flatnonzero(np.abs(np.diff(angles)) > tolerance)
    trimmed = angles[step_indices[0] : step_indices[-1] + 2] if step_indices.size else angles[:0]
    if (
        len(trimmed) != view_count
        or np.abs(trimmed - np.linspace(trimmed[0], trimmed[-1], view_count)).max() > tolerance
    ):
        return None
    return f"{round(trimmed[0], 3):g}:{round(trimmed[-1], 3):g}"
