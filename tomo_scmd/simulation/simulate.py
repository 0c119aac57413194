"""Simulate scans of phantoms with a known ground truth."""

import functools
import os
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import MAX_COLUMNS, ConeBeam, Geometry, Grid, VectorGeometry
from tomo_scmd.io.filesystem.files import PathLike
from tomo_scmd.recipe.solver_settings import Seed
from tomo_scmd.recipe.validated_model import Settings
from tomo_scmd.runtime import memory
from tomo_scmd.scan.model import Scan
from tomo_scmd.simulation import cone
from tomo_scmd.simulation.defects import Defects, DefectSpec
from tomo_scmd.simulation.exact import project_pixels, project_shapes, rasterize_shapes
from tomo_scmd.simulation.noise import add_detector_noise, compute_opacity
from tomo_scmd.simulation.phantoms import Phantom, Solid, phantom_names
from tomo_scmd.validation import validate_real_array


class DetectorModel(Settings):
    """The validated detector arguments of `simulate`."""

    noise: Annotated[float, Field(ge=0, le=100)] = 0
    photons: Annotated[float, Field(gt=0, le=1e15)] | None = None
    blur: Annotated[float, Field(ge=0, le=100)] = 0
    rows: Annotated[int, Field(ge=1, le=MAX_COLUMNS)] | None = None
    seed: Seed = 0

    def create_scan(self, line_integrals: Doubles, geometry: Geometry, truth: Array | None) -> Scan:
        """Return the blurred, noisy scan of (views, [rows,] columns) `line_integrals`."""
        rng = np.random.default_rng([self.seed, 1])
        stack = line_integrals.reshape(geometry.views, -1, geometry.columns)
        data = add_detector_noise(
            stack, rng, noise=self.noise, photons=self.photons, blur=self.blur
        )
        scan = Scan(data.reshape(line_integrals.shape), geometry).replace(truth=truth)
        if self.photons is None:
            return scan
        open_beam = np.full(stack.shape[1:], self.photons, np.float32)
        return scan.replace(
            open_beam=open_beam, settings={"opacity": compute_opacity(line_integrals)}
        )


def simulate(
    phantom: str | PathLike | Phantom | ArrayLike,
    geometry: Geometry,
    *,
    noise: float = 0,
    photons: float | None = None,
    blur: float = 0,
    defects: DefectSpec = None,
    rows: int | None = None,
    size: int | None = None,
    voxel_size: float | None = None,
    seed: int = 0,
) -> Scan:
    """Simulate a scan from the exact line integrals of a phantom.

    Args:
        phantom: One of `phantom_names()`, a `Phantom`, a (y, x) or (z, y, x) array, or an image
            file. It fills the square that `size` and `voxel_size` span.
        geometry: The acquisition geometry.
        noise: The norm of the Gaussian noise, relative to the norm of the data.
        photons: The mean count of an unattenuated pixel, for Poisson noise.
        blur: The detector's blur, in pixels.
        defects: Any of `rings`, `beam_hardening`, `metal` and `jitter`, as a text such as
            "rings,metal=3" or as a mapping to their sizes. `prepare` corrects them.
        rows: The number of detector rows. By default, a cone beam's or a 3D phantom's; otherwise
            the scan is a single sinogram.
        size: The side length of the true image, in voxels; by default the number of columns.
        voxel_size: In the unit of the geometry's lengths; by default its pixel size at the axis.
        seed: The seed of the noise and of the random phantoms.

    Returns:
        A scan of (views, [rows,] columns) data, with the ([rows,] size, size) image as `truth`.

    Raises:
        InputError: If an argument is invalid, or `rows` contradicts `geometry` or `phantom`.
        FileError: If the image file cannot be read.
        DeviceError: If the simulation does not fit in memory.
    """
    detector = DetectorModel.from_values(
        noise=noise, photons=photons, blur=blur, rows=rows, seed=seed
    )
    grid = Grid.from_geometry(geometry, size, voxel_size)
    model, instrument = _load_phantom(phantom), Defects.from_spec(defects)
    if (fixed_row_count := geometry.fixed_row_count) is not None:
        if rows not in (None, fixed_row_count):
            raise InputError(
                f"rows is {rows}, but the geometry has {fixed_row_count} rows. Omit rows."
            )
        rows = fixed_row_count
    is_stack = isinstance(model, np.ndarray) and model.ndim == 3
    slice_count = len(model) if isinstance(model, np.ndarray) and is_stack else rows or 1
    if geometry.fixed_slice_count:
        if isinstance(model, np.ndarray) and is_stack:
            model = _center_slices(model, geometry.fixed_slice_count)
        slice_count = geometry.fixed_slice_count
    elif rows not in (None, slice_count):
        raise InputError(
            f"rows is {rows}, but phantom has {slice_count} slices. Pass one slice for each row."
        )
    value_count = 10 * ((rows or slice_count) + 2) * geometry.views * geometry.columns
    value_count += 3 * (slice_count + 2) * grid.size**2
    memory.check_available(value_count, "This simulation", "Use fewer rows, views or columns.")
    if isinstance(model, Phantom):
        solids = model.sample_solids(np.random.default_rng([detector.seed, 0]))
        line_integrals, truth = _simulate_solids(geometry, solids, grid, slice_count)
    else:
        line_integrals, truth = _simulate_image(geometry, model, grid, slice_count)
    if instrument:
        line_integrals, pins = add_defects(line_integrals, truth, geometry, grid, instrument, seed)
        truth = truth + pins
    if rows is None and not is_stack:
        line_integrals, truth = line_integrals[:, 0], truth[0]
    return detector.create_scan(line_integrals, geometry, truth).replace(truth_grid=grid)


