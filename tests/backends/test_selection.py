"""Back end and device selection, and the detection of silent failures."""

import importlib.util
import sys

import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import (
    compute_relative_error,
    make_angles,
    make_cone_beam,
    make_ellipse_scan,
    make_spheres,
    project_spheres,
)
from tomo_scmd.backends import gpu, selection
from tomo_scmd.backends.self_test import run_self_test
from tomo_scmd.geometry import Grid
from tomo_scmd.operators.native import NativeOperator
from tomo_scmd.reporting.summaries import describe_machine

SCAN, TRUTH = make_ellipse_scan(32, 30)


class ZeroForwardOperator(NativeOperator):
    def forward(self, volume):
        return np.zeros((self.geometry.views, self.geometry.columns, volume.shape[2]), np.float32)


class NoOpAdjointOperator(NativeOperator):
    def add_adjoint(self, data, volume):
        pass


class FlippedOperator(NativeOperator):
    def forward(self, volume):
        return super().forward(volume[::-1].copy())


@pytest.fixture
def auto_gpu(enable_auto_gpu):
    enable_auto_gpu()


@pytest.fixture
def hide_library(monkeypatch):
    def hide(library):
        find_spec = importlib.util.find_spec
        monkeypatch.setattr(
            importlib.util,
            "find_spec",
            lambda name, *a: None if name == library else find_spec(name, *a),
        )

    for cached_function in gpu._find_missing_requirement, selection.find_astra_failure:
        cached_function.cache_clear()
    yield hide
    for cached_function in gpu._find_missing_requirement, selection.find_astra_failure:
        cached_function.cache_clear()


def test_self_test_accepts_correct_and_rejects_faulty_operators():
    assert run_self_test(NativeOperator, np.asarray) is None
    assert "known projection" in run_self_test(ZeroForwardOperator, np.asarray)
    assert "known projection" in run_self_test(FlippedOperator, np.asarray)
    assert "back projection" in run_self_test(NoOpAdjointOperator, np.asarray)


def test_malfunctioning_gpu_falls_back_to_cpu_or_raises(monkeypatch, auto_gpu):
    monkeypatch.setattr(
        gpu,
        "find_failure",
        lambda: gpu.DeviceFailure(run_self_test(ZeroForwardOperator, np.asarray), True),
    )
    result = tomo.reconstruct(SCAN)
    assert result.recipe.device == "cpu"
    assert compute_relative_error(result.image, TRUTH) < 0.1
    assert "known projection" in result.notes[-1]
    with pytest.raises(tomo.TomoError, match="known projection"):
        tomo.reconstruct(SCAN, device="cuda")


def test_astra_unwritten_output_is_detected(monkeypatch, hide_library):
    astra = pytest.importorskip("astra")
    projector = tomo.projector(SCAN.geometry, backend="astra", device="cpu")
    monkeypatch.setattr(astra.projector, "direct_FP", lambda *_, out: out)
    with pytest.raises(tomo.TomoError, match="did not complete"):
        projector.forward(TRUTH)
    selection.find_astra_failure.cache_clear()
    with pytest.raises(tomo.TomoError, match="ASTRA does not work"):
        tomo.reconstruct(SCAN, backend="astra", device="cpu")


def test_astra_logged_failure_is_detected(monkeypatch):
    astra = pytest.importorskip("astra")
    projector = tomo.projector(SCAN.geometry, backend="astra", device="cpu")
    astra.log.error("An earlier error from an unrelated call.")
    assert projector.forward(TRUTH).any()

    def log_failure(*_, out):
        out.fill(0)
        astra.log.error("Out of memory.")

    monkeypatch.setattr(astra.projector, "direct_FP", log_failure)
    with pytest.raises(tomo.TomoError, match="did not complete"):
        projector.forward(TRUTH)


def test_astra_3d_failure_is_detected_and_frees_its_arrays(monkeypatch):
    astra = pytest.importorskip("astra")
    operator = selection.BACKENDS["astra"](make_cone_beam(make_angles(9), 8, 4), Grid(8, 1.0))
    ids = []

    def raise_failure(_, volumes, views):
        ids.extend(volumes + views)
        assert [astra.data3d.dimensions(data_id) for data_id in ids] == [(4, 8, 8), (4, 9, 8)]
        raise astra.log.AstraError("Failed to perform BP")

    monkeypatch.setattr(astra.experimental, "do_composite_BP", raise_failure)
    with pytest.raises(tomo.TomoError, match="did not complete"):
        operator.add_adjoint(np.ones((9, 8, 4), np.float32), np.ones((8, 8, 4), np.float32))
    for data_id in ids:
        with pytest.raises(astra.log.AstraError):
            astra.data3d.dimensions(data_id)


