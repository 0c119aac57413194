"""`assess` against repeated simulated scans, whose test objects have exact projections."""

import functools
import math
import time

import numpy as np
from scipy import ndimage

import tomo_scmd as tomo
from benchmarks.common import DATA_DIRECTORY, SEED, make_cone_beam, make_parallel_beam, print_row
from tests.support import repeated_scans
from tests.support.ground_truth import make_angles, make_fan_beam

_SCAN_COUNT = 16


def list_deviation_cases() -> list[tuple]:
    parallel, fan = make_parallel_beam(128, 120), make_fan_beam(make_angles(180, 360), 128)
    cases = [
        ("Shepp-Logan, 2%", "shepp-logan", parallel, {"noise": 0.02}, {}),
        ("Shepp-Logan, 0.5%", "shepp-logan", parallel, {"noise": 0.005}, {}),
        ("Foam, 1%", "foam", parallel, {"noise": 0.01}, {}),
        ("Foam, 5%", "foam", parallel, {"noise": 0.05}, {}),
        ("Ellipses, blurred 3%", "ellipses", parallel, {"noise": 0.03, "blur": 0.8}, {}),
        ("Grains, fan, 2,000 photons", "grains", fan, {"photons": 2000}, {}),
        ("Shepp-Logan, FBP", "shepp-logan", parallel, {"noise": 0.02}, {"method": "fbp"}),
        (
            "Ellipses, 40 slices",
            "ellipses",
            make_parallel_beam(64, 60),
            {"noise": 0.03, "rows": 40},
            {},
        ),
        ("Ellipses, cone", "ellipses", make_cone_beam(48, 72), {"noise": 0.03}, {}),
    ]
    if DATA_DIRECTORY.is_dir():
        image = np.load(DATA_DIRECTORY / "ct_slice" / "abdomen.npy").astype(float)
        cases.append(("CT slice, 1%", image - image.min(), parallel, {"noise": 0.01}, {}))
    return cases


def benchmark_deviation(name, phantom, geometry, detector, settings) -> None:
    clean = tomo.simulate(phantom, geometry, rows=detector.get("rows"), seed=SEED)
    create_scan = functools.partial(repeated_scans.add_noise, clean, **detector)
    scan = create_scan(seed=0)
    result = tomo.reconstruct(scan, **settings)
    predicted = tomo.assess(scan, result).standard_deviation
    images = [
        tomo.reconstruct(create_scan(seed=1 + seed), recipe=result.recipe).image
        for seed in range(_SCAN_COUNT)
    ]
    measured, truth = np.std(images, axis=0, ddof=1), clean.truth
    is_object = truth > 0.05 * truth.max()
    is_edge = ndimage.morphological_gradient(truth, 3) > 0.05 * truth.max()
    ratios = [
        math.sqrt(np.mean(predicted[mask] ** 2) / np.mean(measured[mask] ** 2))
        for mask in (is_object, is_object & is_edge, is_object & ~is_edge)
    ]
    median = np.median(predicted[is_object] / np.maximum(measured[is_object], 1e-12))
    text = "object {:.2f}, edges {:.2f}, between {:.2f}; median voxel {:.2f}".format(
        *ratios, median
    )
    print_row(
        f"Deviation: {name}", text, "0.7 to 1.3", all(abs(x - 1) < 0.3 for x in [*ratios, median])
    )


def benchmark_detection(name: str, geometry: tomo.Geometry, rows: int | None, **detector) -> None:
    clean = repeated_scans.simulate_cylinder(geometry, rows)
    scan = repeated_scans.add_noise(clean, seed=0, **detector)
    result = tomo.reconstruct(scan)
    limits = tomo.assess(scan, result).detection_limits
    shares = {
        factor: [
            repeated_scans.measure_found_fraction(
                clean, result.recipe, radius, factor * limit, scan_count=4, **detector
            )
            for radius, limit in limits.items()
        ]
        for factor in (1, 0.5)
    }
    text = f"{', '.join(f'{x:.0%}' for x in shares[1])}; at half: {np.mean(shares[0.5]):.0%}"
    is_met = np.mean(shares[1]) > 0.8 and np.mean(shares[0.5]) < 0.5
    print_row(f"Found at the limit: {name}", text, "about 90%", is_met)


def benchmark_time(name: str, geometry: tomo.Geometry, rows: int | None) -> None:
    """Compare CPU times with the default reconstruction of at most 16 slices."""
    scan = tomo.simulate("ellipses", geometry, noise=0.02, rows=rows, seed=SEED)
    result = tomo.reconstruct(scan)
    slices = tomo.assess(scan, result).slices
    required = geometry.get_required_rows(slices, range(scan.rows))
    slab = scan.select_rows(slice(required.start, required.stop))
    seconds = []
    for function in (
        lambda: tomo.reconstruct(slab),
        lambda: tomo.assess(scan, result).standard_deviation,
    ):
        times = []
        for _ in range(2):
            start_time = time.process_time()
            function()
            times.append(time.process_time() - start_time)
        seconds.append(min(times))
    ratio = seconds[1] / seconds[0]
    print_row(f"Time: {name}", f"{ratio:.1f} reconstructions", "≤ 5", ratio <= 5)


def main() -> None:
    for case in list_deviation_cases():
        benchmark_deviation(*case)
    benchmark_detection("256², 2%", make_parallel_beam(256, 180), None, noise=0.02)
    benchmark_detection(
        "fan, 192², 3,000 photons", make_fan_beam(make_angles(240, 360), 192), None, photons=3000
    )
    benchmark_detection("16 × 96², 3%", make_parallel_beam(96, 90), 16, noise=0.03)
    benchmark_time("256²", make_parallel_beam(256, 180), None)
    benchmark_time("512²", make_parallel_beam(512, 360), None)
    benchmark_time("48 × 192²", make_parallel_beam(192, 120), 48)
    benchmark_time("cone, 96³", make_cone_beam(96, 120), None)
