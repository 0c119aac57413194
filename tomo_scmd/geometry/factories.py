"""Factory functions that create a geometry from settings or from stored values."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tomo_scmd.errors import InputError
from tomo_scmd.geometry.beams import FanBeam, Geometry, ParallelBeam
from tomo_scmd.geometry.cone import ConeBeam
from tomo_scmd.geometry.vectors import VectorGeometry


def create_uniform_geometry(
    columns: int,
    views: int,
    arc: float | None,
    source_to_axis: float | None = None,
    source_to_detector: float | None = None,
    pixel_size: float = 1.0,
    center: float | None = None,
    *,
    cone_rows: int | None = None,
) -> Geometry:
    """Create a geometry with evenly spaced views over `arc` degrees, excluding the end point.

    `arc` defaults to 180 for parallel beam, and to 360 otherwise. Source distances select fan beam,
    and `cone_rows` with them selects cone beam. `ConeBeam` describes the other arguments.
    """
    if arc is None:
        arc = 180 if source_to_axis is None else 360
    angles = np.arange(views) / views * arc
    planar = create_planar_geometry(
        angles, columns, source_to_axis, source_to_detector, pixel_size, center
    )
    return planar if cone_rows is None else create_cone_from_fan(planar, cone_rows)


def create_cone_from_fan(fan: Geometry, rows: int, center_row: float | None = None) -> ConeBeam:
    """Create the cone beam with `rows` detector rows whose orbit plane has the geometry `fan`."""
    if not isinstance(fan, FanBeam):
        raise InputError("Cone beam needs source_to_axis and source_to_detector. Pass both.")
    cone = ConeBeam(**fan.to_dict() | {"angles_deg": 0}, rows=rows, center_row=center_row)
    return cone._replace_attributes(angles_deg=fan.angles_deg)


def create_planar_geometry(
    angles_deg: ArrayLike,
    columns: int,
    source_to_axis: float | None,
    source_to_detector: float | None,
    pixel_size: float,
    center: float | None,
) -> Geometry:
    """Create a fan beam if the source distances are given, otherwise a parallel beam."""
    if source_to_axis is None and source_to_detector is None:
        return ParallelBeam(angles_deg, columns, pixel_size=pixel_size, center=center)
    if source_to_axis is None or source_to_detector is None:
        raise InputError("Fan beam needs both source_to_axis and source_to_detector.")
    return FanBeam(
        angles_deg,
        columns,
        source_to_axis=source_to_axis,
        source_to_detector=source_to_detector,
        pixel_size=pixel_size,
        center=center,
    )


def deserialize_geometry(values: dict[str, Any]) -> Geometry:
    """Invert `Geometry.to_dict`."""
    if "vectors" in values:
        return VectorGeometry(**values)
    if "rows" in values:
        return ConeBeam(**values)
    return (FanBeam if "source_to_axis" in values else ParallelBeam)(**values)
