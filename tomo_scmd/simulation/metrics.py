"""Image quality metrics."""

import math

import numpy as np
from numpy.typing import ArrayLike

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.validation import validate_real_array

# The default `epsilon` of the sparse mirror map, which keeps its zero entries below this value.
ZERO_TOLERANCE = 1e-8


def _validate_images(image: ArrayLike, truth: ArrayLike) -> tuple[Doubles, Doubles]:
    image_array, truth_array = (
        validate_real_array(image, "image"),
        validate_real_array(truth, "truth"),
    )
    if image_array.shape != truth_array.shape:
        raise InputError(
            "image and truth must have the same shape; "
            f"got {image_array.shape} and {truth_array.shape}."
        )
    if not truth_array.any():
        raise InputError("truth is zero everywhere; it needs a nonzero value to scale the error.")
    return image_array.astype(float), truth_array.astype(float)


def _compute_data_range(truth: Doubles) -> float:
    return float(np.ptp(truth) or np.abs(truth).max())


def psnr(image: ArrayLike, truth: ArrayLike) -> float:
    """Compute the peak signal-to-noise ratio.

    Args:
        image: The image or volume to evaluate.
        truth: The ground truth, of the same shape. The peak is its range, max - min, or its
            magnitude if it is constant.

    Returns:
        The ratio in dB; infinity if the arrays are equal.

    Raises:
        InputError: If an array is not real, the shapes differ, or `truth` is all zero.
    """
    image, truth = _validate_images(image, truth)
    mse = np.mean((image - truth) ** 2)
    return 10 * math.log10(_compute_data_range(truth) ** 2 / mse) if mse else math.inf


def ssim(image: ArrayLike, truth: ArrayLike) -> float:
    """Compute the structural similarity index, in a window of at most 7 × 7 pixels.

    Args:
        image: The (y, x) image or (z, y, x) stack to evaluate.
        truth: The ground truth, of the same shape. Its range is the data range.

    Returns:
        The index, which is 1 for equal arrays. For a stack, the mean over its slices.

    Raises:
        InputError: If an array is not real, the shapes differ, `truth` is all zero, or the slices
            are smaller than 3 × 3.
    """
    from skimage.metrics import structural_similarity  # Slow to import.

    image, truth = _validate_images(image, truth)
    if truth.ndim < 2 or min(truth.shape[-2:]) < 3:
        raise InputError(f"image must be at least 3 × 3 for SSIM; got shape {truth.shape}.")
    window_size = min(7, (min(truth.shape[-2:]) - 1) | 1)
    stacks = (values.reshape(-1, *truth.shape[-2:]) for values in (image, truth))
    options = {"data_range": _compute_data_range(truth), "win_size": window_size, "channel_axis": 0}
    return float(structural_similarity(*stacks, **options))


def relative_error(image: ArrayLike, truth: ArrayLike) -> float:
    """Compute the relative error in the Euclidean norm.

    Args:
        image: The image or volume to evaluate.
        truth: The ground truth, of the same shape.

    Returns:
        ‖image - truth‖ / ‖truth‖.

    Raises:
        InputError: If an array is not real, the shapes differ, or `truth` is all zero.
    """
    image, truth = _validate_images(image, truth)
    return math.sqrt(np.sum((image - truth) ** 2) / np.sum(truth**2))


def compute_sparsity(image: ArrayLike, level: float = 1) -> float:
    """Return the fraction of entries whose magnitude is at most `ZERO_TOLERANCE` · `level`."""
    return float(np.mean(np.abs(image) <= ZERO_TOLERANCE * level))
