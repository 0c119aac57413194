"""Image quality with wrong stated angles, and the cost of checking correct ones."""

import tempfile
import time
from pathlib import Path

import numpy as np

import tomo_scmd as tomo
from benchmarks.common import SEED, print_row

_COLUMN_COUNT = 160


def write_series(directory: Path, scan: tomo.Scan, stated_angles: np.ndarray) -> Path:
    """Write the line integrals, and beside them the angles without a unit."""
    np.save(directory / "scan.npy", scan.stack)
    np.savetxt(directory / "angles.txt", stated_angles)
    return directory / "scan.npy"


def benchmark_wrong_angles(directory: Path) -> None:
    steps = np.arange(200)
    for case, angles_deg, stated in (
        ("A whole turn stated as a half", 1.8 * steps, 0.9 * steps),
        ("A half turn stated as a whole", 0.9 * steps, 1.8 * steps),
        ("Unwrapped golden angles in radians", 111.246 * steps, np.deg2rad(111.246 * steps)),
    ):
        geometry = tomo.ParallelBeam(angles_deg, _COLUMN_COUNT, center=82.3)
        scan = tomo.simulate("ellipses", geometry, noise=0.01, seed=SEED)
        path = write_series(directory, scan, stated)
        stated_db, checked_db, true_db = (
            tomo.psnr(tomo.reconstruct(path, **settings).image[0], scan.truth)
            for settings in ({"angle_scale": 1, "center": 82.3}, {}, {"angles_deg": angles_deg})
        )
        measured = f"{stated_db:.1f} → {checked_db:.1f} dB; true angles, {true_db:.1f} dB"
        print_row(case, measured, "within 0.3 dB", checked_db > true_db - 0.3)


def benchmark_overhead(directory: Path) -> None:
    geometry = tomo.ParallelBeam(np.linspace(0, 180, 181), 640)
    scan = tomo.simulate("ellipses", geometry, noise=0.01, seed=SEED)
    path = write_series(directory, scan, geometry.angles_deg)

    def measure_seconds(function, **settings) -> float:
        start = time.process_time()
        function(path, **settings)
        return time.process_time() - start

    checked, unchecked = (
        min(measure_seconds(tomo.load, angle_scale=scale) for _ in range(5))
        for scale in ("auto", 1)
    )
    fraction = (checked - unchecked) / measure_seconds(tomo.reconstruct)
    case = "Checking correct angles, 640 columns × 181 views × 1 row"
    print_row(case, f"{fraction:.1%} of `reconstruct`", "< 3%", fraction < 0.03)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        benchmark_wrong_angles(Path(directory))
        benchmark_overhead(Path(directory))
