"""The loss of each classical method's automatic stop against its best pass."""

import numpy as np

import tomo_scmd as tomo
from benchmarks.common import print_row

MAX_PASSES = {"sart": 12, "kaczmarz": 12, "cgls": 20, "sirt": 120, "mlem": 120}
COLUMN_COUNT = 96
# (phantom, its width in columns, views, noise)
CASES = (
    ("ellipses", 96, 90, 0.01),
    ("ellipses", 24, 120, 0.05),
    ("shepp-logan", 96, 45, 0.03),
    ("foam", 48, 72, 0.03),
    ("grains", 96, 120, 0.06),
    ("sparse", 96, 30, 0.02),
)


def simulate_scan(name: str, width: int, view_count: int, noise: float) -> tomo.Scan:
    """Return a scan of a phantom `width` columns wide, in the middle of `COLUMN_COUNT` columns."""
    angles_deg, margin = np.arange(view_count) * 180 / view_count, (COLUMN_COUNT - width) // 2
    clean = tomo.simulate(name, tomo.ParallelBeam(angles_deg, width), noise=0)
    assert clean.truth is not None
    data = np.pad(clean.data, [(0, 0), (margin, margin)])
    data += np.random.default_rng(11).normal(0, noise * np.sqrt(np.mean(clean.data**2)), data.shape)
    scan = tomo.Scan(data, tomo.ParallelBeam(angles_deg, COLUMN_COUNT))
    return scan.replace(truth=np.pad(clean.truth, margin))


def measure_loss(scan: tomo.Scan, method: str) -> float:
    assert scan.truth is not None
    results = tomo.iterate(scan, method=method, passes=MAX_PASSES[method])
    best_psnr = max(tomo.psnr(result.image, scan.truth) for result in results)
    return best_psnr - tomo.psnr(tomo.reconstruct(scan, method=method).image, scan.truth)


def main() -> None:
    scans = [simulate_scan(*case) for case in CASES]
    for method in MAX_PASSES:
        losses = [measure_loss(scan, method) for scan in scans]
        measured = f"{max(losses):.1f} dB (mean {np.mean(losses):.1f})"
        print_row(f"Worst loss of the stop, {method}", measured, "< 1 dB", max(losses) < 1)
