"""Piecewise constant, smooth, textured and clinical phantoms."""

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d

import tomo_scmd as tomo
from benchmarks.common import DATA_DIRECTORY, SEED, make_parallel_beam

CT_SLICE_PATH = DATA_DIRECTORY / "ct_slice" / "abdomen.npy"
PHANTOM_NAMES = [
    *tomo.phantom_names(),
    "smooth",
    "textured",
    *["CT slice"] * CT_SLICE_PATH.exists(),
]


def select_available_phantoms(*names: str) -> list[str]:
    return [name for name in PHANTOM_NAMES if name in names]


def make_phantom(name: str) -> str | np.ndarray:
    """Return the `phantom` argument of `tomo.simulate`: an image, or a built-in phantom's name."""
    if name == "CT slice":
        return np.maximum(np.load(CT_SLICE_PATH) / 1000 + 1, 0)
    rng, (y, x) = np.random.default_rng(SEED), np.mgrid[-1:1:768j, -1:1:768j]
    if name == "smooth":
        parameters = rng.uniform([-0.6, -0.6, 0.04, 0.1], [0.6, 0.6, 0.25, 0.5], (14, 4))
        gaussians = sum(
            amplitude * np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / width**2)
            for x0, y0, width, amplitude in parameters
        )
        return (0.3 + 0.2 * y + gaussians) * (np.hypot(x / 0.82, y / 0.9) < 1)
    if name == "textured":
        fine, coarse = (gaussian_filter(rng.standard_normal(x.shape), width) for width in (5, 14))
        texture = 0.6 + 0.08 * fine / fine.std() + 0.1 * coarse / coarse.std()
        return np.maximum(texture, 0) * (np.hypot(x, y) < 0.85)
    return name


def simulate_gaussian_scan(
    name: str, size: int, view_count: int, relative_noise: float, is_correlated: bool = False
) -> tomo.Scan:
    """With `is_correlated`, the noise is blurred by one pixel and the signal is not."""
    exact = tomo.simulate(make_phantom(name), make_parallel_beam(size, view_count), seed=SEED)
    noise = np.random.default_rng([SEED, view_count]).standard_normal(exact.data.shape)
    noise = gaussian_filter1d(noise, 1, axis=1) if is_correlated else noise
    noise *= relative_noise * np.linalg.norm(exact.data) / np.linalg.norm(noise)
    return exact.replace(data=(exact.data + noise).astype(np.float32))


def simulate_poisson_scan(name: str, size: int, view_count: int, photons: float) -> tomo.Scan:
    geometry = make_parallel_beam(size, view_count)
    return tomo.simulate(make_phantom(name), geometry, photons=photons, seed=SEED)
