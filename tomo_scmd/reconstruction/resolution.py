"""Turn a scan and the requested settings into a `Job`."""

import dataclasses
import math
from typing import Any

import numpy as np

from tomo_scmd.array_types import Indices
from tomo_scmd.backends.selection import allows_cpu_fallback, resolve_backend
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import Geometry, Grid, VoxelBox, region
from tomo_scmd.geometry.grid import get_offset_scan_size
from tomo_scmd.loading.preparation import update_scan
from tomo_scmd.objective.mirrors import EntropyMirror, EuclideanMirror, MirrorMap
from tomo_scmd.objective.registry import get_mirror_map, get_regularizer
from tomo_scmd.objective.regularizers import Entropy, Regularizer
from tomo_scmd.preprocess.estimators.object_width import estimate_support_radius
from tomo_scmd.recipe import READING_SETTINGS, Recipe, get_recipe_settings, split_settings
from tomo_scmd.recipe.coordinates import to_file_column
from tomo_scmd.recipe.resolved import SolverParameters
from tomo_scmd.recipe.solver_settings import VOXEL_SETTINGS, CustomComponent
from tomo_scmd.reconstruction import voxel_arrays
from tomo_scmd.reconstruction.job import Job
from tomo_scmd.reconstruction.memory import require_job_memory
from tomo_scmd.reconstruction.method import Method
from tomo_scmd.reconstruction.methods import METHODS, create_workload
from tomo_scmd.reconstruction.region import restrict_to_box
from tomo_scmd.reconstruction.region_plan import (
    create_field_grid,
    has_region,
    record_box,
    resolve_box,
)
from tomo_scmd.reconstruction.statistics import estimate_statistics
from tomo_scmd.scan.diagnostics import Diagnostic, merge_diagnostics
from tomo_scmd.scan.index_ranges import format_runs
from tomo_scmd.scan.model import Scan, validate_scan

TRUNCATED_SLICES = "truncated_slices"
_MAX_REFINED_WIDTH = 512
_COMPONENT_SETTINGS = ("regularizer", "mirror", "schedule")


def create_job(scan: Scan, recipe: Recipe | None, settings: dict[str, Any]) -> Job:
    """Resolve all settings but the strength and those of the method itself."""
    recipe, objects = merge_settings(scan, recipe, settings)
    scan = scan.replace(geometry=scan.geometry.simplify())
    method, box = METHODS[recipe.method], None
    if has_region(recipe, scan.geometry):
        box = resolve_box(recipe, scan.geometry, scan.rows, scan.output_rows)
        image_grid, image_shape = region.enclose_box(box, scan.geometry), box.shape
        recipe = record_box(recipe, box)
    else:
        image_grid = Grid.from_geometry(scan.geometry, recipe.size, recipe.voxel_size)
        recipe = recipe.model_copy(
            update={"size": image_grid.size, "voxel_size": image_grid.voxel_size}
        )
        image_shape = len(scan.output_rows), image_grid.size, image_grid.size
    given_arrays = {name: objects.get(name, getattr(recipe, name)) for name in VOXEL_SETTINGS}
    for name, value in given_arrays.items():
        if value is not None and not method.is_regularized:
            raise InputError(f"{recipe.method} cannot use {name}. Use the method scmd or fista.")
    arrays = voxel_arrays.validate_voxel_arrays(given_arrays, image_shape)
    allows_fallback = allows_cpu_fallback(recipe)
    workload = create_workload(
        recipe, scan.geometry, image_grid.count_slices(scan.rows) * image_grid.size**2
    )
    custom = [objects[name] for name in objects.keys() & {"regularizer", "mirror"}]
    recipe, fallbacks = resolve_backend(recipe, workload._replace(components=custom))
    recipe = _resolve_components(method, recipe, objects)
    if voxel_arrays.allows_negative_values(arrays):
        recipe = recipe.resolve(nonnegative=False)
    scan, recipe = update_scan(scan, recipe)
    warnings = (
        check_box_coverage(scan.geometry, box) if box else _check_field_of_view(scan, image_grid)
    )
    grid = create_field_grid(scan.geometry, box.voxel_size) if box else image_grid
    if method.is_iterative:
        recipe = estimate_statistics(scan, recipe, method, image_grid)
        if method.is_regularized:
            recipe = recipe.resolve(refine=_is_refinement_reliable(scan.geometry, image_grid))
        # Without voxels for part of the object, a solver would accumulate that part at the border.
        object_width = SolverParameters.from_recipe(recipe).object_width or 0
        grid = grid.pad_to_object(object_width, scan.geometry)
        if object_width > 2.2 * scan.geometry.field_radius:
            message = "The object is wider than the detector, so its levels may be offset."
            warnings.append(Diagnostic("truncated_object", message, "warning"))
    components = {name: objects.get(name, getattr(recipe, name)) for name in _COMPONENT_SETTINGS}
    diagnostics = merge_diagnostics(scan.diagnostics, fallbacks, warnings)
    job = Job(
        recipe, method, scan, image_grid, grid, components, arrays, diagnostics, allows_fallback
    )
    if box:
        job = restrict_to_box(job, box)
    require_job_memory(job, "cpu")
    return _restrict_to_support(job)


