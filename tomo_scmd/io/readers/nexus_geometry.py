"""The geometry of a NeXus entry: lengths, the sample's translations and the detector's flips."""

import re

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.io.formats.hdf5 import Hdf5Node
from tomo_scmd.io.formats.units import MILLIMETERS_PER_UNIT
from tomo_scmd.io.read_context import DISTANCES_REMEDY, ReadContext
from tomo_scmd.io.source import Source, StoredShifts

DETECTOR = "instrument/detector"
_SOURCE_DISTANCE = "instrument/source/distance"
_MAX_NEGLECTED_PIXELS = 0.5
"""A geometric effect that displaces no part of the object by more than this is neglected."""


def read_geometry(entry: Hdf5Node, source: Source, context: ReadContext) -> None:
    for group in "sample", DETECTOR:
        width, height = (
            entry.get_quantity(f"{group}/{axis}_pixel_size", MILLIMETERS_PER_UNIT, diagnostics)
            for axis, diagnostics in (("x", source.diagnostics), ("y", []))
        )
        if width:
            # Before version 1.5, ESRF stored the size at the sample in the detector's group.
            is_at_axis = group == "sample" or (_get_esrf_version(entry) or 2) < 1.5
            source.pixel_size_mm, source.is_pixel_size_at_axis = width, is_at_axis
            source.check_pixel_aspect(width, height or width)
            break
    to_detector = _read_distance(entry, f"{DETECTOR}/distance")
    source.distance_mm = _read_distance(entry, "sample/propagation_distance") or to_detector
    if to_source := _read_distance(entry, _SOURCE_DISTANCE):
        _apply_source_distance(to_source, to_detector, source, context)
    elif entry.get_number(_SOURCE_DISTANCE) and "distances" in context.requested:
        raise InputError(f"{_SOURCE_DISTANCE} has no known unit of length. {DISTANCES_REMEDY}")
    _read_translations(entry, source)
    _read_detector_rotations(entry, source, context)


def _get_esrf_version(entry: Hdf5Node) -> float | None:
    version = entry.get_attribute("version")
    return float(version) if re.fullmatch(r"\d\.\d+", version) else None


def _has_esrf_axes(entry: Hdf5Node) -> bool | None:
    """Return whether z is up and x is along the beam; None if the entry does not say."""
    if system := entry.get_attribute("NeXus_Coordinate_System"):
        return system == "esrf"
    return None if (version := _get_esrf_version(entry)) is None else version < 2


def _read_lengths(entry: Hdf5Node, name: str, default_unit: str = "") -> Doubles | None:
    """Return a scalar or a list in mm; None if it is absent, a placeholder or of unknown unit."""
    node = entry.get_optional(name)
    if node is None or not (factor := node.get_unit_factor(MILLIMETERS_PER_UNIT, default_unit)):
        return None
    if len(node.shape) == 1:
        return node.read_values().clip(-1e12, 1e12) * factor
    value = entry.get_number(name)
    return None if value is None else np.array([value]).clip(-1e12, 1e12) * factor


def _read_distance(entry: Hdf5Node, name: str) -> float | None:
    """Return a magnitude in mm: the source's distance is negative. Some writers repeat it."""
    values = _read_lengths(entry, name)
    if values is None or not np.isfinite(values).any():
        return None
    return float(np.nanmedian(np.abs(values))) or None


def _apply_source_distance(
    to_source: float, to_detector: float | None, source: Source, context: ReadContext
) -> None:
    """Use a cone beam, unless the source is as distant as at a synchrotron."""
    magnification = 1 + (to_detector or 0) / to_source
    if source.pixel_size_mm is None:
        is_divergent = magnification > 1.01
    else:
        if to_detector and not source.is_pixel_size_at_axis:
            source.pixel_size_mm /= magnification
            source.is_pixel_size_at_axis = True
        radius = max(source.projections.shape[1:]) / 2
        is_divergent = radius**2 * source.pixel_size_mm / to_source > _MAX_NEGLECTED_PIXELS
    if not is_divergent:
        return
    if source.pixel_size_mm and source.is_pixel_size_at_axis:
        source.source_distances_mm = to_source, to_source * magnification
        source.pixel_size_mm *= magnification
        source.is_pixel_size_at_axis = False
    elif "distances" in context.requested:
        missing = f"{DETECTOR}/{'distance' if source.pixel_size_mm else 'x_pixel_size'}"
        raise InputError(
            f"{_SOURCE_DISTANCE}, {to_source:g} mm, implies a cone beam, but {missing} is missing "
            f"or has no unit. {DISTANCES_REMEDY}"
        )


