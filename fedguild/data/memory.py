"""Lowers a member's peak memory before it takes a large array."""

import ctypes
import platform


def release_freed_memory() -> None:
    """glibc gives a large array pages of its own, and keeps those that small ones left free."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
