"""The registry of scan formats, and the protocols that their reader modules implement.

Opening and discovery both dispatch through `SCAN_FORMATS`. A reader module is imported on first
use, so only the libraries of the formats that are present are loaded.
"""

import importlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast, runtime_checkable

from tomo_scmd.io import tiff
from tomo_scmd.io.read_context import ReadContext, ReferenceKind
from tomo_scmd.io.source import Frames, Source


@runtime_checkable
class Reader(Protocol):
    """A module in `tomo_scmd.io.readers`. Each implements one of the three protocols below."""

    def read_scan(self, path: Path, context: ReadContext) -> Source:
        """Open the scan at `path` without reading its frames.

        Pass every file to `context.register_input_file` before opening it, and enter the handles
        that must stay open into `context.open_files`.
        """


@runtime_checkable
class FrameFileReader(Reader, Protocol):
    """For a format whose files contain frames."""

    def open_references(
        self, path: Path, dataset: str | None, kind: ReferenceKind, context: ReadContext
    ) -> Frames:
        """Open `path`, or `dataset` in it, as the flats or darks of another scan."""


@runtime_checkable
class SeriesReader(FrameFileReader, Protocol):
    """For an image format in which a scan can also be a series of numbered files."""

    def open_series(
        self, paths: list[Path], context: ReadContext, one_frame_each: bool = False
    ) -> Frames:
        """Concatenate the frames of `paths`. With `one_frame_each`, reject multi-frame files."""

    def count_frames(self, path: Path) -> int:
        """Return the number of frames in one file, from its headers."""

    def add_metadata(self, paths: list[Path], source: Source, context: ReadContext) -> None:
        """Add what the headers of the projections' `paths` store, unless `source` has it."""


@runtime_checkable
class SettingsReader(Reader, Protocol):
    """For a scanner's settings file, which describes projections in other files."""

    def is_settings_file(self, path: Path, context: ReadContext) -> bool:
        """Return whether `path`, which has the format's suffix, is in this format."""

    def list_projection_files(self, path: Path, context: ReadContext) -> list[Path]:
        """Return the existing projection files that the settings at `path` describe."""

    def get_projection_prefix(self, path: Path, context: ReadContext) -> str:
        """Return the start of the projections' file names, for messages."""

    def get_scan_key(self, path: Path, context: ReadContext) -> Hashable:
        """Return a value that is equal for settings files that give the same scan."""


@dataclass(frozen=True)
class ScanFormat:
    """One entry of `SCAN_FORMATS`.

    Attributes:
        name: The name in messages.
        module: The reader's module in `tomo_scmd.io.readers`.
        suffixes: The file suffixes, in lower case.
        is_series: Whether the reader is a `SeriesReader`.
        is_settings: Whether the reader is a `SettingsReader`.
        uses_subdirectory: Whether the projections can be in a subdirectory of the settings file's.
        owns_subdirectories: Whether all images in those subdirectories belong to the scan.
        has_generic_suffix: Whether unrelated files have the same suffix.
        has_fixed_name: Whether all scans' settings have one name, so the directory names the scan.
        is_appendable: Whether a valid scan can gain views later.
        has_named_arrays: Whether `open_references` opens any array of a file by its name.
    """

    name: str
    module: str
    suffixes: tuple[str, ...]
    is_series: bool = False
    is_settings: bool = False
    uses_subdirectory: bool = False
    owns_subdirectories: bool = False
    has_generic_suffix: bool = False
    has_fixed_name: bool = False
    is_appendable: bool = False
    has_named_arrays: bool = False

    def load_reader[T](self, protocol: Callable[[], T]) -> T:
        """Import the reader module, typed as `protocol`."""
        return cast(T, importlib.import_module(f"tomo_scmd.io.readers.{self.module}"))


HDF5_FORMAT = ScanFormat(
    "HDF5", "hdf5", (".h5", ".hdf5", ".hdf", ".nxs", ".nx", ".nx5"), is_appendable=True
)
SCAN_FORMATS = (
    HDF5_FORMAT,
    ScanFormat("TIFF", "tiff", tiff.SUFFIXES, is_series=True, is_appendable=True),
    ScanFormat("FITS", "fits", (".fits", ".fit", ".fts"), is_series=True, is_appendable=True),
    ScanFormat("MRC", "mrc", (".mrc", ".mrcs", ".st", ".ali", ".preali"), is_appendable=True),
    ScanFormat("NumPy", "npy", (".npy",)),
    ScanFormat("NumPy archive", "npz", (".npz",), has_named_arrays=True),
    ScanFormat("Zeiss", "zeiss", (".txrm",)),
    ScanFormat("MATLAB", "matlab", (".mat",), has_named_arrays=True),
    ScanFormat("Nikon", "nikon", (".xtekct",), is_settings=True, uses_subdirectory=True),
    ScanFormat("Waygate", "waygate", (".pca",), is_settings=True),
    ScanFormat("Bruker SkyScan", "bruker", (".log",), is_settings=True, has_generic_suffix=True),
    ScanFormat(
        "Tescan",
        "tescan",
        (".txt",),
        is_settings=True,
        has_generic_suffix=True,
        has_fixed_name=True,
    ),
    ScanFormat(
        "North Star",
        "north_star",
        (".nsipro",),
        is_settings=True,
        uses_subdirectory=True,
        owns_subdirectories=True,
    ),
    ScanFormat(
        "RX Solutions",
        "rx_solutions",
        (".xml", ".csv"),
        is_settings=True,
        uses_subdirectory=True,
        owns_subdirectories=True,
        has_generic_suffix=True,
        has_fixed_name=True,
    ),
)

_FORMATS = {suffix: entry for entry in SCAN_FORMATS for suffix in entry.suffixes}
SCAN_SUFFIXES = tuple(suffix for suffix, entry in _FORMATS.items() if not entry.has_generic_suffix)
FRAME_SUFFIXES = tuple(suffix for suffix in SCAN_SUFFIXES if not _FORMATS[suffix].is_settings)
SERIES_SUFFIXES = tuple(suffix for suffix in SCAN_SUFFIXES if _FORMATS[suffix].is_series)
ANGLE_SUFFIXES = (".tlt", ".rawtlt", ".txt", ".csv", ".tsv", ".dat")
SIDECAR_SUFFIXES = (
    *ANGLE_SUFFIXES,
    *(suffix for suffix in _FORMATS if suffix not in (*SCAN_SUFFIXES, *ANGLE_SUFFIXES)),
    ".sct",
    ".ang",
    ".mdoc",
    ".rtf",
)


def get_format(path: Path) -> ScanFormat:
    """Return the format for the suffix of `path`. The default, HDF5, checks the file's content."""
    return _FORMATS.get(path.suffix.lower(), HDF5_FORMAT)
