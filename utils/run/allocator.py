"""Sparing a CPU step its page faults, which take up to a fifth of it. This is for a process of our own."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # of glibc's malloc.h
KEPT_BYTES, LARGEST_KEPT = 1 << 29, 1 << 25


def tune_allocator() -> None:
    """Large tensors get huge pages, if torch is not loaded yet, and freed memory is kept for the next step."""
    if os.path.isdir("/sys/kernel/mm/transparent_hugepage"):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT)  # which stops adapting once the other is set
