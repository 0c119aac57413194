"""Elementwise formulas of the built-in components, shared by NumPy code and compiled kernels.

The Euclidean and sparse mirror maps form one piecewise-linear family: the primal variable w has
the slope `inner_slope` in the dual variable v for |v| ≤ `dual_threshold`, and the slope 1 outside
that interval. The Euclidean map has `dual_threshold` = 0.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from tomo_scmd.runtime.jit import inline_function


class MirrorParameters(NamedTuple):
    """Parameters of a built-in elementwise mirror map: exponential or piecewise linear."""

    is_exponential: bool = False
    dual_threshold: float = 0.0
    inner_slope: float = 0.0


class Penalty(IntEnum):
    NONE = 0
    L1 = 1
    L2 = 2
    ENTROPY = 3


class Loss(IntEnum):
    SQUARED = 0
    HINGE = 1
    LOGISTIC = 2


@inline_function
def _clip_magnitude(value: Any, bound: Any) -> Any:
    return np.minimum(np.maximum(value, -bound), bound)


@inline_function
def map_to_primal(mirror: MirrorParameters, dual: Any) -> Any:
    """Return the primal variable w = ∇Ψ*(v) for v = `dual`."""
    if mirror.is_exponential:
        return np.exp(dual)
    clipped = _clip_magnitude(dual, mirror.dual_threshold)
    return (dual - clipped) + mirror.inner_slope * clipped


@inline_function
def compute_conjugate(mirror: MirrorParameters, dual: Any) -> Any:
    """Return the convex conjugate Ψ*(v) of each element of v = `dual`."""
    if mirror.is_exponential:
        return np.exp(dual)
    clipped = _clip_magnitude(dual, mirror.dual_threshold)
    excess = dual - clipped
    return 0.5 * excess * excess + mirror.inner_slope * clipped * (dual - 0.5 * clipped)


@inline_function
def _soft_threshold(dual: Any, threshold: float) -> Any:
    return dual - _clip_magnitude(dual, threshold)


@inline_function
def apply_resolvent(
    penalty: Penalty, mirror: MirrorParameters, dual: Any, weight: float, log_prior: Any
) -> Any:
    """Solve v + weight · r′(w) = dual for v, where w = ∇Ψ*(v).

    Args:
        penalty: The regularizer r; not `Penalty.NONE`.
        mirror: Parameters of the mirror map Ψ.
        dual: The dual variable after the gradient step; a scalar or an array.
        weight: The step size times the regularization strength; positive.
        log_prior: Logarithm of the prior image, broadcastable to `dual`. Only `Penalty.ENTROPY`
            uses it.

    Returns:
        The solution v, with the shape of `dual`.
    """
    if penalty == Penalty.L1:
        return dual - weight if mirror.is_exponential else _soft_threshold(dual, weight)
    if penalty == Penalty.L2:
        if mirror.is_exponential:
            return dual - _compute_wright_omega(dual + float(np.log(weight)))
        clipped = _clip_magnitude(dual, mirror.dual_threshold * (1 + weight * mirror.inner_slope))
        return (dual - clipped) / (1 + weight) + clipped / (1 + weight * mirror.inner_slope)
    if mirror.is_exponential:
        return (dual + weight * log_prior) / (1 + weight)
    return weight * _compute_wright_omega(dual / weight + (log_prior - float(np.log(weight))))


@inline_function
def _compute_wright_omega(x: Any) -> Any:
    """Solve w + log w = x. SciPy's `wrightomega` is ten times slower and unavailable in kernels."""
    x = np.maximum(x, -30.0)  # Smaller results would lead to slow subnormal arithmetic.
    tail = np.exp(-np.minimum(np.abs(x), 30.0))
    softplus = np.maximum(x, 0.0) + tail / (1 + 0.45 * tail)
    w = softplus * (1 - np.log(1 + softplus) / (2 + softplus))
    for _ in range(2):  # Newton's method reduces the initial error of 3% to 1e-7.
        w = w * (1 + x - np.log(w)) / (1 + w)
    return w


@inline_function
def compute_loss_derivative(loss: Loss, prediction: Any, target: Any) -> Any:
    """Return the derivative of the loss with respect to `prediction`."""
    if loss == Loss.SQUARED:
        return prediction - target
    if loss == Loss.HINGE:
        return -target * (target * prediction < 1)
    return target * (np.tanh(target * prediction / 2) - 1) / 2


def compute_mean_loss(loss: Loss, predictions: Any, targets: Any) -> float:
    if loss == Loss.SQUARED:
        return float(np.mean((predictions - targets) ** 2) / 2)
    if loss == Loss.HINGE:
        return float(np.mean(np.maximum(1 - targets * predictions, 0)))
    return float(np.mean(np.logaddexp(0, -targets * predictions)))
