"""Time to reach the PSNR of svmbir, which runs with its defaults and its system matrix cached.

svmbir's first run at each size builds that matrix, which takes minutes and is not timed.
"""

import tempfile

import numpy as np
import svmbir

import tomo_scmd as tomo
from benchmarks.common import (
    TOOTH_PATH,
    measure_min_seconds,
    measure_time_to_psnr,
    print_row,
    run_cli,
    simulate_noisy_scan,
)


def reconstruct_with_svmbir(scan: tomo.Scan, **options: object) -> np.ndarray:
    """Reconstruct all rows and return the first slice."""
    geometry = scan.geometry
    options |= {"center_offset": geometry.center - (geometry.columns - 1) / 2, "verbose": 0}
    volume = svmbir.recon(scan.stack, np.deg2rad(geometry.angles_deg), **options)
    return volume[0].T  # svmbir's image axes are transposed.


def time_svmbir(scan: tomo.Scan) -> tuple[float, np.ndarray]:
    """Return svmbir's shortest time in seconds, and its first slice."""
    images = []
    return measure_min_seconds(lambda: images.append(reconstruct_with_svmbir(scan)), 2), images[-1]


def main() -> None:
    for size, view_count in (256, 360), (512, 360):
        scan = simulate_noisy_scan(size, view_count)
        svmbir_seconds, image = time_svmbir(scan)
        target_psnr = tomo.psnr(image, scan.truth)
        seconds, _ = measure_time_to_psnr(scan, target_psnr, strength=1)
        case = f"To svmbir's {target_psnr:.1f} dB, {size}², {view_count} views"
        speedup = svmbir_seconds / seconds
        measured = f"{seconds:.2f} s against {svmbir_seconds:.1f} s: {speedup:.0f}×"
        print_row(case, measured, "≥ 10×", speedup >= 10)
    if TOOTH_PATH.exists():
        svmbir_seconds, _ = time_svmbir(tomo.load(TOOTH_PATH))
        with tempfile.TemporaryDirectory() as output_directory:
            arguments = "reconstruct", TOOTH_PATH, "-o", output_directory, "--overwrite"
            seconds = measure_min_seconds(lambda: run_cli(*arguments))
        measured = f"{seconds:.1f} s against {svmbir_seconds:.1f} s"
        print_row("The tooth, whole command", measured, "no slower", seconds <= svmbir_seconds)
