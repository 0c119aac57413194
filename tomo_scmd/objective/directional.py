"""Directional TV, which penalizes edges less in a given or an estimated direction."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tomo_scmd.array_types import Array
from tomo_scmd.errors import InputError
from tomo_scmd.objective import directional_kernels, tv_kernels
from tomo_scmd.objective.directional_kernels import (
    BORDER_WEIGHT,
    GUIDE_SCALE,
    MAX_GUIDE_NORM,
    FixedPointArray,
)
from tomo_scmd.objective.mirrors import MirrorMap
from tomo_scmd.objective.regularizers import CompositeStep, RegularizerContext
from tomo_scmd.objective.tv import (
    DEFAULT_GRADIENT_THRESHOLD,
    VariationRegularizer,
    VariationStep,
    compute_magnitudes,
)
from tomo_scmd.runtime.array_dispatch import as_contiguous
from tomo_scmd.validation import (
    validate_finite_number,
    validate_positive_number,
    validate_real_array,
)

_STEPS_PER_GUIDE_UPDATE = 10


@dataclass(frozen=True, kw_only=True)
class _GuidedTV(VariationRegularizer):
    ratio: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 < validate_positive_number(self.ratio, "ratio") <= MAX_GUIDE_NORM:
            raise InputError(
                f"ratio must be above 1 and at most {MAX_GUIDE_NORM}; got {self.ratio}."
            )

    @property
    def _max_guide_norm(self) -> float:
        return math.sqrt(self.ratio**2 - 1)

    @abstractmethod
    def compute_guide(self, volume: Array) -> FixedPointArray:
        """Return the guide ζ at each corner, with the shape (rows or 1, 2, columns * slices)."""

    def _estimate_guide(self, volume: Array, edge_threshold: float) -> FixedPointArray:
        guide = np.empty((len(volume), 2, volume[0].size), np.int16, like=volume)
        directional_kernels.estimate_edge_normals(
            as_contiguous(volume, np.float32), edge_threshold, self._max_guide_norm, guide
        )
        return guide

    def value(self, w: Array) -> float:
        volume: Any = self.reshape_to_volume(w)
        guide = self.compute_guide(volume).reshape(-1, 2, *volume.shape[1:]) / GUIDE_SCALE
        guide = np.broadcast_to(guide, (len(volume), *guide.shape[1:]))
        zeta_y, zeta_x = guide[:-1, :, :-1].swapaxes(0, 1)
        neighbors = volume[:-1, :-1], volume[:-1, 1:], volume[1:, :-1], volume[1:, 1:]
        gradient: list[Any] = list(directional_kernels.compute_corner_gradient(*neighbors))
        guide_dot = zeta_y * gradient[0] + zeta_x * gradient[1]
        guide_term = guide_dot**2 / (1 + zeta_y**2 + zeta_x**2)
        gradient += [dz[:-1, :-1] for dz in self.compute_gradient(volume)[2:]]
        penalties = np.sqrt(np.maximum(compute_magnitudes(gradient) ** 2 - guide_term, 0))
        return float(
            BORDER_WEIGHT * penalties.sum() - (BORDER_WEIGHT - 1) * penalties[1:-1, 1:-1].sum()
        )

    def create_step(self, mirror: MirrorMap, strength: float, min_dual: float) -> CompositeStep:
        self.require_euclidean(mirror)
        return _GuidedTVStep(mirror, self, strength, min_dual)


@dataclass(frozen=True, kw_only=True)
class AdaptiveTV(_GuidedTV):
    """Directional TV with edge directions that are periodically estimated from the iterate.

    The reduced penalty across strong edges restores much of the contrast of small features, while
    noise along the edges is penalized as in TV. It requires the Euclidean mirror map, and also
    takes the arguments of `TotalVariation`.

    Args:
        ratio: A difference across a strong edge has 1 / `ratio` of its TV penalty. Above 1 and at
            most 30.
        faint: An edge is strong if its gradient magnitude is well above this threshold, in units
            of `recipe.level` per voxel. The default scales with the noise level.

    Raises:
        InputError: If `ratio` is out of range or `faint` is not a positive number.
    """

    ratio: float = 2.2
    faint: float | None = None
    default_strength = 1.4

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.faint is not None:
            validate_positive_number(self.faint, "faint")

    def bind_context(self, context: RegularizerContext) -> Self:
        edge_threshold = self.faint or 0.07 * context.gradient_scale
        return dataclasses.replace(super().bind_context(context), faint=edge_threshold)

    def compute_guide(self, volume: Array) -> FixedPointArray:
        return self._estimate_guide(volume, self.faint or DEFAULT_GRADIENT_THRESHOLD)


@dataclass(frozen=True, kw_only=True, eq=False)
class DirectionalTV(_GuidedTV):
    """TV with a reduced penalty for edges at a fixed angle, or for the edges of a guide image.

    It requires the Euclidean mirror map, and also takes the arguments of `TotalVariation`.

    Args:
        ratio: The selected edges have 1 / `ratio` of their TV penalty. Above 1 and at most 30.
        angle_deg: The direction of the selected edges, in degrees counterclockwise from +x. The
            default is the direction that the views sample least, in which TV would blur edges.
        guide: Another image of the object, in the layout of the result and in any unit. If given,
            its edges are selected and `angle_deg` is ignored.

    Raises:
        InputError: If `ratio` is out of range, or `angle_deg` or `guide` is not finite.
    """

    ratio: float = 4.0
    angle_deg: float | None = None
    guide: ArrayLike | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.angle_deg is not None:
            validate_finite_number(self.angle_deg, "angle_deg")
        if (
            self.guide is not None
            and not np.isfinite(validate_real_array(self.guide, "guide")).all()
        ):
            raise InputError("guide contains NaN or infinite values. Replace them first.")

    @property
    def default_strength(self) -> float:  # type: ignore[override]
        """Higher with a guide image, which preserves the edges under stronger smoothing."""
        return 1.0 if self.guide is None else 2.0

    def convert_images(self, convert: Callable[[ArrayLike], Array]) -> Self:
        if self.guide is None:
            return self
        guide = convert(self.guide)
        # Use the range of the complete guide, because `convert` may select a subset of slices.
        value_range = float(np.ptp(np.asarray(self.guide, float)) * convert(1).flat[0]) or 1
        return dataclasses.replace(self, guide=guide / value_range)

    def bind_context(self, context: RegularizerContext) -> Self:
        angle = context.missing_edge_angle_deg if self.angle_deg is None else self.angle_deg
        return dataclasses.replace(super().bind_context(context), angle_deg=angle)

    def compute_guide(self, volume: Array) -> FixedPointArray:
        if self.guide is not None:
            return self._estimate_guide(
                self.reshape_to_volume(np.asarray(self.guide, like=volume)), 0.005
            )
        angle = math.radians(self.angle_deg or 0)
        normal = (
            GUIDE_SCALE * self._max_guide_norm * np.array([[[math.cos(angle)], [math.sin(angle)]]])
        )
        guide = np.rint(normal).astype(np.int16).repeat(volume[0].size, axis=2)
        return np.asarray(guide, like=volume)


@dataclass
class _GuidedTVStep(VariationStep):
    regularizer: _GuidedTV
    _step_count: int = field(default=0, init=False)
    _guide: FixedPointArray | None = field(default=None, init=False)

    def initialize_state(self, volume: Array) -> None:
        super().initialize_state(volume)
        self._dual_field: Any = directional_kernels.allocate_dual_field(volume)

    def update_volume(
        self, volume: Array, gradient: Array, step_size: float, weight: float
    ) -> Array:
        if (
            isinstance(self.regularizer, AdaptiveTV)
            and self._step_count % _STEPS_PER_GUIDE_UPDATE == 0
        ):
            self._guide = None  # Release the old guide first, to lower peak memory by one volume.
        if self._guide is None:
            self._guide = self.regularizer.compute_guide(volume)
        self._step_count += 1
        lower, upper = self.row_bounds
        state = self._dual_field, self.z_mask, self.regularizer.iterations
        return tv_kernels.compute_prox(
            volume, gradient, step_size, weight, lower, upper, *state, guide=self._guide,
            may_overwrite_gradient=True,
        )  # fmt: skip
