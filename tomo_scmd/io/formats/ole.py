"""Read the streams of an OLE2 compound file. Unlike olefile, read only the requested rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import olefile
from numpy.typing import NDArray

from tomo_scmd.array_types import Indices
from tomo_scmd.errors import InputError
from tomo_scmd.io.frames import allocate_frames, iter_consecutive_runs
from tomo_scmd.io.read_context import ReadContext


class OleFile:
    """An open compound file. Stream names are case-insensitive paths."""

    def __init__(self, path: Path, context: ReadContext) -> None:
        self._file = context.open_files.enter_context(
            olefile.OleFileIO(str(context.register_input_file(path)))
        )
        self._content = np.memmap(path, np.uint8, "r")
        self._next_sectors = np.asarray(self._file.fat)
        if self._file.root.size > len(self._content):
            raise _make_corruption_error("its directory")

    def _find_entry(self, name: str) -> Any:
        entry = self._file.root
        for component in name.lower().split("/"):
            entry = entry and entry.kids_dict.get(component)
        return entry

    def __contains__(self, name: str) -> bool:
        return self._find_entry(name) is not None

    def get_size(self, name: str) -> int:
        if (entry := self._find_entry(name)) is None:
            raise InputError(f"it has no {name}. Pass a complete scan, as the scanner saved it.")
        if entry.size > len(self._content):
            raise _make_corruption_error(name)
        return int(entry.size)

    def read_array(self, name: str, dtype: str, count: int) -> NDArray[Any]:
        """Return the first `count` values of a stream."""
        if self.get_size(name) < (size := count * np.dtype(dtype).itemsize):
            raise _make_corruption_error(name)
        return self.read_bytes(name, 0, size).view(dtype)

    def read_bytes(self, name: str, start: int, stop: int) -> NDArray[np.uint8]:
        entry, sector_size = self._find_entry(name), self._file.sectorsize
        if entry.size < self._file.minisectorcutoff:
            content = np.frombuffer(self._file.openstream(name).read(), np.uint8)[start:stop]
        else:
            first, offset = divmod(start, sector_size)
            sectors = self._list_sectors(name, -(-stop // sector_size))[first:]
            # The header occupies the first sector.
            runs = (sectors[run] + 1 for run in iter_consecutive_runs(sectors))
            blocks = [
                self._content[run[0] * sector_size : (run[-1] + 1) * sector_size] for run in runs
            ]
            content = np.concatenate(blocks)[offset : offset + stop - start]
        if len(content) != stop - start:
            raise _make_corruption_error(name)
        return content

    def _list_sectors(self, name: str, count: int) -> Indices:
        """Follow the chain of the first `count` sectors, one contiguous run at a time."""
        runs, sector = [], self._find_entry(name).isectStart
        while count:
            links = self._next_sectors[sector : sector + count]
            if not len(links):
                raise _make_corruption_error(name)
            run = np.arange(sector, sector + len(links))
            length = int(np.argmax(np.append(links[:-1] != run[1:], True))) + 1
            runs.append(run[:length])
            sector, count = int(links[length - 1]), count - length
        return np.concatenate(runs)


def _make_corruption_error(name: str) -> InputError:
    return InputError(f"{name} is truncated or corrupt. Copy the file again.")


@dataclass(frozen=True)
class OleFrames:
    """A stack that stores each frame's pixels in one stream, row by row."""

    file: OleFile
    names: list[str]
    frame_shape: tuple[int, int]
    dtype: np.dtype[Any]

    def __post_init__(self) -> None:
        rows, columns = self.frame_shape
        for name in self.names:
            if (size := self.file.get_size(name)) != rows * columns * self.dtype.itemsize:
                raise InputError(
                    f"{name} has {size:,} bytes, which is not {rows} × {columns} pixels of "
                    f"{self.dtype.name}. Copy the file again; for a flat, pass flats instead."
                )

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.names), *self.frame_shape

    def read(self, rows: Indices, frames: slice = slice(None)) -> NDArray[Any]:
        names, row_bytes = self.names[frames], self.shape[2] * self.dtype.itemsize
        values = allocate_frames((len(names), len(rows), self.shape[2]), self.dtype)
        for run in iter_consecutive_runs(rows):
            start, stop = int(rows[run][0]) * row_bytes, (int(rows[run][-1]) + 1) * row_bytes
            for frame, name in zip(values, names, strict=True):
                content = self.file.read_bytes(name, start, stop)
                frame[run] = content.view(self.dtype).reshape(-1, self.shape[2])
        return values
