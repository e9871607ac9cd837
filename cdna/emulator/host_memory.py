"""Maps and views the memory of this process."""

import ctypes
from functools import cache

NO_RESERVE = 0x4000  # MAP_NORESERVE


@cache
def libc() -> ctypes.CDLL:
    library, word, number = ctypes.CDLL(None, use_errno=True), ctypes.c_size_t, ctypes.c_int
    library.mmap.argtypes, library.mmap.restype = [word, word, number, number, number, word], ctypes.c_ssize_t
    library.munmap.argtypes = [word, word]
    library.madvise.argtypes = [word, word, number]
    return library


def host_bytes(address: int, size: int) -> memoryview:
    # ctypes makes a class for each length, so lengths are rounded up.
    whole = (ctypes.c_char * (1 << size.bit_length())).from_address(address)
    return memoryview(whole).cast("B")[:size]
