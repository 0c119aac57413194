"""A CPU emulation of CuPy, for testing the GPU code on machines without a GPU.

Like CuPy's arrays, its arrays raise TypeError when mixed with NumPy's. It compiles the real kernels
with Numba and runs their threads sequentially. It detects logic errors and arrays on the wrong
device, but not data races, performance problems, or code that CuPy's compiler would reject.
"""

import contextlib
import functools
import importlib.machinery
import inspect
import re
import sys
import textwrap
import threading
import types

import numba
import numpy as np
import scipy.fft
import scipy.ndimage
from numba.extending import intrinsic

_HOST_ARRAY_CONSUMERS = "asarray", "array"


class GpuArray(np.lib.mixins.NDArrayOperatorsMixin):
    device = contextlib.nullcontext()

    def __init__(self, values):
        self.values = np.asarray(values)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        if method != "__call__" or "where" in options:
            return NotImplemented
        return wrap_for_device(ufunc)(*arguments, **options)

    def __array_function__(self, function, _, arguments, options):
        return wrap_for_device(function)(*arguments, **options)

    def __getattr__(self, name):
        if name.startswith("_") or name in ("values", "ctypes"):
            raise AttributeError(name)
        attribute = getattr(self.values, name)
        return wrap_for_device(attribute) if callable(attribute) else attribute

    def __getitem__(self, index):
        return GpuArray(self.values[_unwrap_arrays(index, True)])

    def __setitem__(self, index, values):
        self.values[_unwrap_arrays(index, True)] = _unwrap_arrays(values)

    def __len__(self):
        return len(self.values)

    def __float__(self):
        return float(self.values)

    def __bool__(self):
        return bool(self.values)

    def get(self, out=None):
        out = np.empty(self.shape, self.dtype) if out is None else out
        np.copyto(out, self.values, "no")
        return out

    def set(self, values):
        np.copyto(self.values, values, "no")


def _unwrap_arrays(value, allow_host_arrays=False):
    if isinstance(value, np.ndarray) and not allow_host_arrays:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, tuple | list):
        return type(value)(_unwrap_arrays(item, allow_host_arrays) for item in value)
    return value.values if isinstance(value, GpuArray) else value


def wrap_for_device(function):
    name = function.__name__

    def call_on_device(*arguments, **options):
        assert "device" not in options, "CuPy rejects the device that NumPy forwards with like=."
        options = {key: _unwrap_arrays(value) for key, value in options.items()}
        with np.errstate(all="ignore"):
            result = function(*_unwrap_arrays(arguments, name in _HOST_ARRAY_CONSUMERS), **options)
        if name.startswith("empty") and result.dtype.kind == "f":
            result.fill(np.nan)  # Exposes reads of uninitialized memory.
        if getattr(result, "nbytes", 0) > MEMORY_POOL.limit > 0:
            raise OutOfMemoryError
        return GpuArray(result) if isinstance(result, np.ndarray | np.generic) else result

    return call_on_device


_BUILTIN_NAMES = [
    f"{name}.{axis}" for name in ("blockIdx", "threadIdx", "blockDim") for axis in "xyz"
]
_BUILTIN_VALUES = np.zeros(len(_BUILTIN_NAMES), np.int64)
_LAUNCH_LOCK = threading.Lock()


@intrinsic
def _load_builtin(_, index):
    """Load `_BUILTIN_VALUES[index]` at run time. Numba would freeze a global array."""

    def generate_code(context, builder, _, values):
        int64_type = context.get_value_type(numba.int64)
        base_pointer = builder.inttoptr(
            int64_type(_BUILTIN_VALUES.ctypes.data), int64_type.as_pointer()
        )
        return builder.load(builder.gep(base_pointer, values))

    return numba.int64(numba.int64), generate_code


@numba.njit
def _run_threads(kernel, builtin_values, blocks, threads, arguments):
    builtin_values[6], builtin_values[7], builtin_values[8] = threads
    for indices in np.ndindex(blocks + threads):
        for axis in range(6):
            builtin_values[axis] = indices[axis]
        kernel(*arguments)


