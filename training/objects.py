"""Procedural objects. No measured image is used.

An object is a (z, y, x) array with values near 1. It has `OVERSAMPLING` samples per voxel along y
and x, and one along z. All lengths are in voxels.
"""

import numpy as np
from scipy.ndimage import gaussian_filter

OVERSAMPLING = 2


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


class Canvas:
    """The coordinates of an object, and random fields and shapes on them."""

    def __init__(self, rng: np.random.Generator, size: int, slice_count: int) -> None:
        self.rng, self.size = rng, size
        self.axis = (np.arange(size * OVERSAMPLING, dtype=np.float32) + 0.5) / OVERSAMPLING
        self.axis -= size / 2
        # A small spacing stretches all structures along z.
        spacing = rng.choice([0.02, 0.3, 1, 1, 1, 1, 2])
        self.heights = ((np.arange(slice_count) - (slice_count - 1) / 2) * spacing).astype("f")
        self.shape = slice_count, len(self.axis), len(self.axis)

    def sample_field(self, width: float, elongation: float = 1) -> np.ndarray:
        """Return white noise smoothed by a Gaussian of `width`, with a variance of 1."""

        def create_basis(coordinates: np.ndarray, width: float) -> np.ndarray:
            knots = np.arange(coordinates[0] - 2 * width, coordinates[-1] + 2 * width, width)
            basis = np.exp(-0.5 * np.minimum(((coordinates[:, None] - knots) / width) ** 2, 50))
            return (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32)

        y, x = create_basis(self.axis, width * elongation), create_basis(self.axis, width)
        z = create_basis(self.heights, width)
        noise = self.rng.standard_normal((z.shape[1], y.shape[1], x.shape[1]), np.float32)
        return y @ np.tensordot(z, noise, 1) @ x.T

    def sample_distance(self, width: float, threshold: float) -> np.ndarray:
        """Return the approximate signed distance to a level set of a random field."""
        field = self.sample_field(width, self.rng.choice([1, 1, 1, 2, 4]))
        field += self.rng.uniform(0, 0.4) * self.sample_field(max(width / 3, 0.8))
        dy, dx = np.gradient(field, 1 / OVERSAMPLING, axis=(1, 2))
        return (field - threshold) / np.sqrt(dx**2 + dy**2 + np.float32(0.05 / width**2))

    def sample_ellipsoid(
        self, radius: float, aspect: float, max_offset: float, warp: np.ndarray | None = None
    ) -> tuple[tuple[slice, ...], np.ndarray]:
        """Return a bounding box, and in it the signed distance to a random ellipsoid's surface.

        The distance is positive inside. `warp`, of shape (2, z, y, x), displaces the coordinates.
        """
        rng = self.rng
        offset, direction = max_offset * np.sqrt(rng.random()), rng.uniform(0, 2 * np.pi)
        center = float(offset * np.sin(direction)), float(offset * np.cos(direction))
        extent = radius + 2 + (0 if warp is None else 0.06 * self.size)
        rows, columns = (
            slice(*np.searchsorted(self.axis, [c - extent, c + extent])) for c in center
        )
        y, x = self.axis[rows, None] - center[0], self.axis[columns] - center[1]
        if warp is not None:
            y, x = y + warp[0, :, rows, columns], x + warp[1, :, rows, columns]
        height = float(rng.uniform(-1, 1) * (0.7 * radius + self.heights[-1]))
        z = self.heights[:, None, None] - (height if len(self.heights) > 1 else 0)
        angle = rng.uniform(0, np.pi)
        cos, sin = float(np.cos(angle)), float(np.sin(angle))
        u, v = cos * x + sin * y, (cos * y - sin * x) / float(aspect)
        norm = np.sqrt(u**2 + v**2 + z**2 + 1e-6)
        slope = np.sqrt(u**2 + (v / float(aspect)) ** 2 + z**2 + 1e-6) / norm
        return (slice(None), rows, columns), (float(radius) - norm) / slope


