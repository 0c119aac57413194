"""PSNR of the default call against svmbir, with its defaults and tuned on the ground truth."""

import numpy as np

import tomo_scmd as tomo
from benchmarks.against_svmbir import reconstruct_with_svmbir
from benchmarks.common import (
    SEED,
    compute_reconstruction_psnr,
    make_parallel_beam,
    maximize_score,
    print_row,
)
from benchmarks.phantoms import make_phantom, select_available_phantoms, simulate_gaussian_scan

# svmbir's default prior, and its closest approximation of TV.
PRIORS = {}, {"p": 1.0, "T": 0.1}


def compute_svmbir_psnr(scan: tomo.Scan, **options: object) -> float:
    # By default svmbir reconstructs only the inscribed circle, which excludes the patient table.
    size = scan.geometry.columns
    is_outside = np.hypot(*(np.indices((size, size)) - (size - 1) / 2)) > size / 2
    if scan.truth[is_outside].any():
        options["roi_radius"] = float(size)
    return tomo.psnr(reconstruct_with_svmbir(scan, **options), scan.truth)


def compute_svmbir_oracle_psnr(scan: tomo.Scan, prior: dict[str, float]) -> float:
    return maximize_score(lambda x: compute_svmbir_psnr(scan, sharpness=x, **prior), 0.7)


def compare_with_defaults(case: str, scan: tomo.Scan) -> float:
    """Print the comparison with svmbir's defaults, and return the PSNR of our default call."""
    psnr, svmbir_psnr = compute_reconstruction_psnr(scan), compute_svmbir_psnr(scan)
    measured = f"{psnr:.1f} dB against {svmbir_psnr:.1f}"
    print_row(f"{case}, defaults", measured, "≥ + 2", psnr >= svmbir_psnr + 2)
    return psnr


def main() -> None:
    for name in select_available_phantoms("ellipses", "CT slice"):
        phantom = make_phantom(name)
        if name == "CT slice":  # Masked to the inscribed circle, so that svmbir needs no options.
            phantom = phantom * (np.hypot(*(np.indices(phantom.shape) - 255.5)) < 254)
        scan = tomo.simulate(phantom, make_parallel_beam(512, 360), noise=0.02, seed=SEED)
        compare_with_defaults(f"{name}, 512², 360 views", scan)
    for name in select_available_phantoms("ellipses", "shepp-logan", "grains", "CT slice"):
        scan, case = simulate_gaussian_scan(name, 256, 360, 0.02), f"{name}, 256², 360 views"
        psnr = compare_with_defaults(case, scan)
        oracle_psnr = max(compute_svmbir_oracle_psnr(scan, prior) for prior in PRIORS)
        measured = f"{psnr:.1f} dB against {oracle_psnr:.1f}"
        print_row(f"{case}, oracle", measured, "no worse", psnr >= oracle_psnr)
