"""Simulate scans of procedural objects, and solve them with the default settings."""

import numpy as np
from scipy.ndimage import gaussian_filter

import tomo_scmd as tomo
from tomo_scmd.reconstruction.refinement.residual import compute_residual, reconstruct_residual
from tomo_scmd.reconstruction.run import start_run
from training import objects
from training.objects import OVERSAMPLING, sample_log_uniform

_KIND_PROBABILITIES = {
    "inclusions": 0.34, "material": 0.17, "texture": 0.15, "uniform": 0.14, "analytic": 0.2,
}  # fmt: skip
_STACK_PERIOD, _STACK_SLICES = 8, 8
EXAMPLE_COUNT = 1800
# The first examples have a detector that averages over each pixel. The others sample its center.
_AREA_DETECTOR_COUNT = 1200


def _sample_analytic_phantom(rng: np.random.Generator) -> tomo.Phantom:
    """Return uniform shapes with sharp edges, whose projections are exact."""
    radii = rng.uniform(0.65, 0.93, 2)
    body = {"value": rng.uniform(0.2, 1), "center": (0, 0), "radii": (*radii, 1e6)}
    within, count = 0.95 * radii.min(), int(sample_log_uniform(rng, 6, 50))
    scatter = {"count": count, "within": within, "radii": (0.015, rng.uniform(0.06, 0.4))}
    match rng.integers(6):
        case 0:
            values = (rng.uniform(0.1, 0.7), 1)
            return tomo.Phantom(grains=[{"count": count, "within": within, "values": values}])
        case 1:
            scatter |= {"radii": (0.01, 0.08), "values": (0.3, 1), "apart": True}
            return tomo.Phantom(scatter=[scatter])
        case 2:
            scatter |= {"count": 6 * count, "radii": (0.01, 0.12), "values": (-body["value"],) * 2}
            return tomo.Phantom(
                ellipsoids=[body], scatter=[scatter | {"apart": True, "round": True}]
            )
        case 3:
            bars = [
                {
                    "value": rng.uniform(0.2, 1), "center": (x, y), "count": int(0.15 / width) + 1,
                    "width": width, "length": 0.28,
                    "angle_deg": rng.choice([0, 90, rng.uniform(0, 180)]),
                }
                for x in (-0.38, 0, 0.38) for y in (-0.38, 0, 0.38)
                for width in [sample_log_uniform(rng, 0.01, 0.06)]
            ]  # fmt: skip
            return tomo.Phantom(ellipsoids=[body], bars=bars)
        case 4:
            wall = {"value": rng.uniform(0.5, 1.5), "center": (0, 0), "radii": (*radii + 0.04, 1e6)}
            cavity = body | {"value": 0.25 - wall["value"]}
            scatter |= {"count": count // 3 + 2, "values": (-0.1, 0.2)}
            return tomo.Phantom(ellipsoids=[wall, cavity], scatter=[scatter])
    return tomo.Phantom(ellipsoids=[body], scatter=[scatter | {"values": (-0.1, 0.5)}])


def _project_object(
    image: np.ndarray, geometry: tomo.ParallelBeam, rays_per_pixel: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the line integrals and the truth, by another projector on a finer grid."""
    size, factor = geometry.columns, OVERSAMPLING
    # With one ray per pixel, every other ray is at a pixel's center.
    center = (factor * size - 1) / 2 - (0.5 if rays_per_pixel == 1 else 0)
    fine = tomo.ParallelBeam(
        geometry.angles_deg, factor * size, pixel_size=1 / factor, center=center
    )
    data = tomo.projector(fine, backend="fourier").forward(image.astype(np.float32))
    rays = data.reshape(geometry.views, len(image), size, factor)[..., :rays_per_pixel]
    return rays.mean(axis=3), image.reshape(len(image), size, factor, size, factor).mean(
        axis=(2, 4)
    )


def _add_noise(
    rng: np.random.Generator, exact: np.ndarray, geometry: tomo.ParallelBeam, deviation: float
) -> tomo.Scan:
    """Add white, blurred or photon noise, with about `deviation` on the rays through the object."""
    kind = rng.choice(["white", "blurred", "photons"], p=[0.55, 0.2, 0.25])
    if kind == "photons":
        opacity = rng.uniform(0.7, 4) / exact.max()
        photons = max(np.exp(0.7 * opacity * exact.max()) / (opacity * deviation) ** 2, 50)
        counts = np.maximum(rng.poisson(photons * np.exp(-opacity * exact)), 0.5)
        return tomo.Scan(-np.log(counts / photons) / opacity, geometry).replace(
            open_beam=np.full(exact.shape[1:], photons, np.float32),
            settings={"opacity": float(opacity)},
        )
    noise = rng.standard_normal(exact.shape)
    if kind == "blurred":
        width = rng.uniform(0.4, 1.1)
        noise = gaussian_filter(noise, (0, width, width))
        noise *= 0.7 / noise.std()
    return tomo.Scan(exact + deviation * noise, geometry)


def create_example(index: int) -> dict[str, np.ndarray]:
    """Return the solved volume, its residual images and the truth, as (z, y, x) arrays."""
    rng = np.random.default_rng([2718, index])
    slice_count = _STACK_SLICES if index % _STACK_PERIOD == 0 else 1
    size = int(rng.choice([128, 128, 160, 192, 256])) if slice_count == 1 else 128
    view_count = int(size * sample_log_uniform(rng, 0.14, 1.6))
    arc_deg = rng.uniform(100, 160) if rng.random() < 0.04 else 180
    geometry = tomo.ParallelBeam(np.arange(view_count) * arc_deg / view_count, size)
    kind = rng.choice(list(_KIND_PROBABILITIES), p=list(_KIND_PROBABILITIES.values()))
    relative_noise = sample_log_uniform(
        rng, *((0.004, 0.04) if rng.random() < 0.6 else (0.001, 0.15))
    )
    if kind == "analytic":
        scan = tomo.simulate(
            _sample_analytic_phantom(rng), geometry, rows=slice_count, seed=1000 + index
        )
        exact, truth = scan.data, scan.truth
    else:
        canvas = objects.Canvas(rng, size, slice_count)
        image = objects.sample_object(canvas, kind)
        if rng.random() < (0.8 if kind == "uniform" else 0.15):
            deviation = relative_noise * 1.15 * image.mean() * size
            objects.add_faint_spheres(canvas, image, deviation / np.sqrt(view_count))
        exact, truth = _project_object(
            image, geometry, OVERSAMPLING if index < _AREA_DETECTOR_COUNT else 1
        )
    scan = _add_noise(rng, exact, geometry, relative_noise * float(np.sqrt(np.mean(exact**2))))
    settings = {"smoothing": float(2 ** rng.normal(0, 0.25)), "nonnegative": rng.random() < 0.93}
    run = start_run(scan, None, settings | {"object_width": 0, "backend": "native"})
    for _ in run:
        pass
    job, volume = run.job, run._state.volume
    total, noise = reconstruct_residual(job, compute_residual(job.problem, volume))
    volumes = {"volume": volume, "total": total, "noise": noise, "truth": job.to_volume(truth)}
    return {name: np.moveaxis(array, 2, 0) for name, array in volumes.items()} | {"kind": kind}
