"""Per-pixel detector offsets b, which the fast estimator solves for together with the image.

The forward model becomes A w + Σ basis[view] · b[column, row]. The offsets have a Gaussian prior
that is diagonal in the discrete cosine transform (DCT) along the detector, so their proximal step
is a multiplication, and it needs no projection.
"""

from collections.abc import Callable

import numpy as np

from tomo_scmd.array_types import Array, Indices
from tomo_scmd.runtime.array_dispatch import get_scipy_module, to_host
from tomo_scmd.solvers.norms import estimate_max_eigenvalue

# The part of the stable step size that the offsets take. The image has the rest.
OFFSET_STEP_FRACTION = 0.3
# The dual step vanishes at zero frequency, so lower DCT bins take the preconditioner of this one.
_MIN_PRECONDITIONED_BIN = 3
# The limit on the energy of an octave, over the measured one, which is only an estimate.
_MAX_ENERGY_RATIO = 2.0


class DetectorOffsets:
    """The offsets' prior and their current estimate, in the solver's units and on its device.

    Args:
        basis: Each term's factor in each view of the scan, shape (views, terms).
        variances: The prior variance of each DCT coefficient over that of a ray's misfit, shape
            (terms, columns, 1).
        amplitudes: The measured RMS of each DCT coefficient, in the shape of `variances`.
        band_windows: Windows on the DCT coefficients that sum to 1, shape (bands, 1, columns, 1).
        band_masks: The factor from 0 to 1 of each band in each pixel, shape (bands, terms, columns,
            rows). It is 0 where the offsets would absorb an edge of the object.
    """

    def __init__(
        self, basis: Array, variances: Array, amplitudes: Array, band_windows: Array,
        band_masks: Array,
    ) -> None:  # fmt: skip
        self._basis, self._variances = basis, variances
        self._is_changing = bool(np.ptp(to_host(basis)))
        self._band_windows, self._band_masks = band_windows, band_masks
        self._values, self._coefficients, self._dual_adjoint = (
            np.zeros_like(band_masks[0]) for _ in range(3)
        )
        self._step_sizes, self._amplitudes = np.zeros_like(variances), amplitudes
        octaves = np.log2(np.maximum(np.arange(variances.shape[1]), 2) / 2).astype(int)
        is_in_octave = octaves == np.unique(octaves)[:, None]
        self._octaves = np.asarray(
            is_in_octave[:, None, :, None].astype(np.float32), like=variances
        )
        counts = self._octaves.sum(axis=2, keepdims=True)
        self._max_energies = _MAX_ENERGY_RATIO * counts + 2 * np.sqrt(2 * counts)

    def evaluate(self, views: Indices | slice) -> Array:
        """Return the current offsets in `views`, broadcastable to (views, columns, rows)."""
        return self._expand_to_views(self._values, views)

    def compute_penalty(self) -> float:
        """Return the prior's term in the objective."""
        return float((self._coefficients**2 / np.maximum(self._variances, 1e-30)).sum()) / 2

    def start_run(
        self, views: Indices, subset_count: int, dual_response: Array,
        apply_dual_step: Callable[[Array], Array],
    ) -> None:  # fmt: skip
        """Set the offsets to zero, and choose stable step sizes.

        Args:
            views: The views of the largest subset.
            subset_count: The number of subsets.
            dual_response: The dual step's response for a real FFT, on the host.
            apply_dual_step: Multiplies (views, columns, rows) values by √weights, the dual step's
                filter and √weights again.
        """
        for array in self._values, self._coefficients, self._dual_adjoint:
            array.fill(0)
        column_count = self._values.shape[1]
        frequencies = np.maximum(np.arange(column_count), _MIN_PRECONDITIONED_BIN) / column_count
        response = np.interp(frequencies, np.linspace(0, 1, len(dual_response)), dual_response)
        preconditioner = (to_host(self._variances) > 0) / (len(views) * response[:, None])
        root = np.asarray(np.sqrt(preconditioner).astype(np.float32), like=self._values)
        subset_shape = len(views), *self._values.shape[1:]

        def apply_normal_operator(coefficients: Array) -> Array:
            offsets = self._expand_to_views(self._synthesize_offsets(root * coefficients), views)
            filtered = apply_dual_step(np.broadcast_to(offsets, subset_shape))
            return root * self._analyze_offsets(self._sum_views(filtered, views))

        noise = np.random.default_rng(0).standard_normal(self._values.shape, np.float32)
        norm = estimate_max_eigenvalue(apply_normal_operator, np.asarray(noise, like=root), 4)
        self._step_sizes = root * root * (OFFSET_STEP_FRACTION / (subset_count * max(norm, 1)))

    def take_step(self, dual_change: Array, views: Indices | slice, extrapolation: float) -> None:
        """Take a proximal step, given one subset's change of the dual variable times √weights."""
        change = self._sum_views(dual_change, views)
        self._dual_adjoint += change
        gradient = self._analyze_offsets(self._dual_adjoint + extrapolation * change)
        self._coefficients -= self._step_sizes * gradient
        self._coefficients *= self._variances / (self._variances + self._step_sizes + 1e-30)
        self._limit_power()
        self._values = self._synthesize_offsets(self._coefficients)

    def _limit_power(self) -> None:
        """Scale each octave of each row down to the power that was measured for it.

        Otherwise the offsets would absorb whatever else the model leaves unexplained, such as
        scatter, and the image would gain rings.
        """
        powers = (self._coefficients / (self._amplitudes + 1e-15)) ** 2
        energies = (self._octaves * powers).sum(axis=2, keepdims=True)
        factors = np.sqrt(self._max_energies / np.maximum(energies, self._max_energies))
        self._coefficients *= (self._octaves * factors).sum(axis=0)

    def _expand_to_views(self, values: Array, views: Indices | slice) -> Array:
        if not self._is_changing:
            return values
        return (self._basis[views][:, :, None, None] * values).sum(axis=1)

    def _sum_views(self, values: Array, views: Indices | slice) -> Array:
        return (self._basis[views][:, :, None, None] * values[:, None]).sum(axis=0)

    def _synthesize_offsets(self, coefficients: Array) -> Array:
        fft = get_scipy_module(coefficients).fft
        bands = fft.idct(self._band_windows * coefficients, axis=2, norm="ortho")
        return (self._band_masks * bands).sum(axis=0)

    def _analyze_offsets(self, values: Array) -> Array:
        """Apply the adjoint of `_synthesize_offsets`."""
        bands = get_scipy_module(values).fft.dct(self._band_masks * values, axis=2, norm="ortho")
        return (self._band_windows * bands).sum(axis=0)
