"""Beam hardening and metal: the default image with and without their corrections."""

import numpy as np
from scipy import ndimage
from scipy.io import loadmat

import tomo_scmd as tomo
from benchmarks.common import SEED, make_parallel_beam, print_row
from tests.conftest import DATA_DIRECTORY
from tests.support import polychromatic
from tests.support.ground_truth import make_angles, make_fan_beam

SIZE = 192
GEOMETRIES = make_parallel_beam(SIZE, 240), make_fan_beam(make_angles(360, 360), SIZE)
UNCORRECTED = {"beam_hardening": None, "metal": False}


def reconstruct_pair(
    materials: dict, geometry: tomo.Geometry, photons: float = 1e5
) -> list[np.ndarray]:
    """Return the images without and with the corrections."""
    line_integrals = polychromatic.project_object(materials, geometry)
    scan = polychromatic.simulate_counts(line_integrals, geometry, photons, SEED)
    return [tomo.reconstruct(tomo.prepare(scan, **each)).image for each in (UNCORRECTED, {})]


def benchmark_materials() -> None:
    objects = {
        "One material": polychromatic.ONE_MATERIAL,
        "Three materials": polychromatic.THREE_MATERIALS,
    }
    for name, materials in objects.items():
        for geometry in GEOMETRIES:
            images = reconstruct_pair(materials, geometry)
            before, after = (polychromatic.compute_body_error(each, materials) for each in images)
            measured = f"{before:.1%} → {after:.2%}"
            print_row(f"{name}, {geometry.beam}", measured, "a fifth", after < before / 5)


def benchmark_pins() -> None:
    for pin_count in 2, 3, 4:
        materials, geometry = polychromatic.make_pin_object(pin_count), GEOMETRIES[pin_count % 2]
        images = reconstruct_pair(materials, geometry)
        before, after = (polychromatic.compute_body_error(each, materials) for each in images)
        contrast = polychromatic.measure_inclusion_contrast(images[1])
        measured = (
            f"{before:.1%} → {after:.2%}; inclusion {contrast:.1%}; "
            f"pins {images[1].max() / np.median(images[1][images[1] > 0.005]):.0f} × the body"
        )
        is_met = after < 0.04 and contrast > 0.05
        print_row(f"{pin_count} iron pins, {geometry.beam}", measured, "< 4%; > 5%", is_met)


def magnify_object(materials: dict, factor: float) -> dict:
    """Return `materials` at `factor` times the size, with the same line integrals."""
    return {
        name: [(value / factor, *(factor * np.array(lengths))) for value, *lengths in ellipses]
        for name, ellipses in materials.items()
    }


def benchmark_difficult_scans() -> None:
    one_material, pins = polychromatic.ONE_MATERIAL, polychromatic.make_pin_object(3)
    for name, materials, photons in (
        ("One material, 1.3 detectors wide", magnify_object(one_material, 1.5), 1e5),
        ("3 iron pins, 1.3 detectors wide", magnify_object(pins, 1.5), 1e5),
        ("3 iron pins, 1.7 detectors wide", magnify_object(pins, 2), 1e5),
        ("One material, 100 photons", one_material, 100),
        ("3 iron pins, 1,000 photons", pins, 1000),
    ):
        images = reconstruct_pair(materials, GEOMETRIES[0], photons)
        before, after = (polychromatic.compute_body_error(each, materials) for each in images)
        print_row(name, f"{before:.1%} → {after:.1%}", "< 4%", after < 0.04)


def benchmark_htc2022(name: str) -> None:
    stem = DATA_DIRECTORY / "htc2022" / f"htc2022_{name}_full"
    segmentation = loadmat(f"{stem}_recon_fbp_seg.mat")["reconFullFbpSeg"] > 0
    disc = ndimage.binary_fill_holes(segmentation)
    depth = ndimage.distance_transform_edt(disc)
    acrylic, holes = (
        ndimage.binary_erosion(mask, iterations=4) for mask in (segmentation, disc & ~segmentation)
    )
    labels, hole_count = ndimage.label(holes)
    image = tomo.reconstruct(f"{stem}.mat", size=512).image.squeeze()
    rim = image[acrylic & (depth < 12)].mean() / image[acrylic & (depth > 130)].mean() - 1
    hole = ndimage.mean(image, labels, range(1, hole_count + 1)).max() / image[acrylic].mean()
    measured = f"rim {rim:+.1%}; brightest hole {hole:.1%}"
    print_row(f"HTC2022 `{name}`", measured, "within 3%", max(abs(rim), hole) < 0.03)


def main() -> None:
    benchmark_materials()
    benchmark_pins()
    benchmark_difficult_scans()
    if DATA_DIRECTORY.is_dir():
        benchmark_htc2022("ta")
        benchmark_htc2022("tb")
