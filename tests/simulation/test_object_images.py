"""An image file is simulated as a viewer shows it."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import tomo_scmd as tomo

GEOMETRY = tomo.ParallelBeam([0, 60, 120], 16)
GRAYS = np.pad(np.arange(40, 240, 2, dtype=np.uint8).reshape(10, 10), 3)
ALPHA = np.uint8(255) * (GRAYS > 0)
HIDDEN = np.where(ALPHA, GRAYS, np.uint8(77))  # Transparent pixels have a color too.


def write_palette_tiff(path):
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    image = Image.fromarray(order[GRAYS])
    image.putpalette(np.repeat(np.argsort(order), 3).astype(np.uint8).tobytes())
    image.save(path)


def write_hounsfield_tiff(path):
    values = 6 * GRAYS.astype(np.int16) - 1000
    values[:2, :2] = -3024
    tifffile.imwrite(path, values)


WRITERS = {
    "palette.tif": write_palette_tiff,
    "hounsfield.tif": write_hounsfield_tiff,
    "inverted.tif": lambda path: tifffile.imwrite(path, 255 - GRAYS, photometric="miniswhite"),
    "gray_alpha.tif": lambda path: Image.fromarray(np.dstack([HIDDEN, ALPHA])).save(path),
    "gray_alpha.png": lambda path: Image.fromarray(np.dstack([HIDDEN, ALPHA])).save(path),
    "rgba.tif": lambda path: Image.fromarray(np.dstack([HIDDEN] * 3 + [ALPHA])).save(path),
    "drawing.png": lambda path: Image.fromarray(np.dstack([0 * GRAYS] * 3 + [255 - GRAYS])).save(
        path
    ),
    "channel.npy": lambda path: np.save(path, GRAYS[..., None]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_stored_forms_give_the_same_object(name, tmp_path):
    WRITERS[name](tmp_path / name)
    truth = tomo.simulate(tmp_path / name, GEOMETRY).truth
    np.testing.assert_allclose(truth / truth.max(), GRAYS / GRAYS.max(), atol=1e-5)


def test_other_signed_values_are_unchanged(tmp_path):
    np.save(tmp_path / "a.npy", values := np.linspace(-3000, 3000, 256).reshape(16, 16))
    np.testing.assert_allclose(tomo.simulate(tmp_path / "a.npy", GEOMETRY).truth, values, 1e-5)


def test_baselines_are_fair_on_an_image_that_reaches_its_edges():
    ramp = np.tile(np.linspace(0.2, 1, 48), (48, 1))
    scan = tomo.simulate(ramp, tomo.ParallelBeam(np.arange(0, 180, 4), 48))
    sirt, scmd = tomo.compare(scan, "sirt,scmd", noise=0.02).table
    assert sirt["psnr"] > 20
    assert scmd["objective"] < sirt["objective"]
