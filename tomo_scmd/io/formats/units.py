"""Conversion from the units in scan files to millimeters, keV and degrees."""

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import is_likely_radians
from tomo_scmd.scan.diagnostics import Diagnostic
from tomo_scmd.units import LENGTH_UNITS, get_conversion_factor

_OTHER_SPELLINGS = {"um": ("µm", "μm", "micron")}
MILLIMETERS_PER_UNIT = {
    spelling: get_conversion_factor(symbol, "mm")
    for symbol, (name, _) in LENGTH_UNITS.items()
    for spelling in (
        symbol,
        name,
        name.replace("meter", "metre"),
        *_OTHER_SPELLINGS.get(symbol, ()),
    )
}
KEV_PER_UNIT = {
    "kev": 1,
    "kiloelectron_volt": 1,
    "ev": 1e-3,
    "electron_volt": 1e-3,
    "j": 6.241509e15,
}


def convert_to_degrees(angles: Doubles, unit: str, diagnostics: list[Diagnostic]) -> Doubles:
    """Convert `angles` from `unit`. Without a unit, a span of at most 2π means radians."""
    if unit.startswith("rad"):
        return np.rad2deg(angles.clip(-1e300, 1e300))
    finite = angles[np.abs(angles) < 1e300]  # Flats and darks can have NaN.
    if unit.startswith("deg") or not (finite.size and np.ptp(finite) and is_likely_radians(finite)):
        return angles
    if finite.size > 3 and is_likely_radians(np.rad2deg(finite)):
        raise InputError(
            f"the angles span only {np.ptp(finite):.3g}, so they were probably converted to "
            "radians twice. Pass angles_deg (--angles-deg) in degrees."
        )
    message = "The angles have no unit and span at most 2π, so radians are assumed."
    diagnostics.append(Diagnostic("radians_assumed", message))
    return convert_to_degrees(angles, "rad", diagnostics)
