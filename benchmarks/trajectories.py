"""Helical scans and laminography: the projectors beside RTK's, image quality and calibration."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import tomo_scmd as tomo
from benchmarks.common import SEED, make_cone_beam, print_row

_SIZE = 64


def make_balls(radii: tuple[float, float], count: int) -> tomo.Phantom:
    """Return separate balls of random size and value within the field of view."""
    rng, balls = np.random.default_rng(SEED), list[tuple[Any, float]]()
    while len(balls) < count:
        center, radius = rng.uniform(-0.75, 0.75, 3), rng.uniform(*radii)
        is_apart = all(np.linalg.norm(center - other) > radius + size for other, size in balls)
        if is_apart and np.linalg.norm(center) + radius < 0.9:
            balls.append((center, radius))
    return tomo.Phantom(
        ellipsoids=[
            {"value": rng.uniform(0.5, 1), "center": (x, y), "height": z, "radii": [radius] * 3}
            for (x, y, z), radius in balls
        ]
    )


def make_helix(size: int, views_per_turn: int) -> tomo.VectorGeometry:
    """Return four turns that travel by `size`, with a detector of 3/8 of that height."""
    row_count, circle = 3 * size // 8, make_cone_beam(size, 4 * views_per_turn)
    cone = circle.with_angles(4 * circle.angles_deg).select_rows((size - row_count) // 2, row_count)
    return cone.to_vectors().with_helical_pitch(size / 4)


def make_laminography(size: int, view_count: int) -> tomo.VectorGeometry:
    return make_cone_beam(size, view_count).to_vectors().with_laminography(30)


def measure_seconds(function: Callable[[], object]) -> tuple[float, float]:
    """Return the shortest wall time and the shortest CPU time of three calls after a warm-up."""
    function()
    times = []
    for _ in range(3):
        wall, cpu = time.perf_counter(), time.process_time()
        function()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    wall, cpu = np.min(times, axis=0)
    return wall, cpu


def benchmark_projector_accuracy() -> None:
    balls = (
        (1, 0.06, -0.04, 0.03, 0.7),
        (0.7, -0.25, 0.2, -0.2, 0.2),
        (-0.6, 0.3, -0.15, 0.25, 0.15),
    )
    phantom = tomo.Phantom(
        ellipsoids=[
            {"value": value, "center": (x, y), "height": z, "radii": [radius] * 3}
            for value, x, y, z, radius in balls
        ]
    )
    for name, geometry in (
        ("laminography", make_laminography(96, 30)),
        ("helix", make_helix(96, 15)),
    ):
        scan, projector = tomo.simulate(phantom, geometry), tomo.projector(geometry)
        error = tomo.relative_error(projector.forward(scan.truth), scan.data)
        print_row(f"Projection error for balls, {name}, 96³", f"{error:.1%}", "< 2%", error < 0.02)
        rng, mismatches = np.random.default_rng(SEED), []
        for offset in 0, 0.5:
            x, y = rng.random(scan.truth.shape) - offset, rng.random(scan.data.shape) - offset
            ratio = np.vdot(x, projector.adjoint(y)) / np.vdot(projector.forward(x), y)
            mismatches.append(abs(ratio - 1))
        print_row("Adjoint mismatch", f"{max(mismatches):.0e}", "< 1e-5", max(mismatches) < 1e-5)


def create_rtk_projectors(geometry: tomo.VectorGeometry, volume: Any, data: Any) -> list[Any]:
    """Return functions that run RTK's Joseph projector and its transpose on the same rays."""
    import itk
    from itk import RTK

    rtk_geometry = RTK.ThreeDCircularProjectionGeometry.New()
    for source, center, column_step, row_step in geometry.vectors.reshape(-1, 4, 3):
        steps = (step / geometry.pixel_size for step in (column_step, row_step))
        rtk_geometry.AddProjection(*(vector.tolist() for vector in (source, center, *steps)))

    def create_image(values: Any, spacing: float) -> Any:
        image = itk.image_from_array(np.ascontiguousarray(values, np.float32))
        image.SetSpacing([spacing] * 3)
        image.SetOrigin([(1 - count) / 2 * spacing for count in values.shape[::-1]])
        return image

    def run_filter(filter_type: Any, target: Any, source: Any) -> Any:
        projector = filter_type[type(source), type(source)].New()
        projector.SetInput(0, target)
        projector.SetInput(1, source)
        projector.SetGeometry(rtk_geometry)
        projector.InPlaceOff()
        projector.Update()
        return itk.array_from_image(projector.GetOutput())

    volumes = [create_image(factor * volume[:, ::-1], 1) for factor in (0, 1)]
    views = [create_image(factor * data, geometry.pixel_size) for factor in (0, 1)]
    return [
        partial(run_filter, RTK.JosephForwardProjectionImageFilter, views[0], volumes[1]),
        partial(run_filter, RTK.JosephBackProjectionImageFilter, volumes[0], views[1]),
    ]


