"""Safe HDF5 access: broken links and missing virtual sources raise instead of reading as zeros.

Links are resolved here, one path component at a time, because libhdf5 would follow them outside the
allowed directory.
"""

import contextlib
import math
import os
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  # Registers the compression filters that beamlines use.
import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError, TomoError
from tomo_scmd.io.filesystem.files import translate_read_errors
from tomo_scmd.io.formats.hdf5_frames import MAX_CHUNKS_PER_READ, Hdf5Frames
from tomo_scmd.io.formats.hdf5_locking import open_read_only, uses_locking
from tomo_scmd.io.frames import check_array, check_list_length
from tomo_scmd.io.read_context import ReadContext
from tomo_scmd.scan.diagnostics import Diagnostic

_MAX_LINK_DEPTH = 16  # Per path, as in libhdf5.
# A chunk that fits the cache is read whole, even for one row of it.
_CACHE_BYTES = 2**20
_MAX_TEXT_BYTES = 2**16


@dataclass
class _FileCache:
    """The open HDF5 files of one scan. Each is opened once, read-only."""

    context: ReadContext
    handles: dict[str, h5py.File] = field(default_factory=dict)
    chunks: dict[h5py.Dataset, tuple[int, ...] | None] = field(default_factory=dict)

    def open(self, path: Path, locking: bool = False) -> h5py.File:
        real_path = os.path.realpath(self.context.register_input_file(path))
        if real_path not in self.handles:
            with translate_read_errors(path, "an HDF5 file"):
                file = open_read_only(path, locking, rdcc_nbytes=_CACHE_BYTES)
            self.handles[real_path] = self.context.open_files.enter_context(file)
        return self.handles[real_path]

    def open_referenced_file(
        self, node: h5py.HLObject, name: str, label: str, is_virtual: bool
    ) -> h5py.File:
        """Open the file that an external link or a virtual source of `node` references."""
        directory, is_confined = Path(node.file.filename).parent, self.context.within is not None
        candidates = [directory / name]
        if not is_virtual:
            candidates.append(directory / PureWindowsPath(name).name)
        elif Path(name).is_absolute() and not is_confined:
            # libhdf5 falls back to this path too.
            candidates.append(directory / Path(name).name)
        for candidate in candidates:
            if self.context.is_allowed(candidate) and os.path.isfile(candidate):  # noqa: PTH113
                file = self.open(candidate, uses_locking(node.file))
                if is_virtual and uses_locking(file) != uses_locking(node.file):
                    raise InputError(
                        f"{label} references {name}, which this process has open in another HDF5 "
                        "locking mode. Close it, or open both files with locking=False."
                    )
                return file
        state = "missing"
        if is_confined:
            state += " or outside the directory that may be read"
        raise InputError(f"{label} references {name}, which is {state}. Copy it to {directory}.")

    def resolve_path(
        self, node: h5py.HLObject, path: str, label: str, is_virtual: bool = False
    ) -> Any:
        """Return the object at `path`, or None. `is_virtual`: libhdf5 will resolve it again."""
        components, link_count = deque(path.split("/")), 0
        unlinked_count, node = len(components), node.file if path.startswith("/") else node
        while components:
            is_unlinked = len(components) <= unlinked_count
            component, unlinked_count = components.popleft(), unlinked_count - is_unlinked
            if component in ("", "."):
                continue
            link = node.get(component, getlink=True) if isinstance(node, h5py.Group) else None
            if link is None and is_unlinked:
                return None
            if link is None or link_count > _MAX_LINK_DEPTH:
                raise InputError(
                    f"{label} links to {component} in {Path(node.file.filename).name}, which is "
                    "missing. Copy the scan again, or pass another path as dataset."
                )
            if isinstance(link, h5py.HardLink):
                node = node[component]
                continue
            if isinstance(link, h5py.ExternalLink):
                node = self.open_referenced_file(node, link.filename, label, is_virtual)
            elif link.path.startswith("/"):
                node = node.file
            link_count += 1
            components.extendleft(reversed(link.path.split("/")))
        return node

    def validate_dataset(
        self, data: h5py.Dataset, label: str, depth: int = 0
    ) -> tuple[int, ...] | None:
        """Verify that `data` is readable. Return the shape of its chunks if they are read whole."""
        if data in self.chunks:
            return self.chunks[data]
        if data.external and self.context.within is not None:
            raise InputError(f"{label} stores its values in a raw file. Repack it with h5repack.")
        is_cached = math.prod(data.chunks or ()) * data.id.get_type().get_size() <= _CACHE_BYTES
        chunks = data.chunks if is_cached or data.id.get_create_plist().get_nfilters() else None
        for name, path in _list_virtual_sources(data):
            file = data.file if name == "." else self.open_referenced_file(data, name, label, True)
            # libhdf5 expands % in these names.
            is_resolvable = "%" not in name + path and depth < _MAX_LINK_DEPTH
            source = self.resolve_path(file, path, label, True) if is_resolvable else None
            if not isinstance(source, h5py.Dataset):
                raise InputError(
                    f"{label} has the virtual source {path} in {Path(file.filename).name}, which "
                    "is missing. Copy the scan again."
                )
            chunks = self.validate_dataset(source, label, depth + 1) or chunks
        self.chunks[data] = chunks
        return chunks


def _list_virtual_sources(data: h5py.Dataset) -> set[tuple[str, str]]:
    layout = data.id.get_create_plist()
    count = layout.get_virtual_count() if data.is_virtual else 0
    return {
        (layout.get_virtual_filename(index), layout.get_virtual_dsetname(index))
        for index in range(count)
    }


