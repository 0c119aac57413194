"""Phantom definitions and their cross sections.

Coordinates range from -1 to 1 across the image, and values add where shapes overlap. The field
names of the models are the keys of the TOML files in phantoms/.
"""

import math
import reprlib
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from typing import Any, Protocol, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, ValidationError

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.simulation.shapes import Ellipse, Polygon, Shape

_Interval = tuple[float, float]
_MAX_PLACEMENT_ATTEMPTS = 200
_RESOURCE_PACKAGE = "tomo_scmd_phantoms"


class Solid(Protocol):
    def compute_cross_section(self, z: float) -> Iterator[Shape]:
        """Yield the 2D shapes in which the solid intersects the plane at height `z`."""


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Ellipsoid(_FrozenModel):
    """A uniform ellipsoid.

    Attributes:
        value: The attenuation that it adds.
        center: The (x, y) coordinates of its center.
        radii: The semi-axes along x, y and z, before the rotation.
        angle_deg: The counterclockwise rotation about z.
        height: The z coordinate of its center.
        repeats_every: The period along z; by default it does not repeat.
    """

    value: float
    center: tuple[float, float]
    radii: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    angle_deg: float = 0
    height: float = 0
    repeats_every: PositiveFloat = math.inf

    def compute_cross_section(self, z: float) -> Iterator[Shape]:
        scale_squared = (
            1 - (math.remainder(z - self.height, self.repeats_every) / self.radii[2]) ** 2
        )
        if scale_squared > 0:
            radii = np.array(self.radii[:2]) * math.sqrt(scale_squared)
            yield Ellipse(self.value, np.array(self.center), radii, math.radians(self.angle_deg))


class Bars(_FrozenModel):
    """`count` parallel bars with gaps of their own `width`; parallel to y at `angle_deg` = 0."""

    value: float
    center: tuple[float, float]
    count: PositiveInt
    width: PositiveFloat
    length: PositiveFloat
    angle_deg: float = 0

    def compute_cross_section(self, z: float) -> Iterator[Shape]:
        box = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [self.width / 2, self.length / 2]
        cos, sin = math.cos(math.radians(self.angle_deg)), math.sin(math.radians(self.angle_deg))
        for index in range(self.count):
            offset = np.array([(2 * index - self.count + 1) * self.width, 0])
            yield Polygon(self.value, (box + offset) @ [[cos, sin], [-sin, cos]] + self.center)


class Scatter(_FrozenModel):
    """Ellipsoids at random positions. Each is periodic in z, so all slices are similar.

    Attributes:
        count: The number of ellipsoids. One for which no free position is found is omitted.
        within: The radius of the disk that contains them.
        radii: The minimum and maximum semi-axis.
        values: The minimum and maximum attenuation.
        apart: Whether they must not overlap.
        round: Whether they are spheres.
    """

    count: PositiveInt
    within: PositiveFloat
    radii: tuple[PositiveFloat, PositiveFloat]
    values: _Interval
    apart: bool = False
    round: bool = False

    def sample_solids(self, rng: np.random.Generator) -> Iterator[Solid]:
        skew = 3 if self.round else 1  # Many small spheres fill the gaps between a few large ones.
        log_min, log_max = np.log(self.radii)
        all_radii = np.exp(
            log_min + (log_max - log_min) * rng.random((self.count, 1 if self.round else 3)) ** skew
        )
        placed = np.empty((0, 3))  # Bounding circles, as (x, y, radius).
        for radii in sorted(np.broadcast_to(all_radii, (self.count, 3)).tolist(), reverse=True):
            radius = max(radii[:2])
            centers = _sample_unit_disk(rng, _MAX_PLACEMENT_ATTEMPTS) * max(self.within - radius, 0)
            gaps = np.linalg.norm(centers[:, None] - placed[:, :2], axis=2) - placed[:, 2] - radius
            valid_centers = centers[(gaps > 0.005).all(axis=1)]
            if len(valid_centers) == 0:
                continue
            if self.apart:
                placed = np.vstack([placed, [*valid_centers[0], radius]])
            yield Ellipsoid(
                value=rng.uniform(*self.values),
                center=tuple(valid_centers[0]),
                radii=radii,
                angle_deg=rng.uniform(0, 180),
                height=rng.uniform(-0.4, 0.4) * radii[2],
                repeats_every=2.2 * radii[2],
            )


