"""PSNR at a reduced dose against FBP at the full dose, and the gain from count-based weights."""

from scipy.ndimage import gaussian_filter

import tomo_scmd as tomo
from benchmarks.common import compute_reconstruction_psnr, maximize_score, print_row
from benchmarks.phantoms import PHANTOM_NAMES, select_available_phantoms, simulate_poisson_scan


def compute_oracle_fbp_psnr(scan: tomo.Scan) -> float:
    """Return the best PSNR over all windows, and over Gaussian blurs after the smoothest window."""
    windows = tomo.Recipe.get_choices("window")
    images = [tomo.reconstruct(scan, method="fbp", window=window).image for window in windows]
    blurred_psnr = maximize_score(
        lambda octaves: tomo.psnr(gaussian_filter(images[0], 0.7 * 2**octaves), scan.truth)
    )
    return max(blurred_psnr, *(tomo.psnr(image, scan.truth) for image in images))


def main() -> None:
    for name in select_available_phantoms("ellipses", "shepp-logan", "grains", "CT slice"):
        dose_reduction = 4 if name == "CT slice" else 8
        for photons in 10_000, 100_000:
            fbp_psnr = compute_oracle_fbp_psnr(simulate_poisson_scan(name, 512, 360, photons))
            low_dose_scan = simulate_poisson_scan(name, 512, 360, photons / dose_reduction)
            psnr = compute_reconstruction_psnr(low_dose_scan)
            case = f"{name}, 1/{dose_reduction} of {photons:,} photons"
            print_row(case, f"{psnr:.1f} dB against {fbp_psnr:.1f}", "no worse", psnr >= fbp_psnr)
    for photons in 20, 300, 3_000, 100_000:
        scans = [simulate_poisson_scan(name, 128, 120, photons) for name in PHANTOM_NAMES]
        gains = [
            compute_reconstruction_psnr(scan)
            - compute_reconstruction_psnr(scan, count_weights=False)
            for scan in scans
        ]
        measured = f"{min(gains):+.2f} to {max(gains):+.2f} dB, mean {sum(gains) / len(gains):+.2f}"
        case = f"Gain from `count_weights`, {photons:,} photons"
        print_row(case, measured, "≥ 0", round(min(gains), 1) >= 0)
