"""What `refine` gains: faint disks, small pores, PSNR, real scans' left-out views; and its time."""

import time
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

import tomo_scmd as tomo
from benchmarks.common import (
    DATA_DIRECTORY,
    SEED,
    make_cone_beam,
    make_parallel_beam,
    print_row,
    simulate_noisy_scan,
)
from benchmarks.phantoms import (
    PHANTOM_NAMES,
    make_phantom,
    select_available_phantoms,
    simulate_gaussian_scan,
)
from tomo_scmd.reconstruction.run import start_run

SIZE, VIEW_COUNT = 256, 180
DISK_RADII = 1.5, 2, 3, 4, 5, 7
_CYLINDER_RADIUS = 0.9
_REAL_SCANS = {
    "tooth": ("aps_tooth/tooth.h5", {"rows": 0}),
    "neutron": ("sarepy_neutron/sinogram_360_neutron_image.tif", {"angles_deg": "0:360"}),
    "I13": ("dls_nxtomo/scan.nxs", {"rows": "64:72"}),
    "HTC2022 disc, fan beam": ("htc2022/htc2022_ta_full.mat", {"binning": 2}),
    "walnut, cone beam": (
        "helsinki_walnut/projections.npy",
        {"angles_deg": "0:360", "source_to_axis": 210.66, "source_to_detector": 553.74,
         "pixel_size": 0.8, "binning": 2},
    ),
}  # fmt: skip


def reconstruct_pair(scan: tomo.Scan) -> tuple[np.ndarray, np.ndarray]:
    """Return the default image without refinement and with it, from one run of the solver."""
    run = start_run(scan, None, {})
    for _ in run:
        pass
    refined = run.get_result().image
    run.job = run.job.with_settings(refine=False)
    return run.get_result().image, refined


def compute_distances(y: float, x: float) -> np.ndarray:
    """Return each voxel's distance from a point, which is given in voxels from the center, y up."""
    rows, columns = np.indices((SIZE, SIZE)) - (SIZE - 1) / 2
    return np.hypot(-rows - y, columns - x)


def simulate_cylinder(
    disks: list[tuple[float, float, float, float]], seed: int, **noise: float
) -> tomo.Scan:
    """Simulate a cylinder of attenuation 1 with (y, x, radius, contrast) disks, in voxels."""
    unit = SIZE / 2
    shapes = [
        {
            "value": contrast,
            "center": (x / unit, y / unit),
            "radii": (radius / unit, radius / unit, 1e6),
        }
        for y, x, radius, contrast in [(0, 0, _CYLINDER_RADIUS * unit, 1), *disks]
    ]
    return tomo.simulate(
        tomo.Phantom(ellipsoids=shapes), make_parallel_beam(SIZE, VIEW_COUNT), seed=seed, **noise
    )


