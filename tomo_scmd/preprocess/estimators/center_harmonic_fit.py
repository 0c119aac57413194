"""Estimate the center of rotation from the mirror symmetry of opposite parallel-beam views.

A view mirrored about the true center equals the view 180° away. At detector frequency ω, the
sinogram of an object of radius R has no angular harmonics above order ωR. Therefore, with the
origin at the true center, the real part of each frequency is a short series of even harmonics, and
the imaginary part one of odd harmonics. The goodness of fit is a Fourier series in the center, so
one inverse FFT scores all candidate centers, for arbitrary angles in any order.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.ndimage import distance_transform_edt, uniform_filter1d
from threadpoolctl import ThreadpoolController

from tomo_scmd.array_types import Array, Doubles, Mask
from tomo_scmd.geometry.directions import get_unique_directions

_MAX_HARMONIC_ORDER = 300
_HARMONIC_ORDER_MARGIN = 2
_UPSAMPLE_FACTOR = 50
# The initial centers of the global search, as fractions of the detector width.
_INITIAL_CENTER_FRACTIONS = (0.5, 0.35, 0.65, 0.22, 0.78, 0.13, 0.87, 0.07, 0.93)
_EARLY_EXIT_SCORE = 0.9
_SYSTEMATIC_ERROR_FRACTION = 0.003
_THREAD_POOLS, _THREAD_POOLS_LOCK = ThreadpoolController(), threading.Lock()


@contextlib.contextmanager
def _limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread. BLAS threads busy-wait, which is 50 times slower on a loaded machine."""
    with _THREAD_POOLS_LOCK, _THREAD_POOLS.limit(limits=1, user_api="blas"):
        yield


class CenterFit(NamedTuple):
    center: float
    score: float
    """The goodness of fit, from 0 to 1."""


