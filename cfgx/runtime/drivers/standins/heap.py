"""The C heap, where it stands in for a GPU's allocator."""

import ctypes
import platform

_MMAP_THRESHOLD = -3


def return_freed_blocks() -> None:
    """A GPU's allocator reuses the block of a layer that has been sharded. glibc's heap would only grow."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 2**18)
