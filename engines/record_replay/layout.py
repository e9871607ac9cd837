"""The layout of the tool buffer, on which the probes and the host agree.

The buffer is a control block and a pool, which holds a ring of grants and the chunks. A wave that needs
space draws a ticket, and finds under it a buffer descriptor for a chunk. It fills the chunk with records,
says in the chunk's trailer how far it has come, and at last seals it with the ticket of its next chunk.

On a GPU the pool is host memory. Only waves change the control block and the lock, which stay on the device,
so no atomic crosses the bus.
"""

import struct

# Records follow from the roles of sites, so inferring those otherwise also needs a new version.
VERSION = 3

# The control block. The host writes its first line before the launch.
POOL_AT = 0  # u64: the pool's address
LOCK_AT = 8  # u64: the lock's address
IS_POLLED = 16  # u32: 1 if the host polls the pool from beyond the GPU's caches, 0 if it takes interrupts
SETTINGS = struct.Struct("<2QI")
TICKETS = 128  # u32: how many chunks have been asked for
SEQUENCE = 256  # u32: how many synchronizing accesses the dispatch has made
CONTROL_BYTES = 384

# The ticket lock, which all dispatches on a GPU share.
ASKED = 0  # u32: how many accesses have asked for it
SERVING = 128  # u32: how many have given it back
WRITES = 256  # u32: how many of them may have written global memory
LOCK_BYTES = 384

# The start of the pool, which only the host writes.
GRANTED = 0  # u32: how many tickets have their grant; then a u32 that is 1 if no more will come
GRANTS = 128
GRANT = struct.Struct("<4I")
GRANT_SLOTS = 1 << 17
RING_BYTES = GRANTS + GRANT_SLOTS * GRANT.size

# A record is a header of scalars, the first of which names its segment, and then rows of one dword a lane.
# The scalar cache writes back whole lines, so scalars never share one with rows.
LINE_BYTES = 64
ROW_BYTES = 256
HEADER_BYTES_MAX = 256
RECORD_BYTES_MAX = 4096  # a buffer instruction's offset has 12 bits
ROWS_MAX = (RECORD_BYTES_MAX - HEADER_BYTES_MAX) // ROW_BYTES

CHUNK_BYTES = 1 << 15
BLANK = 0xA7A7A7A7  # what a polled chunk holds where no store has landed yet
TRAILER_AT = CHUNK_BYTES - LINE_BYTES
# A wave whose cursor has reached LIMIT takes a new chunk. It need not look after every record, as long as
# it writes at most UNCHECKED_BYTES and one more record between two looks.
UNCHECKED_BYTES = 4096
SLACK = UNCHECKED_BYTES + RECORD_BYTES_MAX
LIMIT = TRAILER_AT - SLACK

# The trailer: the low half of the address up to which records are complete, or 0; the link; and in a
# wave's first chunk the workgroup's x, y and z, the wave's index, and the two FLAT apertures.
TRAILER = struct.Struct("<2I4I2Q")
IDENTITY = 8
OPEN, ENDED = 0, 1  # a link is one of these, or the next ticket plus FIRST_LINK
FIRST_LINK = 2
FIRST = 1 << 16  # set in the wave's index, in a first chunk

_LANE_STRIDE = 4 << 16
_ADD_TID_ENABLE = 1 << 23
POLLED_BIT = 0  # of a descriptor's last dword: part of a field that only formatted accesses read


def grant(chunk: int, is_polled: bool) -> bytes:
    """The descriptor through which a wave writes a chunk. Its base is the wave's cursor.

    ADD_TID gives each lane its own dword with no vector register, and switches the range check off. That
    frees `num_records` to hold the limit for the cursor's low half.
    """
    low, high = chunk & 0xFFFFFFFF, chunk >> 32
    return GRANT.pack(low, high | _LANE_STRIDE, low + LIMIT, _ADD_TID_ENABLE | is_polled << POLLED_BIT)


def is_usable(chunk: int) -> bool:
    """The cursor must not carry into its high half, and scalar stores do check `num_records`."""
    return CHUNK_BYTES <= chunk & 0xFFFFFFFF < (1 << 32) - CHUNK_BYTES
