"""Validation of user arguments. Each function raises an `InputError` that cites `name`."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tomo_scmd.errors import InputError


def validate_real_array(values: ArrayLike, name: str) -> NDArray[Any]:
    """Return `values` as a nonempty real array, copied only if needed. Masked values become NaN."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None
    except RuntimeError as error:  # A PyTorch tensor that requires a gradient.
        raise InputError(f"{name} cannot be converted to a NumPy array: {error}") from None
    validate_real_type(array, name)
    if isinstance(values, np.ma.MaskedArray):
        return np.where(values.mask, np.nan, array)
    return array


def validate_real_type(array: NDArray[Any], name: str) -> None:
    """Require a NumPy or CuPy `array` to be real and not empty."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must contain real numbers; got dtype {array.dtype}.")
    if array.size == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}.")


def validate_finite_number(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number; got {value!r}.")
    return float(value)


def validate_positive_number(value: object, name: str) -> float:
    number = validate_finite_number(value, name)
    if number <= 0:
        raise InputError(f"{name} must be positive; got {number:g}.")
    return number


def validate_integer(value: object, name: str, minimum: int, maximum: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not minimum <= int(value) <= maximum
    ):
        raise InputError(f"{name} must be an integer from {minimum} to {maximum:,}; got {value!r}.")
    return int(value)
