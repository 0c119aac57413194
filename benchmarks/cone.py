"""Cone beam: the projector's accuracy and speed, and SCMD against FDK."""

from functools import partial

import numpy as np

import tomo_scmd as tomo
from benchmarks.common import (
    SEED,
    compute_reconstruction_psnr,
    make_cone_beam,
    make_parallel_beam,
    measure_min_seconds,
    measure_time_to_psnr,
    print_row,
)
from benchmarks.projector import time_astra_projector


def benchmark_projector_accuracy() -> None:
    spheres = [
        (1, 0.06, -0.04, 0.03, 0.7),
        (0.7, -0.25, 0.2, -0.2, 0.2),
        (-0.6, 0.3, -0.15, 0.25, 0.15),
    ]
    ellipsoids = [
        {"value": value, "center": (x, y), "height": z, "radii": [radius] * 3}
        for value, x, y, z, radius in spheres
    ]
    scan = tomo.simulate(tomo.Phantom(ellipsoids=ellipsoids), make_cone_beam(96, 60))
    projector, rng = tomo.projector(scan.geometry), np.random.default_rng(SEED)
    error = tomo.relative_error(projector.forward(scan.truth), scan.data)
    print_row("Projection error for spheres, 96³", f"{error:.1%}", "< 2%", error < 0.02)
    mismatches = []
    for offset in 0, 0.5:
        x, y = rng.random(scan.truth.shape) - offset, rng.random(scan.data.shape) - offset
        ratio = np.vdot(x, projector.adjoint(y)) / np.vdot(projector.forward(x), y)
        mismatches.append(abs(ratio - 1))
    print_row("Adjoint mismatch", f"{max(mismatches):.0e}", "< 1e-5", max(mismatches) < 1e-5)


def benchmark_projector_speed() -> None:
    projector = tomo.projector(make_cone_beam(256, 360))
    volume = np.random.default_rng(SEED).random((256,) * 3, np.float32)
    data = projector.forward(volume)
    astra_seconds = 256 * time_astra_projector(make_parallel_beam(256, 360)) / 2
    for name, project in (
        ("Forward", lambda: projector.forward(volume)),
        ("Adjoint", lambda: projector.adjoint(data)),
    ):
        seconds = measure_min_seconds(project, 2)
        rate, speedup = 360 * 256**3 / seconds / 1e9, astra_seconds / seconds
        case = f"{name}, 256³, 360 views"
        measured = f"{rate:.1f} G updates/s, {speedup:.0f}× ASTRA in 2D"
        print_row(case, measured, "≥ 2 G, ≥ 15×", rate >= 2 and speedup >= 15)


def compare_with_fdk() -> None:
    for phantom in "ellipses", "shepp-logan":
        scan = tomo.simulate(phantom, make_cone_beam(192, 120), noise=0.03, seed=SEED)
        fdk_psnr = max(
            compute_reconstruction_psnr(scan, method="fbp", window=window)
            for window in tomo.Recipe.get_choices("window")
        )
        fdk_seconds = measure_min_seconds(partial(tomo.reconstruct, scan, method="fbp"), 2)
        result = tomo.reconstruct(scan)
        gain = tomo.psnr(result.image, scan.truth) - fdk_psnr
        ratio = measure_min_seconds(partial(tomo.reconstruct, scan), 2) / fdk_seconds
        case = f"Default SCMD over the best FDK, {phantom}, 192³, 120 views, 3% noise"
        print_row(case, f"+{gain:.1f} dB", "≥ +5 dB", gain >= 5)
        measured = f"{ratio:.0f}× FDK's {fdk_seconds:.2f} s, in {result.recipe.passes} passes"
        print_row("Time of the default call", measured, "≤ 12×", ratio <= 12)
        if gain >= 5:
            seconds, passes = measure_time_to_psnr(scan, fdk_psnr + 5)
            measured = f"{seconds / fdk_seconds:.0f}× FDK's, in {passes} passes"
            print_row("Time to +5 dB", measured, "≤ 12×", seconds <= 12 * fdk_seconds)


def main() -> None:
    benchmark_projector_accuracy()
    benchmark_projector_speed()
    compare_with_fdk()
