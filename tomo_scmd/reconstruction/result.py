"""The `Result` of a reconstruction, and the functions that save and load it."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

from tomo_scmd.array_types import Array
from tomo_scmd.geometry import Geometry, VoxelBox, deserialize_geometry
from tomo_scmd.geometry.grid import Point
from tomo_scmd.io.filesystem.files import PathLike
from tomo_scmd.io.recipes import read_recipe
from tomo_scmd.io.records import RECORD_KEY, Record
from tomo_scmd.io.versions import require_known_version
from tomo_scmd.io.writers import registry
from tomo_scmd.io.writers.blocks import Volume
from tomo_scmd.io.writers.export import Export
from tomo_scmd.io.writers.output import check_result_output, write_result
from tomo_scmd.io.writers.overwrite import OverwritePolicy
from tomo_scmd.io.writers.preview import compose_preview
from tomo_scmd.io.writers.saved_image import SavedImage
from tomo_scmd.io.writers.scaling import Scaling, compute_default_range, validate_value_range
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.coordinates import get_slice_spacing
from tomo_scmd.recipe.migration import migrate_settings
from tomo_scmd.reconstruction.voxel_arrays import get_image_paths
from tomo_scmd.scan.diagnostics import (
    Diagnostic,
    get_messages,
    parse_diagnostics,
    serialize_diagnostics,
)
from tomo_scmd.version import VERSION

FORMAT_VERSION = 3


class PassState(NamedTuple):
    """The solver's progress after one pass through the data."""

    passes: int
    seconds: float
    """The time since the call began, excluding the time spent in the caller between passes."""
    residual: float | None = None
    """‖A w - y‖ / ‖y‖ on a fixed sample of the views."""
    change: float | None = None
    """The norm of the image's change in this pass, relative to the image's norm."""


@dataclass(frozen=True, eq=False)
class Result:
    """A reconstructed image, with the metadata needed to assess and reproduce it.

    Attributes:
        image: float32 attenuation per unit of length, of shape (y, x) or (z, y, x). `save` also
            accepts any `Volume`.
        recipe: The settings, with the automatic ones resolved.
        geometry: The geometry of the scan.
        history: One entry for each pass.
        diagnostics: The findings of loading, reconstruction and saving.
        steps: The number of SCMD steps so far, or None for other methods.
        selected_step: The t of the iterate w[t] that the selection rule chose; w[1] is the start.
        origin: The digest of the scan's path. A run with an output adds digests of the scan's
            content and of the request, and the names of the estimated settings.
        converged: Whether the method's stopping criterion was met, also if `passes` was given.
            True for FBP. None in a record that has no verdict, and for a method without a
            regularizer whose given `passes` end while the image still changes.
        residual_ratio: The weighted residual's root mean square over the noise, on a sample of the
            views. None for FBP, if `noise` and `model_error` are both 0, and in such a record.
        volume_center: The (x, y, z) of the image's center, in lengths.
    """

    image: Array = field(repr=False)
    recipe: Recipe
    geometry: Geometry
    history: tuple[PassState, ...] = field(repr=False)
    diagnostics: tuple[Diagnostic, ...] = ()
    steps: int | None = None
    selected_step: int | None = None
    origin: dict[str, Any] | None = field(default=None, repr=False)
    converged: bool | None = None
    residual_ratio: float | None = None
    volume_center: Point = (0.0, 0.0, 0.0)

    @property
    def box(self) -> VoxelBox:
        """The shape, spacing and position of the image's voxels; one slice for a 2D image."""
        pitch = self.geometry.axis_pixel_size
        slice_count, height, width = (1, *map(int, self.image.shape))[-3:]
        voxel_size = self.recipe.voxel_size or pitch
        is_cubic = self.recipe.volume_shape and self.geometry.couples_rows
        spacing = voxel_size if is_cubic else pitch * (get_slice_spacing(self.recipe) or 1)
        return VoxelBox((slice_count, height, width), voxel_size, spacing, self.volume_center)

    @property
    def volume_origin(self) -> Point:
        """The (x, y, z) of the center of the image's first voxel. y decreases with its index."""
        return self.box.origin

    @property
    def notes(self) -> tuple[str, ...]:
        """The messages of `diagnostics`."""
        return get_messages(self.diagnostics)

    @classmethod
    def open_lazily(cls, path: PathLike) -> Self:
        """Open a saved result whose image is read from the file on demand."""
        return cls(cast(Array, SavedImage(Path(path).absolute())), **read_result_fields(path)[1])

    def to_record(self) -> Record:
        """Return all fields except the image, as JSON-serializable values."""
        return {
            "format_version": FORMAT_VERSION,
            RECORD_KEY: VERSION,
            "recipe": self.recipe.model_dump(mode="json"),
            **serialize_diagnostics(self.diagnostics),
            "steps": self.steps,
            "selected_step": self.selected_step,
            "converged": self.converged,
            "residual_ratio": self.residual_ratio,
            "history": [state._asdict() for state in self.history],
            "geometry": self.geometry.to_dict(),
            "origin": self.origin,
            "volume_center": list(self.volume_center),
        }

    def save(
        self,
        path: PathLike,
        *,
        format: str | None = None,
        bits: int = 32,
        value_range: tuple[float, float] | None = None,
        overwrite: bool = False,
    ) -> tuple[str, ...]:
        """Write the image, its voxel size and the record that `load_result` needs, atomically.

        Args:
            path: The output. Its suffix selects the format: .tif, .h5, .zarr, .npy, .nii, .mrc,
                .raw, .png for a preview, .dcm for a DICOM directory, or none for a directory of
                TIFF slices.
            format: "tiff", "tiff-slices", "hdf5", "zarr", "npy", "png", "dicom", "nifti", "mrc" or
                "raw". It must agree with the suffix.
            bits: 32 for float32, or 8 or 16 for unsigned integer levels. DICOM has at most 16.
            value_range: The attenuation (low, high) of the first and the last level, for 8 or 16
                bits or a preview. By default, the range of all values except isolated outliers.
            overwrite: Whether to replace an earlier result of the same scan.

        Returns:
            The notes that saving added to the file, such as the number of clipped voxels.

        Raises:
            InputError: If `format`, `bits` or `value_range` is invalid, or if the image has
                non-finite values that cannot be quantized.
            FileError: If `path` cannot be written or must not be replaced.
        """
        input_paths = list(get_image_paths(dict(self.recipe)).values())
        if isinstance(self.image, SavedImage):
            input_paths.append(self.image.path)
        policy = OverwritePolicy("result", overwrite, input_paths, self.origin)
        return get_messages(save_result(self, path, policy, format, bits, value_range))


