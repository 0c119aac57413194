"""MATLAB files, v5 and v7.3: the structs of the Finnish Inverse Problems Society, or arrays."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.io.formats.hdf5 import Hdf5Node, open_hdf5
from tomo_scmd.io.formats.hdf5_frames import Hdf5Frames
from tomo_scmd.io.formats.matlab5 import list_variables
from tomo_scmd.io.formats.units import MILLIMETERS_PER_UNIT
from tomo_scmd.io.frames import check_list_length, interpret_as_projections, wrap_array
from tomo_scmd.io.read_context import ReadContext, ReferenceKind
from tomo_scmd.io.readers.named_arrays import read_named_arrays, select_array
from tomo_scmd.io.source import ArrayFrames, Frames, Source
from tomo_scmd.validation import validate_positive_number


def read_scan(path: Path, context: ReadContext) -> Source:
    loaders = {name: functools.cache(load) for name, load in _list_variables(path, context).items()}
    names = list(loaders)
    structs = [] if context.dataset else [name for name in names if "CtData" in name]
    variable = loaders[select_array(structs or names, context.dataset)]()
    if (isinstance(variable, Hdf5Node) and variable.is_group) or isinstance(variable, dict):
        return _read_struct(variable, context)
    return read_named_arrays(
        "MATLAB array", names, lambda name: _convert_to_frames(name, loaders[name]()), context
    )


def open_references(
    path: Path, dataset: str | None, kind: ReferenceKind, context: ReadContext
) -> Frames:
    loaders = _list_variables(path, context)
    name = select_array(list(loaders), dataset, kind)
    return _convert_to_frames(name, loaders[name]())


def _list_variables(path: Path, context: ReadContext) -> dict[str, Callable[[], Any]]:
    if not h5py.is_hdf5(context.register_input_file(path)):
        return list_variables(path)
    root = open_hdf5(path, context)
    return {name: functools.partial(root.get, name) for name in root.item if name[0] != "#"}


def _convert_to_frames(name: str, variable: Any) -> Frames:
    if not isinstance(variable, Hdf5Node):
        return wrap_array(f"the variable {name}", np.asarray(variable))
    stored = variable.open_frames()  # HDF5 stores MATLAB's axes in reverse order.
    last = stored.data.ndim - 1
    axes = tuple(None if axis is None else last - axis for axis in stored.axes)
    return Hdf5Frames(stored.data, axes, stored.chunks)


def _move_views_first(stack: Frames) -> Frames:
    """Reorder a scan of type 3D, which is stored as (columns, views, rows)."""
    if isinstance(stack, Hdf5Frames):
        return Hdf5Frames(stack.data, (*stack.axes[1:], stack.axes[0]), stack.chunks)
    assert isinstance(stack, ArrayFrames)
    return ArrayFrames(np.moveaxis(stack.values, 0, 2))


def _get_field(struct: Any, name: str) -> Any:
    value = struct.get(name) if isinstance(struct, dict | Hdf5Node) else None
    if value is None:
        raise InputError(f"its struct has no {name}. Pass a scan saved by HelTomo.")
    return value


def _read_list(struct: Any, name: str) -> Doubles:
    value = _get_field(struct, name)
    if isinstance(value, Hdf5Node):
        return value.read_values()
    check_list_length(name, np.size(value))
    return np.ravel(value).astype(float)


def _read_struct(struct: Any, context: ReadContext) -> Source:
    sinogram = _convert_to_frames("sinogram", _get_field(struct, "sinogram"))
    parameters = _get_field(struct, "parameters")
    unit = parameters.get("distanceUnit") or "mm"
    if isinstance(unit, Hdf5Node):
        unit = "".join(chr(int(code)) for code in unit.read_values())
    if unit not in MILLIMETERS_PER_UNIT:
        raise InputError(f"its distanceUnit is {unit!r}. Save it with lengths in mm.")

    def read_length_mm(name: str) -> float:
        value = float(_read_list(parameters, name)[0])
        return validate_positive_number(value, name) * MILLIMETERS_PER_UNIT[unit]

    projections = (
        _move_views_first(sinogram) if sinogram.shape[0] > 1 else interpret_as_projections(sinogram)
    )
    source = Source("FIPS MATLAB", projections, contains_line_integrals=True)
    source.source_distances_mm = (
        read_length_mm("distanceSourceOrigin"),
        read_length_mm("distanceSourceDetector"),
    )
    source.distance_mm = source.source_distances_mm[1] - source.source_distances_mm[0]
    source.pixel_size_mm = read_length_mm("pixelSizePost")
    source.center = (projections.shape[2] - 1) / 2
    if "angle" in context.requested:
        source.angles_deg = _read_list(parameters, "angles")
    return source
