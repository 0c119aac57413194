"""Migrate stored settings of earlier format versions, so that they give the same image."""

from typing import Any

# These corrections are automatic by default. An earlier recipe lacks them, and so turns them off.
INSTRUMENT_TERMS_OFF: dict[str, Any] = {
    "align": False,
    "beam_hardening": None,
    "metal": False,
    "air_profile": None,
    "ring_spectrum": None,
    "ring_change_spectrum": None,
    "center_row": None,
    "angle_scale": 1.0,
    "excluded_flats": None,
    "excluded_darks": None,
    "unlit_rows": None,
    "gap_values": None,
    "saturation": None,
    "overexposure": 1.0,
    "starved_rays": False,
}


def migrate_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Convert the settings of a version 1 recipe file, or of a version 1 or 2 result."""
    return INSTRUMENT_TERMS_OFF | {"refine": False} | values