class Kernel:
    """A Numba-compiled replacement for the result of `cupyx.jit.rawkernel`."""

    def __init__(self, function):
        source = re.sub(r"^@\w+\n", "", textwrap.dedent(inspect.getsource(function)))
        source = re.sub(r"jit.shared_memory\((.*?), (.*)\)", r"np.empty(\2, \1)", source)
        source = re.sub(
            r"jit\.(\w+\.[xyz])", lambda m: f"_load_builtin({_BUILTIN_NAMES.index(m[1])})", source
        )
        namespace = function.__globals__ | inspect.getclosurevars(function).nonlocals
        namespace = {k: v.compiled if isinstance(v, Kernel) else v for k, v in namespace.items()}
        namespace |= {"np": np, "math": np, "cupy": np, "abs": abs, "min": min, "max": max}
        namespace["_load_builtin"] = _load_builtin
        exec(source, namespace)
        self.compiled = numba.njit(
            namespace[function.__name__], boundscheck=True, error_model="numpy"
        )

    def __call__(self, blocks, threads, arguments):
        blocks, threads = ((*shape, 1, 1)[:3] for shape in (blocks, threads))
        assert 0 < np.prod(threads) <= 1024
        assert threads[2] <= 64
        assert 0 < min(blocks) <= max(blocks[1:]) < 2**16
        with _LAUNCH_LOCK:
            _run_threads(self.compiled, _BUILTIN_VALUES, blocks, threads, _unwrap_arrays(arguments))


def _fill_prefix_sums(blocks, threads, arguments):
    """Replace the kernel of this name, whose warp shuffles need concurrent threads."""
    values, sums, line_count, _ = _unwrap_arrays(arguments)
    sums.reshape(line_count, -1)[:] = np.pad(
        values.reshape(line_count, -1), [(0, 0), (1, 1)]
    ).cumsum(axis=1)


def _compile_kernel(function):
    return _fill_prefix_sums if function.__name__ == "_fill_prefix_sums" else Kernel(function)


class MemoryPool:
    limit = 0

    def set_limit(self, size):
        self.limit = size

    def get_limit(self):
        return self.limit

    def used_bytes(self):
        return 0

    free_bytes = free_all_blocks = used_bytes


MEMORY_POOL = MemoryPool()


class OutOfMemoryError(MemoryError):
    pass


def _register_module(name, wrapped_module=None, **attributes):
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(attributes, __spec__=importlib.machinery.ModuleSpec(name, None))
    if wrapped_module:

        @functools.cache
        def get_attribute(name):
            if name.startswith("_"):
                raise AttributeError(name)
            attribute = getattr(wrapped_module, name)
            return attribute if isinstance(attribute, type) else wrap_for_device(attribute)

        module.__getattr__ = get_attribute
    return module


def install():
    """Register the emulated `cupy` and `cupyx` packages in `sys.modules`."""
    runtime = _register_module(
        "cupy.cuda.runtime",
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        getDeviceProperties=lambda _: {"name": b"Emulated", "totalGlobalMem": 4e9},
        memGetInfo=lambda: (4e9, 4e9),
    )
    cuda = _register_module(
        "cupy.cuda",
        runtime=runtime,
        compiler=types.SimpleNamespace(_NVRTCProgram=types.SimpleNamespace(compile=None)),
        get_current_stream=lambda: types.SimpleNamespace(synchronize=contextlib.nullcontext),
        Device=lambda _: types.SimpleNamespace(use=contextlib.nullcontext),
        memory=types.SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    )
    _register_module(
        "cupy",
        np,
        ndarray=GpuArray,
        cuda=cuda,
        get_default_memory_pool=lambda: MEMORY_POOL,
        fft=types.SimpleNamespace(config=types.SimpleNamespace(get_plan_cache=dict)),
    )
    scipy_modules = {
        n: _register_module(f"cupyx.scipy.{n}", getattr(scipy, n)) for n in ("fft", "ndimage")
    }
    _register_module(
        "cupyx",
        jit=_register_module("cupyx.jit", rawkernel=lambda device: _compile_kernel),
        scipy=_register_module("cupyx.scipy", **scipy_modules),
        empty_pinned=np.empty,
        rsqrt=numba.njit(lambda value: 1 / np.sqrt(value), error_model="numpy"),
    )
