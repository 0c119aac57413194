"""The structure that the data holds and the image lacks, in standard deviations of the noise."""

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter

from tomo_scmd.array_types import Array

THRESHOLD = 4.5
"""Noise alone exceeds this about once in a slice of 512 × 512 voxels."""

_WIDTHS = 1.0, 2.0, 4.0


def compute_significance(residual_image: Array, noise_image: Array) -> Array:
    """Return, for each voxel, the signed z-score at the scale where it is largest.

    Args:
        residual_image: The (y, x) FBP image of the residual.
        noise_image: The same for a sample of the errors that the data is expected to have.
    """
    significance = np.zeros_like(residual_image)
    images = np.array([residual_image, noise_image], float)
    for width in _WIDTHS:
        # A band-pass, because an object that is wider than the image adds a smooth background.
        band, noise = gaussian_filter(images, (0, width, width)) - gaussian_filter(
            images, (0, 4 * width, 4 * width)
        )
        variance = noise**2
        for _ in range(2):
            variance = uniform_filter(variance, round(32 * width) | 1)
        scores = band / np.sqrt(np.maximum(variance, 1e-6 * variance.max()) + 1e-300)
        is_larger = np.abs(scores) > np.abs(significance)
        significance[is_larger] = scores[is_larger]
    return significance