def _read_translations(entry: Hdf5Node, source: Source) -> None:
    """Read the stage's motion during the projections. Its unit defaults to mm, as at ESRF."""
    # In the order: up, across the beam, along the beam.
    names = [f"sample/{axis}_translation" for axis in ("zyx" if _has_esrf_axes(entry) else "yxz")]
    view_count, rows, columns = source.projections.shape
    mask, offsets = source.projection_mask, np.zeros((3, view_count))
    for name, offset in zip(names, offsets, strict=True):
        values = _read_lengths(entry, name, "mm")
        if values is not None and mask is not None and len(values) == len(mask):
            values = values[mask]
        if values is not None and len(values) == view_count > 0 and np.isfinite(values).all():
            offset[:] = values - np.median(values)
    if source.source_distances_mm:
        scale_change = np.abs(offsets[2]).max(initial=0) / source.source_distances_mm[0]
        if scale_change * max(rows, columns) / 2 > _MAX_NEGLECTED_PIXELS:
            raise InputError(
                f"{names[2]} changes the magnification by {scale_change:.1%} during the scan. "
                "Pass a scan on a circular orbit."
            )
    if moving := [name for name, offset in zip(names[:2], offsets, strict=False) if offset.any()]:
        source.shifts = StoredShifts(-offsets[:2].T, " and ".join(moving), is_in_mm=True)


def _read_detector_rotations(entry: Hdf5Node, source: Source, context: ReadContext) -> None:
    """Read ESRF's flips: flags or, in newer files, 180° rotations of the detector."""
    group, angles_deg = entry.get_optional(f"{DETECTOR}/transformations"), dict[str, float]()
    for node in group.iter_children() if group else ():
        vector, angle = np.ravel(node.item.attrs.get("vector", ())), entry.get_number(node.path)
        if node.get_attribute("transformation_type") == "rotation" and len(vector) == 3:
            axis, unit = "xyz"[np.abs(vector).argmax()], node.get_attribute("units")
            factor = 180 / np.pi if unit.startswith("rad") else 1
            angles_deg[axis] = angles_deg.get(axis, 0) + factor * (angle or 0) % 360
    if (is_esrf := _has_esrf_axes(entry)) is None:
        is_esrf = "z" in angles_deg and "x" not in angles_deg
    across, up, along = "yzx" if is_esrf else "xyz"
    is_reversed = {axis: round(angle / 180) % 2 == 1 for axis, angle in angles_deg.items()}
    rows, columns = (
        is_reversed.get(axis, entry.get_text(f"{DETECTOR}/{flag}_flipped") in ("true", "1"))
        != is_reversed.get(along, False)
        for axis, flag in ((across, "y"), (up, "x"))
    )
    source.flipped_axes = rows, columns
    radius = max(source.projections.shape[1:]) / 2
    for axis, angle in angles_deg.items():
        remainder = (angle + 90) % 180 - 90
        subject = f"{DETECTOR}/transformations rotates the detector by {remainder:g}° about {axis}"
        if axis == along and abs(remainder) > 1e-3:
            source.add_note("ignored_roll", f"{subject}; axis and tilt_deg replace that.")
        elif (
            radius * (1 - np.cos(np.deg2rad(remainder))) > _MAX_NEGLECTED_PIXELS
            and "distances" in context.requested
        ):
            raise InputError(f"{subject}, which is unsupported. To ignore it: {DISTANCES_REMEDY}")
