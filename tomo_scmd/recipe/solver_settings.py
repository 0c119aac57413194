"""The settings of `reconstruct`: the image, the solver and the values measured from the scan."""

import contextlib
import re
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, Field, StringConstraints, field_validator

from tomo_scmd.geometry import MAX_COLUMNS
from tomo_scmd.recipe.fields import (
    IMAGE,
    MEASURED,
    SOLVER,
    Auto,
    NonNegative,
    Positive,
    define_setting,
)
from tomo_scmd.recipe.validated_model import Settings

Seed = Annotated[int, Field(ge=0)]
OutputName = Literal["selected", "last", "uniform", "weighted", "suffix", "random", "epoch"]
MirrorName = Literal["euclidean", "entropy", "sparse", "pnorm"]
ScheduleName = Literal["sqrt", "horizon", "strong", "constant"]
MethodName = Literal["scmd", "fbp", "sirt", "sart", "kaczmarz", "cgls", "mlem", "fista"]
RegularizerName = Literal["adaptive", "tv", "huber", "tgv", "directional", "entropy", "l1", "l2"]

VOXEL_SETTINGS = ("lower", "upper", "mask", "start", "prior")
"""The settings that accept an array or an image file: (y, x) for every slice, or (z, y, x)."""

_PRIORS, _NOISE = "Constraints and priors", "Noise model"
_File = Annotated[str, StringConstraints(min_length=1, max_length=4096)]

_Count = Annotated[int, Field(ge=1, le=MAX_COLUMNS)]
_Coordinate = Annotated[float, Field(ge=-1e30, le=1e30)]


class CustomComponent(BaseModel, frozen=True):
    """A placeholder for an object or array passed as a setting. Recipes never store code."""

    description: str


