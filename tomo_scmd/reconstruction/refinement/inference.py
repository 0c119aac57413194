"""Run the network on a volume, in blocks of slices and strips of rows."""

import functools
import itertools
from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np

from tomo_scmd.array_types import Array
from tomo_scmd.reconstruction.refinement.cells import CELL_SIZE, compute_local_means, expand_cells
from tomo_scmd.reconstruction.refinement.convolution import apply_layer
from tomo_scmd.reconstruction.refinement.features import Features, compute_features
from tomo_scmd.reconstruction.refinement.network import LAYERS, RECEPTIVE_RADIUS, compute_correction
from tomo_scmd.runtime.array_dispatch import is_gpu_array
from tomo_scmd.runtime.threads import limit_thread_count, run_parallel_for

WEIGHTS_FILENAME = "weights.npz"
# The voxels of a block of small slices. It amortizes the overhead of about 300 array operations.
_CPU_BLOCK_VOXELS, _GPU_BLOCK_VOXELS = 2**16, 2**22
# The network's arrays take about 16 times its input. So that a thread's take at most twice the
# volume, a volume is cut into at least this many pieces, unless they would be too small.
_MIN_PIECE_COUNT, _MIN_STRIP_CELLS = 8, 16
_HALO_CELLS = RECEPTIVE_RADIUS // CELL_SIZE
# A voxel takes about as long as this many elements of a simple kernel.
_WORK_PER_VOXEL = 100
# The gain on the correction where the residual does not support it, and where it holds more of it.
_MIN_GAIN, _MAX_GAIN = 0.5, 1.25
# The further gain at strong edges, and the power of the image's detail, over the residual's, that
# takes it halfway there.
_EDGE_GAIN, _EDGE_POWER = 0.35, 0.3
_GAIN_WIDTH = 0.7  # In cells.


@functools.cache
def load_weights() -> dict[str, Array]:
    with (resources.files(__package__) / WEIGHTS_FILENAME).open("rb") as file:
        return {name: array.astype(np.float32) for name, array in np.load(file).items()}


def predict_correction(
    image: Array, total: Array, noise: Array, across_slices: bool, prior: Array | None = None
) -> Array:
    """Return the network's estimate of the truth less `image`. See `compute_features`."""
    weights = {name: np.asarray(array, like=image) for name, array in load_weights().items()}
    slice_count, size, _ = image.shape
    is_on_gpu, correction = is_gpu_array(image), np.empty_like(image)
    block_size = max((_GPU_BLOCK_VOXELS if is_on_gpu else _CPU_BLOCK_VOXELS) // size**2, 1)
    block_size = min(block_size, -(-slice_count // _MIN_PIECE_COUNT))
    block_count, cell_count = -(-slice_count // block_size), -(-size // CELL_SIZE)
    strip_count = max(min(-(-_MIN_PIECE_COUNT // block_count), cell_count // _MIN_STRIP_CELLS), 1)
    strips = list(itertools.pairwise(cell_count * k // strip_count for k in range(strip_count + 1)))
    work = 0 if is_on_gpu else _WORK_PER_VOXEL * image.size

    def convolve(name: str, inputs: Sequence[Array]) -> Array:
        return apply_layer(weights[name], weights[f"{name}_bias"], LAYERS[name], inputs)

    def predict_strips(start: int, stop: int, features: Features, output: Array) -> None:
        for first, last in strips[start:stop]:
            top, bottom = max(first - _HALO_CELLS, 0), last + _HALO_CELLS
            levels = (
                level[:, :, top * factor : bottom * factor]
                for level, factor in zip(features, (8, 4, 2, 1), strict=False)
            )
            values = compute_correction(convolve, *levels)
            cell_rows = values.reshape(len(values), -1, CELL_SIZE, values.shape[2])
            scale = np.repeat(features.scale[:, 0, first:last, None], CELL_SIZE, axis=3)
            values = cell_rows[:, first - top : last - top] * scale
            target = output[:, first * CELL_SIZE : last * CELL_SIZE]
            target[:] = values.reshape(len(values), -1, values.shape[3])[
                :, : target.shape[1], :size
            ]

    def predict_blocks(start: int, stop: int) -> None:
        for first in range(start * block_size, stop * block_size, block_size):
            slices = range(first, min(first + block_size, slice_count))
            features = compute_features(image, total, noise, slices, across_slices, prior)
            output = correction[slices.start : slices.stop]
            run_parallel_for(predict_strips, strip_count, features, output, work=work)
            edge_powers = compute_local_means(np.square(features.full[:, 1]), _GAIN_WIDTH)
            del features
            output *= _compute_gains(output, total[slices.start : slices.stop], edge_powers)

    with limit_thread_count(max(block_count * strip_count // 3, 2)):
        run_parallel_for(predict_blocks, block_count, work=work)
    return correction


def _compute_gains(correction: Array, total: Array, edge_powers: Array) -> Array:
    """Return each voxel's gain, which is low where the correction rests on the training set.

    That is so where the local regression of the residual on the correction has a small slope, and
    at strong edges, whose true profile the residual barely shows.
    """
    products, squares = (
        compute_local_means(correction * values, _GAIN_WIDTH) for values in (total, correction)
    )
    gains: Any = np.clip(_MIN_GAIN + 0.5 * products / (squares + 1e-20), _MIN_GAIN, _MAX_GAIN)
    gains *= _EDGE_GAIN + (1 - _EDGE_GAIN) / (1 + edge_powers / _EDGE_POWER)
    return expand_cells(gains, total.shape[-1])
