"""Scan geometries and the voxel grid. docs/conventions.md defines the axes, angles and units."""

from tomo_scmd.geometry.beams import (
    MAX_COLUMNS,
    MAX_VIEWS,
    FanBeam,
    Geometry,
    ParallelBeam,
    is_likely_radians,
    validate_geometry,
)
from tomo_scmd.geometry.cone import ConeBeam
from tomo_scmd.geometry.factories import (
    create_cone_from_fan,
    create_planar_geometry,
    create_uniform_geometry,
    deserialize_geometry,
)
from tomo_scmd.geometry.grid import Grid, VoxelBox
from tomo_scmd.geometry.vectors import VectorGeometry

__all__ = [
    "MAX_COLUMNS",
    "MAX_VIEWS",
    "ConeBeam",
    "FanBeam",
    "Geometry",
    "Grid",
    "ParallelBeam",
    "VectorGeometry",
    "VoxelBox",
    "create_cone_from_fan",
    "create_planar_geometry",
    "create_uniform_geometry",
    "deserialize_geometry",
    "is_likely_radians",
    "validate_geometry",
]