def test_without_cupy_auto_uses_cpu_silently_and_cuda_names_the_extra(hide_library, auto_gpu):
    hide_library("cupy")
    result = tomo.reconstruct(SCAN)
    assert (result.recipe.backend, result.recipe.device, result.notes) == ("native", "cpu", ())
    for call in (
        lambda: tomo.reconstruct(SCAN, device="cuda"),
        lambda: tomo.reconstruct(SCAN, method="kaczmarz", device="cuda"),
        lambda: tomo.projector(SCAN.geometry, device="cuda"),
    ):
        with pytest.raises(tomo.TomoError, match=r"CuPy is not installed.*\[gpu\]"):
            call()
    assert ("No cuda", "CuPy is not installed") in describe_machine()


def test_astra_errors_name_the_missing_requirement(hide_library):
    pytest.importorskip("astra")
    hide_library("cupy")
    with pytest.raises(tomo.TomoError, match=r"only on a GPU.*\[gpu\]"):
        tomo.projector(make_cone_beam(make_angles(9), 8, 4), backend="astra")
    selection.find_astra_failure.cache_clear()
    hide_library("astra")
    with pytest.raises(tomo.TomoError, match=r"ASTRA is not installed.*\[gpu\]"):
        tomo.reconstruct(SCAN, backend="astra")


def test_astra_cone_geometry_matches_ours(monkeypatch):
    """The rays that ASTRA's manual defines from its vectors give the exact sphere projections."""
    astra, astra_geometries = pytest.importorskip("astra"), []
    monkeypatch.setattr(
        astra, "create_projector", lambda _, *geometries: astra_geometries.extend(geometries) or 0
    )
    monkeypatch.setattr(astra.projector3d, "delete", str)
    geometry = make_cone_beam([0, 50, 200], 30, 20, center=16.3, center_row=7.6, roll_deg=6)
    selection.BACKENDS["astra"](geometry, Grid(15, 2.0, (3, 1)))._create_projector_3d(24)
    vectors, window = 2 * astra_geometries[0]["Vectors"], astra_geometries[1]["option"]
    source, detector_center, column_step, row_step = np.moveaxis(
        vectors.reshape(-1, 4, 1, 1, 3), 1, 0
    )
    rows, columns = (np.indices((20, 30)) - [[[9.5]], [[14.5]]])[..., None]
    rays = detector_center + columns * column_step + rows * row_step - source
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    chords = 0
    for value, *center, radius in make_spheres(15):
        distances = np.linalg.norm(np.cross(center - source, rays), axis=-1)
        chords += 2 * value * np.sqrt(np.maximum(radius**2 - distances**2, 0))
    assert compute_relative_error(chords, project_spheres(make_spheres(15), geometry)) < 1e-4
    z_limits = 2 * window["WindowMinZ"], 2 * window["WindowMaxZ"]
    assert z_limits == pytest.approx((-3.5 - 7.6, 20.5 - 7.6))


def test_sparse_backend_rejects_cuda():
    with pytest.raises(tomo.TomoError, match="on the CPU"):
        tomo.reconstruct(SCAN, backend="sparse", device="cuda")


def test_auto_does_not_probe_the_gpu_if_disabled_or_the_job_is_small(monkeypatch):
    monkeypatch.setattr(gpu, "find_failure", sys.exit)
    workload = selection.Workload(SCAN.geometry, 10**12)
    assert selection.resolve_backend(tomo.Recipe(), workload)[0].device == "cpu"
    monkeypatch.setattr(selection, "AUTO_MAY_TAKE_GPU", True)
    assert tomo.reconstruct(SCAN, passes=1).recipe.device == "cpu"


@pytest.mark.gpu
def test_auto_selects_the_gpu_only_for_supported_settings(auto_gpu):
    class CustomRegularizer(tomo.Regularizer):
        def value(self, w):
            return 0.0

        def resolve(self, mirror, dual, weight):
            return np.asarray(dual) / (1 + weight)

    def get_selected_device(**settings):
        return tomo.reconstruct(SCAN, strength=1, passes=1, **settings).recipe.device

    assert get_selected_device() == get_selected_device(regularizer=tomo.Huber()) == "cuda"
    assert get_selected_device(regularizer=np.asarray) == "cuda"
    assert (
        get_selected_device(regularizer=CustomRegularizer())
        == get_selected_device(backend="sparse")
        == "cpu"
    )
    assert (
        get_selected_device(method="kaczmarz")
        == get_selected_device(estimator="rays", batch=64)
        == "cpu"
    )
    assert dict(describe_machine())["Device"].startswith("cuda")
