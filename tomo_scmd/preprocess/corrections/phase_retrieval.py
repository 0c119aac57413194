"""Paganin's phase retrieval for a single-material object."""

import math

import numpy as np
from scipy import fft

from tomo_scmd.array_types import Array
from tomo_scmd.runtime.threads import run_parallel_for

_HC_KEV_MM = 1.239_841_984e-6  # The Planck constant times the speed of light.
_HALO_FILTER_LENGTHS = 8


def compute_filter_length(
    delta_beta: float, energy_kev: float, distance_mm: float, pitch_mm: float
) -> float:
    """Compute the length ℓ of Paganin's filter 1 / (1 + ℓ² k²).

    Args:
        delta_beta: The material's ratio δ/β of refractive index decrement to absorption index.
        energy_kev: Photon energy.
        distance_mm: Propagation distance.
        pitch_mm: Pixel size.

    Returns:
        ℓ in pixels.
    """
    wavelength_mm = _HC_KEV_MM / energy_kev
    return math.sqrt(wavelength_mm * distance_mm * delta_beta / (4 * math.pi)) / pitch_mm


def compute_halo_rows(filter_length: float) -> int:
    """Return the number of rows on each side that contribute significantly to a filtered row."""
    return math.ceil(_HALO_FILTER_LENGTHS * filter_length)


def retrieve_phase(data: Array, filter_length: float) -> None:
    """Apply Paganin's filter to the transmission of each view.

    Args:
        data: Line integrals, shape (views, rows, columns). Modified in place.
        filter_length: The length ℓ in pixels, from `compute_filter_length`.
    """
    ky_squared, kx_squared = ((np.pi * np.arange(size) / size) ** 2 for size in data.shape[1:])
    response = (1 / (1 + filter_length**2 * (ky_squared[:, None] + kx_squared))).astype(np.float32)

    def filter_views(start: int, stop: int) -> None:
        for view in data[start:stop]:
            # The DCT implies reflected boundaries; an FFT would wrap the frame around.
            minimum = view.min()
            filtered = fft.idctn(fft.dctn(np.exp(minimum - view)) * response)
            view[:] = minimum - np.log(np.maximum(filtered, 1e-7))

    run_parallel_for(filter_views, len(data), work=10 * data.size)
