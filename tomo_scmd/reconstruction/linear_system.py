"""SCMD on an arbitrary matrix, with one row or one mini-batch of rows per step."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field
from scipy.sparse import csr_array, issparse

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import DivergenceError, InputError
from tomo_scmd.objective.formulas import Loss, compute_mean_loss
from tomo_scmd.objective.mirrors import MirrorMap
from tomo_scmd.objective.registry import get_mirror_map, get_regularizer
from tomo_scmd.objective.regularizers import Regularizer, create_composite_step
from tomo_scmd.recipe.fields import Auto, NonNegative, Positive
from tomo_scmd.recipe.solver_settings import OutputName, ScheduleName, Seed
from tomo_scmd.recipe.validated_model import Settings
from tomo_scmd.solvers.rows import RandomRowEstimator
from tomo_scmd.solvers.schedules import Schedule
from tomo_scmd.solvers.scmd import ScmdSolver
from tomo_scmd.solvers.scmd_config import ScmdConfig
from tomo_scmd.validation import validate_real_array


class _Options(Settings):
    steps: Annotated[int, Field(ge=1, le=10**12)]
    loss: Literal["squared", "hinge", "logistic"]
    strength: NonNegative
    schedule: ScheduleName
    step_size: Positive | Auto
    outputs: Annotated[tuple[OutputName, ...], Field(min_length=1)]
    batch: Annotated[int, Field(ge=1)]
    nonnegative: bool
    anytime: bool
    loss_convexity: NonNegative
    every: Annotated[int, Field(ge=1)] | None
    seed: Seed


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of `solve`. The dictionaries are keyed by output rule.

    Attributes:
        outputs: The solution vector of each rule, float64 of shape (unknowns,).
        objectives: The objective φ of each output: the mean loss plus strength · regularizer.
        steps: The number of steps that were run.
        selected_step: The index t of the iterate w[t] that the rule "selected" returned, where
            w[1] is the initial point; None if that rule was not requested or has no result yet.
        step_size: The schedule's parameter μ.
        seconds: The wall time, including setup, of the solver that produced each output.
        history: The intermediate solutions at intervals of `every` steps; empty without `every`.
    """

    outputs: dict[str, Doubles] = field(repr=False)
    objectives: dict[str, float]
    steps: int
    selected_step: int | None
    step_size: float
    seconds: dict[str, float] = field(repr=False)
    history: tuple["Solution", ...] = field(default=(), repr=False)


def solve(
    matrix: Any,
    targets: ArrayLike,
    *,
    steps: int,
    loss: str = "squared",
    regularizer: str | Regularizer | None = None,
    strength: float = 0.0,
    mirror: str | MirrorMap = "euclidean",
    schedule: str | Schedule = "sqrt",
    step_size: float | str = "auto",
    outputs: str | Sequence[str] = ("selected",),
    seed: int = 0,
    batch: int = 1,
    nonnegative: bool = False,
    anytime: bool = False,
    loss_convexity: float = 0.0,
    every: int | None = None,
) -> Solution:
    """Minimize the mean over rows of loss(⟨row, w⟩, target), plus strength · regularizer(w).

    docs/paper.md defines the mirror maps, schedules and output rules.

    Args:
        matrix: A real array or SciPy sparse matrix of shape (rows, unknowns). It is not modified.
        targets: One value per row; -1 or +1 for the hinge and logistic losses.
        steps: Total number of steps. The paper's horizon T is half of it, rounded up.
        loss: "squared", "hinge" or "logistic".
        regularizer: A name such as "l1", "l2" or "entropy", a `Regularizer`, or None.
        strength: The weight λ of the regularizer.
        mirror: "euclidean", "entropy", "sparse", "pnorm", or a `MirrorMap`.
        schedule: "sqrt", "horizon", "strong", "constant", or a function from an array of step
            numbers t = 1, 2, … to step sizes.
        step_size: The parameter μ of a named schedule, or "auto".
        outputs: One or more of the output rules "selected", "last", "uniform", "weighted",
            "suffix", "random" and "epoch".
        seed: The seed for the row sampling and for the rule "random".
        batch: Number of rows per step.
        nonnegative: Whether to constrain w ≥ 0.
        anytime: Whether "selected" uses the horizons T = 1, 2, 4, … instead of a fixed one.
        loss_convexity: The strong convexity σ_F of the loss, for the schedule "strong".
        every: If given, the interval in steps at which `Solution.history` records the outputs.

    Returns:
        The output and the objective of each requested rule.

    Raises:
        InputError: If `matrix`, `targets` or an option is invalid.
        DivergenceError: If the step sizes are too large for the iterates to converge.
    """
    options = _Options.from_values(
        steps=steps, loss=loss, strength=strength, step_size=step_size, seed=seed, batch=batch,
        schedule="constant" if callable(schedule) else schedule, every=every, anytime=anytime,
        outputs=(outputs,) if isinstance(outputs, str) else outputs, nonnegative=nonnegative,
        loss_convexity=loss_convexity,
    )  # fmt: skip
    start_time = time.perf_counter()
    system = _LinearSystem(
        matrix, targets, options, get_mirror_map(mirror), get_regularizer(regularizer)
    )
    solutions = list(system.iterate_solutions(schedule, time.perf_counter() - start_time))
    return dataclasses.replace(solutions[-1], history=tuple(solutions) if every else ())


