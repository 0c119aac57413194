"""A region against the whole volume, and the projector's overhead in PyTorch and JAX."""

import functools
import importlib.util
import time
from collections.abc import Callable

import numpy as np

import tomo_scmd as tomo
from benchmarks.common import SEED, make_cone_beam, make_parallel_beam, print_row

# The phantom, the geometry and, for a parallel beam, the rows.
CASES = (
    ("ellipses", make_cone_beam(128, 180), None),
    ("shepp-logan", make_cone_beam(128, 180), None),
    ("foam", make_cone_beam(128, 180), None),
    ("ellipses", make_cone_beam(64, 90), None),
    ("grains", make_parallel_beam(128, 180), 128),
    ("foam", make_parallel_beam(256, 240), 32),
    ("foam", make_parallel_beam(512, 360), 1),
)


def measure_cpu_seconds[Value](*calls: Callable[[], Value], repeats: int) -> list[tuple]:
    """Return each call's value and least CPU time. They alternate, to share any background load."""
    values, times = {}, np.zeros((repeats, len(calls)))
    for repeat, index in np.ndindex(times.shape):
        start_time = time.process_time()
        values[index] = calls[index]()
        times[repeat, index] = time.process_time() - start_time
    return list(zip(values.values(), times.min(axis=0), strict=True))


def compare_region(phantom: str, geometry: tomo.ParallelBeam, rows: int | None) -> None:
    """Reconstruct an off-center cube of a quarter of the width, or as many slices as there are."""
    scan = tomo.simulate(phantom, geometry, rows=rows, noise=0.01, seed=SEED)
    size, width = geometry.columns, geometry.columns // 4
    shape = np.array([min(width, scan.rows), width, width])
    x, y, z = size // 8, -size // 16, size // 16 * (scan.rows > 2 * width)
    corner = (np.array([scan.rows, size, size]) - shape) // 2 + [z, -y, x]
    call = functools.partial(tomo.reconstruct, scan)
    (whole, whole_seconds), (part, seconds) = measure_cpu_seconds(
        call, functools.partial(call, volume_shape=shape, volume_center=(x, y, z)), repeats=2
    )
    expected = whole.image.reshape(-1, size, size)[tuple(map(slice, corner, corner + shape))]
    difference = np.linalg.norm(part.image - expected) / np.linalg.norm(expected)
    print_row(
        f"Region of {phantom}, {geometry.beam} beam, {scan.rows} × {size}², {geometry.views} views",
        f"{difference:.1%} from the whole volume, in {seconds / whole_seconds:.2f} of its time",
        "≤ 2%, ≤ 0.33",
        difference <= 0.02 and seconds <= whole_seconds / 3,
    )


def create_gradient_calls(projector: tomo.Projector, image: np.ndarray) -> dict[str, Callable]:
    """Return a function for Aᵀ A image, by reverse mode, in each library that is installed."""
    calls = {}
    if importlib.util.find_spec("torch"):
        import torch

        tensor = torch.tensor(image, requires_grad=True)
        calls["PyTorch"] = lambda: torch.autograd.grad(
            data := projector.forward(tensor), tensor, data.detach()
        )
    if importlib.util.find_spec("jax"):
        import jax

        def compute_gradient(values):
            data, apply_transpose = jax.vjp(projector.forward, values)
            return apply_transpose(data)[0]

        array, compiled = jax.numpy.asarray(image), jax.jit(compute_gradient)
        calls["JAX"] = lambda: compute_gradient(array).block_until_ready()
        calls["JAX with jit"] = lambda: compiled(array).block_until_ready()
    return calls


def measure_gradient_overhead() -> None:
    projector = tomo.projector(make_parallel_beam(512, 360))
    image = np.random.default_rng(SEED).random((512, 512), np.float32)
    for name, call in create_gradient_calls(projector, image).items():
        (_, plain_seconds), (_, seconds) = measure_cpu_seconds(
            lambda: projector.adjoint(projector.forward(image)), call, repeats=25
        )
        overhead = seconds / plain_seconds - 1
        print_row(
            f"Gradient in {name}, 512², 360 views",
            f"{overhead:+.1%} over NumPy's {1000 * plain_seconds:.0f} ms",
            "< 10%",
            overhead < 0.1,
        )


def main() -> None:
    for case in CASES:
        compare_region(*case)
    measure_gradient_overhead()