class Grains(_FrozenModel):
    """A disk of radius `within`, divided into `count` Voronoi cells that vary with z.

    The attenuation of each cell is sampled uniformly from the interval `values`.
    """

    count: PositiveInt
    within: PositiveFloat
    values: _Interval

    def sample_solids(self, rng: np.random.Generator) -> Iterator[Solid]:
        sites = _sample_unit_disk(rng, self.count) * self.within
        amplitudes = _sample_unit_disk(rng, self.count) * 0.15
        yield _Polycrystal(self.within, sites, amplitudes, rng.uniform(*self.values, self.count))


@dataclass(frozen=True)
class _Polycrystal:
    """The Voronoi cells of `sites`, which oscillate along z with the (x, y) `amplitudes`."""

    radius: float
    sites: Doubles
    amplitudes: Doubles
    values: Doubles

    def compute_cross_section(self, z: float) -> Iterator[Shape]:
        angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        boundary = self.radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        sites = self.sites + self.amplitudes * math.sin(5 * z)
        for site, value in zip(sites, self.values, strict=True):
            cell = Polygon(value, boundary)
            for neighbor in sites[np.argsort(np.hypot(*(sites - site).T))[1:]]:
                cell_radius = np.hypot(*(cell.vertices - site).T).max(initial=0)
                if math.dist(neighbor, site) > 2 * cell_radius:  # No farther site clips the cell.
                    break
                cell = cell.clip_to_half_plane(
                    neighbor - site, (neighbor @ neighbor - site @ site) / 2
                )
            if len(cell.vertices):
                yield cell


def _sample_unit_disk(rng: np.random.Generator, count: int) -> Doubles:
    points = np.sqrt(rng.random(count)) * np.exp(2j * np.pi * rng.random(count))
    return np.stack([points.real, points.imag], axis=1)


class Phantom(_FrozenModel):
    """An analytic test object for `simulate`.

    Coordinates range from -1 to 1 across the image, and values add where shapes overlap. Each
    list entry is a dictionary of the fields of the class that is named below.

    Args:
        description: A one-line description.
        ellipsoids: `Ellipsoid` entries, such as
            `{"value": 1, "center": (0.2, 0), "radii": (0.5, 0.5, 0.5)}`.
        bars: `Bars` entries: groups of parallel bars.
        scatter: `Scatter` entries: ellipsoids at random positions.
        grains: `Grains` entries: disks of random Voronoi cells.

    Raises:
        InputError: If a field is missing, unknown or out of range.
    """

    description: str = ""
    ellipsoids: tuple[Ellipsoid, ...] = ()
    bars: tuple[Bars, ...] = ()
    scatter: tuple[Scatter, ...] = ()
    grains: tuple[Grains, ...] = ()

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            detail = error.errors()[0]
            path = "".join(
                f"[{key}]" if isinstance(key, int) else f".{key}" for key in detail["loc"]
            )
            value = "missing" if detail["type"] == "missing" else reprlib.repr(detail["input"])
            raise InputError(f"Phantom{path} is {value}. {detail['msg']}.") from None

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Load the built-in phantom `name`, which is one of `phantom_names()`."""
        resource = resources.files(_RESOURCE_PACKAGE) / f"{name}.toml"
        return cls(**tomllib.loads(resource.read_text("utf-8")))

    def sample_solids(self, rng: np.random.Generator) -> list[Solid]:
        """Return all solids, with those of `scatter` and `grains` sampled from `rng`."""
        random_groups: list[Scatter | Grains] = [*self.scatter, *self.grains]
        random_solids = [solid for group in random_groups for solid in group.sample_solids(rng)]
        return [*self.ellipsoids, *self.bars, *random_solids]


def phantom_names() -> list[str]:
    """Return the sorted names of the built-in phantoms, which `simulate` accepts."""
    filenames = (file.name for file in resources.files(_RESOURCE_PACKAGE).iterdir())
    return sorted(name.removesuffix(".toml") for name in filenames if name.endswith(".toml"))
