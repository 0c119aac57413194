"""Stripes as large as the noise: the default images against those after Algotom's best filter."""

from collections.abc import Callable
from functools import partial

import numpy as np
from algotom.prep import removal
from scipy.ndimage import gaussian_filter1d

import tomo_scmd as tomo
from benchmarks.common import SEED, compute_reconstruction_psnr, print_row

COLUMN_COUNT, VIEW_COUNT, RELATIVE_NOISE = 256, 240, 0.01
ALGOTOM_FILTERS: list[Callable[[np.ndarray], np.ndarray]] = [
    *(partial(removal.remove_stripe_based_sorting, size=size) for size in (3, 5, 11)),
    *(partial(removal.remove_stripe_based_filtering, sigma=3, size=size) for size in (3, 5, 11)),
    *(partial(removal.remove_stripe_based_normalization, sigma=sigma) for sigma in (1, 2, 5)),
    *(partial(removal.remove_stripe_based_wavelet_fft, level=level) for level in (1, 2, 3)),
    *(partial(removal.remove_all_stripe, la_size=31, sm_size=size) for size in (3, 5)),
]


def benchmark_stripes(arc_deg: int) -> None:
    geometry = tomo.ParallelBeam(np.arange(VIEW_COUNT) * arc_deg / VIEW_COUNT, COLUMN_COUNT)
    exact, rng = tomo.simulate("ellipses", geometry, noise=0), np.random.default_rng(SEED)
    noise_std = RELATIVE_NOISE * np.sqrt(np.mean(exact.data**2))
    noisy = exact.data + rng.normal(0, noise_std, exact.data.shape)
    score, score_fbp = (
        partial(compute_reconstruction_psnr, method=method) for method in ("scmd", "fbp")
    )

    def make_scan(data: np.ndarray) -> tomo.Scan:
        return exact.replace(data=data.astype(np.float32))

    clean = score(make_scan(noisy))
    for width in 1, 3, 8:
        offsets = rng.standard_normal(COLUMN_COUNT)
        offsets = gaussian_filter1d(offsets, width / 2) if width > 1 else offsets
        striped = make_scan(noisy + noise_std * offsets / offsets.std())
        prepared = tomo.prepare(striped, center=geometry.center)
        # The filter is chosen with the truth, on FBP.
        peer = max((make_scan(each(striped.data)) for each in ALGOTOM_FILTERS), key=score_fbp)
        case, own, peer_psnr = f"Stripes {width} wide, {arc_deg}°", score(prepared), score(peer)
        figure = f"{own:.1f} dB; no stripes {clean:.1f}, untreated {score(striped):.1f}"
        is_met = own >= max(clean - 1, peer_psnr)
        print_row(case, f"{figure}, Algotom {peer_psnr:.1f}", "within 1 dB, ≥ Algotom", is_met)
        own, peer_psnr = score_fbp(prepared), score_fbp(peer)
        figure = f"{own:.1f} dB; untreated {score_fbp(striped):.1f}, Algotom {peer_psnr:.1f}"
        print_row(f"{case}, FBP", figure, "≥ Algotom", own >= peer_psnr)


def main() -> None:
    for arc_deg in 180, 360:
        benchmark_stripes(arc_deg)