def save_result(
    result: Result,
    path: PathLike,
    policy: OverwritePolicy,
    format: str | None,
    bits: int,
    value_range: tuple[float, float] | None,
) -> tuple[Diagnostic, ...]:
    """Implement `Result.save` for a caller that has its own `policy`."""
    check_result_output(path, policy, format, bits, value_range)
    format = registry.resolve_format(path, format)
    voxel_size, spacing = result.box.voxel_size, result.box.slice_spacing
    unit = get_unit_name(result.recipe, result.geometry)
    image: Volume = result.image
    if format == "png":
        image, window = compose_preview(image, spacing / voxel_size)
        value_range = window if value_range is None else value_range
    bits = min(bits, registry.RESULT_FORMATS[format].max_bits)
    scaling, diagnostics = _choose_scaling(image, bits, value_range)
    record = result.to_record() | {
        "shape": [int(length) for length in result.image.shape],
        "voxel_size": [spacing, voxel_size, voxel_size][-result.image.ndim :],
        "volume_origin": list(result.volume_origin),
        "unit": unit,
        "scaling": scaling._asdict() if scaling else None,
        **serialize_diagnostics((*result.diagnostics, *diagnostics)),
    }
    export = Export(image, voxel_size, spacing, unit, scaling, record, result.volume_origin)
    write_result(path, format, export, policy)
    return diagnostics


def _choose_scaling(
    image: Volume, bits: int, value_range: tuple[float, float] | None
) -> tuple[Scaling | None, tuple[Diagnostic, ...]]:
    if bits == 32:
        return None, ()
    low, high, outlier_count = (
        compute_default_range(image)
        if value_range is None
        else (*validate_value_range(value_range), 0)
    )
    message = (
        f"The {bits} bits span {low:.4g} to {high:.4g}, which clips {outlier_count} isolated "
        f"voxel{'s' * (outlier_count != 1)}. Set value_range to keep every value."
    )
    return Scaling.from_range(low, high, bits), (
        Diagnostic("clipped_voxels", message),
    ) if outlier_count else ()


def get_unit_name(recipe: Recipe, geometry: Geometry) -> str:
    """Return the unit of length, or "pixel" or "unit" if none was specified."""
    return recipe.unit or ("pixel" if geometry.pixel_size == recipe.binning else "unit")


def read_result_fields(path: PathLike) -> tuple[tuple[int, ...], dict[str, Any]]:
    """Return a saved result's image shape, and all its `Result` fields except the image."""
    record = registry.read_record(path)
    with registry.translate_result_errors(path):
        return tuple(record["shape"]), parse_result_fields(path, record)


def parse_result_fields(path: PathLike, record: Record) -> dict[str, Any]:
    """Convert `record` to all `Result` fields except the image. Errors name `path`."""
    with registry.translate_result_errors(path):
        require_known_version(record["format_version"], FORMAT_VERSION)
        settings, version = record["recipe"], record["format_version"]
        recipe = Recipe.from_values(**(migrate_settings(settings) if version < 3 else settings))
        return {
            "recipe": recipe.with_device(recipe.device),
            "geometry": deserialize_geometry(record["geometry"]),
            "history": tuple(PassState(**state) for state in record["history"]),
            "diagnostics": parse_diagnostics(record),
            "steps": record["steps"],
            "selected_step": record["selected_step"],
            "origin": record.get("origin"),
            "converged": record.get("converged"),
            "residual_ratio": record.get("residual_ratio"),
            "volume_center": _parse_point(record.get("volume_center", (0, 0, 0))),
        }


def _parse_point(values: Any) -> Point:
    x, y, z = map(float, values)
    return x, y, z


def load_result(path: PathLike) -> Result:
    """Read a saved result into memory.

    Args:
        path: A file or directory that `Result.save` wrote, in any format except PNG.

    Returns:
        The result. Its image is float32 attenuation, also if it was saved with 8 or 16 bits.

    Raises:
        FileError: If `path` is missing or unreadable.
        InputError: If it is not a result, was modified, or has a newer format version.
    """
    record = registry.read_record(path)
    fields = parse_result_fields(path, record)
    return Result(registry.read_image(path, record), **fields)


def load_recipe(path: PathLike) -> Recipe:
    """Read the recipe of a TOML file or of a saved result.

    Args:
        path: A TOML file of at most 16,777,216 characters, or a result in any format.

    Returns:
        The recipe. That of a result includes the values that were estimated from its scan.

    Raises:
        FileError: If `path` is missing or unreadable.
        InputError: If it has no recipe, an invalid setting or a newer format version, or is too
            large.
    """
    # A path without a suffix is a result only if it is a directory.
    if not (os.path.isdir(path) or (Path(path).suffix and registry.match_formats(path))):  # noqa: PTH112
        return read_recipe(path)
    return read_result_fields(path)[1]["recipe"]
