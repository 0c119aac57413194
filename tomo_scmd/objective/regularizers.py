"""Regularizers r and their composite steps under a mirror map.

The composite step minimizes η⟨g, w⟩ + η λ r(w) + D(w, w_t), for the step size η, the gradient g
and the strength λ. In the dual variable, it computes u = v_t - η g and then solves
v + η λ ∂r(w) ∋ u.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import kl_div

from tomo_scmd.array_types import Array
from tomo_scmd.errors import InputError
from tomo_scmd.objective import formulas
from tomo_scmd.objective.formulas import MirrorParameters, Penalty
from tomo_scmd.objective.mirrors import (
    EuclideanMirror,
    MirrorMap,
    PNormMirror,
    Point,
    get_mirror_parameters,
)
from tomo_scmd.runtime.array_dispatch import as_contiguous
from tomo_scmd.validation import validate_real_array


class RegularizerContext(NamedTuple):
    """Properties of a reconstruction from which a regularizer derives its defaults."""

    across_slices: bool
    """Whether the slices are adjacent, so that differences along z may be penalized."""
    gradient_scale: float
    """The approximate difference between adjacent voxels, in units of `recipe.level`, that the
    regularization weight would suppress."""
    missing_edge_angle_deg: float
    """The direction of the edges that the views sample least."""
    to_user_image: Callable[[Array], Array]
    """Convert a complete solver volume to the user's layout and units."""
    to_solver_volume: Callable[[ArrayLike], Array]
    """The inverse of `to_user_image`."""
    to_device: Callable[[Array], Array] = np.asarray
    """Copy a host array to the solver's device."""
    unit_weight: float = 0.0
    """The regularization weight λ at a strength of 1, in the solver's units."""


class Regularizer(ABC):
    """Base class of regularizers r.

    A subclass must implement `value` and `resolve`, and may override `convexity` and
    `default_strength`. The methods must not modify their arguments. `solve` passes flat vectors;
    `reconstruct` passes float32 volumes of shape (y, x, slices), in units of `recipe.level`.
    """

    default_strength: ClassVar[float] = 1.0
    """The initial value of the strength search."""
    extra_images: ClassVar[int] = 0
    """The number of volume-sized arrays that the step needs in addition to those of TV."""

    @abstractmethod
    def value(self, w: Array) -> float:
        """Return r(w)."""

    def resolve(self, mirror: MirrorMap, dual: Array, weight: float) -> Array:
        """Solve v + weight · ∂r(w) ∋ dual for v, where w = mirror.to_primal(v).

        Under the Euclidean map, this is the proximal operator of weight · r.

        Args:
            mirror: The solver's mirror map.
            dual: The dual variable after the gradient step.
            weight: The step size times the regularization strength.

        Returns:
            The solution v, as a new array with the shape of `dual`.

        Raises:
            InputError: If the subclass does not implement this method or support `mirror`.
        """
        raise InputError(
            f"{type(self).__name__} defines no step. Implement resolve(mirror, dual, weight)."
        )

    def convexity(self, mirror: MirrorMap) -> float:
        """Return σ_r, the strong convexity modulus of r relative to `mirror`, at strength 1."""
        return 0.0

    def convert_images(self, convert: Callable[[ArrayLike], Array]) -> "Regularizer":
        """Return this regularizer with `convert` applied to each image that it holds."""
        return self

    def bind_context(self, context: RegularizerContext) -> "Regularizer":
        """Return this regularizer with its scan-dependent parameters set from `context`."""
        return self

    def create_step(self, mirror: MirrorMap, strength: float, min_dual: float) -> "CompositeStep":
        """Create the composite step for one solver run. It may keep state between calls."""
        return CompositeStep(mirror, self, strength, min_dual)

    def require_euclidean(self, mirror: MirrorMap) -> None:
        """Raise `InputError` unless `mirror` is the Euclidean map."""
        if type(mirror) is not EuclideanMirror:
            self.reject_mirror(mirror, "its step is implemented only for the Euclidean map")

    def reject_mirror(self, mirror: MirrorMap, reason: str) -> NoReturn:
        raise InputError(
            f"{type(self).__name__} cannot be paired with {type(mirror).__name__}: {reason}. "
            "Choose another mirror map, such as euclidean."
        )


