"""A scan's geometry and unit of length, from its file's metadata as overridden by the recipe."""

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import (
    Geometry,
    VectorGeometry,
    create_cone_from_fan,
    create_planar_geometry,
)
from tomo_scmd.io.source import Source
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.recipe.scan_settings import ANGLE_RANGE_PATTERN
from tomo_scmd.units import get_conversion_factor


def resolve_unit(source: Source, parameters: ScanParameters) -> str | None:
    """Return the unit of all lengths; None if neither the file nor the recipe implies one."""
    unit, pixel_size = parameters.unit, parameters.pixel_size
    if unit and not (pixel_size or source.pixel_size_mm or source.geometry):
        raise InputError(f"unit is {unit}, but the file has no pixel size. Pass pixel_size too.")
    if unit or not (source.source_distances_mm or (source.pixel_size_mm and not pixel_size)):
        return unit
    return "nm" if source.is_tilt_series else "mm"


def has_literal_angles(parameters: ScanParameters) -> bool:
    """Return whether `angles_deg` is a list or a range, rather than a file or unset."""
    angles = parameters.angles_deg
    return isinstance(angles, tuple) or bool(ANGLE_RANGE_PATTERN.fullmatch(angles or ""))


def get_angles(source: Source, parameters: ScanParameters) -> Doubles:
    """Return the angle of each view, in degrees. Until an arc is estimated, it is a half turn."""
    angles = source.angles_deg
    if angles is None:
        arc = parameters.angles_deg if isinstance(parameters.angles_deg, str) else "0:180"
        first, last = map(float, arc.split(":"))
        angles = np.linspace(first, last, source.projections.shape[0])
    elif parameters.angle_scale != 1 and not has_literal_angles(parameters):
        angles = angles * parameters.angle_scale
    return 0 - angles if parameters.reverse else angles


def build_geometry(
    source: Source, parameters: ScanParameters, width: int, columns: range
) -> Geometry:
    """Return the in-plane geometry of `columns`, out of the detector's `width`, before binning.

    Until the center is estimated, it is the middle of the detector.
    """
    scale = get_conversion_factor("mm", resolve_unit(source, parameters) or "mm")
    stored = source.geometry
    pitch = stored.pixel_size if stored else source.pixel_size_mm and source.pixel_size_mm * scale
    distances = source.source_distances_mm and (
        source.source_distances_mm[0] * scale,
        source.source_distances_mm[1] * scale,
    )
    to_axis, to_detector = (stored and stored.source_distances) or distances or (None, None)
    has_distances = parameters.source_to_axis or parameters.source_to_detector
    if parameters.beam == "parallel":
        if has_distances:
            raise InputError(
                "A parallel beam has no source. Omit beam, or both distances of the source."
            )
        pitch = pitch and pitch * (to_axis or 1) / (to_detector or 1)
        to_axis = to_detector = None
    elif pitch and source.is_pixel_size_at_axis and has_distances:
        pitch *= (parameters.source_to_detector or 1) / (parameters.source_to_axis or 1)
    if has_distances and not (parameters.pixel_size or pitch):
        raise InputError("A fan or cone needs pixel_size too, in the unit of its distances.")
    if len(columns) < 2 * parameters.binning:
        raise InputError(
            f"The scan has {len(columns)} column{'s' * (len(columns) > 1)}, and binning is "
            f"{parameters.binning}: too few for an image, which needs 2 binned columns. Check "
            "crop, binning and axis."
        )
    center = (width - 1) / 2 if parameters.center is None else parameters.center
    return create_planar_geometry(
        get_angles(source, parameters),
        len(columns),
        parameters.source_to_axis or to_axis,
        parameters.source_to_detector or to_detector,
        parameters.pixel_size or pitch or 1.0,
        center - columns.start,
    )


def build_trajectory(
    source: Source, parameters: ScanParameters, planar: Geometry, height: int, columns: range
) -> VectorGeometry:
    """Return the per-view geometry of all `height` rows of `columns`, before binning.

    `planar` is the result of `build_geometry`. The settings modify a file's own vectors.
    """
    if stored := source.vectors:
        if (stored.beam == "cone") != bool(planar.divergence):
            raise InputError(f"The scan has the vectors of a {stored.beam} beam. Omit beam.")
        geometry = stored.scale_lengths(planar.axis_pixel_size / stored.axis_pixel_size)
        geometry = geometry.pad_columns(-columns.start, columns.stop - stored.columns)
        geometry = geometry.with_angles(planar.angles_deg).with_center(planar.center)
        if planar.divergence and parameters.center_row is not None:
            geometry = geometry.with_center_row(parameters.center_row)
    elif planar.divergence:
        geometry = create_cone_from_fan(planar, height, parameters.center_row).to_vectors()
    else:
        geometry = planar.to_vectors(height)
    if parameters.laminography_deg is not None:
        geometry = geometry.with_laminography(parameters.laminography_deg)
    if parameters.helical_pitch is not None:
        geometry = geometry.with_helical_pitch(parameters.helical_pitch)
    return geometry
