"""The MRC header fields that IMOD, SerialEM and FEI define beyond the standard."""

from typing import Any

import numpy as np

from tomo_scmd.array_types import Doubles
from tomo_scmd.errors import InputError

_IMOD_STAMP = 1146047817
_SERIALEM_FIELD_BYTES = (2, 6, 4, 2, 2, 4, 2, 4, 2, 4, 2)
"""The size of the field that each bit of `nreal` adds to a record."""
_HAS_PACKED_NIBBLES = 16
_HAS_TILT, _HAS_MONTAGE_COORDINATES = 1, 2


def _read_field(file: Any, offset: int, type_code: str) -> int:
    """Read a main-header field that mrcfile does not expose."""
    dtype = np.dtype(type_code).newbyteorder(file.header.mode.dtype.byteorder)
    return int(np.frombuffer(file.header.tobytes(), dtype, 1, offset)[0])


def has_imod_stamp(file: Any) -> bool:
    return _read_field(file, 152, "i4") == _IMOD_STAMP


def has_offset_bytes(file: Any) -> bool:
    """Return whether the data is IMOD's signed bytes, which store each value minus 128."""
    is_flagged = has_imod_stamp(file) and bool(_read_field(file, 156, "i4") & 1)
    return is_flagged and file.data.dtype == np.int8


def has_packed_nibbles(file: Any) -> bool:
    """Return whether each byte contains two 4-bit pixels."""
    return has_imod_stamp(file) and bool(_read_field(file, 156, "i4") & _HAS_PACKED_NIBBLES)


def is_top_down_fei(file: Any) -> bool:
    """Return whether the rows are stored by decreasing y, by IMOD's rule for FEI's files."""
    is_fei = bytes(file.header.exttyp).startswith(b"FEI") and file.header.nversion == 20140
    return bool(is_fei) and not has_imod_stamp(file)


def get_dtype(file: Any) -> Any:
    """Return the dtype. Bytes are signed by the standard, but IMOD's represent 0 to 255."""
    is_unsigned = file.data.dtype == np.int8 and (has_imod_stamp(file) or file.header.dmax > 127)
    return np.uint8 if is_unsigned else file.data.dtype


def read_labels(file: Any) -> str:
    """Return the header's labels in lower case, one per line."""
    labels = file.header.label[: max(int(file.header.nlabl), 0)]
    return b"\n".join(labels).decode(errors="replace").lower()


def _is_serialem_layout(record_bytes: int, flags: int) -> bool:
    """Apply IMOD's test for files without `exttyp`: the flagged fields must fill the record."""
    sizes = (size for bit, size in enumerate(_SERIALEM_FIELD_BYTES) if flags >> bit & 1)
    return 0 < flags < 1 << len(_SERIALEM_FIELD_BYTES) and sum(sizes) == record_bytes


def read_extended_header(file: Any, view_count: int) -> tuple[Doubles | None, float]:
    """Return the tilt angles, and the pixel size in meters (0 if unknown)."""
    if file.header.exttyp in (b"FEI1", b"FEI2"):
        records = file.indexed_extended_header
        if records is None:
            return None, 0
        return records["Alpha tilt"][:view_count].astype(float), float(records["Pixel size X"][0])
    content = b"" if file.extended_header is None else file.extended_header.tobytes()
    byte_order = file.header.mode.dtype.byteorder
    nint, nreal = (_read_field(file, offset, "i2") for offset in (128, 130))
    is_old_fei = (nint, nreal) == (0, 32) or len(content) == 1024 * 128
    if content and (file.header.exttyp == b"SERI" or _is_serialem_layout(nint, nreal)):
        if nreal & _HAS_MONTAGE_COORDINATES:
            raise InputError("it is a montage. Blend its pieces first, as with IMOD's blendmont.")
        if nreal & _HAS_TILT and nint >= 2 and len(content) >= view_count * nint:
            return np.ndarray(view_count, f"{byte_order}i2", content, strides=(nint,)) / 100, 0
    elif is_old_fei and len(content) >= view_count * 128:
        records = np.ndarray((view_count, 32), f"{byte_order}f4", content).astype(float)
        return records[:, 0], records[0, 11]
    return None, 0