@dataclass
class CompositeStep:
    """One SCMD update: a gradient step in the dual variable, the resolvent of r, and the bounds."""

    mirror: MirrorMap
    regularizer: Regularizer | None
    strength: float
    min_dual: float
    """The dual variable's lower bound: ∇Ψ(0) to keep w nonnegative, or else -inf."""
    bounds: tuple[Array, Array] | None = field(default=None, init=False)
    """The dual variable's lower and upper bounds, as scalars or volumes; overrides `min_dual`."""

    def set_bounds(self, lower: Array, upper: Array) -> None:
        """Constrain w to the interval [lower, upper].

        Args:
            lower: A scalar or a volume. It replaces `min_dual`, so it must include any
                nonnegativity constraint.
            upper: A scalar or a volume.

        Raises:
            InputError: If the mirror map is not a built-in elementwise one.
        """
        if get_mirror_parameters(self.mirror) is None:
            raise InputError(
                f"{type(self.mirror).__name__} does not support bounds or a mask. Choose another "
                "mirror map, such as euclidean."
            )
        # Under the entropy map, zero has no finite dual value.
        lower, upper = (self.mirror.to_dual(self.mirror.inside(x, 1e-6)) for x in (lower, upper))
        self.bounds = lower, upper

    def apply_bounds(self, dual: Array) -> Array:
        if self.bounds:
            return np.clip(dual, *self.bounds)
        return np.maximum(dual, self.min_dual) if self.min_dual > -math.inf else dual

    def __call__(self, point: Point, gradient: Array, step_size: float) -> Point:
        """Return the next iterate. It may overwrite `gradient`, which is shaped like `point.w`."""
        dual = point.dual - step_size * gradient
        if self.regularizer:
            dual = self.regularizer.resolve(self.mirror, dual, step_size * self.strength)
            if (shape := getattr(dual, "shape", type(dual).__name__)) != point.dual.shape:
                raise InputError(
                    f"{type(self.regularizer).__name__}.resolve returned {shape}. Return an array "
                    f"with the shape of dual, {point.dual.shape}."
                )
        dual = as_contiguous(self.apply_bounds(dual), point.dual.dtype)
        return Point(as_contiguous(self.mirror.to_primal(dual), dual.dtype), dual)


def create_composite_step(
    mirror: MirrorMap, regularizer: Regularizer | None, strength: float, nonnegative: bool
) -> CompositeStep:
    """Create the composite step for one solver run.

    Args:
        mirror: The mirror map Ψ.
        regularizer: The regularizer r, or None.
        strength: The weight λ of r. Zero disables the regularizer.
        nonnegative: Whether to constrain w ≥ 0.

    Returns:
        A callable from (point, gradient, step_size) to the next point.

    Raises:
        InputError: If `regularizer` does not support `mirror`.
    """
    min_dual = mirror.compute_dual_at_zero() if nonnegative else -math.inf
    if regularizer is None or strength == 0:
        return CompositeStep(mirror, None, 0.0, min_dual)
    return regularizer.create_step(mirror, strength, min_dual)