def _is_refinement_reliable(geometry: Geometry, image_grid: Grid) -> bool:
    """The network was trained on narrow scans. On wide ones, it turns noise peaks into spots."""
    width = geometry.columns * geometry.axis_pixel_size / image_grid.voxel_size
    return round(min(width, geometry.columns)) <= _MAX_REFINED_WIDTH


def _restrict_to_support(job: Job) -> Job:
    """Leave out a cone beam's empty corners, whose long diagonal rays also limit the step size."""
    geometry = job.scan.geometry
    is_cone = geometry.couples_rows and geometry.is_circular
    if not (is_cone and job.method.is_regularized and job.is_total_variation) or job.voxel_arrays:
        return job
    if job.region and job.region.exterior is not None:  # The object fills that grid's corners.
        return job
    radius = estimate_support_radius(job.scan.stack, geometry, job.parameters.noise)
    radius += math.hypot(*job.grid.center)
    return dataclasses.replace(job, grid=dataclasses.replace(job.grid, support_radius=radius))


def merge_settings(
    scan: Scan, recipe: Recipe | None, settings: dict[str, Any]
) -> tuple[Recipe, dict[str, Any]]:
    """Merge `settings` over `recipe` over the scan's settings, and extract the custom objects."""
    values = _merge_scan_settings(scan, get_recipe_settings(recipe), settings)
    objects = select_custom_objects(settings)
    placeholders = {k: CustomComponent(description=_describe_object(v)) for k, v in objects.items()}
    merged = Recipe.from_values(**values | placeholders)
    for name in *_COMPONENT_SETTINGS, *VOXEL_SETTINGS:
        value = getattr(merged, name)
        if isinstance(value, CustomComponent) and name not in objects:
            raise InputError(
                f"The recipe was made with {value.description}. Pass it as {name} too."
            )
    return merged, objects