def compute_coverage(distance: np.ndarray) -> np.ndarray:
    """Return the fraction of each sample that is inside a surface at the signed `distance`."""
    return np.clip(OVERSAMPLING * distance + 0.5, 0, 1)


def paint_region(image: np.ndarray, distance: np.ndarray, value: float | np.ndarray) -> None:
    image += compute_coverage(distance) * (value - image)


def add_inclusions(canvas: Canvas, image: np.ndarray) -> None:
    """Overlap warped ellipsoids of all sizes and of mostly low contrast, some with shells."""
    rng, size = canvas.rng, canvas.size
    warp = np.stack([
        0.015 * size * canvas.sample_field(0.08 * size)
        + 0.003 * size * canvas.sample_field(0.02 * size)
        for _ in range(2)
    ]) * float(rng.uniform(0.2, 1.3))  # fmt: skip
    contrast = sample_log_uniform(rng, 0.04, 0.3)
    radii = size * 0.22 * 0.025 ** (rng.random(rng.integers(25, 140)) ** 0.5)
    for radius in np.sort(radii)[::-1]:
        box, distance = canvas.sample_ellipsoid(radius, rng.uniform(0.3, 1), 0.42 * size, warp)
        value, kind = 1 + contrast * rng.standard_normal(), rng.random()
        if kind < 0.06 and radius < 0.12 * size:
            value = rng.uniform(0, 0.3)
        elif kind < 0.16 and radius < 0.08 * size:
            paint_region(image[box], distance, rng.uniform(1.3, 2.2))
            distance, value = distance - rng.uniform(0.6, 2.5), rng.uniform(1, 1.4)
        elif kind < 0.4:
            paint_region(image[box], distance + rng.uniform(0.5, 3), 1 - 1.5 * contrast)
        paint_region(image[box], distance, value)


def add_phases(canvas: Canvas, image: np.ndarray) -> None:
    rng = canvas.rng
    for _ in range(rng.integers(1, 4)):
        distance = canvas.sample_distance(sample_log_uniform(rng, 1.5, 14), rng.uniform(0, 1.6))
        paint_region(image, distance, rng.choice([0, rng.uniform(0.2, 2), rng.uniform(0.8, 1.2)]))


def add_particles(canvas: Canvas, image: np.ndarray) -> None:
    rng = canvas.rng
    smallest, value = sample_log_uniform(rng, 0.7, 2.5), rng.choice([0, 0, rng.uniform(0.3, 2.5)])
    aspect = rng.choice([1, 1, 0.6, 0.2])
    for _ in range(int(sample_log_uniform(rng, 10, 400))):
        radius = smallest * 5 ** (rng.random() ** 3)
        box, distance = canvas.sample_ellipsoid(radius, rng.uniform(aspect, 1), 0.5 * canvas.size)
        paint_region(image[box], distance, value)


def add_cracks(canvas: Canvas, image: np.ndarray) -> None:
    rng = canvas.rng
    distance = canvas.sample_distance(sample_log_uniform(rng, 6, 40), rng.uniform(0, 1))
    half_width = sample_log_uniform(rng, 0.15, 1) * np.maximum(canvas.sample_field(15) + 0.5, 0)
    coverage = compute_coverage(distance + half_width) - compute_coverage(distance - half_width)
    image *= 1 + coverage * float(rng.choice([-1, -1, -0.3, 0.3, 1]))


def add_texture(canvas: Canvas, image: np.ndarray, amplitude: float) -> None:
    rng, width = canvas.rng, sample_log_uniform(canvas.rng, 0.6, 4)
    texture, elongation = np.zeros_like(image), rng.choice([1, 1, 1, 1, 3])
    for _ in range(rng.integers(1, 4)):
        texture += rng.uniform(0.5, 1.2) * canvas.sample_field(width, elongation)
        width *= rng.uniform(2, 3.5)
    if rng.random() < 0.3:
        texture *= np.clip(0.7 + canvas.sample_field(20), 0, 1.3)
    image *= np.maximum(1 + amplitude * texture, 0)


