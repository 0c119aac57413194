"""The detector model of simulations: Poisson noise, Gaussian noise and blur."""

import numpy as np
from scipy.ndimage import gaussian_filter

from tomo_scmd.array_types import Doubles

# The largest line integral of a realistic scan: a transmission of about 2%.
_MAX_LINE_INTEGRAL = 4.0


def compute_opacity(line_integrals: Doubles) -> float:
    """Return the factor, at most 1, that scales `line_integrals` to within `_MAX_LINE_INTEGRAL`."""
    return _MAX_LINE_INTEGRAL / max(float(np.abs(line_integrals).max()), _MAX_LINE_INTEGRAL)


def add_detector_noise(
    exact: Doubles, rng: np.random.Generator, *, noise: float, photons: float | None, blur: float
) -> Doubles:
    """Add detector noise and blur to line integrals.

    Args:
        exact: Noise-free line integrals, shape (views, rows, columns).
        rng: The generator for the noise.
        noise: The norm of the Gaussian noise, relative to the norm of `exact`.
        photons: The mean count of a pixel in air, for Poisson noise; None for no Poisson noise.
        blur: The standard deviation in pixels of a Gaussian blur. Like a scintillator's, it applies
            to both the signal and the noise.

    Returns:
        Line integrals of the same shape, infinite where the count is zero.
    """

    def apply_blur(values: Doubles) -> Doubles:
        return gaussian_filter(values, (0, blur, blur), mode="nearest") if blur else values

    if photons is None:
        data = apply_blur(exact)
    else:
        attenuation_scale = compute_opacity(exact)
        counts = rng.poisson(photons * np.exp(-attenuation_scale * exact)).astype(float)
        with np.errstate(divide="ignore"):
            data = -np.log(apply_blur(counts) / photons) / attenuation_scale
    if noise:
        samples = apply_blur(rng.standard_normal(exact.shape))
        data = data + samples * (noise * np.sqrt(np.sum(exact**2) / np.sum(samples**2)))
    return data