class HarmonicCenterSearch:
    """Search for the center that maximizes the mirror symmetry of the views.

    Args:
        data: Parallel-beam line integrals that cover all directions, shape (views, rows, columns).
        angles_deg: View angles in any order, shape (views,).
        is_gap: Columns that were not measured, shape (columns,). They and their mirror images are
            left out.
    """

    @_limit_blas_threads()
    def __init__(self, data: Array, angles_deg: Doubles, is_gap: Mask | None = None) -> None:
        self._gap_window = None
        if is_gap is not None:
            width = max(len(is_gap) // 64, 2)
            ramp = np.clip((distance_transform_edt(~is_gap) - 1) / (2 * width), 0, 1)
            self._gap_window = np.sin(np.pi / 2 * ramp) ** 2
        max_order = min(len(get_unique_directions(angles_deg)) * 2 // 3, _MAX_HARMONIC_ORDER)
        angles_rad = np.deg2rad(angles_deg)
        self._bases = [_build_harmonic_basis(angles_rad, parity, max_order) for parity in (0, 1)]
        self._view_order = np.argsort(angles_rad % (2 * np.pi))
        overlaps = (self._bases[0][0].T @ self._bases[1][0]) ** 2
        self._cumulative_overlaps = np.pad(overlaps.cumsum(axis=0).cumsum(axis=1), [(1, 0), (1, 0)])
        # Gradients along the detector are insensitive to the air offset and to truncation.
        self._gradients = np.diff(data, axis=2)
        self._gradients /= np.abs(self._gradients).max() or 1
        self._column_count = data.shape[2]

    def fit_globally(self) -> CenterFit:
        """Return the most significant of the local fits from several initial centers."""
        fits = []
        for fraction in _INITIAL_CENTER_FRACTIONS:
            fit = self.fit_locally(fraction * (self._column_count - 1))
            # Weight by the window size: a narrow window is more likely to score well by chance.
            significance = np.arctanh(np.clip(fit.score, 0, 0.99)) * np.sqrt(
                self._get_window_radius(fit.center)
            )
            fits.append((significance, fit))
            if fit.score > _EARLY_EXIT_SCORE and abs(fit.center / self._column_count - 0.5) < 0.25:
                break
        return max(fits)[1]

    def fit_locally(self, center: float) -> CenterFit:
        """Refine `center` by recentering the window on each new estimate until it converges."""
        for _ in range(6):
            coefficients, energies = self._compute_score_series(center)
            previous_center, fit = center, self._find_peak(coefficients.sum(axis=0), energies.sum())
            center = fit.center
            if abs(center - previous_center) < 0.03:
                break
        return fit

    def fit_rows(self, center: float) -> list[CenterFit]:
        """Fit each row separately, with the window fixed at `center`."""
        return [
            self._find_peak(*row) for row in zip(*self._compute_score_series(center), strict=True)
        ]

    def _get_window_radius(self, center: float) -> float:
        return max(min(center, self._column_count - 1 - center), 2)

    @property
    def _fft_length(self) -> int:
        return 2 * int(fft.next_fast_len(self._column_count, real=True))

    @_limit_blas_threads()
    def _compute_score_series(self, center: float) -> tuple[Doubles, Doubles]:
        """Return each row's Fourier coefficients of the score, and its score for a perfect fit."""
        view_count, row_count, column_count = self._gradients.shape
        # A truncated object is mirror-symmetric only in a window that is symmetric about `center`.
        window_radius = self._get_window_radius(center)
        ramp = (window_radius - np.abs(np.arange(column_count) + 0.5 - center)) / (
            0.1 * window_radius
        )
        window = np.sin(np.pi / 2 * np.clip(ramp, 0, 1), dtype=np.float32) ** 2
        if self._gap_window is not None:
            columns = np.arange(column_count) + 0.5
            for positions in columns, 2 * center - columns:
                window *= np.interp(positions, np.arange(column_count + 1), self._gap_window)
        object_radius = max(1.3 * window_radius, column_count / 4)
        max_orders = (
            2 * np.pi * fft.rfftfreq(self._fft_length) * object_radius + _HARMONIC_ORDER_MARGIN
        )
        max_orders = np.tile(max_orders[max_orders <= self._bases[0][1].max()], row_count)
        spectra = fft.rfft(self._gradients * window, self._fft_length)[
            ..., : len(max_orders) // row_count
        ]
        interleaved = spectra.reshape(view_count, -1).astype(complex).view(float)
        even, odd = (
            (basis @ (basis.T @ interleaved * (orders[:, None] <= max_orders.repeat(2)))).view(
                complex
            )
            for basis, orders in self._bases
        )
        # Gradients are odd about the center, which swaps the roles of the real and imaginary parts.
        coefficients = (odd**2 - even**2).reshape(view_count, row_count, -1).sum(axis=0)
        energies = (np.abs(odd - even) ** 2).reshape(view_count, row_count, -1).sum(axis=0)
        weights = self._compute_frequency_weights(spectra, energies, max_orders[: spectra.shape[2]])
        return coefficients * weights, (energies * weights).sum(axis=1)

    def _compute_frequency_weights(
        self, spectra: Array, energies: Doubles, max_orders: Doubles
    ) -> Doubles:
        """Return each frequency's signal fraction divided by its noise energy."""
        differences = np.diff(spectra[self._view_order], 4, axis=0)
        noise_power = uniform_filter1d(
            np.mean(np.abs(differences) ** 2, axis=(0, 1), dtype=float) / 70, 3
        )
        even_counts, odd_counts = (
            np.searchsorted(orders, max_orders, "right") for _, orders in self._bases
        )
        noise_energies = noise_power * np.maximum(
            even_counts + odd_counts - 2 * self._cumulative_overlaps[even_counts, odd_counts], 0.5
        )
        width = max(len(max_orders) // 12, 5)
        signal_fractions = np.maximum(
            1
            - uniform_filter1d(noise_energies, width)
            / (uniform_filter1d(energies.mean(axis=0), width) + 1e-300),
            0.01,
        )
        # The added floor models systematic errors, which are mostly at the lowest frequencies.
        return signal_fractions / (
            noise_energies + _SYSTEMATIC_ERROR_FRACTION * energies.mean() + 1e-300
        )

    def _find_peak(self, coefficients: Doubles, energy: float) -> CenterFit:
        sample_count = self._fft_length * _UPSAMPLE_FACTOR // 2
        scores = (
            fft.irfft(coefficients, sample_count)[: (self._column_count - 1) * _UPSAMPLE_FACTOR]
            * sample_count
            / 2
        )
        return CenterFit(
            float(np.argmax(scores) / _UPSAMPLE_FACTOR + 0.5),
            float(scores.max() / max(energy, 1e-300)),
        )


def _build_harmonic_basis(
    angles_rad: Doubles, parity: int, max_order: int
) -> tuple[Doubles, Doubles]:
    """Return an orthonormal (views, terms) basis of even or odd harmonics, and their orders.

    The terms are sorted by ascending order.
    """
    orders = np.repeat(np.arange(parity, max_order + 1, 2.0), 2)[1 - parity :]
    phases = np.pi / 2 * ((np.arange(len(orders)) + parity) % 2 == 0) * (orders > 0)
    return np.linalg.qr(np.cos(angles_rad[:, None] * orders - phases))[0], orders
