"""The PSNR lost by the automatic strength, against an oracle that uses the ground truth."""

import itertools

import numpy as np

import tomo_scmd as tomo
from benchmarks.common import compute_reconstruction_psnr, maximize_score, print_row
from benchmarks.phantoms import PHANTOM_NAMES, simulate_gaussian_scan

# (relative_noise, is_correlated)
NOISE_MODELS = (0, False), (0.01, False), (0.03, True), (0.03, False), (0.1, True), (0.1, False)
CASES = list(itertools.product(PHANTOM_NAMES, (30, 120, 720), NOISE_MODELS))


def compute_psnr_loss(scan: tomo.Scan) -> float:
    """Return the loss in dB. The oracle also runs 1.5 times as many passes."""
    result = tomo.reconstruct(scan)
    settings = {"recipe": result.recipe, "passes": 3 * len(result.history) // 2}
    oracle_psnr = maximize_score(
        lambda octaves: compute_reconstruction_psnr(scan, smoothing=2**octaves, **settings), 0.7
    )
    return max(oracle_psnr - tomo.psnr(result.image, scan.truth), 0)


def benchmark_cases(
    label: str, size: int, cases: list[tuple[str, int, tuple[float, bool]]]
) -> None:
    losses = [
        compute_psnr_loss(simulate_gaussian_scan(name, size, view_count, *noise_model))
        for name, view_count, noise_model in cases
    ]
    name, view_count, (relative_noise, is_correlated) = cases[np.argmax(losses)]
    worst_case = f"{name}, " * (name != label) + f"{view_count} views, {relative_noise:.0%}"
    worst_case += ", blurred" * is_correlated
    miss_count = sum(loss > 1 for loss in losses)
    measured = f"mean {np.mean(losses):.2f} dB, worst {max(losses):.2f} ({worst_case})"
    measured += f"; {miss_count} of {len(cases)} above 1" * (miss_count > 0)
    print_row(f"{label}, {size}²", measured, "≤ 1 dB", not miss_count)


def main() -> None:
    for name in PHANTOM_NAMES:
        benchmark_cases(name, 128, [case for case in CASES if case[0] == name])
    benchmark_cases("Every seventh case", 256, CASES[::7])