@dataclass(frozen=True)
class Hdf5Node:
    """A group or a dataset, with the path by which it was resolved."""

    item: Any
    path: str
    files: _FileCache

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent_path(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def is_group(self) -> bool:
        return isinstance(self.item, h5py.Group)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a real-valued dataset; otherwise empty."""
        is_real = isinstance(self.item, h5py.Dataset) and self.item.dtype.kind in "iuf"
        return (self.item.shape or ()) if is_real else ()

    def get(self, *names: str) -> "Hdf5Node | None":
        """Return the first of `names` that exists, or None. A broken link raises InputError."""
        for name in names:
            path = name if name.startswith("/") else f"{self.path}/{name}"
            if (item := self.files.resolve_path(self.item, name, path)) is not None:
                if isinstance(item, h5py.Dataset):
                    # Even reading a virtual dataset's shape can open its sources.
                    self.files.validate_dataset(item, path)
                return Hdf5Node(item, path.rstrip("/"), self.files)
        return None

    def get_optional(self, name: str) -> "Hdf5Node | None":
        """Like `get`, but return None for a broken link."""
        with contextlib.suppress(TomoError):
            return self.get(name)
        return None

    def iter_children(self) -> Iterator["Hdf5Node"]:
        names = [name for name in self.item if isinstance(name, str)] if self.is_group else []
        return filter(None, map(self.get_optional, names))

    def walk(self) -> Iterator["Hdf5Node"]:
        """Yield all descendants breadth-first, without entering groups in other files."""
        queue, visited = deque([self]), {self.item}
        while queue:
            for child in queue.popleft().iter_children():
                yield child
                if (
                    child.is_group
                    and child.item not in visited
                    and child.item.file == self.item.file
                ):
                    visited.add(child.item)
                    queue.append(child)

    def get_attribute(self, name: str) -> str:
        """Return the attribute in lower case, or "" if it is absent."""
        return _decode_text(self.item.attrs.get(name, ""))

    def get_text(self, name: str) -> str:
        node = self.get_optional(name)
        if node and node.shape[:-1] == (1,) and node.item.dtype.itemsize == 1 < node.item.size:
            # EPICS stores a string as a row of character codes.
            codes = node.item[0, :_MAX_TEXT_BYTES].tobytes()
            return _decode_text(codes.partition(b"\0")[0])
        if not (node and isinstance(node.item, h5py.Dataset) and node.item.size == 1):
            return ""
        return (
            _decode_text(node.item[()])
            if node.item.id.get_type().get_size() <= _MAX_TEXT_BYTES
            else ""
        )

    def get_number(self, name: str) -> float | None:
        """Return a scalar dataset, or None if it is absent or a placeholder (text or NaN)."""
        with contextlib.suppress(ValueError):
            return value if math.isfinite(value := float(self.get_text(name))) else None
        return None

    def get_quantity(
        self, name: str, units: Mapping[str, float], diagnostics: list[Diagnostic]
    ) -> float | None:
        """Return a positive scalar times its unit's factor in `units`, or None."""
        value, node = self.get_number(name), self.get_optional(name)
        if not (node and value and value > 0):
            return None
        if (factor := node.get_unit_factor(units)) is None:
            unit = node._get_unit()
            state = f"the unknown unit {unit!r}" if unit else "no unit"
            diagnostics.append(
                Diagnostic("unknown_unit", f"{node.path} has {state}; it is ignored.")
            )
        return factor and value * factor

    def _get_unit(self) -> str:
        return self.get_attribute("units") or self.get_attribute("unit")

    def get_unit_factor(self, units: Mapping[str, float], default_unit: str = "") -> float | None:
        """Return the factor in `units` for this dataset's unit, or None if it is unknown."""
        unit = self._get_unit() or default_unit
        return units.get(unit, units.get(unit.removesuffix("s")))

    def read_values(self) -> Doubles:
        """Read a one-dimensional list of numbers, such as angles."""
        size = math.prod(self.shape)
        check_list_length(self.path, size)
        if size != max(self.shape, default=0):
            raise InputError(f"{self.path} must be a list of real numbers. Pass another dataset.")
        leading_axes = (slice(None),) * self.shape.index(size)
        blocks = [
            self.item[*leading_axes, start : start + MAX_CHUNKS_PER_READ].ravel()
            for start in range(0, max(size, 1), MAX_CHUNKS_PER_READ)
        ]
        with np.errstate(invalid="ignore"):
            return np.concatenate(blocks).astype(float)

    def open_frames(self) -> Hdf5Frames:
        """Wrap the dataset as frames, ordered by its `axes` attribute (such as y:theta:x).

        A 2D dataset is one frame.
        """
        if not isinstance(self.item, h5py.Dataset):
            raise InputError(f"{self.path} is a group. Pass the path of a dataset in it.")
        check_array(self.path, self.item.shape, self.item.dtype)
        axes: list[int | None] = [None, None, *range(self.item.ndim)][-3:]
        names = [name.strip() for name in self.get_attribute("axes").split(":")]
        if len(names) == self.item.ndim == 3 and {"x", "y"} < set(names):
            row, column = names.index("y"), names.index("x")
            axes = [3 - row - column, row, column]
        return Hdf5Frames(self.item, tuple(axes), self.files.chunks[self.item])


def open_hdf5(path: Path, context: ReadContext) -> Hdf5Node:
    files = _FileCache(context)
    return Hdf5Node(files.open(path), "", files)


def _decode_text(values: object) -> str:
    value = next(iter(np.ravel(values)), "")  # type: ignore[call-overload]
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text.strip().lower()
