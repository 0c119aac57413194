"""The corrections that a scan received, each with its size and the settings that turn it off."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tomo_scmd.preprocess.stripe_bands import compute_offset_std
from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.resolved import ScanParameters
from tomo_scmd.scan.diagnostics import Diagnostic


class Correction(NamedTuple):
    """One kind of correction.

    Attributes:
        disabling_settings: The settings of `load` that turn it off.
        codes: Those of the diagnostics that state its size.
        describe_values: Returns its size from the recipe alone, which is needed if the values
            were given and not estimated; or a false value if the recipe does not show it.
    """

    name: str
    disabling_settings: dict[str, Any]
    codes: tuple[str, ...] = ()
    describe_values: Callable[[ScanParameters], object] = lambda parameters: None

    def describe_size(self, recipe: Recipe, diagnostics: Iterable[Diagnostic]) -> str:
        """Return what the correction changed; an empty string if it changed nothing."""
        messages = " ".join(each.message for each in diagnostics if each.code in self.codes)
        return messages or str(self.describe_values(ScanParameters.from_recipe(recipe)) or "")


def _describe_hardening(parameters: ScanParameters) -> object:
    terms = enumerate(parameters.beam_hardening or (), 2)
    polynomial = " ".join(f"{value:+.3g} p^{power}" for power, value in terms)
    return polynomial and f"Each line integral p becomes p {polynomial}."


CORRECTIONS = (
    Correction(
        "Faulty flats and darks",
        {"excluded_flats": None, "excluded_darks": None},
        ("excluded_flats", "excluded_darks"),
        lambda p: (
            (p.excluded_flats or p.excluded_darks)
            and f"Excluded: flats {p.excluded_flats or 'none'}; darks {p.excluded_darks or 'none'}."
        ),
    ),
    Correction(
        "Detector gaps",
        {"gap_values": None},
        ("detector_gaps",),
        lambda p: p.gap_values and f"Pixels of value {list(p.gap_values)} get no weight.",
    ),
    Correction(
        "Saturation",
        {"saturation": None},
        ("saturation",),
        lambda p: p.logarithm and p.saturation and f"The detector saturates at {p.saturation:g}.",
    ),
    Correction(
        "Blank views",
        {"blank_views": None},
        ("blank_views",),
        lambda p: p.blank_views and f"The views {p.blank_views} get no weight.",
    ),
    Correction(
        "Beam drift",
        {"drift": None},
        ("beam_drift",),
        lambda p: p.drift and f"The views' offsets span {np.ptp(p.drift):.2g}.",
    ),
    Correction("Dead pixels", {"dead_pixels": False}, ("dead",)),
    Correction("Zingers", {"zingers": None}, ("zingers",)),
    Correction(
        "Rings",
        {"rings": False},
        ("ring_offsets", "changing_ring_offsets", "striped"),
        lambda p: (
            p.ring_spectrum
            and f"The pixels have offsets of {compute_offset_std(p.ring_spectrum):.2g} RMS."
        ),
    ),
    Correction("Uneven air level", {"air_profile": None}, ("uneven_air_level",)),
    Correction(
        "Air offset",
        {"air_offset": 0.0},
        describe_values=lambda p: (
            p.air_offset and f"{p.air_offset:.3g} is subtracted from each line integral."
        ),
    ),
    Correction(
        "Phase retrieval",
        {"delta_beta": 0.0},
        describe_values=lambda p: (
            p.delta_beta and f"Paganin's filter, with δ/β = {p.delta_beta:g}."
        ),
    ),
    Correction(
        "Axis tilt",
        {"tilt_deg": 0.0},
        ("axis_tilt",),
        lambda p: p.tilt_deg and f"The views are rotated by {p.tilt_deg:.3g}°.",
    ),
    Correction(
        "Motion",
        {"align": False, "shifts": None},
        ("motion", "stored_shifts"),
        lambda p: (
            p.shifts and f"The views are shifted by up to {np.abs(p.shifts).max():.1f} pixels."
        ),
    ),
    Correction(
        "Beam hardening", {"beam_hardening": None}, ("beam_hardening",), _describe_hardening
    ),
    Correction(
        "Metal",
        {"metal": False},
        ("metal",),
        lambda p: (
            isinstance(p.metal, tuple)
            and f"Rays through values above {p.metal[0]:.3g} get weights from {p.metal[1]:.2g}."
        ),
    ),
)


def describe_corrections(recipe: Recipe, diagnostics: Iterable[Diagnostic]) -> dict[str, str]:
    """Return the size of each correction that changed the scan, by its name."""
    diagnostics = tuple(diagnostics)
    sizes = {each.name: each.describe_size(recipe, diagnostics) for each in CORRECTIONS}
    return {name: size for name, size in sizes.items() if size}


def select_other_diagnostics(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Return the warnings, and the findings that `describe_corrections` does not include."""
    codes = {code for correction in CORRECTIONS for code in correction.codes}
    return [each for each in diagnostics if each.code not in codes or each.severity == "warning"]