class _LinearSystem:
    """The validated arguments of `solve`."""

    def __init__(
        self,
        matrix: Any,
        targets: ArrayLike,
        options: _Options,
        mirror: MirrorMap,
        regularizer: Regularizer | None,
    ) -> None:
        self.matrix = _validate_matrix(matrix)
        self.loss = Loss[options.loss.upper()]
        self.targets = _validate_targets(targets, self.matrix.shape[0], self.loss)
        self.options, self.mirror = options, mirror
        if options.strength and regularizer is None:
            raise InputError(
                f"strength is {options.strength:g}, but no regularizer is set. "
                "Pass a regularizer, or strength=0."
            )
        if options.batch > len(self.targets):
            raise InputError(
                f"batch must be at most the row count, {len(self.targets)}; got {options.batch}."
            )
        self.regularizer = regularizer.convert_images(self._flatten_prior) if regularizer else None

    def _flatten_prior(self, prior: ArrayLike) -> Any:
        unknown_count = self.matrix.shape[1]
        if np.size(prior) not in (1, unknown_count):
            raise InputError(f"prior must have 1 or {unknown_count} values; got {np.size(prior)}.")
        return np.broadcast_to(np.ravel(prior), unknown_count).astype(float)

    def _create_solver(
        self, schedule: str | Schedule, rule_names: Sequence[str]
    ) -> tuple[ScmdSolver, float]:
        """Return a solver for these output rules, and its resolved μ."""
        options = self.options
        sampling_rng, output_rng = np.random.default_rng(options.seed).spawn(2)
        estimator = RandomRowEstimator(
            self.matrix, self.targets, self.loss, options.batch, sampling_rng
        )
        start, self._safe_step = self._compute_start(estimator)
        config = ScmdConfig(
            steps=options.steps,
            schedule=schedule,
            step_size=None if options.step_size == "auto" else options.step_size,
            safe_step=self._safe_step,
            anytime=options.anytime,
            loss_convexity=options.loss_convexity,
        )
        step = create_composite_step(
            self.mirror, self.regularizer, options.strength, options.nonnegative
        )
        return (
            config.create_solver(start, estimator, step, rule_names, output_rng),
            config.resolve_step_size(estimator),
        )

    def _compute_start(self, estimator: RandomRowEstimator) -> tuple[Any, float]:
        """Return w[1], at or near zero in the mirror map's domain, and the safe step size."""
        magnitudes, entries = np.abs(self.targets), self.matrix.data
        # An estimate of the magnitude of w at which a row's prediction reaches its target.
        max_w = (
            magnitudes.max() * max(entries.max(), -entries.min()) / estimator.max_squared_row_norm
            or 1
        )
        typical_w = max_w * (magnitudes.mean() / (magnitudes.max() or 1) or 1)
        start = self.mirror.inside(np.zeros(self.matrix.shape[1], np.float64), typical_w)
        return start, estimator.safe_step / self.mirror.stiffness(np.array([max_w]))

    def _compute_loss(self, w: Any) -> float:
        with np.errstate(all="ignore"):
            return compute_mean_loss(self.loss, self.matrix @ w, self.targets)

    def _compute_objective(self, w: Any) -> float:
        if self.regularizer and self.options.strength:
            return self._compute_loss(w) + self.options.strength * self.regularizer.value(w)
        return self._compute_loss(w)

    def _check_divergence(self, solver: ScmdSolver) -> None:
        """Detect unstable step sizes that did not overflow: the loss is no lower than at w = 0."""
        if np.max(solver.schedule(np.array([solver.t - 1]))) > 2 * self._safe_step:
            loss_at_zero = compute_mean_loss(self.loss, 0 * self.targets, self.targets)
            if not self._compute_loss(solver.point.w) <= 0.999 * loss_at_zero:
                raise DivergenceError

    def iterate_solutions(
        self, schedule: str | Schedule, setup_seconds: float
    ) -> Iterator[Solution]:
        """Yield the solution at intervals of `options.every` steps, and after the last step."""
        rule_names, step_count = list(dict.fromkeys(self.options.outputs)), self.options.steps
        # "epoch" changes the iterates, so it needs its own solver. The other rules share one.
        groups = [
            [name for name in rule_names if (name == "epoch") == is_epoch]
            for is_epoch in (False, True)
        ]
        solvers, elapsed_seconds = [], []
        for group in filter(None, groups):
            start_time = time.perf_counter()
            solver, step_size = self._create_solver(schedule, group)
            solvers.append(solver)
            elapsed_seconds.append(setup_seconds + time.perf_counter() - start_time)
        interval = self.options.every or step_count
        for completed_steps in range(0, step_count, interval):
            outputs: dict[str, Doubles] = {}
            seconds: dict[str, float] = {}
            for index, solver in enumerate(solvers):
                start_time = time.perf_counter()
                solver.run_steps(min(interval, step_count - completed_steps))
                outputs |= {name: solver.get_output(name).astype(float) for name in solver.rules}
                elapsed_seconds[index] += time.perf_counter() - start_time
                seconds |= dict.fromkeys(solver.rules, elapsed_seconds[index])
            for solver in solvers if completed_steps + interval >= step_count else ():
                self._check_divergence(solver)
            yield Solution(
                outputs={name: outputs[name] for name in rule_names},
                objectives={name: self._compute_objective(outputs[name]) for name in rule_names},
                steps=solvers[0].t - 1,
                selected_step=solvers[0].selection.selected_step if solvers[0].selection else None,
                step_size=step_size,
                seconds=seconds,
            )