def iterate_positions(rng: np.random.Generator, spacing: int) -> Iterator[tuple[float, float]]:
    """Yield the points of a jittered square lattice inside the cylinder."""
    coordinates = np.arange(-SIZE // 2, SIZE // 2, spacing) + spacing / 2
    for y, x in rng.permutation([(y, x) for y in coordinates for x in coordinates]):
        if np.hypot(y, x) < 0.75 * SIZE / 2:
            yield y + rng.uniform(-2, 2), x + rng.uniform(-2, 2)


def average_over_disk(image: np.ndarray, radius: float) -> np.ndarray:
    footprint = np.hypot(*np.ogrid[-8:9, -8:9]) <= radius
    return ndimage.convolve(image, footprint / footprint.sum())


def benchmark_faint_disks(noise: float) -> None:
    """In FBP, a disk's mean contrast is 4 to 6 times σ, the deviation of that mean from noise."""
    interior = compute_distances(0, 0) < 0.8 * SIZE / 2
    empty_scans = [simulate_cylinder([], SEED + k, noise=noise) for k in range(4)]
    fbp_images = np.array([tomo.reconstruct(scan, method="fbp").image for scan in empty_scans])
    deviations = {
        radius: np.std([average_over_disk(image, radius)[interior] for image in fbp_images])
        for radius in DISK_RADII
    }
    exact_background = tomo.reconstruct(simulate_cylinder([], SEED), method="fbp").image
    unit_contrasts = {}  # FBP blurs a disk, so it shows only a part of the true contrast.
    for radius in DISK_RADII:
        image = tomo.reconstruct(
            simulate_cylinder([(0.5, 0.5, radius, 1)], SEED), method="fbp"
        ).image
        shown = (image - exact_background)[compute_distances(0.5, 0.5) <= radius].mean()
        unit_contrasts[radius] = deviations[radius] / shown
    false_counts = []
    for scan in empty_scans:  # A false feature has half the contrast of the faintest true one.
        image = reconstruct_pair(scan)[1]
        errors = image - np.median(image[interior])
        is_false = [np.abs(average_over_disk(errors, r)) > 2 * deviations[r] for r in DISK_RADII]
        false_counts.append(ndimage.label(np.any(is_false, axis=0) & interior)[1])
    fractions = {radius: [] for radius in DISK_RADII}
    for seed in range(SEED, SEED + 3):
        rng = np.random.default_rng(seed)
        disks = [
            (y, x, radius, rng.choice([-1, 1]) * rng.uniform(4, 6) * unit_contrasts[radius])
            for (y, x), radius in zip(iterate_positions(rng, 32), DISK_RADII * 9, strict=False)
        ]
        scan = simulate_cylinder(disks, seed, noise=noise)
        images = reconstruct_pair(scan)
        for y, x, radius, _ in disks:
            distances = compute_distances(y, x)
            inside, around = (
                distances <= radius,
                (distances > radius + 2) & (distances < radius + 6),
            )
            *kept, true = (
                image[inside].mean() - image[around].mean() for image in (*images, scan.truth)
            )
            fractions[radius].append(np.array(kept) / true)
    before, after = np.mean(np.concatenate(list(fractions.values())), axis=0)
    by_radius = ", ".join(f"{np.mean(values, axis=0)[1]:.0%}" for values in fractions.values())
    case = f"Disks at 4 to 6σ, {noise:.1%} noise"
    print_row(
        f"{case}: contrast kept",
        f"{after:.0%} ({by_radius}); unrefined {before:.0%}",
        "≥ 50%",
        after >= 0.5,
    )
    print_row(
        f"{case}: false features in 4 empty slices",
        str(false_counts),
        "≤ 1 each",
        max(false_counts) <= 1,
    )


def count_pores(image: np.ndarray, truth: np.ndarray) -> tuple[int, int, int]:
    """Segment at half the solid's value. Count found small pores, all those, and false ones."""
    interior = compute_distances(0, 0) < 0.87 * SIZE / 2
    is_pore, is_found = (truth < 0.5) & interior, (image < 0.5) & interior
    labels = ndimage.label(is_pore)[0]
    small = np.flatnonzero(np.bincount(labels.ravel()) <= np.pi * 2**2)
    found_labels, found_count = ndimage.label(is_found)
    true_count = len(np.unique(found_labels[is_found & is_pore]))
    return np.isin(small, labels[is_found]).sum(), len(small), found_count - true_count


def benchmark_foam(photons: float) -> None:
    counts = np.zeros((3, 3), int)
    for seed in SEED, SEED + 1:
        scan = tomo.simulate(
            "foam", make_parallel_beam(SIZE, VIEW_COUNT), photons=photons, seed=seed
        )
        images = tomo.reconstruct(scan, method="fbp").image, *reconstruct_pair(scan)
        counts += [count_pores(image, scan.truth) for image in images]
    fbp, before, after = (
        f"{found / total:.0%} and {false} false" for found, total, false in counts
    )
    is_met = counts[2, 0] >= counts[0, 0] and counts[2, 2] < counts[0, 2]
    case = f"Foam, {photons:,.0f} photons: pores of radius ≤ 2 found"
    print_row(case, f"{after}; unrefined {before}", f"FBP: {fbp}", is_met)


def compute_gain(scan: tomo.Scan) -> float:
    before, after = (tomo.psnr(image, scan.truth) for image in reconstruct_pair(scan))
    return after - before


def describe_gains(gains: list[float]) -> str:
    return f"{np.mean(gains):+.2f} dB ({min(gains):+.2f} to {max(gains):+.2f})"


def benchmark_textures() -> None:
    phantoms = {
        name: make_phantom(name) for name in select_available_phantoms("CT slice", "textured")
    }
    if "CT slice" in phantoms:  # The table's ends lie outside the circle that all views cover.
        is_covered = np.hypot(*(np.indices((512, 512)) - 255.5)) < 250
        phantoms["CT slice within its inscribed circle"] = phantoms["CT slice"] * is_covered
    for name, phantom in phantoms.items():
        gains = [
            compute_gain(
                tomo.simulate(phantom, make_parallel_beam(SIZE, view_count), noise=noise, seed=SEED)
            )
            for view_count in (45, 90, 180)
            for noise in (0.005, 0.01, 0.03)
        ]
        print_row(f"PSNR gain, {name}", describe_gains(gains), "mean ≥ 1.2", np.mean(gains) >= 1.2)


def benchmark_phantoms() -> None:
    conditions = (
        (30, 0.01, False),
        (120, 0, False),
        (120, 0.03, True),
        (360, 0.02, False),
        (180, 0.1, False),
    )
    for name in PHANTOM_NAMES[: PHANTOM_NAMES.index("textured")]:
        gains = [compute_gain(simulate_gaussian_scan(name, 192, *each)) for each in conditions]
        print_row(f"PSNR gain, {name}", describe_gains(gains), "worst ≥ -0.2", min(gains) >= -0.2)
    fan = tomo.FanBeam(np.arange(0, 360, 2), 128, source_to_axis=200, source_to_detector=400)
    for case, geometry, rows in (
        ("stacks", make_parallel_beam(128, 90), 12),
        ("fan beam", fan, None),
        ("cone beam", make_cone_beam(64, 90), None),
    ):
        gains = [
            compute_gain(tomo.simulate(name, geometry, noise=0.02, rows=rows, seed=SEED))
            for name in ("ellipses", "foam", "shepp-logan")
        ]
        print_row(f"PSNR gain, {case}", describe_gains(gains), "worst ≥ -0.2", min(gains) >= -0.2)


def benchmark_real_scans() -> None:
    """A fifth of the views is left out of the whole run."""
    for name, (path, settings) in _REAL_SCANS.items() if DATA_DIRECTORY.exists() else ():
        scan = tomo.load(DATA_DIRECTORY / path, **settings)
        is_held_out = np.arange(scan.geometry.views) % 5 == 2
        weights = np.ones_like(scan.data) if scan.weights is None else scan.weights
        training = scan.replace(
            data=scan.data[~is_held_out],
            weights=weights[~is_held_out],
            geometry=scan.geometry[~is_held_out],
        )
        projector = tomo.projector(scan.geometry[is_held_out])
        before, after = (
            np.sum(weights[is_held_out] * (projector.forward(image) - scan.data[is_held_out]) ** 2)
            for image in reconstruct_pair(training)
        )
        print_row(
            f"Squared error on left-out views, {name}",
            f"{after / before - 1:+.1%}",
            "< 0",
            after < before,
        )


def benchmark_time(size: int, view_count: int, rows: int | None) -> None:
    """The share is that of the CPU time, which other processes do not affect."""
    scan, shares = simulate_noisy_scan(size, view_count, rows=rows), []
    for _ in range(2):  # The first call loads the kernels.
        start_time = time.process_time()
        run = start_run(scan, None, {})
        for _ in run:
            pass
        solved_time = time.process_time()
        run.get_result()
        shares.append((time.process_time() - solved_time) / (time.process_time() - start_time))
    case = f"Share of the default call, {rows or 1} × {size}², {view_count} views"
    print_row(case, f"{shares[-1]:.0%}", "≤ 25%", shares[-1] <= 0.25)


def main() -> None:
    for noise in 0.005, 0.02:
        benchmark_faint_disks(noise)
    for photons in 300, 1000:
        benchmark_foam(photons)
    benchmark_textures()
    benchmark_phantoms()
    benchmark_real_scans()
    for case in (256, 180, None), (512, 360, 16), (2048, 1500, None):
        benchmark_time(*case)
