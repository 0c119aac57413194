"""Screening of frames and pixels: the default image with and without it."""

import tempfile
from pathlib import Path

import numpy as np

import tomo_scmd as tomo
from benchmarks.common import SEED, make_parallel_beam, print_row
from tests.support.ground_truth import (
    compute_relative_error,
    make_angles,
    make_disk,
    make_ellipses,
    project_ellipses,
    rasterize_ellipses,
)
from tests.support.scan_files import write_hdf5

SIZE, PHOTONS = 144, 12_000
GEOMETRY = make_parallel_beam(SIZE, 135)
ELLIPSES = make_ellipses(60, 0.012)
UNSCREENED = dict.fromkeys(
    ("excluded_flats", "excluded_darks", "unlit_rows", "gap_values", "saturation")
) | {"starved_rays": False, "dead_pixels": False}


def simulate_frames(
    sinogram: np.ndarray, photons: float | np.ndarray = PHOTONS
) -> list[np.ndarray]:
    """Return the projections, 10 flats and 6 darks, with one row for each row of `photons`."""
    rng = np.random.default_rng(SEED)
    beam = np.atleast_2d(photons) * np.ones(sinogram.shape[1])
    means = beam * np.exp(-sinogram[:, None]), np.tile(beam, (10, 1, 1)), np.zeros((6, *beam.shape))
    return [rng.poisson(mean + 100).astype(np.uint16) for mean in means]


def reconstruct_pair(frames: list[np.ndarray], angles_deg: np.ndarray) -> list[np.ndarray]:
    """Return the images without and with screening."""
    names = "exchange/data", "exchange/data_white", "exchange/data_dark", "exchange/theta"
    with tempfile.TemporaryDirectory() as directory:
        datasets = dict(zip(names, [*frames, angles_deg], strict=True))
        path = write_hdf5(Path(directory) / "scan.h5", datasets)
        return [tomo.reconstruct(path, **settings).image for settings in (UNSCREENED, {})]


def benchmark_fault(name: str, frames: list[np.ndarray], mask: object = ...) -> None:
    truth = rasterize_ellipses(ELLIPSES, SIZE)[mask]
    images = reconstruct_pair(frames, GEOMETRY.angles_deg)
    before, after = (compute_relative_error(image[-1][mask], truth) for image in images)
    print_row(name, f"{before:.1%} → {after:.1%}", "< 15%", after < 0.15)


def benchmark_faults() -> None:
    sinogram = project_ellipses(ELLIPSES, GEOMETRY)
    views, flats, darks = simulate_frames(sinogram)
    benchmark_fault("No fault", [views, flats, darks])
    benchmark_fault("2 of 6 darks are flats", [views, flats, np.vstack([flats[:2], darks[2:]])])
    benchmark_fault("3 of 10 flats are darks", [views, np.vstack([flats[3:], darks[:3]]), darks])
    benchmark_fault(
        "4 of 10 flats show the object", [views, np.vstack([views[:4], flats[4:]]), darks]
    )
    for overexposure in 1.1, 1.25, 1.6:
        frames = [np.minimum(each, 4095) for each in simulate_frames(sinogram, 3995 * overexposure)]
        benchmark_fault(f"12-bit flats and air, overexposed {overexposure} times", frames)
    views[..., 95:107] = flats[..., 95:107] = 65535
    benchmark_fault("A gap of 12 columns at 65535", [views, flats, darks])
    pins = make_disk(3, -25, 10, 3.5) + make_disk(3, 22, -14, 3.5)
    is_outside = rasterize_ellipses([(*pin[:3], 7, 7) for pin in pins], SIZE) == 0
    frames = simulate_frames(sinogram + project_ellipses(pins, GEOMETRY))
    benchmark_fault("Two opaque pins; outside them", frames, is_outside)
    frames = simulate_frames(sinogram, np.array([[1], [1], [PHOTONS], [PHOTONS]]))
    truth = rasterize_ellipses(ELLIPSES, SIZE)
    before, after = (
        np.linalg.norm(image[1]) / np.linalg.norm(truth)
        for image in reconstruct_pair(frames, GEOMETRY.angles_deg)
    )
    print_row(
        "A slice with 0.01% of the beam; its norm", f"{before:.0%} → {after:.0%}", "0", not after
    )


def benchmark_clean_scans() -> None:
    objects = {
        "tube": make_disk(1, 0, 0, 26) + make_disk(-1, 0, 0, 23),
        "wire": make_disk(1, 0, 0, 1.5),
        "battery": [disk for k in range(6) for disk in make_disk((-0.8) ** k, 0, 0, 27 - 4 * k)],
        "truncated": make_ellipses(45, 1),
    }
    geometry = tomo.ParallelBeam(make_angles(60), 64)
    scans = [tomo.simulate(name, geometry) for name in ("shepp-logan", "grains", "ellipses")]
    pairs = [(scan.data, scan.truth) for scan in scans]
    pairs += [(project_ellipses(x, geometry), rasterize_ellipses(x, 64)) for x in objects.values()]
    losses = []
    for sinogram, truth in pairs:
        scale = 2 / sinogram.max()
        for photons in 200, 20_000:
            images = reconstruct_pair(
                simulate_frames(scale * sinogram, photons), geometry.angles_deg
            )
            before, after = (tomo.psnr(image[0] / scale, truth) for image in images)
            losses.append(before - after)
    case = f"Largest loss in {len(losses)} scans without a fault"
    print_row(case, f"{max(losses):.2f} dB", "≤ 0.3 dB", max(losses) <= 0.3)


def main() -> None:
    benchmark_faults()
    benchmark_clean_scans()
