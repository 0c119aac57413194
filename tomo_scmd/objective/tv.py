"""Total variation (TV), Huber TV, and the base classes of all variation regularizers."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.errors import InputError
from tomo_scmd.objective import tv_kernels
from tomo_scmd.objective.mirrors import EuclideanMirror, MirrorMap, Point
from tomo_scmd.objective.regularizers import CompositeStep, Regularizer, RegularizerContext
from tomo_scmd.validation import validate_integer, validate_positive_number

# The default of `knee` and `faint` in `solve`, which has no noise level to derive them from.
DEFAULT_GRADIENT_THRESHOLD = 0.02


@dataclass(frozen=True)
class VariationRegularizer(Regularizer):
    """Base class of penalties on finite differences. `TotalVariation` describes the fields."""

    iterations: int = 2
    across_slices: bool = True
    shape: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        validate_integer(self.iterations, "iterations", 1, 100_000)
        if self.shape is not None and np.shape(self.shape) != (2,):
            raise InputError(f"shape must be (rows, columns); got {self.shape}.")

    def bind_context(self, context: RegularizerContext) -> Self:
        return dataclasses.replace(self, across_slices=self.across_slices and context.across_slices)

    def reshape_to_volume(self, w: Array) -> Array:
        """Return a vector, an image or a volume with the shape (y, x, slices)."""
        if w.ndim == 3:
            return w
        shape = self.shape or (w.shape if w.ndim == 2 else (math.isqrt(w.size),) * 2)
        if math.prod(shape) != w.size:
            raise InputError(
                f"TV needs an image, but {w.size} unknowns cannot be reshaped to {shape}. "
                f"Pass {type(self).__name__}(shape=(rows, columns))."
            )
        return w.reshape(*shape, 1)

    def compute_gradient(self, w: Array) -> list[Array]:
        """Return the forward differences along y, x and, if `across_slices` is set, z."""
        volume = self.reshape_to_volume(w)
        axes = range(3 if self.across_slices else 2)
        return [np.diff(volume, axis=axis, append=volume.take([-1], axis)) for axis in axes]


def compute_magnitudes(components: list[Array]) -> Any:
    """Return the Euclidean norm of a vector field at each voxel."""
    return np.sqrt(sum(np.square(component, dtype=float) for component in components))


@dataclass(frozen=True)
class TotalVariation(VariationRegularizer):
    """Isotropic total variation, r = Σ ‖grad w‖, with forward differences.

    It supports every mirror map.

    Args:
        iterations: The number of dual iterations per solver step, from 1 to 100,000. Each step is
            warm-started from the previous step's dual field.
        across_slices: Whether to penalize differences between adjacent slices of a stack.
        shape: For `solve`: the (rows, columns) of the image that the vector of unknowns
            represents. The default is a square.

    Raises:
        InputError: If `iterations` is out of range or `shape` does not have two elements.
    """

    def value(self, w: Array) -> float:
        return float(compute_magnitudes(self.compute_gradient(w)).sum())

    def create_step(self, mirror: MirrorMap, strength: float, min_dual: float) -> CompositeStep:
        return _TotalVariationStep(mirror, self, strength, min_dual)


@dataclass(frozen=True, kw_only=True)
class Huber(VariationRegularizer):
    """Huber TV: quadratic for small gradients, which avoids the staircasing of TV.

    It supports every mirror map, and also takes the arguments of `TotalVariation`.

    Args:
        knee: The gradient magnitude at which the penalty changes from quadratic to linear, in
            units of `recipe.level` per voxel. The default scales with the noise level.

    Raises:
        InputError: If `knee` is not a positive number.
    """

    knee: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.knee is not None:
            validate_positive_number(self.knee, "knee")

    def bind_context(self, context: RegularizerContext) -> Self:
        knee = self.knee or 0.04 * context.gradient_scale
        return dataclasses.replace(super().bind_context(context), knee=knee)

    def value(self, w: Array) -> float:
        magnitudes = compute_magnitudes(self.compute_gradient(w))
        knee = self.knee or DEFAULT_GRADIENT_THRESHOLD
        clipped = np.minimum(magnitudes, knee)
        return float(np.sum(clipped * (magnitudes - clipped / 2)) / knee)

    def create_step(self, mirror: MirrorMap, strength: float, min_dual: float) -> CompositeStep:
        knee = self.knee or DEFAULT_GRADIENT_THRESHOLD
        return _TotalVariationStep(mirror, self, strength, min_dual, knee)


@dataclass
class VariationStep(CompositeStep):
    """The step v = u + η λ div p, with the dual field p computed by projected gradient ascent."""

    regularizer: VariationRegularizer
    _is_initialized: bool = dataclasses.field(default=False, init=False)

    def __call__(self, point: Point, gradient: Array, step_size: float) -> Point:
        volume, gradient_volume = (
            self.regularizer.reshape_to_volume(x).astype(np.float32, copy=False)
            for x in (point.dual, gradient)
        )
        if not self._is_initialized:
            self.initialize_state(volume)
        dual = self.update_volume(volume, gradient_volume, step_size, step_size * self.strength)
        dual = dual.reshape(point.dual.shape).astype(point.dual.dtype, copy=False)
        return Point(self.mirror.to_primal(dual), dual)

    def update_volume(
        self, volume: Array, gradient: Array, step_size: float, weight: float
    ) -> Array:
        """Return v for u = volume - step_size · gradient and η λ = `weight`."""
        raise NotImplementedError

    def initialize_state(self, volume: Array) -> None:
        """Allocate the state for volumes with the shape and device of `volume`."""
        self._is_initialized, row_length = True, volume[0].size
        self.z_mask = tv_kernels.create_z_mask(volume, self.regularizer.across_slices)
        # The kernels take each bound either as one broadcast row or with all rows.
        self.row_bounds = [
            np.reshape(bound, (-1, row_length))
            if np.ndim(bound)
            else np.asarray(np.full((1, row_length), bound, np.float32), like=volume)
            for bound in self.bounds or (self.min_dual, math.inf)
        ]


@dataclass
class _TotalVariationStep(VariationStep):
    knee: float = 0.0

    def initialize_state(self, volume: Array) -> None:
        super().initialize_state(volume)
        self._dual_field = tv_kernels.allocate_dual_field(volume)

    def update_volume(
        self, volume: Array, gradient: Array, step_size: float, weight: float
    ) -> Array:
        state = self._dual_field, self.z_mask
        lower, upper = self.row_bounds
        compute_prox = functools.partial(
            tv_kernels.compute_prox, volume, gradient, step_size, weight, lower, upper, *state,
            knee=self.knee,
        )  # fmt: skip
        iterations = self.regularizer.iterations
        if type(self.mirror) is EuclideanMirror:
            return compute_prox(iterations, may_overwrite_gradient=True)
        # The same iteration, with the mirror map applied between the primal and dual updates.
        for _ in range(iterations):
            w = self.mirror.to_primal(compute_prox(0))
            tv_kernels.update_dual_field(
                w, weight * self.mirror.stiffness(w), *state, self.knee, iterations
            )
        return compute_prox(0)
