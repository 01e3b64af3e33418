"""A checksum in the block that HDF5 leaves free at the start of a file. HDF5 may hang or crash on a damaged one."""

import hashlib
from io import BufferedIOBase
from pathlib import Path

BLOCK = 512
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def seal(file: BufferedIOBase) -> None:
    block = _block_for(file)
    file.seek(0)
    file.write(block)


def is_intact(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(BLOCK) == _block_for(file)


def is_unsealed(path: Path) -> bool:
    """HDF5's own signature comes first only in a file that never had the block, so damage cannot pass for age."""
    with path.open("rb") as file:
        return file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE


def _block_for(file: BufferedIOBase) -> bytes:
    file.seek(BLOCK)
    checksum = hashlib.file_digest(file, "sha256").hexdigest()
    return f"parinv: the SHA-256 of what follows byte {BLOCK} is {checksum}\n".encode().ljust(BLOCK, b"\0")
