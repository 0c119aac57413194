"""The settings of a run that writes an output: file format, memory limit and slab sizes."""

import re
from typing import Annotated, Literal

from pydantic import ByteSize, Field, field_validator

from tomo_scmd.recipe.fields import OUTPUT, Auto, define_setting
from tomo_scmd.recipe.validated_model import Settings

FormatName = Literal[
    "tiff", "tiff-slices", "hdf5", "zarr", "npy", "png", "dicom", "nifti", "mrc", "raw"
]


class RunSettings(Settings):
    format: FormatName | None = define_setting(
        None, OUTPUT, "Output format. Default: from the file extension, or tiff in a directory."
    )
    bits: Literal[8, 16, 32] = define_setting(
        32, OUTPUT, "Bit depth: 32 is float; 8 and 16 are scaled integers."
    )
    value_range: tuple[float, float] | None = define_setting(
        None, OUTPUT, "low,high of the 8- or 16-bit scale. Default: all values but outliers."
    )
    memory: Annotated[ByteSize, Field(ge=10**6)] | None = define_setting(
        None, OUTPUT, "Memory limit per process, such as 8GB. Default: most of the free memory."
    )
    slab: Annotated[int, Field(ge=1)] | Auto = define_setting(
        "auto", OUTPUT, "Output slices per slab. auto derives it from the memory limit."
    )
    halo: Annotated[int, Field(ge=0, le=1000)] | Auto = define_setting(
        "auto", OUTPUT, "Extra slices reconstructed on each side of a slab, then discarded."
    )

    @field_validator("bits", mode="before")
    @classmethod
    def _parse_bits(cls, bits: object) -> object:
        return int(bits) if isinstance(bits, str) and bits.isdecimal() else bits

    @field_validator("value_range", mode="before")
    @classmethod
    def _parse_value_range(cls, bounds: object) -> object:
        return re.split("[,:]", bounds) if isinstance(bounds, str) else bounds

    @field_validator("memory", mode="before")
    @classmethod
    def _normalize_memory_suffix(cls, size: object) -> object:
        """Accept the size syntax of job schedulers, such as "8G"."""
        return re.sub(r"(?<=[kmgt])$", "b", size) if isinstance(size, str) else size
