"""Check the format version that every stored file has."""

from tomo_scmd.errors import InputError


def require_known_version(version: int, max_version: int) -> None:
    if version > max_version:
        raise InputError(
            f"it has format version {version}, but this release reads up to {max_version}. "
            "Upgrade tomo-scmd."
        )
