"""Resolve the settings `backend` and `device`. See docs/gpu.md and docs/method.md."""

import functools
import importlib.util
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.backends import gpu
from tomo_scmd.backends.self_test import run_self_test
from tomo_scmd.errors import DeviceError, InputError
from tomo_scmd.geometry import Geometry, Grid
from tomo_scmd.operators.fourier import FourierOperator
from tomo_scmd.operators.native import create_native_operator
from tomo_scmd.operators.protocol import Operator
from tomo_scmd.operators.sparse import SparseOperator
from tomo_scmd.recipe import Recipe
from tomo_scmd.scan.diagnostics import Diagnostic

# Off until `pytest -m gpu` has passed on a real card. With it, "auto" selects a GPU for large jobs,
# and falls back to the CPU, with a diagnostic, if the GPU fails its self-test or is too small.
AUTO_MAY_TAKE_GPU = False
# The voxels times views of an iterative run from which a GPU makes up for its start-up time.
MIN_GPU_UPDATES = 1e9
# An iterative run costs about this many projections, or FBPs.
_PROJECTIONS_PER_RUN = 30
CPU_FALLBACK = "cpu_fallback"
# From this image size and view count on, the Fourier back end is faster even for a single slice.
_MIN_FOURIER_SIZE, _MIN_FOURIER_VIEWS = 384, 160


def _create_astra_operator(geometry: Geometry, grid: Grid) -> Operator:
    from tomo_scmd.operators.astra import AstraOperator

    return AstraOperator(geometry, grid)


BACKENDS: dict[str, Callable[[Geometry, Grid], Operator]] = {
    "native": create_native_operator,
    "fourier": FourierOperator,
    "sparse": SparseOperator,
    "astra": _create_astra_operator,
}


class Workload(NamedTuple):
    """What the choice of a device depends on."""

    geometry: Geometry
    voxel_count: int
    is_iterative: bool = False
    is_row_action: bool = False
    """Whether the method steps one ray at a time, which only the CPU does."""
    grid: Grid | None = None
    """None keeps "auto" at the native back end, whose weights are those of the system matrix."""
    needs_nonnegative_weights: bool = False
    components: Iterable[object] = ()
    """The regularizer and the mirror map, if they were passed as objects."""


def get_device_transfer(device: str) -> Callable[[Array], Array]:
    """Return the function that moves a host array to `device`."""
    return gpu.upload if device == "cuda" else np.asarray


def resolve_backend(recipe: Recipe, workload: Workload) -> tuple[Recipe, list[Diagnostic]]:
    """Return `recipe` with `backend` and `device` resolved, and any fallback that was taken.

    Raises:
        InputError: If the back end does not support the requested device.
        DeviceError: If a requested back end or device is not available.
    """
    is_automatic, recipe, diagnostics = (
        recipe.is_auto("backend"),
        recipe.resolve(backend="native"),
        [],
    )
    if recipe.backend == "fourier" and not (
        _supports_fourier(workload) and recipe.device != "cuda"
    ):
        # Not an error, since a recipe that was saved for another scan may name it.
        message = (
            "The fourier back end does not support this beam, method or device; native is used."
        )
        diagnostics.append(Diagnostic("native_fallback", message))
        recipe = recipe.model_copy(update={"backend": "native"})
    if is_automatic and recipe.device == "cuda" and not _has_gpu_kernels(workload.geometry):
        recipe = recipe.model_copy(update={"backend": "astra"})
    if recipe.backend == "sparse" and recipe.device == "cuda":
        raise InputError("The sparse back end computes on the CPU. Omit backend or device.")
    if recipe.device == "cuda":
        require_backend(recipe.backend, "cuda")
    if workload.is_row_action:
        if recipe.backend == "astra":
            require_backend("astra", "cpu")
        if recipe.backend == "astra" or recipe.device == "cuda":
            message = "Single-ray steps were computed on the CPU, with the native back end."
            diagnostics.append(Diagnostic("row_action_on_cpu", message))
            recipe = recipe.model_copy(update={"backend": "native"})
        return recipe.with_device("cpu"), diagnostics
    if recipe.is_auto("device"):
        prefers_gpu = AUTO_MAY_TAKE_GPU and _prefers_gpu(recipe.backend, workload)
        failure = _find_gpu_failure(recipe.backend) if prefers_gpu else None
        if failure and failure.is_malfunction:
            diagnostics.append(describe_cpu_fallback(failure.cause))
        recipe = recipe.with_device("cuda" if prefers_gpu and not failure else "cpu")
    if recipe.device == "cpu":
        if is_automatic and prefers_fourier(workload):
            recipe = recipe.model_copy(update={"backend": "fourier"})
        require_backend(recipe.backend, "cpu")
        if recipe.backend == "astra" and workload.geometry.couples_rows:
            raise DeviceError(
                "ASTRA projects a cone beam only on a GPU, and vectors too. Use the native back "
                f"end, or the device cuda, which needs: {gpu.INSTALL_COMMAND}"
            )
    return recipe, diagnostics


