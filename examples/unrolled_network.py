"""Train a small unrolled network that improves on FBP for sparse, noisy views.

    python examples/unrolled_network.py

Requires PyTorch. Each stage of the network sees the image and the gradient of the data term, and
PyTorch differentiates through the projector.
"""

import numpy as np
import torch
from torch import nn

import tomo_scmd as tomo

BATCH_SIZE, TRAINING_SCANS, TEST_SCANS = 4, 48, 8


class UnrolledNetwork(nn.Module):
    """Refines (batch, 1, y, x) images, given their (batch, views, 1, columns) data."""

    def __init__(self, projector: tomo.Projector, stage_count: int = 4, width: int = 16) -> None:
        super().__init__()
        self.projector = projector
        # The largest row sum of AᵀA bounds its norm, and so gives a stable gradient step.
        ones = torch.ones(projector.size, projector.size)
        self.step_size = 1 / projector.adjoint(projector.forward(ones)).max()
        self.stages = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(2, width, 3, padding=1), nn.PReLU(), nn.Conv2d(width, 1, 3, padding=1)
            )
            for _ in range(stage_count)
        )
        for stage in self.stages:  # The untrained network is then plain gradient descent.
            nn.init.zeros_(stage[-1].weight)
            nn.init.zeros_(stage[-1].bias)

    def forward(self, image: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
        for stage in self.stages:
            step = self.step_size * self.projector.adjoint(self.projector.forward(image) - data)
            image = image - step + stage(torch.cat([image, step], dim=1))
        return image


def simulate_dataset(geometry: tomo.ParallelBeam, seeds: range) -> list[torch.Tensor]:
    """Return the FBP images, the data and the true images, scaled to a largest value of 1."""
    examples = []
    for seed in seeds:
        scan = tomo.simulate("ellipses", geometry, noise=0.03, seed=seed)
        arrays = tomo.reconstruct(scan, method="fbp").image[None], scan.stack, scan.truth[None]
        examples.append([array / scan.truth.max() for array in arrays])
    return [torch.tensor(np.array(arrays)) for arrays in zip(*examples, strict=True)]


def train_network(size: int = 64, view_count: int = 24, step_count: int = 300) -> tuple:
    """Return the relative errors of FBP and of the trained network, on unseen phantoms."""
    torch.manual_seed(0)
    geometry = tomo.ParallelBeam(np.linspace(0, 180, view_count, endpoint=False), size)
    starts, data, truths = simulate_dataset(geometry, range(TRAINING_SCANS))
    network = UnrolledNetwork(tomo.projector(geometry))
    optimizer = torch.optim.Adam(network.parameters(), lr=5e-3)
    for _ in range(step_count):
        batch = torch.randint(TRAINING_SCANS, (BATCH_SIZE,))
        optimizer.zero_grad()
        nn.functional.mse_loss(network(starts[batch], data[batch]), truths[batch]).backward()
        optimizer.step()
    test_seeds = range(TRAINING_SCANS, TRAINING_SCANS + TEST_SCANS)
    starts, data, truths = simulate_dataset(geometry, test_seeds)
    with torch.no_grad():
        images = starts, network(starts, data)
    return tuple(float((image - truths).norm() / truths.norm()) for image in images)


if __name__ == "__main__":
    print("Relative error of FBP: {:.3f}; of the network: {:.3f}".format(*train_network()))
