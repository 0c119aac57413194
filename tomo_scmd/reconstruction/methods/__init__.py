"""The table of methods. Each name in `MethodName` has a module here that defines `METHOD`."""

import importlib
import typing

from tomo_scmd.backends.selection import Workload
from tomo_scmd.geometry import Geometry, Grid
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.solver_settings import MethodName
from tomo_scmd.reconstruction.method import Method

METHODS: dict[str, Method] = {
    name: importlib.import_module(f".{name}", __name__).METHOD
    for name in typing.get_args(MethodName)
}


def create_workload(recipe: Recipe, geometry: Geometry, voxel_count: int) -> Workload:
    """Describe a run of the recipe's method, for the selection of a back end and a device."""
    method = METHODS[recipe.method]
    return Workload(
        geometry,
        voxel_count,
        method.is_iterative,
        method.is_row_action(recipe),
        Grid(max(recipe.volume_shape[-2:]), recipe.voxel_size or geometry.axis_pixel_size)
        if recipe.volume_shape
        else Grid.from_geometry(geometry, recipe.size, recipe.voxel_size),
        method.needs_nonnegative_weights,
    )
