"""Probes: small balls whose projections are added to a scan, to see what the image keeps of them.

They are centered on one slice. Lengths are in voxels.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from tomo_scmd.array_types import Array, Doubles, Indices

# A probe's contrast is measured between its core and a ring around it.
_CORE_FRACTION, _RING_START, _RING_STOP = 0.7, 1.5, 3.5
_MIN_GAP = 5
_MAX_CANDIDATES = 10_000
_SUBSAMPLE_COUNT = 4
_BLUR_WIDTHS = np.r_[0, np.geomspace(0.25, 8, 61)]
_FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))


class Probe(NamedTuple):
    y: int
    x: int
    radius: float
    contrast: float = 1.0
    """The attenuation that the probe adds; negative for a dark one."""


@dataclass(frozen=True)
class ProbeSites:
    """The (count, 2) positions (y, x) at which probes may lie, in a slice of this `shape`."""

    positions: Indices
    shape: tuple[int, ...]

    @classmethod
    def from_image(cls, image: Array, level: float, rng: np.random.Generator) -> Self:
        """Take the more uniform half of the object, or more space if the object is small.

        Args:
            image: A (y, x) slice.
            level: The object's typical attenuation.
            rng: Orders the positions.
        """
        normalized = ndimage.uniform_filter(image / np.float32(level), 3)
        is_object = np.abs(normalized) > 0.25
        roughness = ndimage.maximum_filter(normalized, 9) - ndimage.minimum_filter(normalized, 9)
        is_object[len(image) // 2, image.shape[1] // 2] |= not is_object.any()
        distances = ndimage.distance_transform_edt(~is_object)
        costs = np.where(is_object, roughness, roughness.max() + distances)
        count = max(int(is_object.sum()) // 2, min(image.size // 16, 4096), 1)
        indices = np.argpartition(costs, count - 1, axis=None)[:count]
        indices = rng.choice(indices, min(count, _MAX_CANDIDATES), replace=False)
        return cls(np.stack(np.unravel_index(indices, image.shape), axis=1), image.shape)

    def place_probes(self, radii: Iterable[float], rng: np.random.Generator) -> list[Probe]:
        """Place a probe for each of `radii` in turn, omitting those for which no space remains."""
        y, x = rng.permutation(self.positions).T
        borders = np.min([y, x, self.shape[0] - 1 - y, self.shape[1] - 1 - x], axis=0)
        clearances, probes = borders - _RING_STOP, []
        for radius in radii:
            if clearances[index := (clearances >= radius).argmax()] >= radius:
                probes.append(Probe(int(y[index]), int(x[index]), radius))
                distances = np.hypot(y - y[index], x - x[index])
                clearances = np.minimum(clearances, distances - radius - _MIN_GAP)
        return probes


def _get_half_width(radius: float) -> int:
    return math.floor(radius + _RING_STOP)


def _get_patch(probe: Probe) -> tuple[slice, slice]:
    half = _get_half_width(probe.radius)
    return slice(probe.y - half, probe.y + half + 1), slice(probe.x - half, probe.x + half + 1)


@functools.cache
def _rasterize_section(radius: float, height: int) -> Array:
    """Return the fraction of each voxel in a disk: the ball's section `height` from its center."""
    width = 2 * _get_half_width(radius) + 1
    offsets = (np.arange(width * _SUBSAMPLE_COUNT) + 0.5) / _SUBSAMPLE_COUNT - width / 2
    is_inside = offsets**2 + offsets[:, None] ** 2 + height**2 <= radius**2
    blocks = is_inside.reshape(width, _SUBSAMPLE_COUNT, width, _SUBSAMPLE_COUNT)
    return blocks.mean(axis=(1, 3), dtype=np.float32)


def rasterize_probes(probes: Iterable[Probe], shape: tuple[int, ...], z: int) -> Array:
    """Return a (z, y, x) image of `probes`, centered on slice `z` and cut off at its ends."""
    image = np.zeros(shape, np.float32)
    for probe in probes:
        extent = math.floor(probe.radius)
        for index in range(max(z - extent, 0), min(z + extent + 1, shape[0])):
            section = _rasterize_section(probe.radius, abs(index - z))
            image[index][_get_patch(probe)] += probe.contrast * section
    return image


@functools.cache
def _get_contrast_filter(radius: float) -> Doubles:
    offsets = np.arange(-_get_half_width(radius), _get_half_width(radius) + 1)
    distances = np.hypot(offsets, offsets[:, None])
    core = distances <= _CORE_FRACTION * radius
    ring = (distances >= radius + _RING_START) & (distances <= radius + _RING_STOP)
    return core / core.sum() - ring / ring.sum()


def measure_contrasts(image: Array, probes: Sequence[Probe]) -> Doubles:
    """Return the mean of a (y, x) `image` in each probe's core, less that in its ring."""
    return np.array([np.sum(image[_get_patch(p)] * _get_contrast_filter(p.radius)) for p in probes])


def measure_contrast_noise(noise: Array, sites: ProbeSites, radius: float) -> float:
    """Return the RMS contrast that (y, x) `noise` gives to an absent probe at `sites`."""
    half = _get_half_width(radius)
    padded = np.pad(noise, half, "reflect")
    patches = np.lib.stride_tricks.sliding_window_view(padded, (2 * half + 1,) * 2)
    y, x = sites.positions[:1000].T
    contrasts = np.tensordot(patches[y, x], _get_contrast_filter(radius))
    return math.sqrt(np.mean(contrasts**2))


def measure_resolution(response: Array, probes: Sequence[Probe]) -> float:
    """Return the FWHM of the Gaussian blur that best turns `probes` into the (y, x) `response`.

    The amplitude is not fitted, so lost contrast counts as blur. The width of a voxel is included.
    All `probes` have the same radius.
    """
    mean_patch = np.mean([response[_get_patch(p)] / p.contrast for p in probes], axis=0)
    section = _rasterize_section(probes[0].radius, 0)
    errors = [
        np.sum((ndimage.gaussian_filter(section, width, mode="constant") - mean_patch) ** 2)
        for width in _BLUR_WIDTHS
    ]
    return math.hypot(_FWHM_PER_SIGMA * _BLUR_WIDTHS[np.argmin(errors)], 1)
