"""A lazy array that reads a saved result's image on demand."""

import math
import operator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tomo_scmd.array_types import Array
from tomo_scmd.errors import FileError
from tomo_scmd.io.writers import registry


class SavedImage(NDArrayOperatorsMixin):
    """A read-only array. Indexing reads the selected slices; other operations read all slices."""

    dtype = np.dtype(np.float32)

    def __init__(self, path: Path) -> None:
        self.path, self._record = path, registry.read_record(path)
        self.shape: tuple[int, ...] = tuple(self._record["shape"])
        self.ndim, self.size = len(self.shape), math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Array:
        first_index, *other_indices = index if isinstance(index, tuple) and index else (index,)
        if isinstance(first_index, slice) and (first_index.step or 1) > 0:
            return self._read_slices(first_index)[:, *other_indices]
        if isinstance(first_index, int | np.integer):
            start = range(len(self))[operator.index(first_index)]
            return self._read_slices(slice(start, start + 1))[0, *other_indices]
        return self._read_slices(slice(None))[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._read_slices(slice(None)), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(operand is self for operand in options.get("out", ())):
            return NotImplemented
        arrays = (
            np.asarray(operand) if isinstance(operand, SavedImage) else operand
            for operand in inputs
        )
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __repr__(self) -> str:
        return f"SavedImage({self.shape}, {str(self.path)!r})"

    def _read_slices(self, selection: slice) -> Array:
        if registry.read_record(self.path) != self._record:
            raise FileError(f"{self.path} has been replaced. Reopen it with load_result.")
        return registry.read_image(self.path, self._record, selection)