class ElementwiseRegularizer(Regularizer):
    """A built-in regularizer with an elementwise resolvent, which compiled kernels can inline."""

    penalty: ClassVar[Penalty]

    @property
    def log_prior(self) -> Any:
        return 0.0

    def get_step_parameters(self, mirror: MirrorMap) -> MirrorParameters:
        """Return the mirror map's parameters for `apply_resolvent`; raise if it is unsupported."""
        parameters = get_mirror_parameters(mirror)
        if parameters is None:
            self.reject_mirror(mirror, "the step has no closed form")
        return parameters

    def create_step(self, mirror: MirrorMap, strength: float, min_dual: float) -> CompositeStep:
        self.get_step_parameters(mirror)  # Reject an unsupported map before the solver starts.
        return super().create_step(mirror, strength, min_dual)

    def resolve(self, mirror: MirrorMap, dual: Array, weight: float) -> Array:
        parameters = self.get_step_parameters(mirror)
        return formulas.apply_resolvent(self.penalty, parameters, dual, weight, self.log_prior)


@dataclass(frozen=True)
class L1(ElementwiseRegularizer):
    """The ℓ1 norm, r = Σ |w|. It supports every built-in mirror map."""

    penalty = Penalty.L1

    def value(self, w: Array) -> float:
        return float(np.abs(w).sum(dtype=float))

    def get_step_parameters(self, mirror: MirrorMap) -> MirrorParameters:
        # Soft thresholding is exact under any map for which v and w have equal signs and zeros.
        return (
            MirrorParameters()
            if type(mirror) is PNormMirror
            else super().get_step_parameters(mirror)
        )


@dataclass(frozen=True)
class L2(ElementwiseRegularizer):
    """The Tikhonov penalty r = ½‖w‖². It supports the Euclidean, entropy and sparse maps."""

    penalty = Penalty.L2
    default_strength = 3.0

    def value(self, w: Array) -> float:
        return float(np.square(w, dtype=float).sum() / 2)

    def convexity(self, mirror: MirrorMap) -> float:
        return float(get_mirror_parameters(mirror) == MirrorParameters())


@dataclass(frozen=True, eq=False)
class Entropy(ElementwiseRegularizer):
    """The relative entropy r = KL(w, prior) = Σ w log(w / prior) - w + prior.

    It supports the Euclidean and entropy mirror maps.

    Args:
        prior: A scalar, or an image in the layout and units of the result. The default is 1 for
            `solve`, and `recipe.level` for a scan.

    Raises:
        InputError: If `prior` has a negative or non-finite value, or is zero everywhere.
    """

    prior: ArrayLike | None = field(default=None, repr=False)
    penalty = Penalty.ENTROPY
    default_strength = 3.0

    def __post_init__(self) -> None:
        prior = validate_real_array(1 if self.prior is None else self.prior, "prior")
        if not (np.isfinite(prior).all() and prior.min() >= 0 and prior.max() > 0):
            raise InputError(
                "prior must be finite, nonnegative and not all zero; "
                f"got values from {prior.min():g} to {prior.max():g}."
            )
        # A prior of exactly zero would fix its voxel at zero, regardless of the data.
        clipped_prior = np.maximum(prior, 1e-6 * prior.max())
        vars(self)["_log_prior"] = np.log(clipped_prior) if prior.ndim else math.log(clipped_prior)

    @property
    def log_prior(self) -> Any:
        return vars(self)["_log_prior"]

    def value(self, w: Array) -> float:
        return float(kl_div(w, np.exp(self.log_prior)).sum(dtype=float))

    def convexity(self, mirror: MirrorMap) -> float:
        return float(get_mirror_parameters(mirror) == MirrorParameters(is_exponential=True))

    def convert_images(self, convert: Callable[[ArrayLike], Array]) -> "Entropy":
        return self if self.prior is None else Entropy(convert(self.prior))

    def bind_context(self, context: RegularizerContext) -> "Entropy":
        device_copy = copy.copy(self)
        if np.ndim(self.log_prior):
            vars(device_copy)["_log_prior"] = context.to_device(self.log_prior)
        return device_copy

    def get_step_parameters(self, mirror: MirrorMap) -> MirrorParameters:
        parameters = super().get_step_parameters(mirror)
        if parameters.dual_threshold:
            self.reject_mirror(mirror, "the map favors zeros and the regularizer prevents them")
        return parameters
