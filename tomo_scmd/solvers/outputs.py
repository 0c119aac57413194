"""Output rules, which compute the result of an SCMD run from its sequence of iterates."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tomo_scmd.array_types import Array, Doubles, Indices
from tomo_scmd.objective.mirrors import MirrorMap, Point
from tomo_scmd.runtime.array_dispatch import as_contiguous
from tomo_scmd.runtime.vectors import axpby
from tomo_scmd.solvers.schedules import Schedule

_NO_UPDATE = sys.maxsize  # A step number that no run reaches.
_EPOCH_COUNT = 4


class RunningAverage:
    """A weighted running mean, in which w[t] has the weight `weight_function(t)`.

    It covers only w[::stride].
    """

    def __init__(
        self, weight_function: Callable[[Any], Any] = np.ones_like, stride: int = 1
    ) -> None:
        self.weight_function, self.stride = weight_function, stride
        self.weighted_sum: Array | None = None
        self.weight_sum = 0.0

    def add_iterate(self, t: int, w: Array) -> None:
        weight = float(self.weight_function(np.array([t]))[0])
        self.accumulate(as_contiguous(w[:: self.stride]), weight, weight)

    def accumulate(self, values: Array, factor: float, weight_sum: float) -> None:
        """Add factor · values, a weighted sum of iterates whose weights total `weight_sum`."""
        if weight_sum == 0:
            return
        if self.weighted_sum is None:
            self.weighted_sum = np.zeros_like(values)
        axpby(self.weighted_sum, values, x_scale=factor)
        self.weight_sum += weight_sum

    def compute_mean(self) -> Array | None:
        return None if self.weighted_sum is None else self.weighted_sum / self.weight_sum

    def freeze(self) -> None:
        """Give all later iterates a weight of zero."""
        self.weight_function = np.zeros_like

    def clear(self) -> None:
        self.weighted_sum, self.weight_sum = None, 0.0


class OutputRule:
    """The base rule. Its output is the mean of `average`, or the last iterate if that is None."""

    def __init__(self, average: RunningAverage | None = None) -> None:
        self.average = average

    def get_next_update_step(self, t: int) -> int:
        """Return the first step after t at which the solver must call `update_state`."""
        return _NO_UPDATE

    def update_state(self, t: int, point: Point) -> Point:
        """Process the iterate w[t], and return the point from which the solver continues."""
        return point

    def get_result(self) -> Array | None:
        """Return the output so far, or None if the last iterate is to be used."""
        return self.average.compute_mean() if self.average else None


class SelectedIterate(OutputRule):
    """The paper's rule: a single iterate, selected by its Bregman distance D from the average.

    The anchor w̄ is the mean of w[1] … w[T]. For t = T … 2T - 1, w[t] qualifies if
    D(w̄, w[t]) - D(w̄, w[t+1]) ≤ D(w̄, w[T]) / T, and the last qualifying iterate is the output. If
    `horizon` is None (the anytime form), the selection is repeated for T = 1, 2, 4, …
    The distances are summed over the entries that `average` covers.
    """

    average: RunningAverage

    def __init__(self, mirror: MirrorMap, average: RunningAverage, horizon: int | None) -> None:
        super().__init__(average)
        self._mirror = mirror
        self._is_anytime = horizon is None
        self._next_horizon = horizon or 1
        self.anchor: Array | None = None
        self.threshold = self._distance = 0.0
        self.selected_w: Array | None = None
        self.selected_step: int | None = None

    def get_next_update_step(self, t: int) -> int:
        return self._next_horizon if t < self._next_horizon else _NO_UPDATE

    def update_state(self, t: int, point: Point) -> Point:
        if t != self._next_horizon:
            return point
        is_finished = self.anchor is not None and not self._is_anytime
        self.anchor = None  # Released before the next is allocated, to lower the peak memory.
        if not is_finished:
            self.anchor = self.average.compute_mean()
            assert self.anchor is not None
            self._distance = self._compute_distance(self.anchor, point)
            self.threshold = max(self._distance, 0) / t
            self._next_horizon = 2 * t
            if not self._is_anytime:
                self.average.freeze()
        return point

    def update_selection(self, t: int, point: Point, next_point: Point) -> None:
        """Select `point`, which is w[t], if the step to `next_point` meets the criterion."""
        if self.anchor is not None:
            distance = self._distance
            self._distance = self._compute_distance(self.anchor, next_point)
            if distance - self._distance <= self.threshold:
                self.selected_w, self.selected_step = point.w, t

    def _compute_distance(self, anchor: Array, point: Point) -> float:
        w = as_contiguous(point.w[:: self.average.stride])
        dual = w if point.dual is point.w else as_contiguous(point.dual[:: self.average.stride])
        return self._mirror.distance(anchor, Point(w, dual))

    def get_result(self) -> Array | None:
        return self.selected_w


class FixedStepIterate(OutputRule):
    """The iterate w[step_number], for a step number that is fixed before the run."""

    def __init__(self, step_number: int) -> None:
        super().__init__()
        self._step_number = step_number
        self._stored_w: Array | None = None

    def get_next_update_step(self, t: int) -> int:
        return self._step_number if t < self._step_number else _NO_UPDATE

    def update_state(self, t: int, point: Point) -> Point:
        if t == self._step_number:
            self._stored_w = point.w
        return point

    def get_result(self) -> Array | None:
        return self._stored_w


class EpochAverage(OutputRule):
    """Restart from the mean of each epoch, with twice the length and half the step size.

    This rule changes the iterates, so it needs its own solver, with `compute_step_sizes` as the
    schedule.
    """

    average: RunningAverage

    def __init__(self, mirror: MirrorMap, step_count: int, schedule: Schedule) -> None:
        super().__init__(RunningAverage())
        self._mirror = mirror
        epoch_ends = step_count * (2 ** np.arange(1, _EPOCH_COUNT + 1) - 1) // (2**_EPOCH_COUNT - 1)
        self._restart_steps = np.unique(epoch_ends[epoch_ends > 0])[:-1] + 1
        self._first_step_size = float(schedule(np.array([1]))[0])

    def compute_step_sizes(self, t: Indices) -> Doubles:
        return self._first_step_size / 2.0 ** np.searchsorted(self._restart_steps, t, side="right")

    def get_next_update_step(self, t: int) -> int:
        return int(min(self._restart_steps[self._restart_steps > t], default=_NO_UPDATE))

    def update_state(self, t: int, point: Point) -> Point:
        mean = self.average.compute_mean() if t in self._restart_steps else None
        if mean is None:
            return point
        self.average.clear()
        return Point(mean, self._mirror.to_dual(mean))


def create_output_rule(
    name: str,
    step_count: int,
    mirror: MirrorMap,
    schedule: Schedule,
    rng: np.random.Generator,
    *,
    anytime: bool,
    strongly_convex: bool,
    stride: int = 1,
) -> OutputRule:
    """Create an output rule from its name.

    Args:
        name: "selected", "last", "uniform", "weighted", "suffix", "random" or "epoch".
        step_count: Total number of steps of the run.
        mirror: The mirror map, which defines the Bregman distance and the dual point.
        schedule: The step sizes η[t].
        rng: The generator from which "random" samples its step number.
        anytime: Whether "selected" doubles its horizon instead of fixing it.
        strongly_convex: Whether "selected" weights w[t] by (t + 1)(t + 2) η[t] in its anchor.
        stride: "selected" measures its distances on w[::stride], for a separable `mirror`.
    """
    horizon = compute_horizon(step_count)
    if name == "selected":
        anchor_average = (
            RunningAverage(lambda t: (t + 1.0) * (t + 2.0) * schedule(t), stride)
            if strongly_convex
            else RunningAverage(stride=stride)
        )
        return SelectedIterate(mirror, anchor_average, None if anytime else horizon)
    if name == "random":
        return FixedStepIterate(int(rng.integers(horizon + 1, step_count + 2)))
    if name == "epoch":
        return EpochAverage(mirror, step_count, schedule)
    weight_functions: dict[str, Callable[[Any], Any]] = {
        "uniform": np.ones_like,
        "weighted": lambda t: t + 1,
        "suffix": lambda t: t > horizon,
    }
    return OutputRule(None if name == "last" else RunningAverage(weight_functions[name]))


def compute_horizon(step_count: int) -> int:
    """Return the paper's T: half of the total number of steps, rounded up."""
    return (step_count + 1) // 2
