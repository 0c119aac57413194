"""The GPU reproduces the CPU's images, also with limited GPU memory."""

import contextlib
import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import tomo_scmd as tomo
from tests.support.ground_truth import (
    add_gaussian_noise,
    compute_relative_error,
    make_angles,
    make_cone_beam,
    make_fan_beam,
    make_spheres,
    project_ellipses,
    project_rod_phantom,
    project_spheres,
)
from tomo_scmd.backends import gpu
from tomo_scmd.backends.selection import BACKENDS
from tomo_scmd.geometry import Grid
from tomo_scmd.io.recipes import serialize_recipe

pytestmark = pytest.mark.gpu


def make_stack(geometry, rows):
    return tomo.Scan(add_gaussian_noise(project_rod_phantom(geometry, rows), 0.02), geometry)


def make_poisson_scan(scan, photons):
    counts = np.random.default_rng(0).poisson(photons * np.exp(-2 * scan.data / scan.data.max()))
    return tomo.Scan.from_counts(counts, scan.geometry, flats=photons)


PARALLEL = tomo.ParallelBeam(make_angles(30), 32, center=16.2)
CONE = make_cone_beam(make_angles(36, 360), 28, 20)
STACK = make_stack(PARALLEL, 5)
SCANS = {
    "slice": tomo.Scan(STACK.data[:, 2], PARALLEL),
    "stack": STACK,
    "fan": make_stack(make_fan_beam(make_angles(36, 360), 32), 2),
    "cone": tomo.Scan(add_gaussian_noise(project_spheres(make_spheres(14), CONE), 0.02), CONE),
    "counts": make_poisson_scan(STACK, 500),
    "low counts": make_poisson_scan(STACK, 4),
}
DISK = np.hypot(*(np.indices((32, 32)) - 15.5)) < 15
FIXED_SETTINGS = {"strength": 1, "passes": 2}


def reconstruct_on_gpu_and_cpu(scan, **settings):
    results = [tomo.reconstruct(scan, device=device, **settings) for device in ("cuda", "cpu")]
    assert [result.recipe.device for result in results] == ["cuda", "cpu"]
    assert (type(results[0].image), results[0].image.dtype) == (np.ndarray, np.float32)
    return results


@pytest.mark.parametrize("name", ["slice", "stack", "fan", "cone"])
@pytest.mark.parametrize(
    "settings",
    [
        *({"method": method} for method in ("fbp", "sirt", "sart", "cgls", "mlem", "fista")),
        *({"regularizer": name} for name in ("tv", "huber", "tgv", "directional", "adaptive")),
    ],
    ids=lambda settings: next(iter(settings.values())),
)
def test_methods_and_regularizers_match_the_cpu(name, settings):
    on_gpu, on_cpu = reconstruct_on_gpu_and_cpu(SCANS[name], **FIXED_SETTINGS | settings)
    # Directional TV stores its field in 16-bit fixed point, whose rounding can differ.
    is_fixed_point = on_gpu.recipe.regularizer in ("directional", "adaptive")
    assert compute_relative_error(on_gpu.image, on_cpu.image) < (2e-4 if is_fixed_point else 2e-5)


