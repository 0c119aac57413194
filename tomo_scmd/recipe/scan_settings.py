"""The settings of `load`: how a scan is read and prepared."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, StringConstraints, field_validator

from tomo_scmd.recipe.fields import (
    PREPARATION,
    READING,
    Auto,
    NonNegative,
    Positive,
    define_setting,
)
from tomo_scmd.recipe.validated_model import Settings
from tomo_scmd.scan.flat_field import MIN_RELATIVE_BEAM
from tomo_scmd.units import LengthUnit

_INDEX_RANGE = r"(-?\d+|(-?\d+)?:(-?\d+)?(:[1-9]\d*)?)"
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
ANGLE_RANGE_PATTERN = re.compile(rf"\s*({_NUMBER})\s*:\s*({_NUMBER})\s*")

_Indices = Annotated[str, StringConstraints(pattern=rf"^{_INDEX_RANGE}(,{_INDEX_RANGE})*$")]
_IndexRange = Annotated[str, StringConstraints(pattern=r"^(-?\d+)?:(-?\d+)?$")]
_PathSpec = Annotated[str, StringConstraints(min_length=1, max_length=4096)]
"""A file, directory or glob pattern; an HDF5 dataset in the scan file; or FILE::/dataset."""
_Numbers = Annotated[tuple[float, ...], Field(min_length=1)]
_MetalModel = tuple[
    Positive, Annotated[float, Field(gt=0, le=1)], Positive, Positive,
    float, float, float, float, float, float, NonNegative, NonNegative,
]  # fmt: skip
_Spectrum = Annotated[tuple[Annotated[float, Field(ge=0, le=1e30)], ...], Field(min_length=1)]


def _is_off(value: object) -> bool:
    return value is False or value in ("false", "off")


class ScanSettings(Settings):
    case_sensitive_fields: ClassVar[tuple[str, ...]] = (
        "angles_deg",
        "flats",
        "darks",
        "dataset",
        "image_key",
    )

    rows: _Indices | None = define_setting(
        None,
        READING,
        "Detector rows to read, such as 100:132 (excluding 132) or 5,90. Default: all.",
    )
    views: _Indices | None = define_setting(
        None, READING, "Projections to read, such as 0:900 (excluding 900) or ::4. Default: all."
    )
    crop: _IndexRange | None = define_setting(
        None, READING, "Detector columns to keep, such as 10:500 (excluding 500). Default: all."
    )
    binning: Annotated[int, Field(ge=1, le=256)] = define_setting(
        1, READING, "Binning factor: the number of columns, and of adjacent rows, to average."
    )
    angles_deg: tuple[float, ...] | _PathSpec | None = define_setting(
        None,
        READING,
        "Overrides the file's angles: one per view, first:last (evenly spaced, inclusive), a text "
        "file or an HDF5 dataset.",
    )
    flats: float | _PathSpec | None = define_setting(
        "auto",
        READING,
        "Flat fields: a file, directory, glob pattern, HDF5 dataset, number or none.",
    )
    darks: float | _PathSpec | None = define_setting(
        "auto", READING, "Dark fields, in the same forms as flats."
    )
    dataset: _PathSpec | None = define_setting(
        None, READING, "HDF5 dataset or NeXus entry that contains the projections."
    )
    image_key: _PathSpec | None = define_setting(
        None, READING, "HDF5 dataset that labels each frame as projection, flat, dark or invalid."
    )
    logarithm: bool | Auto = define_setting(
        "auto", READING, "Whether the values are intensities, to be converted to line integrals."
    )
    axis: Literal["auto", "vertical", "horizontal"] = define_setting(
        "auto",
        READING,
        "Orientation of the rotation axis in the frames. Rows are indexed along it.",
    )
    angle_scale: Positive | Auto = define_setting(
        "auto",
        READING,
        "Factor for the angles that are read from a file. auto is 1, unless the views clearly fit "
        "twice or half the arc, or the other unit.",
    )
    reverse: bool | Auto = define_setting(
        "auto",
        READING,
        "Negate the angles. auto does so if a fan or cone beam then fits clearly better.",
    )
    pixel_size: Positive | None = define_setting(
        None, READING, "Detector pitch before binning. Overrides the file's value."
    )
    unit: LengthUnit | None = define_setting(
        None, READING, "Unit of all lengths. Image values are attenuation per this unit."
    )
    source_to_axis: Positive | None = define_setting(
        None, READING, "Fan or cone beam: distance from the source to the rotation axis."
    )
    source_to_detector: Positive | None = define_setting(
        None, READING, "Fan or cone beam: distance from the source to the detector."
    )
    beam: Literal["auto", "parallel", "fan", "cone"] = define_setting(
        "auto",
        READING,
        "Beam geometry. auto is cone for several rows with source distances; fan treats each row "
        "independently.",
    )
    center_row: float | Auto | None = define_setting(
        "auto",
        READING,
        "Cone beam: row of the central ray. auto refines the file's value, or the middle row.",
    )
    helical_pitch: Annotated[float, Field(ge=-1e30, le=1e30)] | Auto | None = define_setting(
        None,
        READING,
        "Travel along the axis per turn, as a length; auto estimates it. Default: from the file, "
        "or from the views of a scan of several turns.",
    )
    laminography_deg: Annotated[float, Field(ge=-85, le=85)] | Auto | None = define_setting(
        None,
        READING,
        "Inclination of the rotation axis from upright, toward the source; auto estimates it. "
        "Default: from the file.",
    )

    center: float | Auto = define_setting(
        "auto",
        PREPARATION,
        "Column onto which the rotation axis projects, zero-based, before crop and binning.",
    )
    tilt_deg: Annotated[float, Field(ge=-45, le=45)] | Auto = define_setting(
        "auto", PREPARATION, "Rotation axis tilt; positive if center increases with the row."
    )
    air_offset: float | Auto = define_setting(
        "auto", PREPARATION, "Line integral measured through air. It is subtracted from the data."
    )
    interpolate_flats: bool = define_setting(
        True,
        PREPARATION,
        "Interpolate between flat-field series by acquisition order; false averages them.",
    )
    least_beam: Annotated[float, Field(ge=0, lt=1)] = define_setting(
        MIN_RELATIVE_BEAM,
        PREPARATION,
        "Pixels below this fraction of their row's open-beam intensity get zero weight.",
    )
    excluded_flats: Auto | _Indices | None = define_setting(
        "auto", PREPARATION, "Faulty flats to leave out, such as 0,3:5; or none."
    )
    excluded_darks: Auto | _Indices | None = define_setting(
        "auto", PREPARATION, "Faulty darks to leave out, such as 0,3:5; or none."
    )
    unlit_rows: Auto | _Indices | None = define_setting(
        "auto", PREPARATION, "Rows that the beam does not reach, whose slices are empty; or none."
    )
    gap_values: Auto | _Numbers | None = define_setting(
        "auto", PREPARATION, "Stored values that mark pixels without a measurement; or none."
    )
    saturation: Positive | Auto | None = define_setting(
        "auto", PREPARATION, "Stored value at which the detector saturates, such as 4095; or none."
    )
    overexposure: Annotated[float, Field(ge=1, le=100)] | Auto = define_setting(
        "auto", PREPARATION, "Ratio of the true open beam to flats that are entirely saturated."
    )
    starved_rays: bool | Auto = define_setting(
        "auto", PREPARATION, "Keep rays without counts behind opaque material as measurements."
    )
    open_columns: Auto | _Indices | None = define_setting(
        "auto", PREPARATION, "Columns that the object never covers, such as 0:30; or none."
    )
    drift: Auto | _Numbers | None = define_setting(
        "auto",
        PREPARATION,
        "Offset to subtract from each view, or none. auto estimates it from open_columns.",
    )
    blank_views: Auto | _Indices | None = define_setting(
        "auto", PREPARATION, "Views that get zero weight, such as 17,40:43; or none."
    )
    dead_pixels: bool | Auto = define_setting(
        "auto", PREPARATION, "Give zero weight to stuck or unstable detector pixels."
    )
    zingers: Positive | Auto | None = define_setting(
        "auto",
        PREPARATION,
        "Give zero weight to spikes above this multiple of the noise, or none. auto is 5.",
    )
    rings: bool | Auto = define_setting(
        "auto", PREPARATION, "Detect and remove the sinogram stripes that cause ring artifacts."
    )
    air_profile: Auto | Annotated[tuple[float, ...], Field(min_length=5, max_length=5)] | None = (
        define_setting(
            "auto",
            PREPARATION,
            "a,b,c,d,e subtracts a x + b x² + t (c + d x + e x²), where x runs from -1 to 1 over "
            "the columns and t over the angles; or none.",
        )
    )
    ring_spectrum: Auto | _Spectrum | None = define_setting(
        "auto",
        PREPARATION,
        "The pixel offsets' amplitude in each octave, finest first; or none.",
    )
    ring_change_spectrum: Auto | _Spectrum | None = define_setting(
        "auto", PREPARATION, "The same for their change from the middle view to the last; or none."
    )
    shifts: _Numbers | None = define_setting(
        None, PREPARATION, "Row and column shift of each view, in pixels. align estimates them."
    )
    align: bool | Auto = define_setting(
        "auto",
        PREPARATION,
        "Estimate shifts. auto does so for a tilt series, or if the views move.",
    )
    delta_beta: NonNegative = define_setting(
        0.0, PREPARATION, "δ/β of the material, for Paganin phase retrieval. 0 disables it."
    )
    energy_kev: Positive | None = define_setting(
        None, PREPARATION, "Paganin phase retrieval: photon energy in keV."
    )
    distance: Positive | None = define_setting(
        None,
        PREPARATION,
        "Paganin phase retrieval in a parallel beam: sample-to-detector distance.",
    )
    beam_hardening: Auto | _Numbers | None = define_setting(
        "auto",
        PREPARATION,
        "Coefficients a,b,… that map each line integral p to p + a p² + b p³ + …; or none.",
    )
    beam_hardening_limit: Positive | None = define_setting(
        None, PREPARATION, "The line integral above which the beam-hardening curve is linear."
    )
    metal: bool | Auto | _MetalModel = define_setting(
        "auto",
        PREPARATION,
        "Correct and downweight rays through metal: auto, true, false or a recipe's 12 numbers.",
    )

    @field_validator(
        "rows",
        "views",
        "crop",
        "open_columns",
        "blank_views",
        "excluded_flats",
        "excluded_darks",
        "unlit_rows",
        mode="before",
    )
    @classmethod
    def _format_indices(cls, indices: object) -> object:
        if indices is None or _is_off(indices):
            return None
        if isinstance(indices, slice | range):
            bounds = [
                "" if bound is None else str(bound) for bound in (indices.start, indices.stop)
            ]
            return ":".join(bounds if indices.step in (None, 1) else [*bounds, str(indices.step)])
        if isinstance(indices, str):
            return re.sub(r"\s*([,:])\s*", r"\1", indices.strip())
        return ",".join(map(str, indices)) if isinstance(indices, Iterable) else str(indices)

    @field_validator("angles_deg", mode="before")
    @classmethod
    def _parse_angles(cls, angles: object) -> object:
        if isinstance(angles, str) and re.fullmatch(r"[-+.,\de\s]+", angles):
            return angles.split(",")
        return angles.replace(" ", "") if ANGLE_RANGE_PATTERN.fullmatch(str(angles)) else angles  # type: ignore[attr-defined]

    @field_validator("flats", "darks", mode="before")
    @classmethod
    def _parse_constant_frame(cls, frames: object) -> object:
        return (
            float(frames) if isinstance(frames, str) and re.fullmatch(_NUMBER, frames) else frames
        )

    @field_validator(
        "gap_values",
        "drift",
        "air_profile",
        "ring_spectrum",
        "ring_change_spectrum",
        "shifts",
        "beam_hardening",
        mode="before",
    )
    @classmethod
    def _flatten_values(cls, values: Any) -> object:
        if _is_off(values):
            return None
        if isinstance(values, str):
            return values if values == "auto" else values.split(",")
        if isinstance(values, list | tuple):
            return [
                x for item in values for x in (item if isinstance(item, list | tuple) else [item])
            ]
        return [values] if isinstance(values, int | float) and values is not True else values

    @field_validator("metal", mode="before")
    @classmethod
    def _parse_metal_model(cls, value: object) -> object:
        if isinstance(value, str) and "," in value:
            value = value.split(",")
        if isinstance(value, list | tuple) and len(value) == 10:  # The last two are optional.
            return (*value, 0.0, 0.0)
        return False if value is None else value

    @field_validator("zingers", "saturation", mode="before")
    @classmethod
    def _parse_threshold(cls, value: object) -> object:
        return None if _is_off(value) else "auto" if value is True or value == "true" else value