def compare_with_rtk() -> None:
    geometry = make_laminography(192, 30)
    volume, projector = (
        tomo.simulate(make_balls((0.1, 0.3), 8), geometry).truth,
        tomo.projector(geometry),
    )
    data = projector.forward(volume)
    try:
        peers = create_rtk_projectors(geometry, volume, data)
    except ImportError:
        print_row("RTK's Joseph projector", "itk-rtk is not installed")
        return
    print_row("Difference from RTK's projections", f"{tomo.relative_error(peers[0](), data):.0e}")
    ours = partial(projector.forward, volume), partial(projector.adjoint, data)
    for name, own, peer in zip(("Forward", "Adjoint"), ours, peers, strict=True):
        wall, cpu = np.divide(measure_seconds(peer), measure_seconds(own))
        measured = f"{wall:.1f}× RTK's rate; {cpu:.1f}× per CPU second"
        print_row(f"{name}, laminography, 192³, 30 views", measured, "≥ 2×", min(wall, cpu) >= 2)


def compare_helix_with_circle() -> None:
    helix = make_helix(256, 30)
    seconds = []
    for geometry in helix, helix.with_helical_pitch(0).simplify():
        projector = tomo.projector(geometry)
        data = np.ones((geometry.views, helix.rows, 256), np.float32)
        volume = projector.adjoint(data)
        calls = partial(projector.forward, volume), partial(projector.adjoint, data)
        seconds.append([measure_seconds(call)[1] for call in calls])
    for name, ratio in zip(("Forward", "Adjoint"), np.divide(*seconds[::-1]), strict=True):
        case = f"{name}, helix, 120 views of 96 × 256"
        print_row(case, f"{ratio:.2f}× the circular rate", "≥ 0.5×", ratio >= 0.5)


def reconstruct_cube(scan: tomo.Scan, **settings: Any) -> Any:
    cube = {"volume_shape": (_SIZE,) * 3, "volume_center": (0, 0, 0)}
    return tomo.reconstruct(scan, **cube, **settings).image


def benchmark_images() -> None:
    phantom, circle = make_balls((0.1, 0.25), 16), make_cone_beam(_SIZE, 120)
    truth = tomo.simulate(phantom, circle).truth
    helix, inclined = make_helix(_SIZE, 90), make_laminography(_SIZE, 120)
    displaced = circle.select_rows(6, _SIZE)
    for name, geometry, max_error, fault, stated in (
        ("circle", displaced, None, "Central row 10% off", circle),
        ("helix of four turns", helix, 0.08, "Pitch 5% off", helix.with_helical_pitch(16.8)),
        ("laminography at 30°", inclined, 0.2, "Angle 2° off", inclined.with_laminography(32)),
    ):
        scan = tomo.simulate(phantom, geometry, noise=0.01, seed=SEED)
        image = reconstruct_cube(scan)
        psnr = tomo.psnr(image, truth)
        if max_error:
            error = tomo.relative_error(image, truth)
            gain = psnr - max(
                tomo.psnr(reconstruct_cube(scan, method="fbp", window=window), truth)
                for window in tomo.Recipe.get_choices("window")
            )
            print_row(
                f"Default SCMD, {name}, 64³ balls, 1% noise",
                f"error {error:.3f}, +{gain:.1f} dB over the best FBP",
                f"< {max_error}, ≥ +5 dB",
                error < max_error and gain >= 5,
            )
        else:
            vectors = tomo.VectorGeometry(
                np.array(geometry.to_vectors()), rows=_SIZE, columns=_SIZE
            )
            error = tomo.relative_error(reconstruct_cube(tomo.Scan(scan.data, vectors)), image)
            print_row(
                "A circular scan as vectors", f"{error:.2%} from ConeBeam", "< 1%", error < 0.01
            )
        change = (
            tomo.psnr(reconstruct_cube(tomo.prepare(tomo.Scan(scan.data, stated))), truth) - psnr
        )
        print_row(
            f"{fault}, against the true geometry", f"{change:+.2f} dB", "≥ −0.5 dB", change >= -0.5
        )


def main() -> None:
    benchmark_projector_accuracy()
    compare_with_rtk()
    compare_helix_with_circle()
    benchmark_images()
