"""Parse SerialEM's .mdoc files, and the titles that they share with MRC headers."""

import re

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError

_NUMBER = r"([-+]?\d{1,9}(?:[.,]\d+)?(?:e[-+]?\d{1,2})?)"
_SPACES = r"[^\S\n]*"
_SECTION = re.compile(r"\[ *zvalue *= *(\d{1,9}) *]")


def find_numbers(text: str, key: str) -> list[float]:
    """Return the value of each `key = number` in the lowercase `text`."""
    values = re.findall(rf"\b{key}{_SPACES}={_SPACES}{_NUMBER}", text)
    return [float(value.replace(",", ".")) for value in values]


def find_number(text: str, key: str) -> float | None:
    return next(iter(find_numbers(text, key)), None)


def parse_tilt_angles(text: str, file_name: str, view_count: int) -> Doubles:
    """Return the TiltAngle of each ZValue. A repeated section replaces the earlier one."""
    _, *parts = _SECTION.split(text)
    sections = dict(zip(map(int, parts[::2]), parts[1::2], strict=True))
    remedy = "Copy the file that belongs to this stack, or pass angles_deg (--angles-deg)."
    if sorted(sections) != list(range(view_count)):
        raise InputError(
            f"{file_name} must have the ZValue sections 0 to {view_count - 1}, one per view; it "
            f"has {len(sections)} sections. {remedy}"
        )
    angles = [find_number(sections[index], "tiltangle") for index in range(view_count)]
    if None in angles:
        raise InputError(f"ZValue {angles.index(None)} in {file_name} has no TiltAngle. {remedy}")
    return np.array(angles, float)