def _validate_matrix(matrix: Any) -> csr_array:
    """Return `matrix` as a floating-point CSR array in canonical format."""
    if not issparse(matrix):
        matrix = validate_real_array(matrix, "matrix")
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"matrix must be 2D and real; got shape {matrix.shape} and dtype {matrix.dtype}."
        )
    is_float = matrix.dtype in (np.float32, np.float64)
    csr_matrix = csr_array(matrix if is_float else matrix.astype(float))
    try:
        csr_matrix.check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"matrix has an invalid sparse structure: {error}. Rebuild it.") from None
    if not csr_matrix.has_canonical_format:
        csr_matrix = csr_matrix.copy()
        csr_matrix.sum_duplicates()
    if not (np.isfinite(csr_matrix.data).all() and csr_matrix.data.any()):
        raise InputError("matrix must be finite and not all zero. Check how it was constructed.")
    return csr_matrix


def _validate_targets(targets: ArrayLike, row_count: int, loss: Loss) -> Doubles:
    """Return `targets` as a float64 vector."""
    values = validate_real_array(targets, "targets").astype(float).ravel()
    if len(values) != row_count:
        raise InputError(
            f"targets must have one value per row; got {len(values)} targets for {row_count} rows."
        )
    if not np.isfinite(values).all():
        raise InputError("targets contains NaN or infinite values. Remove those rows.")
    if loss != Loss.SQUARED and not (np.abs(values) == 1).all():
        raise InputError(
            f"targets must contain only -1 and +1 for the {loss.name.lower()} loss. For labels of "
            "0 and 1, pass 2 * labels - 1."
        )
    return values
