"""Predict each voxel's standard deviation from the image around it.

A regularized image is noisy at edges and nearly still between them. One noise sample determines no
single voxel's variance, so it is pooled over the voxels whose neighborhoods are alike. The same
table then serves the slices outside the slab.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from tomo_scmd.array_types import Array, Doubles, Indices
from tomo_scmd.assessment.scan_noise import ScanNoise
from tomo_scmd.io.writers.blocks import Volume

_BIN_COUNTS = 8, 6, 1
_TABLE_SHAPE = tuple(count + 1 for count in _BIN_COUNTS)
_CHUNK_SIZE = 16
_TREND_WIDTH_FRACTION = 0.1


@dataclass(frozen=True)
class DeviationModel:
    """The variance as a table over local features, times a smooth trend across the slice.

    Attributes:
        bin_edges: For each feature. The first bin holds its exact zeros.
        variances: For each combination of bins.
        trend: A (y, x) factor on the variance.
        noise: With `voxel_size`, it gives the noise of the rays through each slice.
        slab_noise: That noise in the slices that the table was fitted on.
    """

    bin_edges: list[Doubles]
    variances: Doubles
    trend: Array
    noise: ScanNoise
    voxel_size: float
    slab_noise: float

    @classmethod
    def from_samples(
        cls, image: Array, squared_errors: Array, noise: ScanNoise, voxel_size: float
    ) -> Self:
        """Fit to a (z, y, x) `image` and unbiased estimates of its voxels' variances."""
        features = list(_compute_features(image))
        edges = list(map(_compute_bin_edges, features, _BIN_COUNTS))
        bins, bin_count = _assign_bins(features, edges), math.prod(_TABLE_SHAPE)
        counts = np.bincount(bins.ravel(), minlength=bin_count)
        variances = np.bincount(bins.ravel(), squared_errors.ravel(), bin_count) / counts.clip(1)
        nearest = ndimage.distance_transform_edt(
            counts.reshape(_TABLE_SHAPE) == 0, return_distances=False, return_indices=True
        )
        variances = variances.reshape(_TABLE_SHAPE)[tuple(nearest)].ravel()
        # Ratios give each voxel the same weight. Those of empty space have too long a tail.
        predicted = np.where(image != 0, variances[bins], 0)
        ratios = np.divide(squared_errors, predicted, np.zeros(image.shape), where=predicted > 0)
        sums = _smooth_widely(ratios.mean(axis=0)), _smooth_widely((predicted > 0).mean(axis=0))
        trend = ((sums[0] + 0.05) / (sums[1] + 0.05)).astype(np.float32)
        slab_noise = np.mean([_estimate_slice_noise(each, noise, voxel_size) for each in image])
        return cls(edges, variances, trend, noise, voxel_size, float(slab_noise))

    def predict_slices(self, volume: Volume, slices: range) -> Array:
        """Return the standard deviations of `slices` of a (z, y, x) `volume`."""
        deviations = np.empty((len(slices), *volume.shape[1:]), np.float32)
        for start in slices[::_CHUNK_SIZE]:
            first, stop = max(start - 1, 0), min(start + _CHUNK_SIZE, slices.stop)
            block = np.asarray(volume[first : stop + 1])
            bins = _assign_bins(list(_compute_features(block)), self.bin_edges)
            for z in range(start, stop):
                factor = _estimate_slice_noise(block[z - first], self.noise, self.voxel_size)
                deviations[z - slices.start] = (
                    np.sqrt(self.variances[bins[z - first]] * self.trend) * factor / self.slab_noise
                )
        return deviations


def _compute_features(image: Array) -> Iterator[Array]:
    """Yield how far a voxel lies within its neighbors' range, its detail, and its magnitude."""
    yield np.minimum(
        ndimage.maximum_filter(image, 3) - image, image - ndimage.minimum_filter(image, 3)
    )
    yield np.abs(image - ndimage.correlate(image, _get_mean_kernel(len(image))))
    yield np.abs(image)


def _get_mean_kernel(slice_count: int) -> Doubles:
    """A direct sum keeps empty space exactly zero, unlike the running sum of a box filter."""
    kernel = np.ones((3 if slice_count > 1 else 1, 3, 3))
    return kernel / kernel.size


def _compute_bin_edges(feature: Array, bin_count: int) -> Doubles:
    """Return quantiles that lie closer together toward the edges of the object, which are rare."""
    positive = feature[feature > 0]
    sample = positive[:: len(positive) // 100_000 + 1] if len(positive) else np.zeros(1)
    return np.r_[0, np.quantile(sample, 1 - (1 - np.arange(1, bin_count) / bin_count) ** 1.5)]


def _assign_bins(features: list[Array], edges: list[Doubles]) -> Indices:
    indices = tuple(map(np.searchsorted, edges, features))
    return np.asarray(np.ravel_multi_index(indices, _TABLE_SHAPE))


def _smooth_widely(plane: Doubles) -> Doubles:
    widths = [max(round(2 * _TREND_WIDTH_FRACTION * length), 1) | 1 for length in plane.shape]
    for _ in range(3):  # Nearly Gaussian, at a cost that does not grow with the width.
        plane = ndimage.uniform_filter(plane, widths)
    return np.maximum(plane, 0)


def _estimate_slice_noise(image: Array, noise: ScanNoise, voxel_size: float) -> float:
    """Return the relative noise of the rays through a slice, from two views of it."""
    line_integrals = np.concatenate([image.sum(axis=0), image.sum(axis=1)]) * voxel_size
    variances = noise.compute_relative_std(line_integrals) ** 2
    return math.sqrt(np.average(variances, weights=np.abs(line_integrals, dtype=float) + 1e-300))
