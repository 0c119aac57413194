"""Reconstruct and segment a limited-angle scan of the Helsinki Tomography Challenge 2022.

    python examples/htc2022.py INPUT.mat OUTPUT.png [--arc DEGREES]

The object is known to be a 70 mm acrylic disc with holes. This prior knowledge provides a
beam-hardening curve, an upper bound, a lower bound on the solid rim, and a binary target image.
"""

import argparse

import numpy as np
from PIL import Image
from skimage.transform import resize

import tomo_scmd as tomo

SIZE, RADIUS_MM, RIM_MM = 512, 34.95, 3
# Fitted to the full training scans: p + 0.085 p³ is proportional to the path length in acrylic.
BEAM_HARDENING, ACRYLIC_PER_MM = (0, 0.085), 0.0424
# (binning, strength, passes) per stage. The missing wedge converges much faster on a coarse grid.
STAGES = (4, 1.3, 100), (4, 1.3, 40), (2, 3, 30), (2, 3, 30)


def load_scan(path, arc_deg=np.inf):
    """Load the views within `arc_deg` degrees of the first view."""
    # The axis is centered. Ring removal is off: on a short arc, it confuses edges with stripes.
    scan = tomo.load(path, center=279.5, rings=False, beam_hardening=BEAM_HARDENING, metal=False)
    angles = scan.geometry.angles_deg
    view_mask = np.abs(angles - angles[0]) <= arc_deg
    return tomo.Scan(scan.stack[view_mask, 0], scan.geometry[view_mask])


def estimate_disc_center(scan):
    """Return (x, y) in mm, fitted to the outermost rays, which intersect only the solid rim."""
    geometry, equations, distances = scan.geometry, [], []
    views = zip(np.deg2rad(geometry.angles_deg), scan.data / ACRYLIC_PER_MM, strict=True)
    for angle, chord_lengths in views:
        object_columns = np.flatnonzero(chord_lengths > 6)
        for side, rim_columns in (-1, object_columns[:6]), (1, object_columns[-6:]):
            normals = angle - geometry.compute_fan_angles(rim_columns)
            depths = RADIUS_MM - np.sqrt(RADIUS_MM**2 - chord_lengths[rim_columns] ** 2 / 4)
            equations += [(np.cos(normal), np.sin(normal), side) for normal in normals]
            distances += list(geometry.compute_ray_distances(rim_columns) + side * depths)
    return np.linalg.lstsq(equations, distances)[0][:2]


def segment_acrylic(scan):
    """Return a boolean (SIZE, SIZE) image that is True for acrylic and False for air."""
    (x, y), image = estimate_disc_center(scan), np.full((2, 2), 0.57 * ACRYLIC_PER_MM)
    for binning, strength, passes in STAGES:
        geometry, size = scan.geometry.bin_pixels(binning), SIZE // binning
        data = scan.data.reshape(geometry.views, -1, binning).mean(axis=2)
        coordinates = (np.arange(size) - (size - 1) / 2) * geometry.axis_pixel_size
        depth = RADIUS_MM - np.hypot(coordinates - x, -coordinates[:, None] - y)
        upper_bound = np.clip(depth / geometry.axis_pixel_size + 0.5, 0, 1) * ACRYLIC_PER_MM
        # Initialize with the previous stage's image, with its contrast tripled around mid-range.
        start = 3 * resize(image, (size, size), mode="edge") - ACRYLIC_PER_MM
        image = tomo.reconstruct(
            tomo.Scan(data, geometry),
            size=size,
            regularizer=tomo.DirectionalTV(ratio=5),
            lower=upper_bound * (depth < RIM_MM),
            upper=upper_bound,
            start=start,
            strength=strength,
            strength_scale=0.1,
            passes=passes,
            level=ACRYLIC_PER_MM,
            air_offset=0,
            object_width=0,
        ).image
    return resize(image, (SIZE, SIZE), mode="edge") > ACRYLIC_PER_MM / 2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("input", help="A scan, as the challenge's MATLAB file.")
    parser.add_argument("output", help="A PNG file, with the acrylic in white.")
    parser.add_argument("--arc", type=float, default=np.inf, help="Angular range, in degrees.")
    arguments = parser.parse_args()
    try:
        acrylic_mask = segment_acrylic(load_scan(arguments.input, arguments.arc))
        Image.fromarray(acrylic_mask.astype(np.uint8) * 255).save(arguments.output, "PNG")
    except (tomo.TomoError, OSError) as error:
        parser.exit(1, f"{error}\n")
