"""The paper's tomography experiment: the output rules on 11,520 rays of a sparse 32 × 32 image."""

from collections.abc import Callable, Sequence
from typing import get_args

import numpy as np

from tomo_scmd.backends.projector import projector
from tomo_scmd.evaluation.compare import Conditions
from tomo_scmd.evaluation.comparison import Comparison, Score, Trial
from tomo_scmd.geometry import ParallelBeam
from tomo_scmd.recipe.solver_settings import OutputName
from tomo_scmd.reconstruction.linear_system import Solution, solve
from tomo_scmd.scan.model import Scan
from tomo_scmd.simulation.simulate import DetectorModel, simulate

GEOMETRY = ParallelBeam(np.arange(360) / 2, 32)
RAY_COUNT = GEOMETRY.views * GEOMETRY.columns
STEP_COUNT = 10 * RAY_COUNT


def simulate_paper_scan(noise: float = 0.05, seed: int = 0) -> Scan:
    """Simulate the paper's scan, with Gaussian noise of relative norm `noise`.

    As in the paper, the data come from the same matrix that reconstructs them. No other simulation
    in this package commits this inverse crime.
    """
    truth = simulate("sparse", GEOMETRY).truth
    assert truth is not None
    line_integrals = projector(GEOMETRY).forward(truth).astype(float)
    return DetectorModel.from_values(noise=noise, seed=seed).create_scan(
        line_integrals, GEOMETRY, truth
    )


def paper_experiment(
    *,
    noise: float | Sequence[float] = 0.05,
    seeds: int | Sequence[int] = 10,
    step_size: float | str = "auto",
    progress: Callable[[int, int], object] | None = None,
) -> Comparison:
    """Compare all seven output rules on the paper's scan.

    Each run makes 10 passes with one ray per step, the sparse mirror map and step sizes μ / √t.

    Args:
        noise: One or more levels of Gaussian noise, relative to the norm of the data.
        seeds: The number of seeds, or the seeds themselves, for the noise and the ray sampling.
        step_size: μ, or "auto".
        progress: Called after each run with the number of completed runs and their total.

    Returns:
        One trial for each output rule, noise level and seed, with metrics after every half pass.

    Raises:
        InputError: If `noise`, `seeds` or `step_size` is invalid.
        DivergenceError: If `step_size` is too large.
    """
    conditions = Conditions.list_combinations(noise, None, seeds)
    matrix, rules = projector(GEOMETRY).matrix(), get_args(OutputName)
    # Load the kernel before the timed runs.
    solve(matrix, np.ones(RAY_COUNT), steps=2, outputs=rules)
    trials: list[Trial] = []
    for completed_count, (noise_level, seed) in enumerate(conditions, 1):
        scan = simulate_paper_scan(noise_level or 0, seed)
        solution = solve(
            matrix, scan.data, steps=STEP_COUNT, mirror="sparse", step_size=step_size,
            outputs=rules, seed=seed, every=RAY_COUNT // 2,
        )  # fmt: skip
        for rule in rules:
            details = {"steps": STEP_COUNT, "step_size": solution.step_size}
            if rule == "selected":
                details["selected_step"] = solution.selected_step or 0
            curve = tuple(_compute_score(snapshot, rule, scan) for snapshot in solution.history)
            image = solution.outputs[rule].reshape(32, 32).astype(np.float32)
            trials.append(Trial(rule, noise_level, seed, curve, image, details))
        if progress:
            progress(completed_count, len(conditions))
    return Comparison(tuple(trials), scan.truth)


def _compute_score(solution: Solution, rule: str, scan: Scan) -> Score:
    return Score.from_image(
        solution.outputs[rule].reshape(32, 32).astype(np.float32),
        scan.truth,
        level=1,
        passes=solution.steps / RAY_COUNT,
        seconds=solution.seconds[rule],
        objective=solution.objectives[rule],
    )
