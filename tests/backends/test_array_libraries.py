"""The projector on boxes, on batches, and on the arrays of CuPy, PyTorch and JAX."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import (
    compute_relative_error,
    make_angles,
    make_cone_beam,
    make_fan_beam,
    project_spheres,
)
from tomo_scmd.backends import gpu
from tomo_scmd.runtime.array_dispatch import is_gpu_array

ANGLES = make_angles(5, 360) + 3
GEOMETRIES = {
    "parallel": tomo.ParallelBeam(ANGLES, 7),
    "fan": make_fan_beam(ANGLES, 7),
    "cone": make_cone_beam(ANGLES, 7, 4),
}
SHAPE = 2, 3, 4


@pytest.fixture(params=GEOMETRIES)
def projector(request):
    return tomo.projector(GEOMETRIES[request.param], volume_shape=SHAPE, volume_center=(1, -0.5))


def make_values(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def build_dense_matrix(projector):
    """Return the matrix of a `SHAPE` image, with the axes of its data and then of the image."""
    matrix = projector.matrix().toarray()
    if projector.geometry.couples_rows:
        return matrix.reshape(5, 4, 7, *SHAPE)
    return np.einsum("vcyx,rz->vrczyx", matrix.reshape(5, 7, *SHAPE[1:]), np.eye(SHAPE[0]))


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-4, atol=1e-4)


def test_box_of_fine_voxels_projects_like_its_sphere():
    geometry, center = make_cone_beam(make_angles(12, 360), 40, 30), (6.2, -4.1, 3.3)
    projector = tomo.projector(
        geometry, volume_shape=(52, 54, 57), volume_center=center, voxel_size=0.3
    )
    z, y, x = (0.3 * (np.arange(count) - (count - 1) / 2) for count in projector.box.shape)
    distances = np.sqrt(x**2 + (y[:, None] + 0.4) ** 2 + (z[:, None, None] - 0.2) ** 2)
    data = projector.forward(np.clip(0.5 + (7 - distances) / 0.3, 0, 1))
    # A row measures the mean over its height.
    shifted = (geometry.select_rows(offset, 30) for offset in (-1 / 3, 0, 1 / 3))
    expected = np.mean([project_spheres([(1, 6.2, -3.7, 3.5, 7)], g) for g in shifted], axis=0)
    assert compute_relative_error(data, expected) < 0.02


def test_batches_match_the_matrix(projector):
    matrix, images = build_dense_matrix(projector), make_values(3, 2, *SHAPE)
    data = projector.forward(images)
    assert_close(data, np.einsum("vrczyx,abzyx->abvrc", matrix, images))
    assert_close(projector.adjoint(data), np.einsum("vrczyx,abvrc->abzyx", matrix, data))


def test_no_other_library_is_imported():
    code = (
        "import sys, tomo_scmd.backends.projector; "
        "sys.exit(bool({'torch', 'jax', 'cupy'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.gpu
@pytest.mark.parametrize("compute_device", ["auto", "cpu"])
def test_cupy_arrays_stay_on_the_gpu(projector, compute_device):
    images, geometry = make_values(2, *SHAPE), projector.geometry
    other = tomo.projector(
        geometry, volume_shape=SHAPE, volume_center=(1, -0.5), device=compute_device
    )
    data = other.forward(gpu.upload(images))
    assert_close(data.get(), projector.forward(images))
    assert_close(other.adjoint(data).get(), projector.adjoint(data.get()))


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int64"])
def test_torch_tensors_keep_their_floating_point_type(dtype):
    torch = pytest.importorskip("torch")
    projector = tomo.projector(GEOMETRIES["fan"])
    image = torch.arange(49).reshape(7, 7).T.to(getattr(torch, dtype))
    data = projector.forward(image)
    assert not is_gpu_array(image)
    assert data.dtype == (image.dtype if image.is_floating_point() else torch.float32)
    expected = projector.forward(image.float().numpy())
    assert compute_relative_error(data.float().numpy(), expected) < 0.01
    assert projector.adjoint(data).shape == (7, 7)
    with pytest.raises(tomo.InputError, match="real numbers"):
        projector.forward(image.to(torch.complex64))
    with pytest.raises(tomo.InputError, match=r"\(5, 7\)"):
        projector.adjoint(image)


@pytest.mark.filterwarnings("ignore:Dynamo")
def test_torch_compile_keeps_the_gradient():
    torch = pytest.importorskip("torch")
    projector, image = tomo.projector(GEOMETRIES["fan"]), torch.ones(7, 7, requires_grad=True)
    torch.compile(lambda x: projector.forward(2 * x).sum(), backend="aot_eager")(image).backward()
    assert_close(image.grad, 2 * projector.adjoint(np.ones((5, 7))))


def test_torch_passes_gradcheck(projector):
    torch = pytest.importorskip("torch")
    image = torch.tensor(make_values(*SHAPE), dtype=torch.float64, requires_grad=True)
    data = projector.forward(image).detach().requires_grad_()
    tolerances = {"eps": 1e-2, "atol": 1e-3, "rtol": 1e-3}
    for function, values in (projector.forward, image), (projector.adjoint, data):
        assert torch.autograd.gradcheck(function, values, check_forward_ad=True, **tolerances)
    assert torch.autograd.gradgradcheck(lambda x: projector.forward(x) ** 2, image, **tolerances)


def test_torch_transforms_give_the_matrix(projector):
    torch = pytest.importorskip("torch")
    matrix, image = build_dense_matrix(projector), torch.tensor(make_values(*SHAPE))
    for differentiate in torch.func.jacrev, torch.func.jacfwd:
        assert_close(differentiate(projector.forward)(image), matrix)
    images = torch.tensor(make_values(*SHAPE, 6))
    assert_close(torch.vmap(projector.forward, 3, 3)(images), np.tensordot(matrix, images, 3))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_jax_transforms_give_the_matrix(projector, is_compiled):
    jax = pytest.importorskip("jax")
    compile_function = jax.jit if is_compiled else lambda function: function
    matrix, image = build_dense_matrix(projector), jax.numpy.asarray(make_values(*SHAPE))
    normal_matrix = np.tensordot(matrix, matrix, [(0, 1, 2)] * 2)

    def compute_loss(values):
        return (projector.forward(values) ** 2).sum() / 2

    gradient = compile_function(jax.grad(compute_loss))(image)
    assert isinstance(gradient, jax.Array)
    assert_close(gradient, np.tensordot(normal_matrix, image, 3))
    assert_close(compile_function(jax.hessian(compute_loss))(image), normal_matrix)
    images = make_values(*SHAPE, 6)
    data = compile_function(jax.vmap(projector.forward, 3, 3))(images)
    assert_close(data, np.tensordot(matrix, images, 3))
    back = compile_function(projector.adjoint)(data[..., 0])
    assert_close(back, np.tensordot(normal_matrix, images[..., 0], 3))


def test_unrolled_network_learns():
    pytest.importorskip("torch")
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "unrolled_network.py")
    untrained, trained = (example["train_network"](24, 12, steps)[1] for steps in (0, 80))
    assert trained < 0.92 * untrained