@pytest.mark.parametrize(
    "settings",
    [
        *({"regularizer": name} for name in ("l1", "l2", "entropy", None)),
        *({"mirror": mirror} for mirror in ("entropy", "sparse", "pnorm")),
        *({"output_rule": rule} for rule in ("uniform", "epoch", "random")),
        {"regularizer": "l2", "mirror": "entropy"},
        {"regularizer": "entropy", "prior": 0.1 + DISK},
        {"regularizer": "tv", "prior": 0.5 * DISK, "upper": 1.2},
        {"regularizer": tomo.DirectionalTV(guide=1.0 * DISK)},
        {"regularizer": tomo.TGV(across_slices=False)},
        {"regularizer": lambda image: gaussian_filter(image, 1)},
        {"mask": DISK, "start": 0.5 * DISK, "nonnegative": False},
        {"estimator": "views"},
        {"loss": "robust"},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_components_and_constraints_match_the_cpu(settings):
    on_gpu, on_cpu = reconstruct_on_gpu_and_cpu(STACK, **FIXED_SETTINGS | settings)
    assert compute_relative_error(on_gpu.image, on_cpu.image) < 2e-4


@pytest.mark.parametrize("name", SCANS)
def test_automatic_settings_match_the_cpu(name):
    on_gpu, on_cpu = reconstruct_on_gpu_and_cpu(SCANS[name])
    assert on_gpu.recipe.model_copy(update={"device": "cpu"}) == on_cpu.recipe
    assert (on_gpu.recipe.loss == "poisson") == (name == "low counts")
    assert compute_relative_error(on_gpu.image, on_cpu.image) < 5e-4


def test_tooth_scan_matches_the_cpu(tooth_file, require_real_gpu):
    on_gpu, on_cpu = reconstruct_on_gpu_and_cpu(tomo.load(tooth_file))
    assert compute_relative_error(on_gpu.image, on_cpu.image) < 5e-4


def test_same_seed_gives_the_same_image_from_any_thread():
    def reconstruct_image(_):
        return tomo.reconstruct(STACK, device="cuda", **FIXED_SETTINGS).image

    with ThreadPoolExecutor(3) as pool:
        for image in pool.map(reconstruct_image, range(3)):
            np.testing.assert_array_equal(image, reconstruct_image(0))


def test_astra_calls_on_one_gpu_are_serialized(monkeypatch):
    astra, active_calls, concurrency = pytest.importorskip("astra"), [], []

    def record_call(*_, out):
        active_calls.append(out)
        time.sleep(0.02)
        concurrency.append(len(active_calls))
        active_calls.pop().fill(0)

    def project_forward(_):
        operator = BACKENDS["astra"](make_fan_beam(make_angles(4, 360), 8), Grid(8, 1.0))
        operator.forward(gpu.upload(np.ones((8, 8, 1))))

    monkeypatch.setattr(astra.projector, "direct_FP", record_call)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(project_forward, range(6)))
    assert concurrency == [1] * 6


def test_comparison_objectives_match_the_cpu():
    scan = tomo.simulate("ellipses", PARALLEL, noise=0.02)
    on_gpu, on_cpu = (
        tomo.compare(scan, ["scmd", "sirt"], device=device, **FIXED_SETTINGS)
        for device in ("cuda", "cpu")
    )
    for gpu_trial, cpu_trial in zip(on_gpu.trials, on_cpu.trials, strict=True):
        assert gpu_trial.curve[-1].objective == pytest.approx(
            cpu_trial.curve[-1].objective, rel=1e-3
        )


def test_compilation_writes_nothing_to_the_working_directory(
    tmp_path, monkeypatch, require_real_gpu
):
    import cupy

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "1")
    assert cupy.ElementwiseKernel("", "float32 y", "y = 7", "seven")(size=1).get() == 7
    assert not any(tmp_path.iterdir())


@contextlib.contextmanager
def limit_gpu_memory(limit_bytes):
    import cupy

    pool = cupy.get_default_memory_pool()
    gc.collect()
    gpu.release_memory()
    pool.set_limit(size=int(pool.used_bytes() + limit_bytes))
    try:
        yield
    finally:
        pool.set_limit(size=0)


TALL_STACK = make_stack(PARALLEL, 60)
GUIDE = np.linspace(0.5, 2, 60)[:, None, None] * DISK
TALL_CONE = make_cone_beam(make_angles(36, 360), 28, 60, source_to_axis=120, source_to_detector=180)


@pytest.mark.parametrize(
    ("scan", "settings", "limit_bytes"),
    [
        (TALL_STACK, {}, 2.4e6),
        (TALL_STACK, {"upper": GUIDE, "passes": 8}, 2.8e6),
        (TALL_STACK, {"regularizer": tomo.DirectionalTV(guide=GUIDE), **FIXED_SETTINGS}, 2.4e6),
        (TALL_STACK, {"method": "fbp"}, 0.8e6),
        (
            tomo.Scan(
                add_gaussian_noise(project_spheres(make_spheres(14), TALL_CONE), 0.02), TALL_CONE
            ),
            {},
            2.6e6,
        ),
    ],
    ids=["default", "bounds", "guide", "fbp", "cone"],
)
def test_volume_larger_than_gpu_memory_is_reconstructed_in_slabs(scan, settings, limit_bytes):
    full = tomo.reconstruct(scan, device="cuda", **settings)
    with limit_gpu_memory(limit_bytes):
        in_slabs = tomo.reconstruct(scan, device="cuda", **settings)
    assert (in_slabs.recipe.device, in_slabs.recipe.strength) == ("cuda", full.recipe.strength)
    assert "slabs" in in_slabs.notes[-1]
    assert in_slabs.notes[:-1] == full.notes
    assert compute_relative_error(in_slabs.image, full.image) < 0.02


def test_out_of_memory_during_a_run_retries_with_smaller_slabs(monkeypatch, require_real_gpu):
    full = tomo.reconstruct(TALL_STACK, device="cuda", **FIXED_SETTINGS)
    monkeypatch.setattr(gpu, "require", lambda *_: None)
    with limit_gpu_memory(2e6):
        in_slabs = tomo.reconstruct(TALL_STACK, device="cuda", **FIXED_SETTINGS)
        with pytest.raises(tomo.TomoError, match="ran out of memory"):
            list(tomo.iterate(TALL_STACK, device="cuda", **FIXED_SETTINGS))
    assert "slabs" in in_slabs.notes[-1]
    assert compute_relative_error(in_slabs.image, full.image) < 0.02


