"""Regularizers built from user-supplied prior information: a prior image or a denoiser."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tomo_scmd.array_types import Array
from tomo_scmd.errors import InputError
from tomo_scmd.objective.mirrors import MirrorMap, Point
from tomo_scmd.objective.regularizers import (
    CompositeStep,
    Regularizer,
    RegularizerContext,
    create_composite_step,
)
from tomo_scmd.objective.tv import TotalVariation
from tomo_scmd.validation import validate_finite_number, validate_integer, validate_real_array


@dataclass(frozen=True, eq=False)
class PriorImageRegularizer(Regularizer):
    """r(w - prior): apply the regularizer `inner` to the difference from a prior image."""

    inner: Regularizer
    prior: Array

    def value(self, w: Array) -> float:
        return self.inner.value(w - self.prior)

    def convexity(self, mirror: MirrorMap) -> float:
        return self.inner.convexity(mirror)

    def create_step(self, mirror: MirrorMap, strength: float, min_dual: float) -> CompositeStep:
        self.require_euclidean(mirror)
        return _PriorImageStep(mirror, self, strength, min_dual)


@dataclass
class _PriorImageStep(CompositeStep):
    regularizer: PriorImageRegularizer
    _inner_step: CompositeStep | None = field(default=None, init=False)

    def __call__(self, point: Point, gradient: Array, step_size: float) -> Point:
        prior = self.regularizer.prior
        if self._inner_step is None:
            self._inner_step = self.regularizer.inner.create_step(
                self.mirror, self.strength, -math.inf
            )
            lower, upper = self.bounds or (self.min_dual, math.inf)
            self._inner_step.set_bounds(lower - prior, upper - prior)
        delta, self._inner_step.strength = point.w - prior, self.strength
        w = self.apply_bounds(self._inner_step(Point(delta, delta), gradient, step_size).w + prior)
        return Point(w, w)


@dataclass(frozen=True)
class Denoiser(Regularizer):
    """Regularization by denoising (RED): penalize the distance from w to `denoise(w)`.

    A denoiser that leaves some noise or streaks unchanged does not penalize them, so the solver
    would amplify them. A TV term of fixed strength prevents that. It requires the Euclidean mirror
    map.

    Args:
        denoise: A function from an image or a stack, in the layout and units of `Result.image`,
            to a finite array of the same shape.
        every: The number of solver steps between calls of `denoise`, from 1 to 100,000.
        context: Set by `reconstruct`; leave it None.
        tv_strength: The strength of the TV term in `reconstruct`, which `strength` does not scale.
            0 leaves the denoiser alone.

    Raises:
        InputError: If `denoise` is not callable, or `every` or `tv_strength` is out of range.
    """

    denoise: Callable[[Any], ArrayLike]
    every: int = 3
    context: RegularizerContext | None = field(default=None, repr=False)
    tv_strength: float = field(default=0.7, kw_only=True)
    default_strength = 2.0
    extra_images = 3

    def __post_init__(self) -> None:
        validate_integer(self.every, "every", 1, 100_000)
        if validate_finite_number(self.tv_strength, "tv_strength") < 0:
            raise InputError(f"tv_strength must be at least 0; got {self.tv_strength}.")
        if not callable(self.denoise):
            raise InputError(
                "denoise must be a function from an image to an image; "
                f"got {type(self.denoise).__name__}."
            )

    def bind_context(self, context: RegularizerContext) -> Self:
        return dataclasses.replace(self, context=context)

    def apply_denoiser(self, w: Array) -> Array:
        """Call `denoise` in the user's layout and units; return its result in the solver's."""
        image = self.context.to_user_image(w) if self.context else w.copy()
        denoised = validate_real_array(self.denoise(image), "The denoiser's return value")
        if denoised.shape != image.shape or not np.isfinite(denoised).all():
            raise InputError(
                f"The denoiser must return finite values in the shape of its input, {image.shape}; "
                f"got the shape {denoised.shape} with {np.sum(~np.isfinite(denoised))} NaN or "
                "infinite values."
            )
        return self.context.to_solver_volume(denoised) if self.context else denoised

    def value(self, w: Array) -> float:
        """Return ½⟨w, w - denoise(w)⟩. Only a linear, symmetric denoiser has this objective."""
        return float(np.sum(w * (w - self.apply_denoiser(w)), dtype=float) / 2)

    def create_step(self, mirror: MirrorMap, strength: float, min_dual: float) -> CompositeStep:
        self.require_euclidean(mirror)
        return _DenoiserStep(mirror, self, strength, min_dual)


@dataclass
class _DenoiserStep(CompositeStep):
    regularizer: Denoiser
    _step_count: int = field(default=0, init=False)

    def __call__(self, point: Point, gradient: Array, step_size: float) -> Point:
        if self._step_count % self.regularizer.every == 0:
            self._denoised = self.regularizer.apply_denoiser(point.w)
        self._step_count += 1
        # The quadratic term moves the proximal step's center, and shortens the step.
        weight = step_size * self.strength
        center: Any = (point.w + weight * self._denoised) / (1 + weight)
        return self._tv_step(Point(center, center), gradient, step_size / (1 + weight))

    @functools.cached_property
    def _tv_step(self) -> CompositeStep:
        context, regularizer, weight = self.regularizer.context, None, 0.0
        if context:
            regularizer = TotalVariation().bind_context(context)
            weight = self.regularizer.tv_strength * context.unit_weight
        step = create_composite_step(self.mirror, regularizer, weight, self.min_dual > -math.inf)
        if self.bounds:
            step.set_bounds(*self.bounds)
        return step