def select_custom_objects(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that a recipe cannot store: components as objects, and arrays."""

    def is_custom(name: str, value: object) -> bool:
        if name in _COMPONENT_SETTINGS:
            return isinstance(value, Regularizer | MirrorMap) or callable(value)
        return name in VOXEL_SETTINGS and voxel_arrays.is_array_value(value)

    return {name: value for name, value in settings.items() if is_custom(name, value)}


def _describe_object(value: object) -> str:
    if isinstance(value, np.ndarray | list):
        return "an array"
    if dataclasses.is_dataclass(value):
        return repr(value)
    return getattr(value, "__name__", type(value).__name__)


def _merge_scan_settings(
    scan: Scan, defaults: dict[str, Any], settings: dict[str, Any]
) -> dict[str, Any]:
    """The settings with which the scan was read cannot be changed, so the scan's values win."""
    validate_scan(scan)
    loaded = Recipe.model_construct(**split_settings(scan.settings)[0])
    fixed = {name: getattr(loaded, name) for name in READING_SETTINGS}
    fixed["unit"] = fixed["unit"] or settings.get("unit") or defaults.get("unit")
    for name in settings.keys() & READING_SETTINGS:
        if getattr(Recipe.from_values(**{name: settings[name]}), name) != fixed[name]:
            raise InputError(
                f"{name} is a setting of load, prepare or the geometry. Pass it there."
            )
    requested = {k: v for k, v in (defaults | settings).items() if v is not None or k != "size"}
    center = to_file_column(loaded, scan.geometry.center)
    return {**scan.settings, "center": center} | requested | fixed


def _resolve_components(method: Method, recipe: Recipe, objects: dict[str, Any]) -> Recipe:
    """Resolve the regularizer, and the settings that it, the mirror map and the method imply."""
    is_positive_only = method.is_positive_only
    supports_any_loss = method.is_regularized and not method.is_row_action(recipe)
    if not supports_any_loss:
        if recipe.loss not in ("auto", "squared"):
            raise InputError(
                f"The {recipe.loss} loss needs the method fista, or scmd on views. Use one of "
                "those, or the squared loss."
            )
        recipe = recipe.resolve(loss="squared")
    if method.is_regularized:
        mirror_name = (
            objects.get("mirror", recipe.mirror) if method.uses_mirror_map else "euclidean"
        )
        mirror = get_mirror_map(mirror_name)
        supports_adaptive = supports_any_loss and type(mirror) is EuclideanMirror
        if not (supports_adaptive and recipe.is_auto("regularizer")):
            recipe = recipe.resolve(refine=False)
        recipe = recipe.resolve(regularizer="adaptive" if supports_adaptive else "tv")
        regularizer = get_regularizer(objects.get("regularizer", recipe.regularizer))
        if regularizer is None:
            if recipe.prior is not None:
                raise InputError("A prior acts through the regularizer. Name one, or use start.")
            recipe = recipe.resolve(strength=0.0)
        is_positive_only = isinstance(regularizer, Entropy) or isinstance(mirror, EntropyMirror)
    if is_positive_only and recipe.nonnegative is False:
        raise InputError(
            "MLEM and entropy cannot give negative values. Choose another method, regularizer or "
            "mirror map, or set nonnegative to true."
        )
    return recipe.resolve(nonnegative=True) if is_positive_only else recipe


def _check_field_of_view(scan: Scan, image_grid: Grid) -> list[Diagnostic]:
    diagnostics, full_size = [], get_offset_scan_size(scan.geometry)
    if full_size and scan.truth is None and image_grid.size == scan.geometry.columns < full_size:
        message = f"The axis is off to one side: a size of {full_size} shows the full diameter."
        diagnostics.append(Diagnostic("offset_axis", message))
    return diagnostics + check_slice_coverage(scan.geometry, scan.output_rows)


def check_slice_coverage(geometry: Geometry, slices: range) -> list[Diagnostic]:
    """Report which of `slices`, counted from the first, extend beyond a cone beam."""
    return _describe_truncated_slices(geometry.find_truncated_slices(slices))


def check_box_coverage(geometry: Geometry, box: VoxelBox) -> list[Diagnostic]:
    """Report which slices of `box` extend beyond a cone beam, or beyond a helix."""
    heights = box.origin[2] + np.arange(box.shape[0], dtype=float) * box.slice_spacing
    if not geometry.is_circular:
        text = format_runs(geometry.to_vectors().find_undersampled_heights(heights))
        message = f"The slices {text} are seen over less than a half turn, so they are blurred."
        return [Diagnostic(TRUNCATED_SLICES, message, "warning")] * bool(text)
    if geometry.midplane_row is None:
        return []
    rows = np.round(geometry.midplane_row + heights / geometry.axis_pixel_size).astype(int)
    truncated = rows[0] + geometry.find_truncated_slices(range(rows[0], rows[-1] + 1))
    return _describe_truncated_slices(np.flatnonzero(np.isin(rows, truncated)))


def _describe_truncated_slices(slices: Indices) -> list[Diagnostic]:
    if not (text := format_runs(slices)):
        return []
    message = (
        f"The slices {text} extend beyond the cone, so fewer views determine their outer voxels."
    )
    return [Diagnostic(TRUNCATED_SLICES, message, "warning")]
