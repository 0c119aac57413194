"""Phantoms and their analytic line integrals, derived only from the documented conventions."""

import h5py
import numpy as np

import tomo_scmd as tomo

# (value, x, y, half width, half height), in units of the image's half width. Asymmetric.
_ELLIPSES = [
    (1.0, 0.08, -0.05, 0.72, 0.58),
    (0.7, -0.25, 0.2, 0.2, 0.12),
    (-0.6, 0.35, -0.2, 0.1, 0.22),
]


def make_ellipses(radius, value=1.0):
    """Return an asymmetric phantom as a list of ellipses, with its lengths scaled by `radius`."""
    return [
        (value * relative_value, *(radius * np.array(lengths)))
        for relative_value, *lengths in _ELLIPSES
    ]


def make_disk(value, x, y, radius):
    """Return a disk as a list of one ellipse, so that phantoms can be combined with `+`."""
    return [(value, x, y, radius, radius)]


def make_angles(view_count, range_deg=180):
    """Return uniformly spaced angles from 0 to `range_deg`, excluding the endpoint."""
    return np.arange(view_count) * range_deg / view_count


def make_fan_beam(angles_deg, column_count, **options):
    distances = {"source_to_axis": 2.0 * column_count, "source_to_detector": 3.0 * column_count}
    return tomo.FanBeam(angles_deg, column_count, **{"pixel_size": 1.5, **distances, **options})


def project_ellipses(ellipses, geometry):
    """Return the exact (views, columns) line integrals for a parallel or fan beam."""
    angles_rad = np.deg2rad(geometry.angles_deg)[:, None, None]
    detector_direction = np.concatenate([np.cos(angles_rad), np.sin(angles_rad)], axis=2)
    beam_direction = np.concatenate([-np.sin(angles_rad), np.cos(angles_rad)], axis=2)
    detector_offsets = ((np.arange(geometry.columns) - geometry.center) * geometry.pixel_size)[
        :, None
    ]
    origins, directions = detector_offsets * detector_direction, beam_direction
    if isinstance(geometry, tomo.FanBeam):
        origins = -geometry.source_to_axis * beam_direction
        directions = (
            geometry.source_to_detector * beam_direction + detector_offsets * detector_direction
        )
        directions = directions / np.linalg.norm(directions, axis=2, keepdims=True)
    total = 0
    for value, x, y, *radii in ellipses:
        p, d = (origins - [x, y]) / radii, directions / radii
        a, b, c = (d * d).sum(2), (p * d).sum(2), (p * p).sum(2) - 1
        total = total + value * 2 * np.sqrt(np.maximum(b * b - a * c, 0)) / a
    return total


def rasterize_ellipses(ellipses, size, voxel_size=1.0):
    """Return a (size, size) image of `ellipses`, supersampled 6 times along each axis."""
    coordinates = ((np.arange(6 * size) + 0.5) / 6 - size / 2) * voxel_size
    image = sum(
        value * (((coordinates - x) / a) ** 2 + ((-coordinates[:, None] - y) / b) ** 2 < 1)
        for value, x, y, a, b in ellipses
    )
    return image.reshape(size, 6, size, 6).mean(axis=(1, 3))


def add_gaussian_noise(data, relative_std, seed=0):
    """Add Gaussian noise whose standard deviation is `relative_std` times the RMS of `data`."""
    noise_std = relative_std * np.sqrt(np.mean(data**2))
    return data + noise_std * np.random.default_rng(seed).standard_normal(data.shape)


def make_ellipse_scan(size=64, view_count=60, noise=0.01, geometry=None):
    """Return a noisy scan of the ellipse phantom, and its ground-truth image."""
    geometry = geometry or tomo.ParallelBeam(make_angles(view_count), size)
    ellipses = make_ellipses(size / 2)
    return tomo.Scan(
        add_gaussian_noise(project_ellipses(ellipses, geometry), noise), geometry
    ), rasterize_ellipses(ellipses, size)


def compute_relative_error(image, truth):
    return np.linalg.norm(image - truth) / np.linalg.norm(truth)


def compute_centroid(image):
    """Return the centroid (x, y) in voxels from the image center, with y pointing up."""
    rows, columns = np.indices(image.shape)
    midpoint = (len(image) - 1) / 2
    return np.array(
        [np.average(columns, weights=image) - midpoint, midpoint - np.average(rows, weights=image)]
    )


def write_exchange_file(path, *, center=36.3, views=72, rows=3, columns=64, **overrides):
    """Write a Data Exchange file of counts, and return its line integrals and ground-truth volume.

    Each keyword in `overrides` names a dataset: an array replaces it, a function transforms it,
    and None omits it.
    """
    geometry = tomo.ParallelBeam(make_angles(views), columns, center=center)
    slice_ellipses = [make_ellipses(0.4 * columns, 0.02 + 0.002 * row) for row in range(rows)]
    data = np.stack([project_ellipses(ellipses, geometry) for ellipses in slice_ellipses], axis=1)
    beam = 20_000 + 40 * np.arange(columns) + 500 * np.arange(rows)[:, None]
    datasets = {
        "data": np.round(100 + beam * np.exp(-data)).astype(np.uint16),
        "data_white": np.array([100 + beam] * 2, np.uint16),
        "data_dark": np.full((2, rows, columns), 100, np.uint16),
        "theta": geometry.angles_deg,
    }
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            override = overrides.get(name, values)
            if override is not None:
                file[f"exchange/{name}"] = override(values) if callable(override) else override
    return data, np.array([rasterize_ellipses(ellipses, columns) for ellipses in slice_ellipses])


