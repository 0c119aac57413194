"""Mirror maps Ψ, which define the Bregman distance that the SCMD step uses."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from tomo_scmd.array_types import Array
from tomo_scmd.errors import InputError
from tomo_scmd.objective import formulas
from tomo_scmd.objective.formulas import MirrorParameters
from tomo_scmd.runtime.vectors import compute_squared_distance, compute_squared_norm
from tomo_scmd.validation import validate_positive_number


class Point(NamedTuple):
    """An iterate w and its dual variable v = ∇Ψ(w), which may not be recoverable from w alone."""

    w: Array
    dual: Array


class MirrorMap(ABC):
    """Base class of mirror maps Ψ.

    A subclass must implement `potential`, `to_dual` and `to_primal`, and may override `stiffness`
    and `inside`. The methods must not modify their arguments. `solve` passes flat vectors;
    `reconstruct` passes float32 volumes of shape (y, x, slices), in units of `recipe.level`.
    """

    @abstractmethod
    def potential(self, w: Array) -> float:
        """Return Ψ(w)."""

    @abstractmethod
    def to_dual(self, w: Array) -> Array:
        """Return the dual variable ∇Ψ(w), with the shape of `w`."""

    @abstractmethod
    def to_primal(self, dual: Array) -> Array:
        """Return the w with ∇Ψ(w) = `dual`; the inverse of `to_dual`."""

    def stiffness(self, w: Array) -> float:
        """Return the Lipschitz constant of `to_primal` near `w`; it divides automatic steps."""
        return 1.0

    def inside(self, w: Array, typical: float) -> Array:
        """Move an initial iterate into the domain where `to_dual` is finite.

        Args:
            w: The requested initial iterate.
            typical: The expected magnitude of the solution's elements, in the units of `w`.

        Returns:
            An array close to `w`, with the same shape.
        """
        return w

    def distance(self, anchor: Array, point: Point) -> float:
        """Return the Bregman distance D(anchor, w) for w = `point.w`."""
        linear_term = np.sum(point.dual * (anchor - point.w), dtype=float)
        return self.potential(anchor) - self.potential(point.w) - float(linear_term)

    def compute_dual_at_zero(self) -> float:
        """Return ∇Ψ(0), the lower bound on the dual variable that keeps w nonnegative."""
        with np.errstate(divide="ignore"):
            return float(self.to_dual(np.zeros(1, np.float32))[0])


@dataclass(frozen=True)
class EuclideanMirror(MirrorMap):
    """Ψ = ½‖w‖², under which SCMD is (proximal) stochastic gradient descent."""

    def potential(self, w: Array) -> float:
        return compute_squared_norm(w) / 2

    def to_dual(self, w: Array) -> Array:
        return w

    def to_primal(self, dual: Array) -> Array:
        return dual

    def distance(self, anchor: Array, point: Point) -> float:
        return compute_squared_distance(anchor, point.w) / 2


@dataclass(frozen=True)
class EntropyMirror(MirrorMap):
    """Ψ = Σ w log w - w, under which updates are multiplicative and iterates stay positive."""

    def potential(self, w: Array) -> float:
        return float(np.sum(xlogy(w, w) - w, dtype=float))

    def to_dual(self, w: Array) -> Array:
        return np.log(w)

    def to_primal(self, dual: Array) -> Array:
        return np.exp(dual)

    def stiffness(self, w: Array) -> float:
        return float(w.max())

    def inside(self, w: Array, typical: float) -> Array:
        return np.maximum(w, w.dtype.type(0.05 * typical))


@dataclass(frozen=True)
class SparseMirror(MirrorMap):
    """Ψ = threshold · Σ huber(w) + ½‖w‖², under which SCMD is randomized sparse Kaczmarz.

    Args:
        threshold: An element stays within `epsilon` of zero until the magnitude of its dual
            variable exceeds this value. In the units of w.
        epsilon: Half-width of the Huber function's quadratic region, in the units of w.

    Raises:
        InputError: If `threshold` or `epsilon` is not a positive number.
    """

    threshold: float = 1.0
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        validate_positive_number(self.threshold, "threshold")
        validate_positive_number(self.epsilon, "epsilon")

    @property
    def parameters(self) -> MirrorParameters:
        dual_threshold = float(self.threshold + self.epsilon)
        return MirrorParameters(False, dual_threshold, self.epsilon / dual_threshold)

    def potential(self, w: Array) -> float:
        magnitude = np.abs(w, dtype=float)
        clipped = np.minimum(magnitude, self.epsilon)
        huber = clipped * (magnitude - clipped / 2) / self.epsilon
        return float(np.sum(self.threshold * huber + magnitude**2 / 2))

    def to_dual(self, w: Array) -> Array:
        return w + np.clip(w / self.epsilon, -1, 1) * self.threshold

    def to_primal(self, dual: Array) -> Array:
        return formulas.map_to_primal(self.parameters, dual)


@dataclass(frozen=True)
class PNormMirror(MirrorMap):
    """Ψ = ½‖w‖ₚ².

    Args:
        p: The order of the norm, with 1 < p ≤ 2.

    Raises:
        InputError: If `p` is outside that range.
    """

    p: float = 1.5

    def __post_init__(self) -> None:
        if not 1 < validate_positive_number(self.p, "p") <= 2:
            raise InputError(f"p must be above 1 and at most 2; got {self.p}.")

    @property
    def _dual_order(self) -> float:
        return self.p / (self.p - 1)

    def potential(self, w: Array) -> float:
        return _compute_norm(w, self.p) ** 2 / 2

    def to_dual(self, w: Array) -> Array:
        return _compute_potential_gradient(w, self.p)

    def to_primal(self, dual: Array) -> Array:
        return _compute_potential_gradient(dual, self._dual_order)

    def stiffness(self, w: Array) -> float:
        norm = _compute_norm(w, self.p)
        relative_max = float(np.abs(w).max()) / norm if norm else 1.0
        return float((self._dual_order - 1) * relative_max ** (2 - self.p))


def _compute_norm(x: Array, order: float) -> float:
    # Scale by the largest magnitude, because a high order would otherwise overflow.
    scale = float(np.abs(x).max())
    return scale and scale * float(np.sum(np.abs(x / scale) ** order) ** (1 / order))


def _compute_potential_gradient(x: Array, order: float) -> Array:
    """Return the gradient of ½‖x‖² in the norm of the given order."""
    norm = _compute_norm(x, order) or 1.0
    return (np.sign(x) * np.abs(x / norm) ** (order - 1) * norm).astype(x.dtype, copy=False)


def get_mirror_parameters(mirror: MirrorMap) -> MirrorParameters | None:
    """Return the parameters of a built-in elementwise map, or None for any other map.

    Subclasses of the built-in maps also give None, because they may override the formulas.
    """
    if type(mirror) is SparseMirror:
        return mirror.parameters
    return {
        EuclideanMirror: MirrorParameters(),
        EntropyMirror: MirrorParameters(is_exponential=True),
    }.get(type(mirror))
