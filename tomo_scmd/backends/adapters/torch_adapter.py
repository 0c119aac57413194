"""A projection as a PyTorch function, with derivatives of any order in both modes."""

from typing import Any

import torch

from tomo_scmd.backends import gpu
from tomo_scmd.backends.batch_projection import BatchProjection
from tomo_scmd.errors import InputError


@torch.compiler.disable  # `torch.compile` cannot trace the kernels, and compiles around them.
def apply_projection(values: torch.Tensor, projection: BatchProjection) -> torch.Tensor:
    """Compute in float32, and return the floating-point type of `values` on their device."""
    if values.is_complex():
        raise InputError(f"The tensor must contain real numbers; got dtype {values.dtype}.")
    result = _Projection.apply(values.float(), projection)
    return result.to(values.dtype) if values.is_floating_point() else result


class _Projection(torch.autograd.Function):
    """Each derivative of a linear map is that map or its transpose, and so this function again."""

    @staticmethod
    def forward(values: torch.Tensor, projection: BatchProjection) -> torch.Tensor:
        values = values.detach()
        if values.is_cuda and (shared := gpu.import_dlpack(values.resolve_neg())) is not None:
            return torch.from_dlpack(projection(shared))
        return torch.from_numpy(projection(values.numpy(force=True))).to(values.device)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, BatchProjection], output: Any) -> None:
        context.projection = inputs[1]

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _Projection.apply(gradient, context.projection.transpose()), None

    @staticmethod
    def jvp(context: Any, tangent: torch.Tensor, _: None) -> torch.Tensor:
        return _Projection.apply(tangent, context.projection)

    @staticmethod
    def vmap(
        _: Any, batch_axes: tuple[int, None], values: torch.Tensor, projection: BatchProjection
    ) -> tuple[torch.Tensor, int]:
        return _Projection.apply(values.movedim(batch_axes[0], 0), projection), 0