# (value, x, y, z, radius), in units of the detector's half width.
_SPHERES = [(0.8, -0.25, 0.2, -0.2, 0.17), (-0.5, 0.25, -0.15, 0.1, 0.14), (1, 0.1, 0.3, 0.3, 0.1)]


def project_rod_phantom(geometry, row_count, *, tilt_deg=0, shifts=0, rod=1.0):
    """Return exact (views, rows, columns) parallel projections of spheres inside a vertical rod.

    `tilt_deg` is the axis tilt, `shifts` each frame's (row, column) displacement in pixels, and
    `rod` the rod's attenuation.
    """
    radius, angles_rad = geometry.columns / 2, np.deg2rad(geometry.angles_deg)[:, None, None]
    shifts = np.broadcast_to(shifts, (geometry.views, 2))[..., None, None]
    row_offsets = np.arange(row_count)[:, None] - (row_count - 1) / 2 - shifts[:, 0]
    column_offsets = np.arange(geometry.columns) - geometry.center - shifts[:, 1]
    cos, sin = np.cos(np.deg2rad(tilt_deg)), np.sin(np.deg2rad(tilt_deg))
    s, z = (
        (column_offsets * cos - row_offsets * sin) / radius,
        (column_offsets * sin + row_offsets * cos) / radius,
    )

    def compute_chord_lengths(x, y, squared_radius):
        distance = s - x * np.cos(angles_rad) - y * np.sin(angles_rad)
        return 2 * np.sqrt(np.maximum(squared_radius - distance**2, 0))

    sphere_integrals = sum(
        value * compute_chord_lengths(x, y, r**2 - (z - center_z) ** 2)
        for value, x, y, center_z, r in _SPHERES
    )
    return rod * compute_chord_lengths(0.05, 0.02, 0.5**2) + sphere_integrals


def make_cone_beam(angles_deg, column_count, row_count, **options):
    distances = {"source_to_axis": 2.0 * column_count, "source_to_detector": 3.0 * column_count}
    return tomo.ConeBeam(
        angles_deg, column_count, rows=row_count, **{"pixel_size": 1.5, **distances, **options}
    )


def make_spheres(radius, value=1.0):
    """Return an asymmetric phantom as a list of spheres (value, x, y, z, radius)."""
    unit_spheres = [
        (1, 0.06, -0.04, 0.03, 0.62),
        (0.7, -0.25, 0.2, -0.2, 0.17),
        (-0.6, 0.3, -0.15, 0.25, 0.14),
    ]
    return [
        (value * relative_value, *(radius * np.array(lengths)))
        for relative_value, *lengths in unit_spheres
    ]


def project_spheres(sphere_list, geometry, rod=None):
    """Return exact cone-beam views of spheres and a vertical rod (value, x, y, radius)."""
    roll_rad = np.deg2rad(geometry.roll_deg)
    row_offsets = (np.arange(geometry.rows)[:, None] - geometry.center_row) * geometry.pixel_size
    column_offsets = (np.arange(geometry.columns) - geometry.center) * geometry.pixel_size
    u, v = (
        column_offsets * np.cos(roll_rad) - row_offsets * np.sin(roll_rad),
        column_offsets * np.sin(roll_rad) + row_offsets * np.cos(roll_rad),
    )
    views = np.zeros((geometry.views, geometry.rows, geometry.columns))
    for view, angle in zip(views, np.deg2rad(geometry.angles_deg), strict=True):
        detector_direction, beam_direction = (
            [np.cos(angle), np.sin(angle), 0],
            np.array([-np.sin(angle), np.cos(angle), 0]),
        )
        rays = (
            geometry.source_to_detector * beam_direction
            + u[..., None] * detector_direction
            + v[..., None] * [0, 0, 1]
        )
        rays /= np.linalg.norm(rays, axis=2, keepdims=True)
        for value, *center, radius in sphere_list:
            to_center = center + geometry.source_to_axis * beam_direction
            view += (
                2
                * value
                * np.sqrt(
                    np.maximum((rays @ to_center) ** 2 - to_center @ to_center + radius**2, 0)
                )
            )
        if rod is not None:
            to_center, rays_xy = (
                rod[1:3] + geometry.source_to_axis * beam_direction[:2],
                rays[..., :2],
            )
            squared_norms = (rays_xy**2).sum(axis=2)
            discriminant = np.maximum(
                (rays_xy @ to_center) ** 2 - squared_norms * (to_center @ to_center - rod[3] ** 2),
                0,
            )
            view += 2 * rod[0] * np.sqrt(discriminant) / squared_norms
    return views


def rasterize_spheres(sphere_list, geometry, size=None):
    """Return a (rows, size, size) volume of the spheres, with slice k at the height of row k."""
    size, voxel_size = size or geometry.columns, geometry.pixel_size / geometry.magnification
    volume = np.zeros((geometry.rows, size, size))
    for dz, dy, dx in (np.array(list(np.ndindex(3, 3, 3))) - 1) / 3:
        z = (np.arange(geometry.rows)[:, None, None] + dz - geometry.center_row) * voxel_size
        y, x = (
            ((size - 1) / 2 - np.arange(size)[:, None] + dy) * voxel_size,
            (np.arange(size) + dx - (size - 1) / 2) * voxel_size,
        )
        for value, a, b, c, radius in sphere_list:
            volume += value / 27 * ((x - a) ** 2 + (y - b) ** 2 < radius**2 - (z - c) ** 2)
    return volume
