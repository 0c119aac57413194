"""The thin slab of a scan on which an assessment reruns the reconstruction."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tomo_scmd.array_types import Array, as_stack
from tomo_scmd.assessment.model import get_stack
from tomo_scmd.assessment.slab_rows import MISMATCH_REMEDY, open_row_source
from tomo_scmd.assessment.surroundings import project_surroundings
from tomo_scmd.backends.projector import Projector, projector
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import Geometry, VoxelBox
from tomo_scmd.io.filesystem.files import PathLike
from tomo_scmd.loading.preparation import update_scan
from tomo_scmd.preprocess.stripe_bands import compute_view_phases
from tomo_scmd.recipe import Recipe
from tomo_scmd.reconstruction.resolution import merge_settings, select_custom_objects
from tomo_scmd.reconstruction.result import Result
from tomo_scmd.reconstruction.run import reconstruct_in_memory
from tomo_scmd.reconstruction.voxel_arrays import read_voxel_arrays, select_slices
from tomo_scmd.scan.model import Scan

# The largest test object fits in this many slices.
_MAX_SLICE_COUNT = 16
_END_SLICE_COUNT = 2
_CONTEXT_SLICE_COUNT = 64
_NOISE_SETTINGS = ("noise", "strength_scale")


@dataclass(frozen=True)
class AssessedSlab:
    """Detector rows, with the recipe that reconstructs them as the result's slices were.

    All images are (z, y, x) stacks, and all data is (views, rows, columns).

    Attributes:
        scan: The rows of the assessed slices, and those that a cone beam also needs.
        grid_settings: They select the slab's voxels.
        objects: The settings that a recipe cannot store, for these rows.
        image: The result's slices that a reconstruction of `scan` has.
        slices: The assessed slices of the result's image.
        middle_index: The index in `image` of the middle one of `slices`.
        accurate_slices: Those of `image` that the slab's ends do not affect in a rerun.
    """

    scan: Scan
    result: Result
    grid_settings: dict[str, Any]
    objects: dict[str, Any]
    image: Array
    slices: range
    middle_index: int
    accurate_slices: slice

    @classmethod
    def from_scan(
        cls, scan: Scan | PathLike, result: Result, objects: dict[str, Any], within: PathLike | None
    ) -> Self:
        """Select the slab at the object's center. Of a file, only its rows are read."""
        for name in objects.keys() - select_custom_objects(objects).keys():
            raise InputError(
                f"assess takes {name} from the result's recipe. Pass only the arrays and objects "
                "that were passed to reconstruct."
            )
        with open_row_source(scan, result, within) as source:
            slices = source.select_central_slices(_MAX_SLICE_COUNT)
            rows = source.read_slab(slices)
        first, slice_count = slices.start - rows.slices.start, get_stack(result).shape[0]
        arrays = read_voxel_arrays(dict(result.recipe) | objects)
        margin = _END_SLICE_COUNT if len(slices) < slice_count else 0
        return cls(
            scan=rows.scan,
            result=result,
            grid_settings=rows.grid_settings,
            objects=objects | select_slices(arrays, rows.slices, slice_count),
            image=_read_slices(result, rows.slices),
            slices=slices,
            middle_index=first + len(slices) // 2,
            accurate_slices=slice(first + margin, first + len(slices) - margin),
        )

    @functools.cached_property
    def recipe(self) -> Recipe:
        return self.result.recipe.model_copy(update=self.grid_settings)

    def reconstruct_data(self, added_data: Array, noise_factor: float = 1) -> Array:
        """Rerun the result's recipe on the slab.

        Args:
            added_data: It is added to the line integrals.
            noise_factor: The factor by which that raises the noise.
        """
        names = [name for name in _NOISE_SETTINGS if not self.recipe.is_auto(name)]
        settings = {name: noise_factor * getattr(self.recipe, name) for name in names}
        scan = self.scan.replace(data=self.scan.data + added_data.reshape(self.scan.data.shape))
        image = reconstruct_in_memory(scan, recipe=self.recipe, **settings, **self.objects).image
        return image.reshape(-1, *image.shape[-2:])

    @functools.cached_property
    def solver_scan(self) -> Scan:
        """The scan with the corrections that `reconstruct` itself applies."""
        return update_scan(self.scan, merge_settings(self.scan, self.recipe, self.objects)[0])[0]

    def reconstruct_fbp(self, data: Array, window: str) -> Array:
        """Return the FBP image of `data`, which has the geometry of `solver_scan`."""
        scan = self.solver_scan.replace(data=data, weights=None, open_beam=None, settings={})
        image = reconstruct_in_memory(
            scan,
            method="fbp",
            window=window,
            air_offset=0,
            device=self.recipe.device,
            **self.grid_settings,
        ).image
        return image.reshape(self.image.shape)

    def project_image(self, image: Array) -> Array:
        """Return the line integrals of `image`, in the geometry of `scan`."""
        geometry = self.scan.geometry.with_center(self.solver_scan.geometry.center)
        return self._create_projector(geometry).forward(image)

    def compute_residual(self) -> Array:
        """Return the data of `solver_scan` less the projections of `image`."""
        scan = self.solver_scan
        residual = scan.stack - self._project_result(scan.geometry)
        if self.recipe.volume_shape:
            residual -= project_surroundings(
                scan.replace(data=residual), self._get_context_box()[0], self.recipe
            )
        if self.recipe.ring_spectrum not in (None, "auto"):
            # The solver explains these parts with detector offsets, which a result does not store.
            residual -= residual.mean(axis=0)
            if self.recipe.ring_change_spectrum:
                phases = compute_view_phases(scan.geometry.angles_deg).astype(np.float32)
                slopes = np.tensordot(phases, residual, 1) / (phases @ phases or 1)
                residual -= phases[:, None, None] * slopes
        return residual if scan.weights is None else residual * (as_stack(scan.weights) > 0)

    def require_same_image(self, first: Array, second: Array) -> None:
        """Raise `InputError` unless two noisy (y, x) reruns resemble the middle of `image`."""
        expected = self.image[self.middle_index].astype(float)
        differences = np.array([(first + second) / 2 - expected, expected, first - second])
        error, norm, noise = np.linalg.norm(differences, axis=(1, 2))
        if error > 0.3 * norm + noise:
            raise InputError(f"The recipe gives another image from this scan. {MISMATCH_REMEDY}")

    def _create_projector(self, geometry: Geometry, **changes: Any) -> Projector:
        return projector(geometry, device=self.recipe.device, **self.grid_settings | changes)

    def _get_context_box(self) -> tuple[VoxelBox, range]:
        """Return the result's box and its slices near the slab, which inclined rays also cross."""
        start = max(self.slices.start - _CONTEXT_SLICE_COUNT, 0)
        slices = range(self.result.box.shape[0])[start : self.slices.stop + _CONTEXT_SLICE_COUNT]
        return self.result.box.select_slices(slices), slices

    def _project_result(self, geometry: Geometry) -> Array:
        if not (self.recipe.volume_shape and geometry.couples_rows):
            return self._create_projector(geometry).forward(self.image)
        box, slices = self._get_context_box()
        operator = self._create_projector(
            geometry, volume_shape=box.shape, volume_center=box.center
        )
        return operator.forward(_read_slices(self.result, slices))


def _read_slices(result: Result, slices: range) -> Array:
    """Beyond the ends of the image, its last slice is repeated."""
    stack = get_stack(result)
    indices = np.clip(slices, 0, stack.shape[0] - 1)
    return stack[int(indices[0]) : int(indices[-1]) + 1][indices - indices[0]]
