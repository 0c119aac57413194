"""The paper's linear system: single-ray steps against scikit-learn, and the `paper` preset."""

import tempfile
from functools import partial

from sklearn.linear_model import SGDRegressor

import tomo_scmd as tomo
from benchmarks.common import measure_min_seconds, print_row, run_cli
from tomo_scmd.evaluation.paper import GEOMETRY, RAY_COUNT, simulate_paper_scan

PASSES = 100


def main() -> None:
    matrix, targets = tomo.projector(GEOMETRY).matrix(), simulate_paper_scan().data.ravel()
    step_count = PASSES * RAY_COUNT
    # SGDRegressor at its fastest: no penalty, intercept or convergence test, and the faster dtype.
    options = {"penalty": None, "fit_intercept": False, "tol": None, "max_iter": PASSES}
    regressor = SGDRegressor(learning_rate="constant", eta0=0.002, **options)
    sklearn_seconds = min(
        measure_min_seconds(partial(regressor.fit, matrix.astype(dtype), targets.astype(dtype)))
        for dtype in ("float32", "float64")
    )
    solve = partial(tomo.solve, matrix, targets, steps=step_count, mirror="sparse")
    for output_rule, min_speedup in ("last", 2), ("selected", 1):
        seconds = measure_min_seconds(partial(solve, outputs=output_rule))
        case, speedup = f"One-ray steps, `{output_rule}`", sklearn_seconds / seconds
        measured = f"{step_count / seconds / 1e6:.1f} M steps/s: {speedup:.2f}× SGDRegressor"
        print_row(case, measured, f"≥ {min_speedup}×", speedup >= min_speedup)

    with tempfile.TemporaryDirectory() as output_directory:
        arguments = "compare", "--preset", "paper", "-o", output_directory, "--overwrite"
        seconds = measure_min_seconds(lambda: run_cli(*arguments), 1)
    print_row("The preset's whole command, 10 seeds", f"{seconds:.1f} s", "≤ 10 s", seconds <= 10)