def test_insufficient_gpu_memory_raises_or_falls_back_to_cpu(enable_auto_gpu):
    enable_auto_gpu()
    with limit_gpu_memory(2e4):
        for run in tomo.reconstruct, lambda *a, **k: next(tomo.iterate(*a, **k)):
            with pytest.raises(tomo.TomoError, match="device cpu"):
                run(TALL_STACK, device="cuda", **FIXED_SETTINGS)
            result = run(TALL_STACK, **FIXED_SETTINGS)
            assert (result.recipe.device, result.diagnostics[-1].code) == ("cpu", "cpu_fallback")


def test_recipe_records_the_device_without_fixing_it(tmp_path, enable_auto_gpu):
    on_cpu = tomo.reconstruct(STACK, **FIXED_SETTINGS)
    tomo.reconstruct(STACK, device="cuda", **FIXED_SETTINGS).save(tmp_path / "a.tif")
    saved = tomo.load_recipe(tmp_path / "a.tif")
    assert (on_cpu.recipe.device, saved.device) == ("cpu", "cuda")
    assert "device" not in serialize_recipe(on_cpu.recipe) + serialize_recipe(saved)
    assert tomo.reconstruct(STACK, recipe=saved).recipe.device == "cpu"
    enable_auto_gpu()
    assert tomo.reconstruct(STACK, recipe=on_cpu.recipe).recipe.device == "cuda"


def test_interrupted_run_resumes_on_another_device(tmp_path):
    def interrupt(stage):
        if stage.done == 2:
            raise InterruptedError

    settings, stages = {"output": tmp_path / "a.npy", "slab": 15, **FIXED_SETTINGS}, []
    with pytest.raises(InterruptedError):
        tomo.reconstruct(TALL_STACK, device="cuda", progress=interrupt, **settings)
    result = tomo.reconstruct(TALL_STACK, device="cpu", progress=stages.append, **settings)
    assert min(stage.done for stage in stages if stage.total) >= 2
    assert (
        compute_relative_error(
            result.image[:], tomo.reconstruct(TALL_STACK, **FIXED_SETTINGS).image
        )
        < 0.02
    )


@pytest.mark.parametrize("scheduler", [None, "gpus", "cluster"])
def test_slabs_run_on_gpus_with_every_scheduler(scheduler, tmp_path, monkeypatch, enable_auto_gpu):
    settings, gpu_indices, find_failure = {"slab": 15, **FIXED_SETTINGS}, set(), gpu.find_failure
    on_cpu = tomo.reconstruct(TALL_STACK, output=tmp_path / "cpu.npy", device="cpu", **settings)
    if scheduler != "gpus":
        enable_auto_gpu()
    monkeypatch.setattr(gpu, "describe_devices", lambda: ["GPU 0", "GPU 0 again"])
    monkeypatch.setattr(
        gpu, "find_failure", lambda: gpu_indices.add(gpu.assigned_index.get()) or find_failure()
    )
    with contextlib.ExitStack() as exit_stack:
        if scheduler == "cluster":
            distributed = pytest.importorskip("distributed")
            options = {"dashboard_address": None, "host": "127.0.0.1", "protocol": "tcp"}
            scheduler = exit_stack.enter_context(
                distributed.Client(n_workers=2, processes=False, set_as_default=False, **options)
            )
        result = tomo.reconstruct(
            TALL_STACK, output=tmp_path / "a.npy", scheduler=scheduler, **settings
        )
    assert result.recipe.device == "cuda"
    assert gpu_indices - {None} == ({0, 1} if scheduler else set())
    assert compute_relative_error(result.image[:], on_cpu.image[:]) < 2e-4


def test_metal_prior_and_truncated_start_match_the_cpu():
    ellipses = [(0.02, 0, 0, 22, 20), (0.5, 4, 2, 2, 2)]
    scan = tomo.Scan(add_gaussian_noise(project_ellipses(ellipses, PARALLEL), 0.01), PARALLEL)
    model = (0.1, 0.05, 2, 3, 0, 0, 0, 0, 0, 0, 0.05, 0)
    prepared = tomo.prepare(scan, metal=model, air_offset=0)
    on_gpu, on_cpu = reconstruct_on_gpu_and_cpu(prepared, **FIXED_SETTINGS)
    assert on_cpu.recipe.object_width > 40
    assert compute_relative_error(on_gpu.image, on_cpu.image) < 0.01
