"""The PSNR gain of three passes over FBP, the speedup over FISTA, and times of default calls."""

from functools import partial

import numpy as np

import tomo_scmd as tomo
from benchmarks.common import (
    SEED,
    compute_reconstruction_psnr,
    measure_min_seconds,
    measure_time_to_psnr,
    print_row,
    simulate_noisy_scan,
)


def compare_with_fbp(case: str, scan: tomo.Scan) -> None:
    fbp_psnr = compute_reconstruction_psnr(scan, method="fbp")
    psnr = compute_reconstruction_psnr(scan, passes=3)
    measured = f"{psnr:.1f} dB: FBP + {psnr - fbp_psnr:.1f}"
    if psnr < fbp_psnr + 9:
        # An upper bound: the strength is selected by using the ground truth.
        oracle_psnr = max(
            compute_reconstruction_psnr(scan, strength=2 ** (k / 2), passes=30)
            for k in range(-4, 5)
        )
        measured += f" (oracle strength, converged: + {oracle_psnr - fbp_psnr:.1f})"
    print_row(f"3 passes, {case}", measured, "≥ FBP + 9", psnr >= fbp_psnr + 9)


def compare_with_fista(case: str, scan: tomo.Scan) -> None:
    # Both methods minimize the same objective, so the target is just below their common limit.
    settings = {"regularizer": "tv", "strength": 1}
    target_psnr = compute_reconstruction_psnr(scan, **settings) - 0.2
    seconds, _ = measure_time_to_psnr(scan, target_psnr, method="scmd", **settings)
    fista_seconds, _ = measure_time_to_psnr(scan, target_psnr, method="fista", **settings)
    speedup = fista_seconds / seconds
    measured = f"{seconds:.2f} s against {fista_seconds:.1f} s: {speedup:.1f}×"
    print_row(f"To {target_psnr:.1f} dB against FISTA, {case}", measured, "≥ 5×", speedup >= 5)


def benchmark_default_calls() -> None:
    """Print reference times, which have no target."""
    fan = tomo.FanBeam(np.arange(360), 512, source_to_axis=1000, source_to_detector=1500)
    slice_scan = simulate_noisy_scan(512, 360)
    for case, scan, settings in (
        ("512², 360 views", slice_scan, {}),
        ("512², 360 views, `entropy`", slice_scan, {"regularizer": "entropy"}),
        ("512², 360 views, fan beam", tomo.simulate("ellipses", fan, noise=0.02, seed=SEED), {}),
        ("64 × 512², 360 views", simulate_noisy_scan(512, 360, rows=64), {}),
        ("2048², 1500 views", simulate_noisy_scan(2048, 1500), {}),
    ):
        seconds = tomo.reconstruct(scan, **settings).history[-1].seconds
        if seconds < 10:
            seconds = measure_min_seconds(partial(tomo.reconstruct, scan, **settings), 1)
        print_row(f"Default call, {case}", f"{seconds:.2g} s")


def main() -> None:
    for phantom, size, view_count in (
        ("ellipses", 256, 180),
        ("ellipses", 512, 360),
        ("ellipses", 1001, 720),
        ("shepp-logan", 512, 360),
        ("grains", 512, 360),
    ):
        scan = simulate_noisy_scan(size, view_count, phantom)
        case = f"{phantom}, {size}², {view_count} views"
        compare_with_fbp(case, scan)
        if size == 512:
            compare_with_fista(case, scan)
    benchmark_default_calls()