def sample_support(canvas: Canvas) -> np.ndarray:
    """Return the signed distance to the object's outline."""
    rng, size = canvas.rng, canvas.size
    y, x = canvas.axis[:, None], canvas.axis
    radius, aspect = size * rng.uniform(0.36, 0.49), float(rng.choice([1, rng.uniform(0.65, 1)]))
    power = float(rng.choice([2, 2, 2, 2.5, 6]))
    distance = radius - (np.abs(x) ** power + np.abs(y / aspect) ** power) ** (1 / power)
    return distance + float(rng.choice([0, 0.015 * size])) * canvas.sample_field(0.1 * size)


def sample_object(canvas: Canvas, kind: str) -> np.ndarray:
    """Return an object of the `kind` "inclusions", "material", "texture" or "uniform"."""
    rng, image = canvas.rng, np.ones(canvas.shape, np.float32)
    support, blur = sample_support(canvas), 0.0
    if kind == "inclusions":
        if rng.random() < 0.5:
            distance = canvas.sample_distance(sample_log_uniform(rng, 2, 10), rng.uniform(0, 1))
            paint_region(image, distance, rng.uniform(0.8, 0.95))
        add_inclusions(canvas, image)
        if rng.random() < 0.5:
            paint_region(image, rng.uniform(2, 0.08 * canvas.size) - support, rng.uniform(0.8, 1))
        add_texture(canvas, image, sample_log_uniform(rng, 0.004, 0.04))
        blur = rng.uniform(0.1, 0.9)
    elif kind == "material":
        for add_structure in rng.permutation([add_phases, add_particles, add_cracks])[
            : rng.integers(1, 3)
        ]:
            add_structure(canvas, image)
        if rng.random() < 0.4:
            add_texture(canvas, image, sample_log_uniform(rng, 0.01, 0.15))
        blur = rng.choice([0, rng.uniform(0.3, 1.2)])
    elif kind == "texture":
        if rng.random() < 0.25:
            add_phases(canvas, image)
        add_texture(canvas, image, sample_log_uniform(rng, 0.04, 0.3))
    if rng.random() < 0.25:
        image *= np.exp(rng.uniform(0, 0.3) * canvas.sample_field(rng.uniform(8, 30)))
    image *= compute_coverage(support)
    if kind == "inclusions" and rng.random() < 0.5:  # A thin holder in the air around the object.
        holder = support + rng.uniform(3, 10) + 3 * canvas.sample_field(30)
        wall = compute_coverage(holder) - compute_coverage(holder - rng.uniform(0.5, 2))
        image += rng.uniform(0.2, 1) * wall * (canvas.sample_field(40) > 0)
    return gaussian_filter(image, (0, OVERSAMPLING * blur, OVERSAMPLING * blur))


def add_faint_spheres(canvas: Canvas, image: np.ndarray, fbp_noise: float) -> None:
    """Add spheres near the detection limit. `fbp_noise` is the data's noise over √views."""
    rng = canvas.rng
    for _ in range(int(rng.uniform(6, 22) * (canvas.size / 128) ** 2)):
        radius = sample_log_uniform(rng, 1.3, 8)
        box, distance = canvas.sample_ellipsoid(radius, rng.choice([1, 1, 0.7]), 0.42 * canvas.size)
        # The standard deviation of FBP's mean over a disk of this radius.
        deviation = 0.39 * fbp_noise * radius**-1.28
        contrast = float(rng.choice([-1, 1]) * sample_log_uniform(rng, 3.3, 8.5) * deviation)
        region = image[box]
        region += np.maximum(contrast, -region) * compute_coverage(distance) * (region > 0.2)
