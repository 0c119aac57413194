"""A projection as a linear JAX primitive, which every transformation of JAX can handle."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tomo_scmd.backends import gpu
from tomo_scmd.backends.batch_projection import BatchProjection
from tomo_scmd.errors import InputError

_PRIMITIVE = Primitive("tomo_scmd_projection")


def apply_projection(values: jax.Array, projection: BatchProjection) -> jax.Array:
    """Compute in float32, and return the floating-point type of `values` on their device."""
    if jnp.iscomplexobj(values):
        raise InputError(f"The array must contain real numbers; got dtype {values.dtype}.")
    result = _PRIMITIVE.bind(values.astype(np.float32), projection=projection)
    return result.astype(values.dtype) if jnp.issubdtype(values.dtype, jnp.floating) else result


def _evaluate_eagerly(values: Any, *, projection: BatchProjection) -> jax.Array:
    values = jnp.asarray(values)
    device, *other_devices = sorted(values.devices(), key=lambda device: device.id)
    is_on_one_gpu = device.platform == "gpu" and not other_devices
    if is_on_one_gpu and (shared := gpu.import_dlpack(values)) is not None:
        return jnp.from_dlpack(projection(shared))
    is_placed = values.committed and not other_devices
    return jax.device_put(projection(np.asarray(values)), device if is_placed else None)


def _evaluate_abstractly(values: Any, *, projection: BatchProjection) -> Any:
    return jax.core.ShapedArray(projection.get_output_shape(values.shape), np.float32)


def _call_from_compiled_code(values: Any, *, projection: BatchProjection) -> jax.Array:
    """Under `jit`, JAX passes the values through host memory."""
    output = jax.ShapeDtypeStruct(projection.get_output_shape(values.shape), np.float32)
    return jax.pure_callback(functools.partial(_project_host_copy, projection), output, values)


def _project_host_copy(projection: BatchProjection, values: Any) -> Any:
    return projection(np.asarray(values))


def _transpose_projection(cotangent: Any, _: Any, *, projection: BatchProjection) -> list[Any]:
    return [_PRIMITIVE.bind(cotangent, projection=projection.transpose())]


def _batch_projection(
    arguments: list[Any], batch_axes: list[int], *, projection: BatchProjection
) -> tuple[Any, int]:
    return _PRIMITIVE.bind(jnp.moveaxis(arguments[0], batch_axes[0], 0), projection=projection), 0


_PRIMITIVE.def_impl(_evaluate_eagerly)
_PRIMITIVE.def_abstract_eval(_evaluate_abstractly)
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(_call_from_compiled_code, multiple_results=False))
ad.deflinear2(_PRIMITIVE, _transpose_projection)
batching.primitive_batchers[_PRIMITIVE] = _batch_projection