class SolverSettings(Settings):
    case_sensitive_fields: ClassVar[tuple[str, ...]] = VOXEL_SETTINGS

    method: MethodName = define_setting(
        "scmd", IMAGE, "Reconstruction method: SCMD or a classical one."
    )
    regularizer: Auto | RegularizerName | CustomComponent | None = define_setting(
        "auto", IMAGE, "Regularizer of SCMD and FISTA. auto is adaptive, an edge-aligned TV."
    )
    strength: Annotated[float, Field(ge=0, le=1e6)] | Auto = define_setting(
        "auto", IMAGE, "Regularization weight, relative to the noise. auto searches for it."
    )
    smoothing: Annotated[float, Field(ge=0, le=1000)] = define_setting(
        1.0, IMAGE, "Factor on strength: 0.5 is sharper than the default, and 2 is smoother."
    )
    refine: bool | Auto = define_setting(
        "auto",
        IMAGE,
        "Restore the detail that the regularizer removed. auto does so if regularizer is auto.",
    )
    passes: Annotated[int, Field(ge=1, le=1_000_000)] | Auto = define_setting(
        "auto", IMAGE, "Number of passes (epochs) over the data. auto stops at convergence."
    )
    nonnegative: bool | Auto = define_setting(
        "auto",
        IMAGE,
        "Constrain values to be nonnegative. auto does so unless the data is clearly signed.",
    )
    size: Annotated[int, Field(ge=2, le=MAX_COLUMNS)] | None = define_setting(
        None, IMAGE, "Voxels along each side of a slice. Default: the detector column count."
    )
    volume_shape: Annotated[tuple[_Count, ...], Field(min_length=2, max_length=3)] | None = (
        define_setting(
            None, IMAGE, "Voxel counts z,y,x or y,x of a volume or region. It overrides size."
        )
    )
    volume_center: Annotated[tuple[_Coordinate, ...], Field(min_length=2, max_length=3)] | None = (
        define_setting(
            None, IMAGE, "Center x,y,z or x,y of the volume, in lengths. Default: on the axis."
        )
    )
    voxel_size: Positive | None = define_setting(
        None, IMAGE, "Voxel width. Default: pixel_size divided by the magnification."
    )
    window: Literal["hann", "hamming", "cosine", "shepp-logan", "ramp"] = define_setting(
        "hann", IMAGE, "FBP filter window, listed from smoothest to sharpest."
    )

    lower: float | _File | CustomComponent | None = define_setting(
        None, _PRIORS, "Lower bound on the attenuation: a number or an image file."
    )
    upper: float | _File | CustomComponent | None = define_setting(
        None, _PRIORS, "Upper bound on the attenuation: a number or an image file."
    )
    mask: _File | CustomComponent | None = define_setting(
        None, _PRIORS, "Support mask: an image file that is zero outside the object."
    )
    start: float | _File | CustomComponent | None = define_setting(
        None, _PRIORS, "Initial image: a number or an image file. Default: FBP."
    )
    prior: float | _File | CustomComponent | None = define_setting(
        None, _PRIORS, "Prior image of the object; only the difference from it is regularized."
    )

    loss: Literal["auto", "squared", "poisson", "robust"] = define_setting(
        "auto",
        _NOISE,
        "Data term: poisson suits very low photon counts, and robust suits outliers.",
    )
    count_weights: bool | Auto = define_setting(
        "auto", _NOISE, "Weight rays by their counts. auto does so for a scan from counts."
    )
    opacity: Positive = define_setting(
        1.0,
        _NOISE,
        "Counts scale as exp(-opacity · line integral): 1 unless the data was rescaled.",
    )

    mirror: MirrorName | CustomComponent = define_setting(
        "euclidean", SOLVER, "Mirror map of SCMD."
    )
    estimator: Literal["fast", "views", "rays"] = define_setting(
        "fast",
        SOLVER,
        "Gradient estimator of SCMD: filtered view subsets, plain ones, or random rays.",
    )
    batch: Annotated[int, Field(ge=1)] | Auto = define_setting(
        "auto", SOLVER, "Views or rays per step. For rays, auto is 1."
    )
    schedule: Auto | ScheduleName | CustomComponent = define_setting(
        "auto",
        SOLVER,
        "Step size schedule. auto is constant for the estimator fast, otherwise sqrt.",
    )
    step_size: Positive | Auto = define_setting(
        "auto", SOLVER, "The schedule's μ, as a multiple of the largest stable step size."
    )
    output_rule: OutputName = define_setting(
        "selected", SOLVER, "The iterate, or average of iterates, to return."
    )
    backend: Literal["auto", "native", "fourier", "sparse", "astra"] = define_setting(
        "auto",
        SOLVER,
        "Projector: ray-driven (native), FFT-based (fourier), a SciPy matrix (sparse), or ASTRA.",
    )
    device: Literal["auto", "cpu", "cuda"] = define_setting(
        "auto", SOLVER, "Compute device. cuda, an NVIDIA GPU, is experimental."
    )
    seed: Seed = define_setting(0, SOLVER, "Random seed. The same seed gives the same image.")

    noise: NonNegative | Auto = define_setting(
        "auto", MEASURED, "Standard deviation of the noise in the line integrals."
    )
    model_error: NonNegative | Auto = define_setting(
        "auto", MEASURED, "Standard deviation of the discretization error in the line integrals."
    )
    strength_scale: Positive | Auto = define_setting(
        "auto", MEASURED, "The regularization weight λ is strength times this factor."
    )
    weight_scale: Positive | Auto = define_setting(
        "auto", MEASURED, "Mean ray weight, by which all weights are divided."
    )
    count_limit: Positive | Auto = define_setting(
        "auto", MEASURED, "Count above which a ray's weight saturates."
    )
    count_per_photon: NonNegative | Auto = define_setting(
        "auto", MEASURED, "Detector gain in counts per photon, estimated from the noise."
    )
    level: Positive | Auto = define_setting("auto", MEASURED, "Typical attenuation of the object.")
    object_width: NonNegative | Auto = define_setting(
        "auto", MEASURED, "Width of the reconstructed square, if it exceeds the image width."
    )

    @field_validator("volume_shape", "volume_center", mode="before")
    @classmethod
    def _split_numbers(cls, value: object) -> object:
        return (
            re.split(r"\s*[,x×]\s*|\s+", value.strip("()[] ")) if isinstance(value, str) else value
        )

    @field_validator("lower", "upper", "start", "prior", mode="before")
    @classmethod
    def _parse_number(cls, value: object) -> object:
        with contextlib.suppress(ValueError):
            return float(value) if isinstance(value, str) else value
        return value