def _has_gpu_kernels(geometry: Geometry) -> bool:
    return geometry.is_circular or geometry.to_vectors().has_upright_detector()


def _supports_fourier(workload: Workload) -> bool:
    """Its weights have small negative lobes, and it has no use for single rays."""
    is_parallel = workload.geometry.is_circular and not workload.geometry.divergence
    return is_parallel and not (workload.is_row_action or workload.needs_nonnegative_weights)


def prefers_fourier(workload: Workload) -> bool:
    """The number of slices is ignored, so that all slabs of a volume get the same back end."""
    geometry, grid = workload.geometry, workload.grid
    if grid is None or grid.size < _MIN_FOURIER_SIZE or geometry.views < _MIN_FOURIER_VIEWS:
        return False
    is_matched = 0.9 <= grid.voxel_size / geometry.axis_pixel_size <= 1.5
    return is_matched and _supports_fourier(workload)


def describe_cpu_fallback(cause: str) -> Diagnostic:
    return Diagnostic(CPU_FALLBACK, f"The CPU was used instead of the GPU: {cause}.")


def _prefers_gpu(backend: str, workload: Workload) -> bool:
    if backend == "astra" and workload.geometry.couples_rows:
        return True
    # A user-defined component may support only NumPy arrays. A denoiser always receives those.
    for component in workload.components:
        if not (callable(component) or type(component).__module__.startswith("tomo_scmd.")):
            return False
    if backend != "native" or not _has_gpu_kernels(workload.geometry):
        return backend == "astra"
    min_updates = MIN_GPU_UPDATES * (1 if workload.is_iterative else _PROJECTIONS_PER_RUN)
    return workload.voxel_count * workload.geometry.views >= min_updates


def allows_cpu_fallback(requested: Recipe) -> bool:
    """Return whether the CPU may run a job that turns out to be too large for the GPU."""
    return requested.is_auto("device") and requested.backend != "astra"


def _find_gpu_failure(backend: str) -> gpu.DeviceFailure | None:
    return gpu.find_failure() or (find_astra_failure("cuda") if backend == "astra" else None)


@functools.cache
def find_astra_failure(device: str) -> gpu.DeviceFailure | None:
    if importlib.util.find_spec("astra") is None:
        return gpu.DeviceFailure("ASTRA is not installed")
    try:
        cause = run_self_test(_create_astra_operator, get_device_transfer(device))
    except Exception as error:  # Its libraries may be missing, or built for another CUDA version.
        cause = f"it fails ({gpu.summarize_error(error)})"
    return gpu.DeviceFailure(f"ASTRA does not work: {cause}", True) if cause else None


def require_backend(backend: str, device: str) -> None:
    if device == "cuda" and (failure := _find_gpu_failure(backend)):
        raise DeviceError(
            f"The device cuda cannot be used: {failure.cause}. Set device to auto or, on a machine "
            f"with an NVIDIA GPU, run: {gpu.INSTALL_COMMAND}"
        )
    if device == "cpu" and backend == "astra" and (failure := find_astra_failure("cpu")):
        raise DeviceError(f"{failure.cause}. Set backend to auto, or run: {gpu.INSTALL_COMMAND}")
