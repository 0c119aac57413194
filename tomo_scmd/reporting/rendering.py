"""Convert arrays to images for display."""

import io
import math

import numpy as np
from PIL import Image

from tomo_scmd.array_types import Array
from tomo_scmd.io.writers.preview import DisplayWindow
from tomo_scmd.simulation.metrics import ZERO_TOLERANCE

GRAY = ("#000000", "#ffffff")
DIVERGING = ("#2166ac", "#ffffff", "#b2182b")

_UPSCALED_SIZE, _MAX_SIZE = 384, 1024


def encode_png(
    image: Array, window: DisplayWindow, colors: tuple[str, ...] = GRAY, max_size: int = _MAX_SIZE
) -> bytes:
    """Encode an image as a palette PNG.

    Small images are upscaled by nearest neighbor, because a browser would blur their voxels.

    Args:
        image: A (rows, columns) array. NaN is displayed as zero.
        window: The values that map to the first and the last color.
        colors: Evenly spaced color stops, as "#rrggbb".
        max_size: Larger images are downscaled to this side length, in pixels.
    """
    normalized = (np.nan_to_num(image.astype(float)) - window.low) / (window.high - window.low)
    bitmap = Image.fromarray(np.round(255 * np.clip(normalized, 0, 1)).astype(np.uint8))
    bitmap.thumbnail((max_size, max_size))
    zoom = max(_UPSCALED_SIZE // max(bitmap.size), 1)
    bitmap = bitmap.resize((bitmap.width * zoom, bitmap.height * zoom), Image.Resampling.NEAREST)
    stops = np.array([list(bytes.fromhex(color[1:])) for color in colors])
    channels = [np.interp(np.arange(256), np.linspace(0, 255, len(stops)), c) for c in stops.T]
    bitmap.putpalette(np.stack(channels, axis=1).round().astype(np.uint8).tobytes())
    buffer = io.BytesIO()
    bitmap.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def limit_aspect_ratio(image: Array) -> Array:
    """Resample the rows of `image` so that its height is from a third of its width to its width."""
    row_count, column_count = image.shape
    height = int(np.clip(row_count, column_count // 3, column_count))
    return image[np.arange(height) * row_count // height]


def crop_square(image: Array, x: float, y: float, factor: float) -> Array:
    """Crop a square of 1 / `factor` of the height around (x, y), from 0 to 1 from the top left."""
    height = len(image)
    side = max(round(height / factor), 2)
    top, left = (int(np.clip(center * height - side / 2, 0, height - side)) for center in (y, x))
    return image[top : top + side, left : left + side]


def mark_row(image: Array, row: int, window: DisplayWindow) -> Array:
    """Return a copy of `image` with a dashed line along `row`."""
    marked = image.copy()
    marked[row] = np.where(np.arange(image.shape[1]) // max(len(image) // 48, 1) % 2, *window)
    return marked


def compute_error_maps(images: list[Array], truth: Array) -> tuple[list[Array], DisplayWindow]:
    """Return each image minus `truth`, and a common window that is symmetric about zero."""
    errors = [image - truth for image in images]
    limit = DisplayWindow.from_image(np.abs(errors)).high
    return errors, DisplayWindow(-limit, limit)


def extract_sections(volume: Array, z: int, y: int, x: int) -> list[Array]:
    """Return the three orthogonal sections through the voxel (z, y, x)."""
    return [volume[z], limit_aspect_ratio(volume[:, y]), limit_aspect_ratio(volume[:, :, x])]


def compute_nonzero_map(image: Array) -> Array:
    return (np.abs(image) > ZERO_TOLERANCE).astype(np.float32)


def choose_scale_bar_length(width: float) -> float:
    """Return the largest 1, 2 or 5 times a power of ten that is at most a quarter of `width`."""
    power = 10.0 ** math.floor(math.log10(width / 4))
    return max(step * power for step in (1, 2, 5) if step == 1 or step * power <= width / 4)


def format_length(length: float, unit: str) -> str:
    """Return a label such as "2 mm" or "20 pixels", for a `unit` from `get_unit_name`."""
    return f"{length:g} {unit}{'s' * (unit in ('pixel', 'unit') and length != 1)}"
