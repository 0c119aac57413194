"""The units of length in which scans and results are stated."""

from typing import Literal, NamedTuple

LengthUnit = Literal["nm", "um", "mm", "cm", "m"]


class UnitDefinition(NamedTuple):
    name: str
    exponent: int
    """The unit is 10 ** exponent meters."""


LENGTH_UNITS: dict[str, UnitDefinition] = {
    "nm": UnitDefinition("nanometer", -9),
    "um": UnitDefinition("micrometer", -6),
    "mm": UnitDefinition("millimeter", -3),
    "cm": UnitDefinition("centimeter", -2),
    "m": UnitDefinition("meter", 0),
}


def get_conversion_factor(source_unit: str, target_unit: str) -> float:
    """Return the factor that converts a length in `source_unit` to `target_unit`."""
    return 10.0 ** (LENGTH_UNITS[source_unit].exponent - LENGTH_UNITS[target_unit].exponent)
