"""Typed values of a recipe's settings, for the code that applies them. None of them is "auto".

A setting that the recipe still leaves at "auto" takes the field's default here: a correction is
off, and None stands for a value that is determined later, during the run.
"""

from dataclasses import dataclass, fields
from typing import Self

from tomo_scmd.recipe import Recipe
from tomo_scmd.recipe.solver_settings import CustomComponent


@dataclass(frozen=True)
class _Parameters:
    @classmethod
    def from_recipe(cls, recipe: Recipe) -> Self:
        values = {field.name: getattr(recipe, field.name) for field in fields(cls)}
        return cls(**{name: value for name, value in values.items() if value != "auto"})


@dataclass(frozen=True, kw_only=True)
class ScanParameters(_Parameters):
    """How a scan is read and corrected. `ScanSettings` describes each field."""

    rows: str | None
    crop: str | None
    binning: int
    angles_deg: tuple[float, ...] | str | None
    flats: float | str | None = None
    darks: float | str | None = None
    logarithm: bool = False
    axis: str = "vertical"
    angle_scale: float = 1.0
    reverse: bool = False
    pixel_size: float | None
    unit: str | None
    source_to_axis: float | None
    source_to_detector: float | None
    beam: str | None = None
    center_row: float | None = None
    helical_pitch: float | None = None
    laminography_deg: float | None = None
    center: float | None = None
    tilt_deg: float = 0.0
    air_offset: float = 0.0
    interpolate_flats: bool
    least_beam: float
    excluded_flats: str | None = None
    excluded_darks: str | None = None
    unlit_rows: str | None = None
    gap_values: tuple[float, ...] | None = None
    saturation: float | None = None
    overexposure: float = 1.0
    starved_rays: bool = False
    open_columns: str | None = None
    drift: tuple[float, ...] | None = None
    blank_views: str | None = None
    dead_pixels: bool = False
    zingers: float | None = None
    rings: bool = False
    air_profile: tuple[float, ...] | None = None
    ring_spectrum: tuple[float, ...] | None = None
    ring_change_spectrum: tuple[float, ...] | None = None
    shifts: tuple[float, ...] | None
    delta_beta: float
    energy_kev: float | None
    distance: float | None
    beam_hardening: tuple[float, ...] | None = None
    beam_hardening_limit: float | None
    metal: tuple[float, ...] | bool = False


@dataclass(frozen=True, kw_only=True)
class SolverParameters(_Parameters):
    """How an image is computed. `SolverSettings` and `RunSettings` describe each field."""

    strength: float = 0.0
    refine: bool = False
    passes: int | None = None
    nonnegative: bool = False
    window: str
    loss: str = "squared"
    count_weights: bool = False
    opacity: float
    estimator: str
    batch: int | None = None
    schedule: str | CustomComponent | None = None
    step_size: float | None = None
    output_rule: str
    backend: str = "native"
    device: str = "cpu"
    seed: int
    noise: float = 0.0
    model_error: float = 0.0
    strength_scale: float = 1.0
    weight_scale: float = 1.0
    count_limit: float = 1.0
    count_per_photon: float = 0.0
    level: float = 1.0
    object_width: float | None = None
    slab: int | None = None
    halo: int | None = None
