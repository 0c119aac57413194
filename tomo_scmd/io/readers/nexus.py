"""The NeXus layout: NXtomo entries, and any other stack with an image key or angles."""

import re

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError
from tomo_scmd.io.formats.hdf5 import Hdf5Node
from tomo_scmd.io.formats.units import KEV_PER_UNIT, convert_to_degrees
from tomo_scmd.io.frames import SelectedFrames, SinogramFrames, split_by_position
from tomo_scmd.io.read_context import ReadContext, format_names
from tomo_scmd.io.readers.nexus_geometry import DETECTOR, read_geometry
from tomo_scmd.io.source import Source

_PROJECTION, _FLAT, _DARK = 0, 1, 2
_VALID_KEYS = (-1, 0, 1, 2, 3)  # -1 marks alignment frames, and 3 invalid frames.
# Alignment frames are 0 in image_key, so ESRF's image_key_control takes precedence.
_KEY_NAMES = ("image_key_control", "image_key")
_ROTATION_NAME = re.compile(r"(^|_)(rot|rotation|theta|angles?|omega)(_|$)", re.IGNORECASE)


def find_entries(root: Hdf5Node) -> list[Hdf5Node]:
    """Return the scan entries. In each top-level group, NXtomo entries take precedence."""
    scans = []
    for top_group in root.iter_children():
        declared = [group for group in (top_group, *top_group.iter_children()) if _is_nxtomo(group)]
        scans += (
            declared[:1]
            if top_group in declared
            else declared or ([top_group] if _has_image_key(top_group) else [])
        )
    return scans or ([root] if any(map(root.get_optional, _KEY_NAMES)) else [])


def _is_nxtomo(node: Hdf5Node) -> bool:
    if not node.is_group:
        return False
    return "nxtomo" in (node.get_text("definition"), node.get_attribute("definition"))


def _has_image_key(group: Hdf5Node) -> bool:
    return any(node.name in _KEY_NAMES for node in group.walk())


def find_stack(entry: Hdf5Node) -> Hdf5Node:
    if data := entry.get(f"{DETECTOR}/data", "data/data"):
        return data
    keys = [node for node in entry.walk() if node.name in _KEY_NAMES]
    paths = [f"{key.parent_path}/data" for key in keys]
    # Point detectors, such as encoders, store (frames, 1, 1).
    nodes = filter(None, map(entry.get_optional, paths))
    if images := [node for node in nodes if len(node.shape) == 3 and node.shape[2] > 1]:
        return max(images, key=lambda node: node.item.size)
    for path in paths:
        entry.get(path)  # Raises if the link is broken.
    lengths = {key.shape for key in keys}
    stacks = [node for node in entry.walk() if len(node.shape) == 3]
    candidates = _deduplicate_nodes(
        [node for node in stacks if not keys or node.shape[:1] in lengths]
    )
    if len(candidates) != 1:
        raise InputError(
            f"{entry.path or '/'} contains {len(candidates)} stacks that could be the projections. "
            "Select one with dataset (--dataset). Stacks: "
            f"{format_names([node.path for node in stacks]) or 'none'}."
        )
    return candidates[0]


def _deduplicate_nodes(nodes: list[Hdf5Node]) -> list[Hdf5Node]:
    return list({node.item: node for node in reversed(nodes)}.values())[::-1]


def read_nexus_entry(entry: Hdf5Node, data: Hdf5Node, context: ReadContext) -> Source:
    stack = data.open_frames() if len(data.shape) == 3 else SinogramFrames(data.open_frames())
    is_nxtomo = _is_nxtomo(entry)
    name = "NXtomo" if is_nxtomo else "NeXus" if entry.get_attribute("NX_class") else "HDF5"
    source = Source(name, stack)
    if not (is_nxtomo or context.dataset):
        source.add_note("frames_from_dataset", f"The frames are read from {data.path}.")
    if (key := _read_image_key(entry, data, stack.shape[0], context)) is not None:
        source.projection_mask = key == _PROJECTION
        source.projections = SelectedFrames(stack, np.flatnonzero(source.projection_mask))
        positions = np.cumsum(source.projection_mask)
        source.flats, source.darks = (
            split_by_position(stack, np.flatnonzero(key == code), positions[key == code])
            for code in (_FLAT, _DARK)
        )
        if excluded_count := np.count_nonzero(~np.isin(key, (_PROJECTION, _FLAT, _DARK))):
            source.add_note(
                "excluded_frames", f"Invalid or alignment frames excluded: {excluded_count}."
            )
    if "angle" in context.requested and (angles := _find_angles(entry, source, stack.shape[0])):
        source.angles_deg = convert_to_degrees(
            angles.read_values(), angles.get_attribute("units"), source.diagnostics
        )
        source.angles_origin = angles.path
    read_geometry(entry, source, context)
    for name in "beam/incident_", "instrument/beam/incident_", "instrument/monochromator/":
        source.energy_kev = source.energy_kev or entry.get_quantity(
            f"{name}energy", KEV_PER_UNIT, []
        )
    return source


def _read_image_key(
    entry: Hdf5Node, data: Hdf5Node, frame_count: int, context: ReadContext
) -> Doubles | None:
    if context.image_key:
        node = entry.get(context.image_key, f"/{context.image_key}")
        if node is None:
            raise InputError(f"there is no dataset {context.image_key}. Check image_key.")
    else:
        node = entry.get(
            *(f"{group}/{name}" for name in _KEY_NAMES for group in (DETECTOR, "data"))
        )
        if node is None:
            candidates = [child for child in entry.walk() if child.name in _KEY_NAMES]
            node = max(
                candidates,
                key=lambda child: (
                    child.shape == (frame_count,),
                    child.parent_path == data.parent_path,
                    child.name,
                ),
                default=None,
            )
        if node is None:
            return None
    key, remedy = node.read_values(), "Select the datasets with --dataset and --image-key."
    if len(key) != frame_count:
        raise InputError(f"{node.path} has {len(key)} values for {frame_count} frames. {remedy}")
    if (unknown := key[~np.isin(key, _VALID_KEYS)]).size:
        raise InputError(
            f"{node.path} contains {unknown[0]:g}, which is not an image key. {remedy}"
        )
    return key


def _find_angles(entry: Hdf5Node, source: Source, frame_count: int) -> Hdf5Node | None:
    if standard_node := entry.get("sample/rotation_angle", "data/rotation_angle"):
        return standard_node
    vectors = [
        node
        for node in entry.walk()
        if node.shape in {(frame_count,), source.projections.shape[:1]}
    ]
    named = [node for node in vectors if _ROTATION_NAME.search(node.name)]
    candidates = named or [
        node for node in vectors if node.get_attribute("units").startswith(("deg", "rad"))
    ]
    # Constant motor positions are not candidates, and duplicates count once.
    varying = {
        node.read_values().tobytes(): node
        for node in reversed(candidates)
        if len(np.unique(node.read_values())) > 1
    }
    if len(varying) > 1:
        raise InputError(
            f"the angles could be any of {format_names([node.path for node in varying.values()])}. "
            "Select one with angles_deg (--angles-deg)."
        )
    node = next(iter(varying.values()), None)
    if node:
        source.add_note("angles_from_dataset", f"The angles are read from {node.path}.")
    return node
