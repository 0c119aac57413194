"""Read user-supplied images: objects to simulate, masks and priors."""

import math
from typing import Any, NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageOps
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from tomo_scmd.errors import InputError
from tomo_scmd.io.filesystem.files import PathLike, translate_read_errors
from tomo_scmd.io.tiff import SINGLE_FILE_FLAGS, SUFFIXES

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_MAX_BLACK_FRACTION = 0.25
_AIR_HU, _MIN_AIR_FRACTION = -1000, 0.02
_MAX_VALUES = 2**27
_MAX_AXIS_LENGTH = 8192


class _StoredImage(NamedTuple):
    values: NDArray[Any]
    displayed: NDArray[Any]
    """The gray values that a viewer shows, which differ for a palette or an inverted scale."""
    alpha: NDArray[Any] | None = None
    """The opacity, from 0 to 1."""
    white: float = 1.0


def read_image_file(path: PathLike) -> NDArray[Any]:
    """Read a grayscale (y, x) image or (z, y, x) stack, in which transparent pixels are zero.

    NPY and TIFF values are unchanged; PNG and JPEG values are scaled to [0, 1].
    """
    image = _read_stored_image(path)
    return image.values if image.alpha is None else image.values * image.alpha


def read_object_image(path: PathLike) -> NDArray[Any]:
    """Read an object to simulate, as a viewer shows it.

    A palette is applied. Transparent pixels are black, or white behind a black drawing. Hounsfield
    units are shifted, so that air is zero.
    """
    image = _read_stored_image(path)
    values = image.displayed
    if image.alpha is not None:
        is_black = (values * image.alpha).max() < _MAX_BLACK_FRACTION * image.white
        values = values * image.alpha + (1 - image.alpha) * image.white * is_black
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    return np.maximum(values.astype(float) - _AIR_HU, 0) if _is_hounsfield(values) else values


def _is_hounsfield(values: NDArray[Any]) -> bool:
    """Return whether air is common. Lower values only pad the corners, with one constant."""
    if not values.size or values.dtype.kind not in "if":
        return False
    is_air = np.abs(values.astype(float) - _AIR_HU) < 60
    below_air = values[values < _AIR_HU - 200]
    is_padded = not below_air.size or np.mean(below_air == below_air.min()) > 0.5
    return bool(is_air.mean() > _MIN_AIR_FRACTION and is_padded)


def _read_stored_image(path: PathLike) -> _StoredImage:
    with translate_read_errors(path, "an image (NPY, TIFF, PNG or JPEG)") as path:
        if path.suffix.lower() == ".npy":
            stored = np.load(path, mmap_mode="r", allow_pickle=False)
            _check_image_size(stored.shape)
            return _StoredImage(values := np.array(stored), values)
        if path.suffix.lower() in SUFFIXES:
            with tifffile.TiffFile(path, **SINGLE_FILE_FLAGS) as file:
                return _read_tiff(file)
        with Image.open(path, formats=["PNG", "JPEG"]) as opened:
            _check_image_size(opened.size)
            image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I"):
            return _StoredImage(values := np.asarray(image) / 65535, values)
        colors = np.asarray(image.convert("RGBA")) / 255
        return _StoredImage(values := colors[..., :3] @ _LUMA_WEIGHTS, values, colors[..., 3])


def _read_tiff(file: tifffile.TiffFile) -> _StoredImage:
    series, page = file.series[0], file.pages.first
    _check_image_size(series.shape)
    values, alpha = series.asarray(), None
    white = 1.0 if values.dtype.kind == "f" else 2.0**page.bitspersample - 1
    is_color = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    # With unspecified extra samples, a gray image is a stack.
    has_alpha = bool(page.extrasamples) and page.extrasamples[0] != EXTRASAMPLE.UNSPECIFIED
    if "S" in series.axes and (is_color or has_alpha):
        samples = np.moveaxis(values, series.axes.index("S"), -1)
        values = samples[..., :3] @ _LUMA_WEIGHTS if is_color else samples[..., 0]
        if has_alpha and page.extrasamples[0] == EXTRASAMPLE.UNASSALPHA:  # Else it is applied.
            alpha = np.clip(samples[..., 3 if is_color else 1] / white, 0, 1)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        grays = page.colormap.T @ _LUMA_WEIGHTS / 65535
        return _StoredImage(values, grays[values.astype(np.intp)], alpha)
    is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u"
    return _StoredImage(values, white - values if is_inverted else values, alpha, white)


def _check_image_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > _MAX_VALUES or max(shape, default=0) > _MAX_AXIS_LENGTH:
        raise InputError(
            f"the image has the shape {shape}; the limits are {_MAX_AXIS_LENGTH:,} per axis and "
            f"{_MAX_VALUES:,} values. Scale it down."
        )
