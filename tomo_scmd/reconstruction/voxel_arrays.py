"""The settings with a value for each voxel: bounds, a mask, an initial image and a prior image."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tomo_scmd.errors import FileError, InputError
from tomo_scmd.io.filesystem.files import is_within
from tomo_scmd.recipe.solver_settings import VOXEL_SETTINGS, CustomComponent
from tomo_scmd.validation import validate_real_array


def is_array_value(value: object) -> bool:
    """Return whether a voxel setting's value is an array, and not a number, a path or nothing."""
    return not isinstance(
        value, str | os.PathLike | int | float | np.generic | CustomComponent | None
    )


def get_image_paths(settings: dict[str, Any]) -> dict[str, Path]:
    values = {name: settings.get(name) for name in VOXEL_SETTINGS}
    return {name: Path(value) for name, value in values.items() if isinstance(value, str)}


def read_voxel_arrays(settings: dict[str, Any]) -> dict[str, NDArray[Any]]:
    """Return the voxel settings that are given as files or as arrays, all as arrays."""
    images = {name: settings[name] for name in VOXEL_SETTINGS if is_array_value(settings.get(name))}
    for name, path in get_image_paths(settings).items():
        from tomo_scmd.io.formats.images import read_image_file  # Slow to import.

        images[name] = read_image_file(path)
    return {name: validate_real_array(image, name) for name, image in images.items()}


def validate_voxel_arrays(
    settings: dict[str, Any], shape: tuple[int, int, int]
) -> dict[str, NDArray[Any]]:
    """Return each voxel setting that is not None as an array: a scalar, (y, x), or of `shape`."""
    values = {k: v for k, v in settings.items() if v is not None} | read_voxel_arrays(settings)
    arrays = {name: validate_real_array(value, name) for name, value in values.items()}
    for name, array in arrays.items():
        if array.shape not in ((), shape, shape[1:]):
            raise InputError(
                f"{name} has the shape {array.shape}. Give it the image's: {shape[1:]} for every "
                f"slice, or {shape}."
            )
        unbounded = {"lower": -np.inf, "upper": np.inf}.get(name, 0)
        if not (np.isfinite(array) | (array == unbounded)).all():
            raise InputError(f"{name} holds NaN or infinite values. Replace them first.")
    if not np.any(arrays.get("mask", 1)):
        raise InputError("The mask is zero everywhere. Make it nonzero where the object can be.")
    return arrays


def select_slices(arrays: dict[str, Any], slices: ArrayLike, slice_count: int) -> dict[str, Any]:
    """Cut each stack of `slice_count` slices to `slices`, which are clipped to its ends."""
    for name, array in arrays.items():
        if array.ndim == 3 and len(array) != slice_count:
            raise InputError(
                f"{name} has {len(array)} slices. Give it the volume's {slice_count}, or one image."
            )
    indices = np.clip(slices, 0, slice_count - 1)
    return {name: array[indices] if array.ndim == 3 else array for name, array in arrays.items()}


def confine_image_paths(settings: dict[str, Any], base: Path, root: Path) -> dict[str, Any]:
    """Resolve each image path relative to the directory `base`, and require it to be in `root`."""
    paths = {name: base / path for name, path in get_image_paths(settings).items()}
    for name, path in paths.items():
        if not is_within(path, root):
            raise FileError(
                f"The file for {name} lies outside the directory that may be read. Copy it there."
            )
    return settings | {name: str(path) for name, path in paths.items()}


def allows_negative_values(arrays: dict[str, NDArray[Any]]) -> bool:
    return any(arrays[name].min() < 0 for name in ("lower", "upper") if name in arrays)


def compute_bounds(arrays: dict[str, NDArray[Any]], nonnegative: bool) -> tuple[Any, Any] | None:
    """Return each voxel's lower and upper limit; None if at most the sign is limited."""
    if not arrays.keys() & {"lower", "upper", "mask"}:
        return None
    lower = np.maximum(arrays.get("lower", -np.inf), 0 if nonnegative else -np.inf)
    upper = arrays.get("upper", np.inf)
    if "mask" in arrays:
        lower, upper = (np.where(arrays["mask"], bound, 0) for bound in (lower, upper))
    if np.any(lower > upper):
        raise InputError(
            "upper is below lower, or below zero while nonnegative is true. Check the bounds."
        )
    return lower, upper
