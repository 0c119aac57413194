"""The defects of real instruments, for simulated scans. Arrays are (views, rows, columns)."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field
from scipy import ndimage

from tomo_scmd.array_types import Array, Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.geometry import Geometry
from tomo_scmd.recipe.validated_model import Settings
from tomo_scmd.simulation.phantoms import Phantom

DefectSpec = str | Mapping[str, float] | None

DEFAULT_SIZES = {"rings": 0.03, "beam_hardening": 0.2, "metal": 2, "jitter": 1.0}
# A tube's spectrum in three equal bins: the relative attenuation of the object, and of metal.
_OBJECT_ATTENUATIONS, _METAL_ATTENUATIONS = np.array([[2.1, 0.6, 0.3], [2.4, 0.45, 0.15]])
_PIN_CONTRAST, _PIN_RADIUS, _PIN_DISTANCE = 20.0, 0.04, 0.3
# The optical depth of one pin's diameter.
_PIN_DEPTH = 0.7


class Defects(Settings):
    """The size of each defect; 0 for none."""

    rings: Annotated[float, Field(ge=0, le=1)] = 0
    """The RMS of the pixels' constant offsets, relative to that of the data."""
    beam_hardening: Annotated[float, Field(ge=0, le=0.6)] = 0
    """The fraction that the largest line integral loses."""
    metal: Annotated[int, Field(ge=0, le=8)] = 0
    """The number of pins."""
    jitter: Annotated[float, Field(ge=0, le=100)] = 0
    """The RMS shift of the views along the detector's rows, in pixels."""

    @classmethod
    def from_spec(cls, spec: DefectSpec) -> Self:
        """Parse a mapping, or a text such as "rings,metal=3". A bare name has its default size."""
        if not isinstance(spec, str | Mapping | None):
            raise InputError(f"defects must be a text such as 'rings,metal=3'; got {spec!r:.40}.")
        if not isinstance(spec, str):
            return cls.from_values(**spec or {})
        values: dict[str, Any] = {}
        for entry in filter(None, spec.lower().replace(" ", "").split(",")):
            name, has_size, size = entry.partition("=")
            name = name.replace("-", "_")
            values[name] = size if has_size else DEFAULT_SIZES.get(name)
        return cls.from_values(**values)

    def __bool__(self) -> bool:
        return any(size for _, size in self)

    def create_pins(self, truth: Array) -> Phantom:
        """Return rods along the axis, much denser than the typical voxel of `truth`."""
        magnitudes = np.abs(truth, dtype=float)
        level = np.sum(magnitudes**2) / magnitudes.sum() if magnitudes.any() else 1.0
        angles = 0.3 + 2 * math.pi * np.arange(self.metal) / self.metal
        shape = {"value": _PIN_CONTRAST * level, "radii": (_PIN_RADIUS, _PIN_RADIUS, 1e3)}
        centers = _PIN_DISTANCE * np.transpose([np.cos(angles), np.sin(angles)])
        return Phantom(
            ellipsoids=[shape | {"center": tuple(center)} for center in centers.tolist()]
        )

    def apply(
        self, data: Doubles, pin_data: Doubles | None, geometry: Geometry, seed: int
    ) -> Doubles:
        """Return the line integrals that an instrument with these defects measures.

        Args:
            data: The exact line integrals of the object.
            pin_data: Those of `create_pins`, if there is metal.
            geometry: The geometry of both.
            seed: Draws the offsets and the shifts.
        """
        ring_rng, jitter_rng = np.random.default_rng([seed, 2]).spawn(2)
        ring_scale = self.rings * math.sqrt(np.mean(data**2))
        if self.beam_hardening and data.max() > 0:
            data = _apply_hardening(
                data, _OBJECT_ATTENUATIONS, _solve_depth(self.beam_hardening) / data.max()
            )
        if pin_data is not None and pin_data.any():
            diameter = np.median(pin_data.max(axis=(1, 2)))
            data = data + _apply_hardening(
                pin_data, _METAL_ATTENUATIONS, _PIN_DEPTH / (diameter or pin_data.max())
            )
        if self.jitter:
            shifts = self.jitter * _draw_shifts(geometry, jitter_rng)
            data = np.array([
                ndimage.shift(view, (0, shift), mode="nearest")
                for view, shift in zip(data, shifts, strict=True)
            ])  # fmt: skip
        if self.rings:
            fine, wide = ring_rng.standard_normal((2, *data.shape[1:]))
            offsets = fine + 1.5 * ndimage.gaussian_filter1d(wide, 2)
            data = data + ring_scale * offsets / math.sqrt(np.mean(offsets**2))
        return data


def _apply_hardening(data: Doubles, attenuations: Doubles, depth_per_unit: float) -> Doubles:
    """Return what a polychromatic beam measures. Thin material keeps its line integral."""
    depths = depth_per_unit * np.maximum(data, 0)
    transmission = sum(np.exp(-each * depths) for each in attenuations) / len(attenuations)
    return np.minimum(data, 0) - np.log(transmission) / depth_per_unit


def _solve_depth(loss: float) -> float:
    """Return the optical depth at which a line integral of the object loses this fraction."""
    depths = np.geomspace(1e-6, 100, 2000)
    return float(
        np.interp(loss, 1 - _apply_hardening(depths, _OBJECT_ATTENUATIONS, 1) / depths, depths)
    )


def _draw_shifts(geometry: Geometry, rng: np.random.Generator) -> Doubles:
    """Return shifts of RMS 1, without the part that moves the axis or the whole object."""
    angles, shifts = np.deg2rad(geometry.angles_deg), rng.standard_normal(geometry.views)
    if geometry.views > 3:
        basis = np.transpose([np.ones_like(angles), np.cos(angles), np.sin(angles)])
        shifts -= basis @ np.linalg.lstsq(basis, shifts)[0]
    return shifts / math.sqrt(np.mean(shifts**2))
