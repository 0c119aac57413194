"""Constants shared by the TIFF readers and writers."""

from typing import Any

SUFFIXES = (".tif", ".tiff")
SINGLE_FILE_FLAGS: dict[str, Any] = {"is_ome": False, "is_mmstack": False, "is_ndtiff": False}
"""`tifffile.TiffFile` options that stop it from opening other files that the metadata names."""
