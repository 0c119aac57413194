"""HDF5 scans. The layout, Data Exchange or NeXus, is detected from the content."""

import dataclasses
from pathlib import Path

import h5py

from tomo_scmd.errors import InputError
from tomo_scmd.io.formats.hdf5 import Hdf5Node, open_hdf5
from tomo_scmd.io.frames import ConcatenatedFrames
from tomo_scmd.io.read_context import (
    REFERENCE_KINDS,
    ReadContext,
    ReferenceKind,
    format_names,
    make_not_a_scan_error,
)
from tomo_scmd.io.readers.data_exchange import open_exchange_references, read_exchange_group
from tomo_scmd.io.readers.nexus import find_entries, find_stack, read_nexus_entry
from tomo_scmd.io.records import RECORD_KEY, get_output_kind, parse_record
from tomo_scmd.io.registry import HDF5_FORMAT, SCAN_SUFFIXES
from tomo_scmd.io.source import Frames, Source


def read_scan(path: Path, context: ReadContext) -> Source:
    has_hdf5_suffix = path.suffix.lower() in HDF5_FORMAT.suffixes
    if not (has_hdf5_suffix or h5py.is_hdf5(context.register_input_file(path))):
        raise InputError(
            "its format is not supported. Pass a directory of TIFF files, a scanner's settings "
            f"file, or a file that ends in {', '.join(SCAN_SUFFIXES)}."
        )
    root = open_hdf5(path, context)
    group, data = (
        _select_dataset(root, context.dataset)
        if context.dataset
        else (_find_single_scan(root), None)
    )
    if group.name.startswith("exchange") and not context.image_key:
        return read_exchange_group(group, data or _get_required(group, "data"), context)
    return read_nexus_entry(group, data or find_stack(group), context)


def _get_required(group: Hdf5Node, name: str) -> Hdf5Node:
    if node := group.get(name):
        return node
    path = name if name.startswith("/") else f"{group.path}/{name}"
    raise InputError(f"there is no {path}. {_describe_choices(group)}")


def _find_images(group: Hdf5Node) -> list[Hdf5Node]:
    images = [node for node in group.walk() if len(node.shape) in (2, 3) and node.shape[-1] > 3]
    return sorted(images, key=lambda node: -node.item.size)


def _describe_choices(group: Hdf5Node) -> str:
    descriptions = [f"{node.path} {node.shape}" for node in _find_images(group)]
    if not descriptions:
        return "The file contains no images either. Pass the file that does."
    return (
        "Select the projections with dataset (--dataset). The file contains "
        f"{format_names(descriptions)}."
    )


def _select_dataset(root: Hdf5Node, name: str) -> tuple[Hdf5Node, Hdf5Node | None]:
    """Return the scan group for the `dataset` setting, and the dataset if it names one."""
    node = _get_required(root, name)
    if node.is_group:
        nested = [entry for entry in find_entries(node) if entry.get_text("definition") == "nxtomo"]
        return nested[0] if len(nested) == 1 else node, None
    enclosing = [entry for entry in find_entries(root) if node.path.startswith(f"{entry.path}/")]
    top, _, subpath = node.path[1:].partition("/")
    return enclosing[0] if enclosing else _get_required(root, top) if subpath else root, node


def _find_single_scan(root: Hdf5Node) -> Hdf5Node:
    if (exchange := root.get("exchange")) and exchange.get("data"):
        return exchange
    entries = find_entries(root)
    if len(entries) > 1:
        raise InputError(
            f"it contains {len(entries)} scans: {format_names([entry.path for entry in entries])}. "
            f"Select one with dataset, as in --dataset={entries[0].path}."
        )
    if entries:
        return entries[0]
    if get_output_kind(parse_record(root.item.attrs.get(RECORD_KEY))) == "result":
        raise make_not_a_scan_error()
    raise InputError(f"there is no /exchange/data and no NeXus scan. {_describe_choices(root)}")


def open_references(
    path: Path, dataset: str | None, kind: ReferenceKind, context: ReadContext
) -> Frames:
    """Open `dataset`; by default, a scan's flats or darks, or the file's only stack."""
    root = open_hdf5(path, context)
    if dataset is not None:
        if node := root.get(dataset):
            return node.open_frames()
        raise InputError(f"it has no dataset {dataset}. Check {kind}s.")
    references: dict[ReferenceKind, Frames | None] = {}
    other_stacks: list[Frames]
    if exchange := root.get("exchange"):
        if frames := open_exchange_references(exchange, kind):
            return frames
        # A scan of the open beam can have darks, but a scan of darks has no flats.
        references = {"flat": open_exchange_references(exchange, "flat")}
        other_stacks = [data.open_frames()] if (data := exchange.get("data")) else []
    elif len(entries := find_entries(root)) == 1:
        frames_only = dataclasses.replace(context, requested=frozenset(), image_key=None)
        source = read_nexus_entry(entries[0], find_stack(entries[0]), frames_only)
        for series_kind, series in zip(REFERENCE_KINDS, (source.flats, source.darks), strict=True):
            references[series_kind] = (
                ConcatenatedFrames([part.frames for part in series]) if series else None
            )
        other_stacks = [source.projections] if source.projections.shape[0] else []
    else:
        other_stacks = [node.open_frames() for node in _find_images(root)]
    if frames := references.get(kind):
        return frames
    if references.get("flat") or len(other_stacks) != 1:
        raise InputError(
            f"it contains no {kind}s. Pass their dataset, as in {path.name}::/dataset. It contains "
            f"{format_names([node.path for node in _find_images(root)]) or 'no images'}."
        )
    return other_stacks[0]
