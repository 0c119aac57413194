"""Convex 2D shapes of uniform value, with closed-form line integrals."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tomo_scmd.array_types import Doubles, Mask


class Shape(Protocol):
    @property
    def value(self) -> float: ...

    @property
    def bounding_circle(self) -> tuple[Doubles, float]:
        """The center and the radius of a circle that contains the shape."""

    def compute_chords(self, a: Doubles, b: Doubles, c: Doubles) -> Doubles:
        """Return the length inside the shape of each line a x + b y = c, where a² + b² = 1."""

    def contains(self, x: Doubles, y: Doubles) -> Mask: ...


@dataclass(frozen=True)
class Ellipse:
    """An ellipse with the semi-axes `radii`, rotated counterclockwise by `angle` radians."""

    value: float
    center: Doubles
    radii: Doubles
    angle: float

    @property
    def bounding_circle(self) -> tuple[Doubles, float]:
        return self.center, float(self.radii.max())

    def compute_chords(self, a: Doubles, b: Doubles, c: Doubles) -> Doubles:
        local_a, local_b = self._rotate_to_local_axes(a, b)
        support_squared = (local_a * self.radii[0]) ** 2 + (local_b * self.radii[1]) ** 2
        distance = c - a * self.center[0] - b * self.center[1]
        profile: Doubles = np.sqrt(np.maximum(support_squared - distance**2, 0)) / support_squared
        return 2 * float(self.radii.prod()) * profile

    def contains(self, x: Doubles, y: Doubles) -> Mask:
        local_x, local_y = self._rotate_to_local_axes(x - self.center[0], y - self.center[1])
        return np.less((local_x / self.radii[0]) ** 2 + (local_y / self.radii[1]) ** 2, 1)

    def _rotate_to_local_axes(self, x: Doubles, y: Doubles) -> tuple[Doubles, Doubles]:
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        return x * cos + y * sin, y * cos - x * sin


@dataclass(frozen=True)
class Polygon:
    """A convex polygon, with `vertices` of shape (count, 2) in counterclockwise order."""

    value: float
    vertices: Doubles

    @property
    def bounding_circle(self) -> tuple[Doubles, float]:
        center = self.vertices.mean(axis=0)
        return center, float(np.hypot(*(self.vertices - center).T).max())

    def compute_chords(self, a: Doubles, b: Doubles, c: Doubles) -> Doubles:
        # A line enters through one edge and exits through another. Sum the coordinates of the two
        # intersections along the line, with opposite signs.
        total = np.zeros_like(c)
        for (x, y), (next_x, next_y) in self._get_edges():
            distance, next_distance = a * x + b * y - c, a * next_x + b * next_y - c
            sign = np.subtract(next_distance > 0, distance > 0, dtype=float)
            fraction = distance / np.where(sign, distance - next_distance, 1)
            total += sign * (a * (y + fraction * (next_y - y)) - b * (x + fraction * (next_x - x)))
        return np.abs(total)

    def contains(self, x: Doubles, y: Doubles) -> Mask:
        is_inside = np.ones(np.broadcast_shapes(x.shape, y.shape), bool)
        for start, end in self._get_edges():
            is_inside &= (end[0] - start[0]) * (y - start[1]) > (end[1] - start[1]) * (x - start[0])
        return is_inside

    def clip_to_half_plane(self, normal: Doubles, offset: float) -> "Polygon":
        """Return the intersection with normal · point ≤ offset; without vertices if it is empty."""
        distances = self.vertices @ normal - offset
        if (distances <= 0).all():
            return self
        vertices = []
        for (start, end), distance, next_distance in zip(
            self._get_edges(), distances, np.roll(distances, -1), strict=True
        ):
            if distance <= 0:
                vertices.append(start)
            if distance * next_distance < 0:
                vertices.append(start + (end - start) * distance / (distance - next_distance))
        return Polygon(self.value, np.reshape(vertices, (-1, 2)))

    def _get_edges(self) -> Doubles:
        return np.stack([self.vertices, np.roll(self.vertices, -1, axis=0)], axis=1)
