"""Construction of an SCMD solver from the names of its schedule and output rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.errors import InputError
from tomo_scmd.objective.regularizers import CompositeStep
from tomo_scmd.solvers.outputs import EpochAverage, compute_horizon, create_output_rule
from tomo_scmd.solvers.schedules import Schedule, compute_automatic_step_size, create_schedule
from tomo_scmd.solvers.scmd import GradientEstimator, ScmdSolver


@dataclass(frozen=True)
class ScmdConfig:
    """The length and the step sizes of an SCMD run.

    Attributes:
        steps: Total number of steps.
        schedule: A schedule name, or a function from step numbers to step sizes.
        step_size: The schedule's parameter μ, or None to choose it automatically.
        safe_step: The largest stable step size.
        anytime: Whether the `selected` rule doubles its horizon T instead of fixing it.
        loss_convexity: The strong convexity σ_F of the loss, for the schedule "strong".
        selection_stride: The `selected` rule measures its distances on w[::selection_stride].
    """

    steps: int
    schedule: str | Schedule
    step_size: float | None
    safe_step: float
    anytime: bool
    loss_convexity: float = 0.0
    selection_stride: int = 1

    def resolve_step_size(self, estimator: GradientEstimator) -> float:
        """Return `step_size`, or the automatic μ if it is None."""
        return self.step_size or compute_automatic_step_size(
            str(self.schedule), self.safe_step, estimator.capped_steps, compute_horizon(self.steps)
        )

    def create_solver(
        self,
        start: Array,
        estimator: GradientEstimator,
        step: CompositeStep,
        rule_names: Sequence[str],
        rng: np.random.Generator,
    ) -> ScmdSolver:
        """Create a solver at its first iterate.

        Args:
            start: The first iterate w[1].
            estimator: The source of stochastic gradients.
            step: The composite mirror descent step.
            rule_names: The output rules to track. "epoch" cannot be combined with another.
            rng: The generator for the "random" rule. It must not be the estimator's, or
                requesting that rule would change the iterates.

        Raises:
            InputError: If the schedule is invalid or does not apply to the objective.
        """
        schedule = self._resolve_schedule(estimator, step)
        options: dict[str, Any] = {
            "anytime": self.anytime,
            "strongly_convex": self.schedule == "strong",
            "stride": self.selection_stride,
        }
        rules = {
            name: create_output_rule(name, self.steps, step.mirror, schedule, rng, **options)
            for name in rule_names
        }
        epoch_rule = rules.get("epoch")
        if isinstance(epoch_rule, EpochAverage):
            assert len(rules) == 1
            schedule = epoch_rule.compute_step_sizes
        return ScmdSolver(start, estimator, step, schedule, rules)

    def _resolve_schedule(self, estimator: GradientEstimator, step: CompositeStep) -> Schedule:
        if not isinstance(self.schedule, str):
            try:
                first_sizes = np.asarray(self.schedule(np.arange(1, 3)), float)
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"schedule must accept an array of step numbers; use NumPy in it: {error}"
                ) from error
            if not (np.isfinite(first_sizes).all() and (first_sizes > 0).all()):
                raise InputError(
                    "schedule must return finite step sizes above zero; "
                    f"got {first_sizes} for t = 1, 2."
                )
            return self.schedule
        return create_schedule(
            self.schedule,
            self.resolve_step_size(estimator),
            compute_horizon(self.steps),
            self.safe_step,
            is_automatic=self.step_size is None,
            regularizer_convexity=step.strength * step.regularizer.convexity(step.mirror)
            if step.regularizer
            else 0,
            loss_convexity=self.loss_convexity,
        )
