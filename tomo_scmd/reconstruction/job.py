"""One reconstruction with its settings resolved, and its scan in the solver's units.

The solvers see the image divided by the object's typical attenuation, and lengths in voxels. So
their iterates do not depend on the scale of the data or on the unit of length.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tomo_scmd.array_types import Array, Indices
from tomo_scmd.backends.selection import BACKENDS, get_device_transfer
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import Geometry, Grid, VoxelBox, region
from tomo_scmd.geometry.directions import find_widest_gap
from tomo_scmd.objective.mirrors import MirrorMap
from tomo_scmd.objective.priors import PriorImageRegularizer
from tomo_scmd.objective.registry import get_regularizer
from tomo_scmd.objective.regularizers import (
    CompositeStep,
    Entropy,
    Regularizer,
    RegularizerContext,
    create_composite_step,
)
from tomo_scmd.objective.tv import VariationRegularizer
from tomo_scmd.operators import layout
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.coordinates import has_adjacent_slices
from tomo_scmd.recipe.resolved import ScanParameters, SolverParameters
from tomo_scmd.reconstruction import metal_prior, noise_model, voxel_arrays
from tomo_scmd.reconstruction.method import Method
from tomo_scmd.reconstruction.offset_prior import create_detector_offsets
from tomo_scmd.runtime.array_dispatch import to_host
from tomo_scmd.scan.diagnostics import Diagnostic
from tomo_scmd.scan.model import Scan
from tomo_scmd.scan.unlit_rows import find_unmeasured_slices
from tomo_scmd.solvers.detector_offsets import DetectorOffsets
from tomo_scmd.solvers.losses import PoissonLoss, RayLoss, RobustLoss
from tomo_scmd.solvers.problem import Problem
from tomo_scmd.solvers.subsets import choose_primal_dual_ratio


class Region(NamedTuple):
    """The box of `volume_shape` and `volume_center`, which is all or a part of a job's grid."""

    box: VoxelBox
    geometry: Geometry
    """The geometry of the whole scan. The job has only the rows that it needs."""
    exterior: Array | None = None
    """The (views, rows, columns) line integrals of the object outside the job's grid."""


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    """The record of the settings. `parameters` has their typed values."""
    method: Method
    scan: Scan
    image_grid: Grid
    grid: Grid
    """The voxels that are solved for: `image_grid`, padded to hold the whole object."""
    components: dict[str, Any]
    """The regularizer, the mirror map and the schedule, each as a name or as the user's object."""
    voxel_arrays: dict[str, NDArray[Any]]
    """The user's constraints and prior images, in the image's layout and units."""
    diagnostics: tuple[Diagnostic, ...]
    allows_cpu_fallback: bool
    solver_rows: slice = field(default_factory=lambda: slice(None))
    """The scan's rows that are solved for."""
    voxel_array_rows: range | None = None
    """The rows that `voxel_arrays` correspond to, if those are not the scan's output rows."""
    region: Region | None = None
    initial_volume: Array | None = None
    """The solver's start, if it is computed already."""

    @functools.cached_property
    def parameters(self) -> SolverParameters:
        return SolverParameters.from_recipe(self.recipe)

    def with_recipe(self, recipe: Recipe) -> Self:
        return dataclasses.replace(self, recipe=recipe)

    def with_settings(self, **values: object) -> Self:
        return self.with_recipe(self.recipe.model_copy(update=values))

    def select_slab(self, input_rows: range, output_rows: range) -> Self:
        """Return the job that computes the slices of `output_rows` from `input_rows`."""
        output, array_rows = (
            range(rows.start - input_rows.start, rows.stop - input_rows.start)
            for rows in (output_rows, self.scan.output_rows)
        )
        scan = self.scan.select_rows(slice(input_rows.start, input_rows.stop))
        scan, grid = (
            scan.replace(output_row_slice=slice(output.start, output.stop)),
            self.image_grid,
        )
        if self.method.is_iterative:
            grid = grid.pad_to_object(self.parameters.object_width or 0, scan.geometry)
        return dataclasses.replace(self, scan=scan, grid=grid, voxel_array_rows=array_rows)

    def select_planar_rows(self, rows: slice) -> Self:
        """Return the job for `rows` alone. Those of a cone beam are treated as fan beams.

        Other trajectories have no such rows, so their job is returned whole.
        """
        if not self.scan.geometry.is_circular:
            return self
        scan = self.scan.replace(geometry=self.scan.geometry.to_planar())
        return dataclasses.replace(self, scan=scan, grid=self.grid.to_planar(), solver_rows=rows)

    def select_data(self, rows: slice = slice(None), views: Indices | slice = slice(None)) -> Self:
        """Return the job whose scan has only these `rows` and `views`."""
        part = self.region
        if part and part.exterior is not None:
            part = part._replace(exterior=part.exterior[views, rows])
        return dataclasses.replace(self, scan=self.scan.select_rows(rows)[views], region=part)

    def subtract_exterior(self, data: Array, rows: Indices | slice = slice(None)) -> Array:
        """Return (views, rows, columns) `data` of these `rows`, less what lies outside `grid`."""
        if self.region is None or self.region.exterior is None:
            return data
        return data - np.asarray(self.region.exterior[:, rows], like=data)

    @property
    def to_device(self) -> Callable[[Array], Array]:
        return get_device_transfer(self.parameters.device)

    @property
    def is_fourier(self) -> bool:
        return self.parameters.backend == "fourier"

    @property
    def level(self) -> float:
        """The attenuation that is 1 in the solver's units."""
        return self.parameters.level if self.method.is_iterative else 1 / self.grid.voxel_size

    @property
    def data_unit(self) -> float:
        """The line integral that is 1 in the solver's units."""
        return self.level * self.grid.voxel_size

    def to_solver_units(self, line_integral: float) -> float:
        return line_integral / self.data_unit

    @property
    def expected_misfit(self) -> float:
        """The true image's residual on a ray of average weight, in the solver's units."""
        errors = self.parameters.noise, self.parameters.model_error
        return math.hypot(*map(self.to_solver_units, errors))

    @property
    def regularization_weight(self) -> float:
        """λ, in the solver's units."""
        weight = self.parameters.strength * self.to_solver_units(self.parameters.strength_scale)
        if axis := self.grid.slice_axis:  # Thinner slices give the regularizer more terms.
            weight *= axis.spacing / self.scan.geometry.axis_pixel_size
        return weight

    @property
    def is_total_variation(self) -> bool:
        return isinstance(get_regularizer(self.components["regularizer"]), VariationRegularizer)

    @property
    def primal_dual_ratio(self) -> float:
        weight = self.regularization_weight
        if not self.is_total_variation:
            weight = self.to_solver_units(self.parameters.strength_scale)
        ratio = choose_primal_dual_ratio(self.scan.geometry, self.grid, weight, self.is_fourier)
        return ratio if self._metal_prior is None else max(ratio, metal_prior.MIN_PRIMAL_DUAL_RATIO)

    @functools.cached_property
    def _metal_prior(self) -> Array | None:
        model = metal_prior.get_exempt_metal(self.recipe)
        if not (model and self.is_total_variation and self.regularization_weight):
            return None
        return metal_prior.compute_metal_prior(self, model)

    @functools.cached_property
    def problem(self) -> Problem:
        """The data term, on the solver's device."""
        scan, parameters = self.scan.select_rows(self.solver_rows), self.parameters
        source_rows = scan.find_lit_source_rows()
        scan = scan if source_rows is None else scan.select_rows(source_rows)
        names = ("data", "weights", "open_beam") if self.method.is_iterative else ("data",)
        arrays = {name: getattr(scan, name) for name in names}
        scan = scan.replace(**{k: self.to_device(v) for k, v in arrays.items() if v is not None})
        operator = BACKENDS[parameters.backend](scan.geometry, self.grid)
        if not self.method.is_iterative:
            return Problem(operator, layout.to_operator_data(scan.stack, 1 / self.data_unit))
        loss: RayLoss | None = None
        weights: Array | None
        if parameters.loss == "poisson":
            data, weights, counts = noise_model.compute_poisson_terms(scan, parameters)
            loss = PoissonLoss(parameters.opacity * self.data_unit, layout.to_operator_data(counts))
        else:
            data, weights = scan.stack, noise_model.compute_ray_weights(scan, parameters)
        if parameters.loss == "robust":  # The model error is concentrated in rays along edges.
            noise, model_error = map(
                self.to_solver_units, (parameters.noise, parameters.model_error)
            )
            loss = RobustLoss(2 * noise + 6 * model_error)
        rows = self.solver_rows
        data = self.subtract_exterior(
            data, rows if source_rows is None else np.arange(self.scan.rows)[rows][source_rows]
        )
        return Problem(
            operator,
            layout.to_operator_data(data, 1 / self.data_unit),
            None if weights is None else weights.swapaxes(1, 2),
            parameters.weight_scale,
            loss=loss,
            offsets=self._create_offsets(),
        )

    def _create_offsets(self) -> DetectorOffsets | None:
        """Only SCMD's fast estimator solves for them. The others use `load`'s estimate alone."""
        if not (self.recipe.method == "scmd" and self.parameters.estimator == "fast"):
            return None
        return create_detector_offsets(
            self.scan.select_rows(self.solver_rows),
            ScanParameters.from_recipe(self.recipe),
            self.data_unit,
            self.expected_misfit,
            self.regularization_weight if self.is_total_variation else 0,
            self.to_device,
        )

    def compute_objective(self, image: Array) -> float:
        """Return the loss plus the weighted regularizer, in the data's units."""
        volume = self.to_volume(image)
        total = self.problem.compute_loss(self.to_device(volume))
        if offsets := self.problem.offsets:
            total += offsets.compute_penalty()
        if regularizer := self._host_regularizer:
            total += self.regularization_weight * regularizer.value(volume)
        return total * self.data_unit**2

    @functools.cached_property
    def regularizer(self) -> Regularizer | None:
        return self._create_regularizer(self.to_device)

    def get_regularizer_with_iterations(self, min_count: int) -> Regularizer | None:
        """Return `regularizer`, with at least these dual iterations if it is a named TV."""
        regularizer, is_named = self.regularizer, isinstance(self.components["regularizer"], str)
        if not (is_named and isinstance(regularizer, VariationRegularizer)):
            return regularizer
        return dataclasses.replace(regularizer, iterations=max(regularizer.iterations, min_count))

    @functools.cached_property
    def _host_regularizer(self) -> Regularizer | None:
        return self._create_regularizer(np.asarray)

    def _create_regularizer(self, to_device: Callable[[Array], Array]) -> Regularizer | None:
        regularizer = get_regularizer(self.components["regularizer"])
        if regularizer is None:
            return None
        prior = self.voxel_arrays.get("prior")
        if prior is not None and isinstance(regularizer, Entropy):
            regularizer, prior = Entropy(prior), None
        context = self._create_regularizer_context(to_device)
        regularizer = regularizer.convert_images(self.to_volume).bind_context(context)
        if self._metal_prior is not None:
            metal = to_host(self._metal_prior) if to_device is np.asarray else self._metal_prior
            return PriorImageRegularizer(regularizer, metal)
        if prior is None:
            return regularizer
        return PriorImageRegularizer(regularizer, to_device(self.to_volume(prior)))

    def _create_regularizer_context(
        self, to_device: Callable[[Array], Array]
    ) -> RegularizerContext:
        geometry, level, is_stack = self.scan.geometry, self.level, self.scan.data.ndim == 3

        def to_user_layout(volume: Array) -> Array:
            image = layout.from_operator_volume(volume, level)
            return image if is_stack else image[0]

        def from_user_layout(image: Any) -> Array:
            return layout.to_operator_volume(
                to_device(image if is_stack else image[None]), 1 / level
            )

        # A view shows the edges that run along its rays, a quarter turn from its angle.
        gap_start, gap_width = find_widest_gap(geometry.angles_deg)
        return RegularizerContext(
            has_adjacent_slices(self.recipe),
            max(self.regularization_weight, 1e-6) / geometry.views_per_voxel,
            gap_start + gap_width / 2 + 90,
            to_user_layout,
            from_user_layout,
            to_device,
            self.to_solver_units(self.parameters.strength_scale),
        )

    def create_composite_step(
        self, mirror: MirrorMap, regularizer: Regularizer | None, weight: float
    ) -> CompositeStep:
        step = create_composite_step(mirror, regularizer, weight, self.parameters.nonnegative)
        if bounds := self.compute_bounds():
            step.set_bounds(*bounds)
        return step

    def compute_bounds(self) -> tuple[Array, Array] | None:
        """Return each voxel's limits on the solver's device; None if there are no bounds."""

        def convert_bound(bound: Any) -> Any:
            if np.ndim(bound):
                return self.to_device(self.to_volume(bound))
            return np.float32(bound / self.level)

        bounds = voxel_arrays.compute_bounds(self.voxel_arrays, self.parameters.nonnegative)
        return bounds and (convert_bound(bounds[0]), convert_bound(bounds[1]))

    @property
    def image_box(self) -> VoxelBox:
        """The position of the image's voxels."""
        if self.region:
            return self.region.box
        box = self.image_grid.get_box(self.scan.geometry, self.scan.rows)
        return box.select_slices(self.scan.output_rows)

    @property
    def output_slices(self) -> range:
        """The solver's slices that make up the image."""
        if self.grid.slice_axis:
            solver_box = self.grid.get_box(self.scan.geometry, self.scan.rows)
            return region.locate_slices(self.image_box, solver_box)
        first = self.grid.extra_slices[0]
        return range(first, first + self.scan.rows)[self.scan.output_row_slice]

    def to_image(self, volume: Array, slices: range | None = None) -> Array:
        """Crop a solver's volume, and convert it to the user's layout and units on the host."""
        y, x = region.locate_in_plane(self.image_box, self.grid)
        slices = slices or self.output_slices
        cropped = volume[y, x, slices.start : slices.stop]
        image = layout.from_operator_volume(cropped, self.level)
        if (beam := self.scan.open_beam) is not None and self.scan.geometry.is_circular:
            # The solver continues the measured slices into these, which spares those a false edge.
            rows = np.flatnonzero(find_unmeasured_slices(beam, self.scan.geometry))
            image[np.isin(self._find_nearest_rows(slices), rows)] = 0
        return image if self.scan.data.ndim == 3 or len(image) > 1 else image[0]

    def _find_nearest_rows(self, slices: range) -> Indices:
        """Return the row at the height of each of the solver's `slices`."""
        box, row_box = (
            grid.get_box(self.scan.geometry, self.scan.rows)
            for grid in (self.grid, self.grid.to_planar())
        )
        heights = box.origin[2] + np.array(slices) * box.slice_spacing - row_box.origin[2]
        return np.floor(heights / row_box.slice_spacing + 0.5).astype(np.intp)

    def to_volume(self, image: ArrayLike) -> Array:
        """Invert `to_image`, on the host. The padding repeats the nearest voxel."""
        covered, shape = self.output_slices, self.image_box.shape
        if rows := self.voxel_array_rows:
            first = self.grid.extra_slices[0] + rows.start
            covered, shape = range(first, first + len(rows)), (len(rows), *shape[1:])
        if np.shape(image) not in ((), shape, shape[1:]):
            raise InputError(
                f"The regularizer's image has the shape {np.shape(image)}, not {shape[1:]}."
            )
        slices = np.arange(self.grid.count_slices(self.scan.rows))[self.solver_rows]
        nearest = np.clip((slices - covered.start) * shape[0] // len(covered), 0, shape[0] - 1)
        inner = region.locate_in_plane(self.image_box, self.grid)
        margins = [(0, 0), *((part.start, self.grid.size - part.stop) for part in inner)]
        stack = np.pad(np.broadcast_to(image, shape)[nearest], margins, "edge")
        return layout.to_operator_volume(stack, 1 / self.level)
