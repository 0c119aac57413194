"""A grayscale PNG preview, with the record in a text chunk."""

import json
from pathlib import Path

from PIL import Image, PngImagePlugin

from tomo_scmd.errors import InputError
from tomo_scmd.io.records import RECORD_KEY, Record, parse_record
from tomo_scmd.io.writers.export import Export
from tomo_scmd.io.writers.scaling import StoredArray


def write(path: Path, export: Export) -> None:
    (image,) = export.iter_encoded_slices()
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text(RECORD_KEY, json.dumps(export.record))
    Image.fromarray(image).save(path, "PNG", pnginfo=metadata, compress_level=1)


def read_record(path: Path) -> Record | None:
    with Image.open(path, formats=["PNG"]) as image:
        return parse_record(image.info.get(RECORD_KEY))


def read_values(path: Path, record: Record, selection: slice) -> StoredArray:
    raise InputError(
        "a PNG preview contains the recipe but not the image. Reconstruct the scan with this "
        "file as the recipe, and save the result in another format."
    )
