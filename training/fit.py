"""Fit the network's weights to the examples, with PyTorch."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from tomo_scmd.reconstruction.refinement.cells import CELL_SIZE
from tomo_scmd.reconstruction.refinement.features import compute_features
from tomo_scmd.reconstruction.refinement.network import LAYERS, compute_correction

_CROP_CELLS, _BATCH_SIZE = 12, 6
_MUON_LEARNING_RATE, _ADAM_LEARNING_RATE, _WEIGHT_DECAY = 1e-2, 1e-3, 0.01


TrainingSlice = list[np.ndarray]
"""The four feature levels; the target and its lower bound, over the scale; the loss's weights."""


def extract_slices(example: dict[str, np.ndarray]) -> Iterator[TrainingSlice]:
    volume, truth = example["volume"], example["truth"]
    *levels, scales = compute_features(
        volume, example["total"], example["noise"], range(len(volume)), True
    )
    # Each example counts by its gain in dB, so errors are relative to that of the unrefined image.
    baseline_rms = np.sqrt(np.mean((volume - truth) ** 2))
    for index, scale in enumerate(scales):
        inverse = 1 / scale[0].repeat(CELL_SIZE, 0).repeat(CELL_SIZE, 1)
        lower = -volume[index] * inverse if volume.min() >= 0 else np.full_like(inverse, -6e4)
        targets = np.stack([(truth[index] - volume[index]) * inverse, np.maximum(lower, -6e4)])
        cell_weights = scale / baseline_rms
        if example["kind"] == "uniform":  # Otherwise the outline would outweigh the faint spheres.
            is_inside = ndimage.binary_fill_holes(truth[index] > 0.3)
            is_interior = ndimage.minimum_filter(is_inside, CELL_SIZE + 6)[
                4::CELL_SIZE, 4::CELL_SIZE
            ]
            cell_weights = cell_weights * np.where(is_interior, 4, 1)
        arrays = [*(level[index] for level in levels), targets, cell_weights]
        yield [np.clip(array, -6e4, 6e4).astype(np.float16) for array in arrays]


def _sample_batch(
    rng: np.random.Generator, slices: Sequence[TrainingSlice], probabilities: np.ndarray
) -> list[torch.Tensor]:
    """Return random crops, each in one of its eight orientations."""
    crops = []
    for index in rng.choice(len(slices), _BATCH_SIZE, p=probabilities):
        cell_count = slices[index][-1].shape[-1]
        top, left = rng.integers(cell_count - _CROP_CELLS + 1, size=2)
        y_step, x_step, is_transposed = rng.choice([-1, 1], 3)
        crop = []
        for array in slices[index]:
            factor = array.shape[-1] // cell_count
            rows, columns = (slice(k * factor, (k + _CROP_CELLS) * factor) for k in (top, left))
            part = array[:, rows, columns][:, ::y_step, ::x_step]
            crop.append(part.swapaxes(1, 2) if is_transposed > 0 else part)
        crops.append(crop)
    return [torch.from_numpy(np.stack(parts)).float() for parts in zip(*crops, strict=True)]


def _compute_loss(weights: dict[str, torch.Tensor], batch: list[torch.Tensor]) -> torch.Tensor:
    def convolve(name: str, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        layer = LAYERS[name]
        kernel = weights[name].reshape(layer.output_channels, -1, *(layer.kernel_size,) * 2)
        values = torch.cat(list(inputs), 1) if len(inputs) > 1 else inputs[0]
        values = values.contiguous(memory_format=torch.channels_last)
        output = functional.conv2d(values, kernel, weights[f"{name}_bias"], padding="same")
        return (
            output
            if layer.negative_slope == 1
            else functional.leaky_relu_(output, layer.negative_slope)
        )

    *levels, targets, cell_weights = batch
    target, lower = targets.unbind(1)
    correction = torch.maximum(compute_correction(convolve, *levels), lower) * (lower != 0)
    voxel_weights = functional.interpolate(cell_weights, scale_factor=CELL_SIZE)

    def measure_error(difference: torch.Tensor) -> torch.Tensor:
        error = difference[:, None] * voxel_weights
        # Projections amplify errors at low frequencies, so the fit needs those to be small.
        coarse_error = functional.avg_pool2d(error, CELL_SIZE)
        return error.square().mean((1, 2, 3)) + 2 * coarse_error.square().mean((1, 2, 3)) + 0.2

    return torch.log(measure_error(correction - target) / measure_error(target)).mean()


@torch.no_grad()
def _take_muon_step(matrix: torch.Tensor, momentum: torch.Tensor, learning_rate: float) -> None:
    """Step along the orthogonalized momentum. PyTorch's Muon is slow on CPUs (bfloat16)."""
    direction = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.05), 0.95)
    is_tall = matrix.shape[0] > matrix.shape[1]
    direction = (direction.T if is_tall else direction) / (direction.norm() + 1e-12)
    for _ in range(5):  # Newton-Schulz iterations bring all singular values near 1.
        gram = direction @ direction.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        direction = torch.addmm(direction, polynomial, direction, beta=3.4445)
    matrix.mul_(1 - learning_rate * _WEIGHT_DECAY)
    matrix.sub_(direction.T if is_tall else direction, alpha=learning_rate)
    matrix.grad = None


def fit_weights(
    slices: Sequence[TrainingSlice], probabilities: np.ndarray, step_count: int
) -> dict[str, np.ndarray]:
    """Return each layer's (outputs, inputs · kernel area) matrix and its bias."""
    rng = np.random.default_rng(0)
    weights = {}
    for name, layer in LAYERS.items():
        fan_in = layer.input_channels * layer.kernel_size**2
        deviation = (
            0.01 if name == "output" else 0.6 if layer.negative_slope == 1 else 1.2
        ) / np.sqrt(fan_in)
        weights[name] = rng.normal(0, deviation, (layer.output_channels, fan_in))
        weights[f"{name}_bias"] = np.zeros(layer.output_channels)
    weights = {
        k: torch.tensor(v, dtype=torch.float32, requires_grad=True) for k, v in weights.items()
    }
    matrices = [weights[name] for name in LAYERS if name != "output"]
    others = [tensor for name, tensor in weights.items() if name == "output" or name not in LAYERS]
    momenta, adam = [torch.zeros_like(matrix) for matrix in matrices], torch.optim.Adam(others)
    losses = []
    for step in range(1, step_count + 1):
        loss = _compute_loss(weights, _sample_batch(rng, slices, probabilities))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        rate_factor = min(step / 50, 1, 1.3 * (1 - step / step_count))
        adam.param_groups[0]["lr"] = rate_factor * _ADAM_LEARNING_RATE
        adam.step()
        adam.zero_grad()
        for matrix, momentum in zip(matrices, momenta, strict=True):
            _take_muon_step(matrix, momentum, rate_factor * _MUON_LEARNING_RATE)
        losses.append(loss.item())
        if step % 500 == 0:
            print(f"Step {step}: loss {np.mean(losses[-500:]):.4f}", flush=True)
    return {name: tensor.detach().numpy() for name, tensor in weights.items()}
