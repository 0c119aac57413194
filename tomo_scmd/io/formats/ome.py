"""Parse the OME-XML in a TIFF file's description. Companion files are never opened."""

import functools
import math
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.io.formats.units import MILLIMETERS_PER_UNIT, convert_to_degrees
from tomo_scmd.io.frames import check_list_length

_DEFAULT_UNIT = "µm"


@dataclass(frozen=True)
class OmeMetadata:
    """The OME element. Properties describe its first image."""

    root: ElementTree.Element

    @functools.cached_property
    def _pixels(self) -> ElementTree.Element:
        return next(self.root.iterfind("{*}Image/{*}Pixels"))

    def _get_size(self, axis: str) -> int:
        return int(self._pixels.get(f"Size{axis}", 1))

    def require_single_stack(self) -> None:
        """Raise unless the pages, in their stored order, are the views of one scan."""
        remedy = "Save one image, channel and time point as a plain stack."
        images = self.root.findall("{*}Image/{*}Pixels")
        shapes = [(pixels.get("SizeX"), pixels.get("SizeY")) for pixels in images]
        sizes = {axis: self._get_size(axis) for axis in "CZT"}
        plane_count = math.prod(sizes.values())
        # Some cameras describe each page as an image of its own.
        if len(images) > 1 and (plane_count > 1 or len(set(shapes)) > 1):
            raise InputError(f"its OME-XML describes {len(images)} images. {remedy}")
        # Converters label the only stacking axis as channels too, but then name none of them.
        channel_names = {entry.get("Name") for entry in self._pixels.iterfind("{*}Channel")}
        if plane_count > max(sizes.values()) or len(channel_names) > 1:
            description = ", ".join(f"Size{axis} is {size}" for axis, size in sizes.items())
            raise InputError(f"it is a hyperstack: in its OME-XML, {description}. {remedy}")
        blocks = self._pixels.findall("{*}TiffData")
        file_names = {uuid.get("FileName") for uuid in self._pixels.iterfind("{*}TiffData/{*}UUID")}
        if 1 < len(file_names) < plane_count:
            raise InputError(
                f"its OME-XML distributes the stack over {len(file_names)} files. Save it as one "
                "file, or as one file per view."
            )
        page_offsets = {
            int(block.get("IFD", 0)) - sum(int(block.get(f"First{axis}", 0)) for axis in "CZT")
            for block in blocks
        }
        if len(file_names) < 2 and len(page_offsets) > 1:
            raise InputError(f"TiffData in its OME-XML reorders the pages. {remedy}")

    @functools.cached_property
    def pixel_size_mm(self) -> tuple[float, float] | None:
        """The (width, height) at the sample. Writers store 1 in the default unit for "unknown"."""
        width, height = (_read_length_mm(self._pixels, f"PhysicalSize{axis}") for axis in "XY")
        if not (width and width > 0) or width == MILLIMETERS_PER_UNIT[_DEFAULT_UNIT]:
            return None
        return width, height if height and height > 0 else width

    @property
    def stage_travel_pixels(self) -> float:
        """The largest range of the planes' positions along x or y; 0 if it is unknown."""
        planes, ranges = self._pixels.findall("{*}Plane"), [0.0]
        for axis, size in zip("XY", self.pixel_size_mm or (), strict=False):
            positions = [_read_length_mm(plane, f"Position{axis}") for plane in planes]
            known = [position for position in positions if position is not None] or [0]
            ranges.append((max(known) - min(known)) / size)
        return max(ranges)

    @functools.cached_property
    def angles_deg(self) -> Doubles | None:
        """The angles of a Modulo annotation, as in optical projection tomography."""
        for modulo in self.root.iterfind(".//{*}Modulo/*"):
            if modulo.get("Type") not in ("angle", "rotation"):
                continue
            angles = np.array([label.text for label in modulo.iterfind("{*}Label")], float)
            if not angles.size:
                start, end = float(modulo.attrib["Start"]), float(modulo.attrib["End"])
                step = float(modulo.get("Step", 1))
                check_list_length(modulo.tag, count := round((end - start) / step) + 1)
                angles = start + step * np.arange(count)
            return convert_to_degrees(angles, modulo.get("Unit", "deg").lower(), [])
        return None


def parse_ome(description: str) -> OmeMetadata | None:
    """Return None unless `description` is OME-XML with an image."""
    if not description[-16:].rstrip().endswith("OME>"):
        return None
    root = ElementTree.fromstring(description)
    return None if root.find("{*}Image/{*}Pixels") is None else OmeMetadata(root)


def _read_length_mm(element: ElementTree.Element, name: str) -> float | None:
    factor = MILLIMETERS_PER_UNIT.get(element.get(f"{name}Unit", _DEFAULT_UNIT))
    value = float(element.get(name, "nan"))
    return value * factor if factor and abs(value) < 1e12 else None
