import numpy as np
import pytest

import tomo_scmd as tomo
from tests.support.ground_truth import (
    compute_relative_error,
    make_angles,
    make_disk,
    make_ellipses,
    project_ellipses,
    rasterize_ellipses,
)

GEOMETRY = tomo.ParallelBeam(make_angles(60), 48)
ELLIPSES = make_ellipses(24, 0.02)
PROJECTIONS = np.stack([project_ellipses(ELLIPSES, GEOMETRY)] * 5, axis=1)


def test_from_counts_accepts_one_flat_or_a_stack():
    flat = 1000 + 10 * np.arange(48) + 100 * np.arange(5)[:, None]
    counts = 50 + (flat - 50) * np.exp(-PROJECTIONS)
    for flats in flat, flat[None], [flat - 3, flat + 3]:
        scan = tomo.Scan.from_counts(counts, GEOMETRY, flats=flats, darks=np.full((5, 48), 50))
        np.testing.assert_allclose(scan.data, PROJECTIONS, atol=1e-6)
        assert scan.weights is None
    sinogram_scan = tomo.Scan.from_counts(counts[:, 0], GEOMETRY, flats=[flat[0]] * 3, darks=50)
    np.testing.assert_allclose(sinogram_scan.data, PROJECTIONS[:, 0], atol=1e-6)


def test_counts_below_dark_get_zero_weight_without_integer_underflow():
    counts = np.round(100 + 5000 * np.exp(-PROJECTIONS)).astype(np.uint16)
    flat, dark = np.full((5, 48), 5100, np.uint16), np.full((5, 48), 100, np.uint16)
    counts[3, 1, 20], counts[7, 2, 21], flat[4, 9] = 0, 90, 100
    scan = tomo.Scan.from_counts(counts, GEOMETRY, flats=flat, darks=dark)
    assert scan.weights[3, 1, 20] == scan.weights[7, 2, 21] == scan.weights[:, 4, 9].max() == 0
    assert scan.notes[0].startswith("62 of 14,400")
    assert scan.data[7, 2, 21] == pytest.approx(PROJECTIONS[7, 2, 21], abs=0.02)
    assert (
        compute_relative_error(tomo.reconstruct(scan).image[4], rasterize_ellipses(ELLIPSES, 48))
        < 0.08
    )


@pytest.mark.parametrize("method", ["scmd", "fbp", "sirt", "kaczmarz"])
def test_non_finite_values_do_not_propagate(method):
    data = PROJECTIONS.copy()
    data[5, 0, 20], data[9, 1, 30], data[:, 3], data[17, 4] = np.nan, np.inf, np.nan, np.nan
    clean, corrupted = (
        tomo.reconstruct(tomo.Scan(d, GEOMETRY), method=method, passes=8)
        for d in (PROJECTIONS, data)
    )
    assert np.isnan(data[5, 0, 20])
    assert np.isfinite(corrupted.image).all()
    for row in 0, 1, 2, 4:
        truth = rasterize_ellipses(ELLIPSES, 48)
        assert compute_relative_error(corrupted.image[row], truth) < 1.15 * compute_relative_error(
            clean.image[row], truth
        )
    if method == "scmd":
        assert corrupted.recipe.strength_scale == pytest.approx(
            clean.recipe.strength_scale, rel=0.1
        )


def test_zero_weight_values_do_not_affect_the_image():
    weights = np.random.default_rng(0).random(PROJECTIONS.shape) > 0.3
    images = [
        tomo.reconstruct(
            tomo.Scan(np.where(weights, PROJECTIONS, fill_value), GEOMETRY, weights=weights)
        ).image
        for fill_value in (0, 1e6)
    ]
    np.testing.assert_array_equal(*images)
    assert compute_relative_error(images[0][2], rasterize_ellipses(ELLIPSES, 48)) < 0.08


def test_sinogram_order_raises_error_with_the_expected_shape():
    with pytest.raises(tomo.TomoError, match=r"\(60, rows, 48\).*Reorder"):
        tomo.Scan(PROJECTIONS.swapaxes(0, 1), GEOMETRY)


def test_swapped_axes_of_equal_length_are_detected():
    geometry = tomo.ParallelBeam(make_angles(32), 32)
    cone_projections = np.stack(
        [project_ellipses(make_disk(1, 5, 3, 2 + row / 5), geometry) for row in range(32)], axis=1
    )
    for data in cone_projections, cone_projections[:, 9]:
        assert tomo.Scan(data, geometry).data.shape == data.shape
        with pytest.raises(tomo.TomoError, match="swapped"):
            tomo.Scan(data.swapaxes(0, 1), geometry)
    with pytest.raises(tomo.TomoError, match="swapped"):  # ASTRA's order, with its vectors.
        tomo.Scan(cone_projections.swapaxes(0, 1), geometry.to_vectors(32))
    truncated_rod = np.stack([project_ellipses([(1, 0, 0, 60, 5)], geometry)] * 32, axis=1)
    assert tomo.Scan(truncated_rod, geometry).rows == 32


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: tomo.Scan(PROJECTIONS * np.nan, GEOMETRY), "no usable value"),
        (lambda: tomo.Scan(PROJECTIONS * 1j, GEOMETRY), "real numbers"),
        (lambda: tomo.Scan(PROJECTIONS, GEOMETRY, weights=-PROJECTIONS), "nonnegative"),
        (lambda: tomo.Scan(PROJECTIONS, GEOMETRY, weights=np.ones(7)), "shape"),
        (lambda: tomo.Scan(PROJECTIONS, make_angles(60)), "ParallelBeam"),
        (
            lambda: tomo.Scan.from_counts(PROJECTIONS, GEOMETRY, flats=np.ones((4, 48))),
            r"\(5, 48\)",
        ),
        (lambda: tomo.Scan.from_counts(PROJECTIONS + 5, GEOMETRY, flats=1, darks=9), "swapped"),
    ],
)
def test_invalid_input_raises_error(create, message):
    with pytest.raises(tomo.TomoError, match=message):
        create()


def test_array_that_refuses_conversion_raises_input_error():
    class TensorWithGradient:
        def __array__(self, dtype=None, copy=None):
            raise RuntimeError("Use tensor.detach().numpy() instead.")

    with pytest.raises(tomo.InputError, match=r"data cannot be converted.*detach"):
        tomo.Scan(TensorWithGradient(), GEOMETRY)
