"""A minimal writer of OLE2 compound files, and of Zeiss scans in them."""

import itertools
import struct

import numpy as np

from tests.support.scan_files import ANGLES, FLAT, VIEWS

_SECTOR_BYTES, _MINI_SECTOR_BYTES = 4096, 64
_NONE, _END_OF_CHAIN, _FAT_SECTOR = 0xFFFFFFFF, 0xFFFFFFFE, 0xFFFFFFFD


def _append_chain(sectors, links, content, size):
    """Append `content` with its last sector stored first, and return the start of its chain."""
    chunks = [content[k : k + size].ljust(size, b"\0") for k in range(0, len(content), size)]
    order = np.roll(np.arange(len(chunks)), -1) + len(sectors)
    following = dict(itertools.pairwise([*order.tolist(), _END_OF_CHAIN]))
    links += [following[index] for index in sorted(following)]
    sectors += chunks[-1:] + chunks[:-1]
    return int(order[0]) if chunks else _END_OF_CHAIN


def write_ole(path, streams):
    """Write {stream path: array}, in at most 1,024 sectors."""
    sectors, links, mini_sectors, mini_links = [], [], [], []
    contents = {name: np.asarray(values).tobytes() for name, values in streams.items()}
    locations = {
        name: (
            _append_chain(sectors, links, content, _SECTOR_BYTES)
            if len(content) >= _SECTOR_BYTES
            else _append_chain(mini_sectors, mini_links, content, _MINI_SECTOR_BYTES),
            len(content),
        )
        for name, content in contents.items()
    }

    def append(content):
        return _append_chain(sectors, links, content, _SECTOR_BYTES)

    def pack_table(values):
        return np.array(values, "<u4").tobytes().ljust(_SECTOR_BYTES, b"\xff")

    locations[""] = append(b"".join(mini_sectors)), _MINI_SECTOR_BYTES * len(mini_sectors)
    names = sorted({"/".join(name.split("/")[:depth]) for name in streams for depth in range(4)})
    parents = [name.rpartition("/")[0] if name else None for name in names]
    directory = b""
    for index, name in enumerate(names):
        label = ((name.rpartition("/")[2] or "Root Entry") + "\0").encode("utf-16-le")
        kind = 2 if name in streams else 1 if name else 5
        has_sibling = parents[index] in parents[index + 1 :]
        sibling = parents.index(parents[index], index + 1) if has_sibling else _NONE
        child = parents.index(name) if name in parents else _NONE
        fields = label, len(label), kind, 1, _NONE, sibling, child, *locations.get(name, (0, 0))
        directory += struct.pack("<64sH2B3I36xIQ", *fields)
    directory_start, mini_table_start = append(directory), append(pack_table(mini_links))
    header = struct.pack(
        "<8s16x5H6x9I", bytes.fromhex("d0cf11e0a1b11ae1"), 62, 4, 0xFFFE, 12, 6,
        -(-len(directory) // _SECTOR_BYTES), 1, directory_start, 0, _SECTOR_BYTES,
        mini_table_start, 1, _END_OF_CHAIN, 0,
    ) + pack_table([len(sectors)])[:436]  # fmt: skip
    table = pack_table([*links, _FAT_SECTOR])
    path.write_bytes(header.ljust(_SECTOR_BYTES, b"\0") + b"".join(sectors) + table)
    return path


def write_txrm(path, views=VIEWS, flat=FLAT, changes=()):
    """Write a cone-beam scan. A stream whose value in `changes` is None is omitted."""
    count, rows, columns = views.shape
    integers = {"NoOfImages": count, "ImageHeight": rows, "ImageWidth": columns}
    integers |= {"DataType": 5, "XrayGeometry": 1, "AcquisitionMode": 0}
    floats = {"Angles": np.resize(ANGLES, count), "PixelSize": 50}
    floats |= {"StoRADistance": [-100.5] * count, "DtoRADistance": [301.5] * count}
    streams = {
        **{f"ImageInfo/{name}": np.uint32(value) for name, value in integers.items()},
        **{f"ImageInfo/{name}": np.float32(value) for name, value in floats.items()},
        **{f"ImageData{k // 100 + 1}/Image{k + 1}": view for k, view in enumerate(views)},
        "ReferenceData/Image": np.float32(flat),
        "ReferenceData/DataType": np.uint32(10),
        **dict(changes),
    }
    return write_ole(path, {name: value for name, value in streams.items() if value is not None})