def add_defects(
    data: Doubles, truth: Array, geometry: Geometry, grid: Grid, defects: Defects, seed: int
) -> tuple[Doubles, Array]:
    """Return (views, rows, columns) `data` with `defects`, and the image of the added metal.

    `truth` is the (z, y, x) image of `data`, on `grid`.
    """
    pin_data, pins = None, np.zeros_like(truth)
    if defects.metal:
        solids = defects.create_pins(truth).sample_solids(np.random.default_rng(seed))
        pin_data, pins = _simulate_solids(geometry, solids, grid, len(truth))
    return defects.apply(data, pin_data, geometry, seed), pins


def _center_slices(stack: Doubles, slice_count: int) -> Doubles:
    """Return `stack` in the middle of `slice_count` slices, with air above and below."""
    if (margin := slice_count - len(stack)) < 0:
        raise InputError(
            f"phantom has {len(stack)} slices, but the geometry covers {slice_count}. Crop it."
        )
    return np.pad(stack, [(margin // 2, margin - margin // 2), (0, 0), (0, 0)])


def _load_phantom(phantom: object) -> Phantom | Doubles:
    if isinstance(phantom, Phantom):
        return phantom
    if isinstance(phantom, str | os.PathLike):
        name = str(phantom).lower().replace("_", "-").replace(" ", "-")
        if name in phantom_names():
            return Phantom.from_name(name)
        if not Path(phantom).suffix:
            raise InputError(
                f"There is no phantom named {phantom}. Use {', '.join(phantom_names())}, "
                "or the path of an image file."
            )
        from tomo_scmd.io.formats.images import read_object_image  # Slow to import.

        phantom = read_object_image(phantom)
    image = validate_real_array(phantom, "phantom")  # type: ignore[arg-type]
    if image.ndim not in (2, 3) or not np.isfinite(image).all():
        raise InputError(
            f"phantom must be a finite (y, x) or (z, y, x) array; got shape {image.shape}."
        )
    if image.ndim == 3 and image.shape[2] in (3, 4) and image.shape[1] > 4:
        raise InputError(
            f"phantom has shape {image.shape}, as a color image does. Convert it to grayscale."
        )
    return image.astype(float)


@functools.singledispatch
def _simulate_solids(
    geometry: Geometry, solids: list[Solid], grid: Grid, slice_count: int
) -> tuple[Doubles, Array]:
    """Return the (views, rows, columns) line integrals of `solids`, and their (z, y, x) image."""
    offsets = np.arange(slice_count) - (slice_count - 1) / 2
    heights = offsets * geometry.axis_pixel_size / grid.radius
    sections = [
        [shape for solid in solids for shape in solid.compute_cross_section(z)] for z in heights
    ]
    sinograms = [project_shapes(shapes, geometry, grid.radius) for shapes in sections]
    truth = np.array([rasterize_shapes(shapes, grid.size) for shapes in sections], np.float32)
    return np.stack(sinograms, axis=1), truth


@_simulate_solids.register
def _simulate_solids_in_cone_beam(
    geometry: ConeBeam | VectorGeometry, solids: list[Solid], grid: Grid, slice_count: int
) -> tuple[Doubles, Array]:
    truth = cone.rasterize_solids(solids, geometry, grid)
    return cone.project_solids(solids, geometry, grid.radius), truth


def _simulate_image(
    geometry: Geometry, image: Doubles, grid: Grid, slice_count: int
) -> tuple[Doubles, Array]:
    """Return the line integrals of `image`, padded to a square, and its resampling on `grid`."""
    from skimage.transform import resize_local_mean  # Slow to import.

    side = max(image.shape[-2:])
    memory.check_available(8 * side**2 * slice_count, "This image", "Downsample phantom.")
    padding = [((side - length) // 2, (side - length + 1) // 2) for length in image.shape[-2:]]
    stack = np.pad(image.reshape(-1, *image.shape[-2:]), [(0, 0), *padding]).astype(np.float32)
    truth = np.array([resize_local_mean(plane, (grid.size,) * 2) for plane in stack], np.float32)
    repeat_count = slice_count // len(stack)
    return _project_stack(geometry, stack, grid, repeat_count), truth.repeat(repeat_count, axis=0)


@functools.singledispatch
def _project_stack(geometry: Geometry, stack: Array, grid: Grid, repeat_count: int) -> Doubles:
    """Project a (z, y, x) `stack` whose slices each extend over `repeat_count` detector rows."""
    sinograms = [project_pixels(plane, geometry, grid) for plane in stack]
    return np.stack(sinograms, axis=1).repeat(repeat_count, axis=1)


@_project_stack.register
def _project_stack_in_cone_beam(
    geometry: ConeBeam | VectorGeometry, stack: Array, grid: Grid, repeat_count: int
) -> Doubles:
    return cone.project_voxels(stack, geometry, grid)
