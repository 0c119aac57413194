"""Stochastic composite mirror descent: Algorithm 1 of Lei, Yang, Tang and Zhou (2019).

As in the paper, t is the step number, from 1, and w[t] is the iterate before step t.
"""

import math
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.errors import DivergenceError
from tomo_scmd.objective.mirrors import Point
from tomo_scmd.objective.regularizers import CompositeStep
from tomo_scmd.runtime.vectors import compute_squared_norm
from tomo_scmd.solvers import compiled
from tomo_scmd.solvers.outputs import OutputRule, SelectedIterate
from tomo_scmd.solvers.schedules import Schedule

_STEP_CHUNK_SIZE = 65_536


class GradientEstimator(Protocol):
    """A source of stochastic gradients of the loss."""

    steps_per_pass: int
    safe_step: float
    """The largest step size that is stable under the Euclidean mirror map."""
    capped_steps: int
    """The number of steps for which an automatic decaying schedule stays at `safe_step`."""

    def estimate_gradient(self, w: Array) -> Array:
        """Return a new estimate of the gradient at `w`, in an array that the caller owns."""


class ScmdSolver:
    """The state of one SCMD run: the current iterate w[t] and the output rules.

    Args:
        start: The first iterate w[1].
        estimator: The source of the stochastic gradients f′(w[t], z[t]).
        composite_step: The minimization that maps w[t], its gradient and η[t] to w[t+1].
        schedule: The step sizes η[t].
        rules: The output rules to track, by name.
    """

    def __init__(
        self,
        start: Array,
        estimator: GradientEstimator,
        composite_step: CompositeStep,
        schedule: Schedule,
        rules: Mapping[str, OutputRule],
    ) -> None:
        self.estimator = estimator
        self.composite_step = composite_step
        self.schedule = schedule
        self.rules = rules
        self.t = 1
        self.point = Point(start, composite_step.mirror.to_dual(start))
        self.averages = [rule.average for rule in rules.values() if rule.average]
        self.selection = next(
            (rule for rule in rules.values() if isinstance(rule, SelectedIterate)), None
        )
        for average in self.averages:
            average.add_iterate(1, start)
        self._update_rules()

    def run_steps(self, step_count: int) -> None:
        """Run `step_count` more steps, in chunks that end where an output rule needs an update.

        Raises:
            DivergenceError: If the iterate is no longer finite.
        """
        end = self.t + step_count
        while self.t < end:
            chunk_end = min(
                end,
                self.t + _STEP_CHUNK_SIZE,
                *(rule.get_next_update_step(self.t) for rule in self.rules.values()),
            )
            step_numbers = np.arange(self.t, chunk_end)
            step_sizes = np.broadcast_to(self.schedule(step_numbers), step_numbers.shape).astype(
                float
            )
            with np.errstate(all="ignore"):
                if compiled.is_supported(self.estimator, self.composite_step):
                    components = self.estimator, self.composite_step, self.averages, self.selection
                    self.point = compiled.run_chunk(
                        self.point, step_numbers, step_sizes, *components
                    )
                else:
                    self._run_chunk(step_numbers.tolist(), step_sizes.tolist())
            self.t = chunk_end
            if not math.isfinite(compute_squared_norm(self.point.w)):
                raise DivergenceError
            self._update_rules()

    def _run_chunk(self, step_numbers: list[int], step_sizes: list[float]) -> None:
        """Run the loop of Algorithm 1."""
        for t, step_size in zip(step_numbers, step_sizes, strict=True):
            gradient = self.estimator.estimate_gradient(self.point.w)
            next_point = self.composite_step(self.point, gradient, step_size)
            for average in self.averages:
                average.add_iterate(t + 1, next_point.w)
            if self.selection:
                self.selection.update_selection(t, self.point, next_point)
            self.point = next_point

    def _update_rules(self) -> None:
        for rule in self.rules.values():
            self.point = rule.update_state(self.t, self.point)

    def get_output(self, rule_name: str) -> Array:
        """Return the rule's current result, or the last iterate if it has none yet."""
        result = self.rules[rule_name].get_result()
        return self.point.w if result is None else result
