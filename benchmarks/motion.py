"""Scans whose views jitter or drift, against the same scans without motion."""

import numpy as np

import tomo_scmd as tomo
from benchmarks.common import SEED, make_parallel_beam, print_row
from tomo_scmd.preprocess.estimators.motion.motion_fit import remove_translation

_NOISE = 0.01


def simulate_shifted_scan(geometry: tomo.Geometry, shifts: np.ndarray) -> tomo.Scan:
    """Return exact projections whose content is displaced by the column part of `shifts`."""
    # The grid has the default width, but few voxels, because its truth is not needed.
    coarse_grid = {"size": 4, "voxel_size": geometry.columns * geometry.axis_pixel_size / 4}
    views = []
    for view, column in enumerate(shifts[:, 1]):
        moved = geometry[view].with_center(geometry.center + column)
        views.append(tomo.simulate("ellipses", moved, noise=0, **coarse_grid).data)
    data = np.concatenate(views)
    noise = np.random.default_rng(SEED).normal(0, _NOISE * np.sqrt(np.mean(data**2)), data.shape)
    return tomo.Scan(data + noise, geometry)


def main() -> None:
    geometries = {
        "parallel, half turn": make_parallel_beam(128, 120),
        "parallel, whole turn": tomo.ParallelBeam(np.arange(181) * 360 / 181, 128),
    }
    for name, geometry in geometries.items():
        truth = tomo.simulate("ellipses", geometry, noise=0).truth
        motions = {
            "still": np.zeros((geometry.views, 2)),
            "drift of 2.5 pixels": np.linspace([-1.25] * 2, [1.25] * 2, geometry.views),
            "jitter of 1.5 pixels": np.random.default_rng(SEED).normal(0, 1.5, (geometry.views, 2)),
        }
        psnrs = {}
        for motion, shifts in motions.items():
            # Without the part that translates the object, one truth serves all scans.
            scan = simulate_shifted_scan(geometry, remove_translation(shifts, geometry.angles_deg))
            psnrs[motion] = [
                tomo.psnr(tomo.reconstruct(tomo.prepare(scan, align=a)).image, truth)
                for a in (("auto", False) if shifts.any() else ("auto",))
            ]
        (still,) = psnrs.pop("still")
        for motion, (corrected, uncorrected) in psnrs.items():
            measured = f"{corrected:.1f} dB; still {still:.1f}, `align=False` {uncorrected:.1f}"
            print_row(f"{name}, {motion}", measured, "within 1 dB of still", corrected > still - 1)
