"""Bounds, masks, initial and prior images, denoisers, and the limited-angle example."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import loadmat
from scipy.ndimage import median_filter
from skimage.restoration import denoise_nl_means

import tomo_scmd as tomo
from examples import htc2022
from tests.support.ground_truth import (
    add_gaussian_noise,
    compute_relative_error,
    make_angles,
    make_disk,
    make_ellipse_scan,
    make_ellipses,
    project_ellipses,
    rasterize_ellipses,
)
from tomo_scmd.cli.main import app


@settings(derandomize=True, max_examples=20, deadline=None)
@given(
    st.sampled_from(["auto", "tv", "huber", "tgv", "directional", "l2", None]),
    st.sampled_from([{}, {"method": "fista"}, {"estimator": "views"}, {"size": 20}]),
    st.integers(0, 99),
)
def test_image_satisfies_bounds_and_mask(regularizer, options, seed):
    scan, rng = make_ellipse_scan(32, 30)[0], np.random.default_rng(seed)
    shape = (options.get("size", 32),) * 2
    lower, mask = rng.uniform(-0.2, 0.4, shape), rng.random(shape) > 0.2
    prior_inputs = {"lower": lower, "upper": 0.9, "mask": mask}
    image = tomo.reconstruct(
        scan, regularizer=regularizer, strength=1, passes=2, **prior_inputs, **options
    ).image
    assert not image[~mask].any()
    assert (image >= lower - 1e-6)[mask].all()
    assert image.max() == pytest.approx(0.9)


@pytest.mark.parametrize("mirror", ["entropy", "sparse"])
def test_image_satisfies_bounds_under_non_euclidean_mirror_maps(mirror):
    scan, truth = make_ellipse_scan(32, 30)
    image = tomo.reconstruct(scan, mirror=mirror, upper=0.9, mask=truth > 0, passes=5).image
    assert image.max() == pytest.approx(0.9, abs=1e-4)
    assert image[truth == 0].max() < 1e-5


def test_prior_image_reduces_sparse_view_error():
    geometry, phantom = (
        tomo.ParallelBeam(make_angles(5), 64),
        make_ellipses(32) + make_disk(0.5, 4, -9, 4),
    )
    scan = tomo.Scan(add_gaussian_noise(project_ellipses(phantom, geometry), 0.01), geometry)
    baseline, with_prior = (
        compute_relative_error(
            tomo.reconstruct(scan, **prior_inputs).image, rasterize_ellipses(phantom, 64)
        )
        for prior_inputs in ({}, {"prior": rasterize_ellipses(make_ellipses(32), 64)})
    )
    assert with_prior < 0.5 * baseline


def test_initial_stack_reduces_error_after_one_pass():
    scan = tomo.simulate("grains", tomo.ParallelBeam(make_angles(14), 48), rows=6)
    warm_started, baseline = (
        tomo.reconstruct(scan, passes=1, start=start).image for start in (scan.truth, None)
    )
    assert compute_relative_error(warm_started, scan.truth) < 0.8 * compute_relative_error(
        baseline, scan.truth
    )


def test_guide_image_reduces_error_and_is_scale_invariant():
    scan = tomo.simulate("grains", tomo.ParallelBeam(make_angles(20), 64), noise=0.05)
    baseline, guided, scaled = (
        tomo.reconstruct(scan, regularizer=regularizer).image
        for regularizer in (
            "tv",
            *(tomo.DirectionalTV(guide=scale * scan.truth) for scale in (1, -1000)),
        )
    )
    assert compute_relative_error(guided, scan.truth) < 0.85 * compute_relative_error(
        baseline, scan.truth
    )
    assert compute_relative_error(guided, scaled) < 1e-3


def test_denoiser_receives_image_units_and_reduces_error():
    scan, truth = make_ellipse_scan(48, 45, noise=0.08)
    quantiles = []

    def denoise(image):
        quantiles.append(np.quantile(image, 0.9))
        return median_filter(image, 3)

    image = tomo.reconstruct(tomo.Scan(100 * scan.data, scan.geometry), regularizer=denoise).image
    assert quantiles[-1] == pytest.approx(100 * np.quantile(truth, 0.9), rel=0.2)
    assert compute_relative_error(image / 100, truth) < 0.7 * compute_relative_error(
        tomo.reconstruct(scan, method="fbp").image, truth
    )


@pytest.mark.parametrize(
    "denoise",
    [lambda image: denoise_nl_means(image, 3, 2, h=0.005), lambda image: image, np.zeros_like],
    ids=["weak non-local means", "identity", "zero"],
)
def test_unsuitable_denoiser_is_no_worse_than_fbp(denoise):
    scan, truth = make_ellipse_scan(48, 24, noise=0.04)
    error, fbp_error = (
        compute_relative_error(tomo.reconstruct(scan, **options).image, truth)
        for options in ({"regularizer": denoise}, {"method": "fbp"})
    )
    assert error < fbp_error


def test_cli_applies_mask_file_and_records_it_in_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mask = np.tri(32) > 0
    np.save("Mask.npy", mask)
    for command in (
        "simulate --size 32 -o a.h5",
        "reconstruct a.h5 -o a.tif --mask Mask.npy --upper .3",
    ):
        assert not app(command.split(), standalone_mode=False)
    result = tomo.load_result("a.tif")
    assert not result.image[..., ~mask].any()
    assert result.image.max() == pytest.approx(0.3)
    assert (result.recipe.mask, result.recipe.upper) == ("Mask.npy", 0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.ones((5, 5))}, r"mask has the shape \(5, 5\)"),
        ({"mask": np.zeros((32, 32))}, "zero everywhere"),
        ({"mask": "missing.npy"}, "missing.npy"),
        ({"lower": 2, "upper": 1}, "upper is below lower"),
        ({"start": np.full((32, 32), np.nan)}, "NaN"),
        ({"upper": 1, "method": "sirt"}, "sirt cannot use upper"),
        ({"upper": 1, "mirror": "pnorm"}, "does not support bounds"),
        ({"prior": 1, "regularizer": None}, "through the regularizer"),
        ({"regularizer": lambda image: image[1:]}, "denoiser must return"),
        ({"regularizer": "tgv", "mirror": "entropy"}, "cannot be paired"),
        ({"loss": "robust", "method": "cgls"}, "needs the method"),
    ],
)
def test_invalid_options_raise_descriptive_errors(options, message):
    with pytest.raises(tomo.TomoError, match=message):
        tomo.reconstruct(make_ellipse_scan(32, 30)[0], **options)


def test_recipe_with_array_mask_requires_mask_argument():
    scan, truth = make_ellipse_scan(32, 30)
    recipe = tomo.reconstruct(scan, mask=truth > 0, passes=1).recipe
    with pytest.raises(tomo.TomoError, match="Pass it as mask too"):
        tomo.reconstruct(scan, recipe=recipe)


def test_limited_angle_example_exceeds_published_score(real_data):
    directory = real_data / "htc2022"
    segmentation = htc2022.segment_acrylic(
        htc2022.load_scan(directory / "htc2022_ta_sparse_example.mat")
    )
    reference = loadmat(directory / "htc2022_ta_full_recon_fbp_seg.mat")["reconFullFbpSeg"]
    assert np.corrcoef(segmentation.ravel(), reference.ravel())[0, 1] > 0.963
