"""This process's memory: how much it has used, and how it is allocated."""

import ctypes
import resource

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def peak_bytes() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def reuse_freed_blocks() -> None:
    """Ask glibc to keep freed blocks. Each evaluation needs the same ones again, and fresh pages are slow to touch."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**28)
