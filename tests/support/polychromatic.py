"""Exact polychromatic scans of objects of several materials.

An object is a dict from material to ellipses (attenuation at 60 keV, x, y, radius x, radius y),
with lengths in half widths of the detector.
"""

import numpy as np
from scipy import ndimage

import tomo_scmd as tomo
from tests.support import ground_truth

ENERGIES_KEV = np.linspace(20, 98, 27)
# The photoelectric fraction of each material's attenuation at 60 keV.
PHOTOELECTRIC_FRACTIONS = {"plastic": 0.08, "bone": 0.35, "aluminum": 0.4, "iron": 0.85}


def make_spectrum(filtration=0.15):
    """Return the detected fractions of a 100 kV tube behind a filter of this optical depth."""
    spectrum = (100 - ENERGIES_KEV) * np.exp(-filtration * (60 / ENERGIES_KEV) ** 3)
    return spectrum / spectrum.sum()


def project_polychromatic(line_integrals, filtration=0.15):
    """Return -log(transmission) for a dict of each material's line integrals at 60 keV."""
    transmission = 0
    for energy, fraction in zip(ENERGIES_KEV / 60, make_spectrum(filtration), strict=True):
        depth = 0
        for material, values in line_integrals.items():
            photoelectric = PHOTOELECTRIC_FRACTIONS[material]
            depth += values * (photoelectric * energy**-3 + (1 - photoelectric) * energy**-0.25)
        transmission += fraction * np.exp(-depth)
    return -np.log(transmission)


def embed_disks(body, disks):
    """Return a plastic `body` in which (material, attenuation, x, y, radius) disks replace it."""
    materials = {"plastic": [body]}
    for material, attenuation, x, y, radius in disks:
        materials["plastic"].append((-body[0], x, y, radius, radius))
        materials.setdefault(material, []).append((attenuation, x, y, radius, radius))
    return materials


BODY = (1.2, 0.03, -0.02, 0.85, 0.68)
ONE_MATERIAL = {
    "aluminum": [(1.5, 0.03, -0.02, 0.85, 0.6), (-1.5, 0.3, 0.1, 0.15, 0.15)],
}
THREE_MATERIALS = embed_disks(
    BODY,
    [
        ("bone", 2.6, -0.4, 0.1, 0.17),
        ("bone", 2.6, 0.1, -0.4, 0.1),
        ("aluminum", 4.5, 0.4, 0.1, 0.14),
    ],
)
CYLINDER = {"aluminum": [(1.2, 0, 0, 0.8, 0.8)]}
_PIN_CENTERS = [(-0.35, 0.1), (0.35, 0.1), (0.05, -0.35), (-0.05, 0.45)]


def make_pin_object(pin_count):
    """Return a body with iron pins, and an inclusion of 10% contrast between the first two."""
    pins = [("iron", 30, x, y, 0.05) for x, y in _PIN_CENTERS[:pin_count]]
    return embed_disks(BODY, [*pins, ("plastic", 1.1 * BODY[0], 0, 0.1, 0.11)])


def scale_ellipses(ellipses, size):
    """Return `ellipses` in units of pixels, for a detector of `size` columns."""
    return [(2 * value / size, *(size / 2 * np.array(lengths))) for value, *lengths in ellipses]


def simulate_counts(line_integrals, geometry, photons=1e5, seed=0):
    counts = np.random.default_rng(seed).poisson(photons * np.exp(-line_integrals))
    return tomo.Scan.from_counts(counts, geometry, flats=photons)


def project_object(materials, geometry, is_polychromatic=True):
    """Return (views, columns) line integrals, averaged over three rays in each pixel."""
    sinograms = []
    for offset in -1 / 3, 0, 1 / 3:
        shifted = geometry.with_center(geometry.center + offset)
        parts = {
            material: ground_truth.project_ellipses(
                scale_ellipses(ellipses, geometry.columns), shifted
            )
            for material, ellipses in materials.items()
        }
        sinograms.append(project_polychromatic(parts) if is_polychromatic else sum(parts.values()))
    return np.mean(sinograms, axis=0)


def compute_body_error(image, materials):
    """Return the relative error in the first material, 3 pixels from its edges, at the best scale.

    The scale is free because the attenuation depends on the energy that it refers to.
    """
    body = scale_ellipses(next(iter(materials.values())), len(image))
    truth = ground_truth.rasterize_ellipses(body, len(image))
    mask = ndimage.binary_erosion(truth > 1e-9, iterations=3)
    scale = np.vdot(image[mask], truth[mask]) / np.vdot(truth[mask], truth[mask])
    return ground_truth.compute_relative_error(image[mask] / scale, truth[mask])


def measure_inclusion_contrast(image):
    """Return the contrast of the inclusion of `make_pin_object` against its surroundings."""
    coordinates = (np.arange(len(image)) - (len(image) - 1) / 2) / (len(image) / 2)
    distances = np.hypot(coordinates, -coordinates[:, None] - 0.1)
    return (
        image[distances < 0.08].mean() / image[(distances > 0.15) & (distances < 0.22)].mean() - 1
    )
