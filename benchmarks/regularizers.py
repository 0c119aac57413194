"""PSNR of each regularizer at its automatic strength, and holdout errors on real scans."""

import numpy as np

import tomo_scmd as tomo
from benchmarks.common import DATA_DIRECTORY, compute_reconstruction_psnr, print_row
from benchmarks.phantoms import PHANTOM_NAMES, simulate_gaussian_scan

REGULARIZERS = "adaptive", "tv", "huber", "tgv"
REAL_SCANS = {
    "tooth": ("aps_tooth/tooth.h5", {"rows": 0}),
    "neutron": ("sarepy_neutron/sinogram_360_neutron_image.tif", {"angles_deg": "0:360"}),
    "I13": ("dls_nxtomo/scan.nxs", {"rows": "66:70"}),
}


def load_real_scan(name: str) -> tomo.Scan:
    path, settings = REAL_SCANS[name]
    return tomo.load(DATA_DIRECTORY / path, **settings)


def compute_holdout_errors(scan: tomo.Scan, smoothing_factors: tuple[float, ...]) -> list[float]:
    """Return the weighted RMS error on every fifth view, of reconstructions from the others."""
    is_training = np.arange(scan.geometry.views) % 5 != 2
    is_holdout = ~is_training
    weights = np.ones_like(scan.data) if scan.weights is None else scan.weights
    training_scan = scan.replace(
        data=scan.data[is_training],
        weights=weights[is_training],
        geometry=scan.geometry[is_training],
    )
    recipe = tomo.reconstruct(training_scan).recipe
    projector, errors = tomo.projector(scan.geometry[is_holdout]), []
    for smoothing in smoothing_factors:
        image = tomo.reconstruct(training_scan, recipe=recipe, smoothing=smoothing).image
        residual = projector.forward(image) - scan.data[is_holdout]
        errors.append(np.sqrt(np.average(residual**2, weights=weights[is_holdout])))
    return errors


def main() -> None:
    for name in PHANTOM_NAMES:
        scans = [simulate_gaussian_scan(name, 192, *case) for case in ((60, 0.01), (180, 0.05))]
        entries = []
        for regularizer in REGULARIZERS:
            psnrs = [compute_reconstruction_psnr(scan, regularizer=regularizer) for scan in scans]
            entries.append(f"{regularizer} {np.mean(psnrs):.1f}")
        print_row(name, ", ".join(entries))
    for name in REAL_SCANS if DATA_DIRECTORY.exists() else ():
        errors = np.array(compute_holdout_errors(load_real_scan(name), (0.25, 0.5, 1, 2, 4)))
        measured = ", ".join(f"{error:.3f}" for error in errors / errors[2])
        print_row(f"{name}: relative holdout error at `smoothing` ¼, ½, 1, 2, 4", measured)
