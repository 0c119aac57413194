"""Step size schedules η[t], as functions of an array of step numbers t = 1, 2, …"""

import math
import sys
from collections.abc import Callable

import numpy as np

from tomo_scmd.array_types import Doubles, Indices
from tomo_scmd.errors import InputError

Schedule = Callable[[Indices], Doubles]


def compute_automatic_step_size(
    name: str, safe_step: float, capped_steps: int, horizon: int
) -> float:
    """Return a μ that is large, for final accuracy; the cap keeps the first steps stable."""
    if name == "sqrt":
        return safe_step * math.sqrt(capped_steps)
    if name == "horizon":
        return safe_step * math.sqrt(min(capped_steps, horizon))
    return safe_step


def create_schedule(
    name: str,
    step_size: float,
    horizon: int,
    safe_step: float,
    *,
    is_automatic: bool,
    regularizer_convexity: float = 0,
    loss_convexity: float = 0,
) -> Schedule:
    """Create a schedule from its name.

    Args:
        name: "constant" (μ), "horizon" (μ / √T), "sqrt" (μ / √t) or "strong"
            (2 / ((σ_r + σ_F) t + 2 σ_F)).
        step_size: μ.
        horizon: T.
        safe_step: The largest stable step size, at which "sqrt" and "strong" are capped.
        is_automatic: Whether μ was chosen automatically, and not by the user.
        regularizer_convexity: The strong convexity σ_r of the weighted regularizer.
        loss_convexity: The strong convexity σ_F of the loss.

    Raises:
        InputError: If "strong" has an explicit μ, or σ_r + σ_F is not positive.
    """
    if name in ("constant", "horizon"):
        constant_size = step_size if name == "constant" else step_size / math.sqrt(horizon)
        return lambda t: np.full(np.shape(t), constant_size)
    if name == "sqrt":
        # An explicit μ is capped only up to step T, so the cap cannot mask a μ that is too large.
        last_capped_step = sys.maxsize if is_automatic else horizon

        def compute_step_sizes(t: Indices) -> Doubles:
            step_sizes = step_size / np.sqrt(t)
            return np.minimum(step_sizes, safe_step, out=step_sizes, where=t <= last_capped_step)

        return compute_step_sizes
    if not is_automatic:
        raise InputError("step_size must be 'auto' for schedule 'strong', which has no μ to set.")
    if regularizer_convexity + loss_convexity <= 0:
        raise InputError(
            "schedule 'strong' requires a strongly convex objective. Use a strength above zero, "
            "with regularizer 'l2' and mirror 'euclidean', or regularizer and mirror 'entropy'."
        )
    return lambda t: np.minimum(
        2 / ((regularizer_convexity + loss_convexity) * t + 2 * loss_convexity), safe_step
    )
