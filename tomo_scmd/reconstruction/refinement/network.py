"""The refinement network: a U-Net at 1/2, 1/4 and 1/8 of the resolution.

`compute_correction` uses only operations that NumPy, CuPy and PyTorch share, so that training and
inference run one definition.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Layer(NamedTuple):
    """A convolution with zero padding and a bias."""

    input_channels: int
    output_channels: int
    kernel_size: int
    negative_slope: float = 0.1
    """That of the leaky ReLU which follows it; 1 for none."""


LAYERS = {
    "encode_half": Layer(15, 16, 3),
    "down_to_quarter": Layer(68, 32, 1),
    "encode_quarter": Layer(32, 32, 3),
    "down_to_eighth": Layer(143, 32, 1),
    "encode_eighth": Layer(32, 32, 3),
    "decode_eighth": Layer(32, 32, 3),
    "up_to_quarter": Layer(32, 128, 1, negative_slope=1),
    "decode_quarter": Layer(32, 32, 3),
    "up_to_half": Layer(32, 64, 1, negative_slope=1),
    "decode_half": Layer(16, 16, 3),
    "output": Layer(16, 8, 3, negative_slope=1),
}
RECEPTIVE_RADIUS = 32
"""The distance in voxels beyond a cell within which features affect the cell's output."""

Convolve = Callable[[str, Sequence[Any]], Any]
"""Apply the named layer to the concatenated channels of (batch, channels, y, x) arrays."""


def compute_correction(convolve: Convolve, full: Any, half: Any, quarter: Any, eighth: Any) -> Any:
    """Return the (batch, y, x) correction in units of `Features.scale`."""
    phases = _pack_pixels(full)
    fine = convolve("encode_half", [phases, half])
    middle = convolve(
        "encode_quarter", [convolve("down_to_quarter", [_pack_pixels(fine), quarter])]
    )
    coarse = convolve("down_to_eighth", [_pack_pixels(middle), eighth])
    coarse = coarse + convolve("decode_eighth", [convolve("encode_eighth", [coarse])])
    middle = convolve(
        "decode_quarter", [middle + _unpack_pixels(convolve("up_to_quarter", [coarse]))]
    )
    fine = convolve("decode_half", [fine + _unpack_pixels(convolve("up_to_half", [middle]))])
    output = convolve("output", [fine])
    # The last four channels are gains on the three full-resolution bands and on the z curvature.
    gains = 0.5 * output[:, 4:] / (1 + 0.5 * abs(output[:, 4:]))
    correction = 0.2 * output[:, :4] + gains[:, 3:] * half[:, :1]
    for band in range(3):
        correction = correction + gains[:, band, None] * phases[:, 4 * band : 4 * band + 4]
    return _unpack_pixels(correction)[:, 0]


def _pack_pixels(values: Any) -> Any:
    """Turn each 2 × 2 block of pixels into four channels."""
    batch, channels, height, width = values.shape
    blocks = values.reshape(batch, channels, height // 2, 2, width // 2, 2)
    phases = blocks.swapaxes(2, 3).swapaxes(4, 5).swapaxes(3, 4)
    return phases.reshape(batch, 4 * channels, height // 2, width // 2)


def _unpack_pixels(values: Any) -> Any:
    """Invert `_pack_pixels`."""
    batch, channels, height, width = values.shape
    phases = values.reshape(batch, channels // 4, 2, 2, height, width)
    blocks = phases.swapaxes(3, 4).swapaxes(4, 5).swapaxes(2, 3)
    return blocks.reshape(batch, channels // 4, 2 * height, 2 * width)
