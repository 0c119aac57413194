"""An image's gradients inside its materials, which are zero for a piecewise constant object."""

import numpy as np
from scipy import ndimage

from tomo_scmd.array_types import Array, Doubles, Mask
from tomo_scmd.preprocess.array_statistics import bin_array

# Gradients are averaged over blocks of this side, which removes most of their noise.
_BLOCK_SIZE = 7
# The gradient per voxel, relative to the object's level, below which there is no edge.
_MIN_EDGE_GRADIENT = 0.012
# Within this fraction of the field of view, truncation adds a polynomial of this degree to the
# gradients of an FBP.
_TRUNCATED_RADIUS_FRACTION, _TRUNCATION_DEGREE = 0.85, 3


def estimate_material_level(image: Array) -> float:
    """Return the attenuation of the main material: a median that discounts both air and metal."""
    values = np.sort(image[image > 0])
    if not len(values):
        return 0.0
    cumulative = np.cumsum(np.sqrt(values), dtype=float)
    return float(values[np.searchsorted(cumulative, cumulative[-1] / 2)])


def compute_interior_gradients(
    term_images: Array, coefficients: Doubles, is_truncated: bool
) -> Doubles:
    """Return the (blocks, terms) mean gradients away from edges, relative to the object's level.

    Args:
        term_images: The image of each term, shape (y, x, slices, terms).
        coefficients: The combination of the terms in which the object and its edges are found.
        is_truncated: Whether to remove the smooth part, which truncation causes too.
    """
    image = ndimage.gaussian_filter(term_images @ coefficients.astype(np.float32), 0.7, axes=(0, 1))
    level = estimate_material_level(image)
    if not level:
        return np.zeros((0, len(coefficients)))
    is_object, magnitudes = image > 0.4 * level, np.hypot(*np.gradient(image, axis=(0, 1)))
    threshold = max(_MIN_EDGE_GRADIENT * level, 3 * np.quantile(magnitudes[is_object], 0.3))
    is_interior = is_object & ~ndimage.maximum_filter(magnitudes > threshold, 3, axes=(0, 1))
    if is_truncated:
        radii = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, len(image))] * 2))
        is_interior &= radii[..., None] < _TRUNCATED_RADIUS_FRACTION
    gradients = []
    for axis in 0, 1:
        images, mask = term_images.swapaxes(0, axis), is_interior.swapaxes(0, axis)
        is_pair = (mask[1:] & mask[:-1]).astype(np.float32)
        means, coverage = (
            bin_array(bin_array(values, _BLOCK_SIZE, 0), _BLOCK_SIZE, 1)
            for values in (np.diff(images, axis=0) * is_pair[..., None], is_pair)
        )
        for index in range(image.shape[2]):
            is_used = coverage[:, :, index] > 0.3
            values = means[:, :, index][is_used].astype(float)
            if is_truncated:
                values = _remove_smooth_part(values, is_used, coverage[:, :, index][is_used])
            gradients.append(values)
    return np.concatenate(gradients) / level


def _remove_smooth_part(values: Doubles, is_used: Mask, coverage: Array) -> Doubles:
    """Subtract from the (blocks, terms) `values` a polynomial in the position of the blocks."""
    y, x = 2 * np.argwhere(is_used).T / len(is_used) - 1
    orders = range(_TRUNCATION_DEGREE + 1)
    basis = np.transpose(
        [coverage * x**i * y**j for i in orders for j in orders[: len(orders) - i]]
    )
    if len(values) < 2 * basis.shape[1]:
        return values[:0]
    return np.asarray(values - basis @ np.linalg.lstsq(basis, values)[0])
