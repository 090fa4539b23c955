"""The memory that the scheduler, the checks and an emulated kernel share. Each name indexes a word."""

# A launch's context.
(
    KERNEL,  # its address; `kernel(context, frame)` runs a thread to its next stop
    PARAMETERS,
    CHECKS,  # the address of the function behind `checks.REQUESTS`
    THREADS,
    IS_REVERSED,
    FIRST_BLOCK,  # of those that are resident
    BLOCKS,
    FRAMES,
    FRAME_BYTES,
    ALL_SHARED,
    SHARED_BYTES,
    ALL_SHADOWS,
    GRANULE_SHIFT,  # a shadow word stands for as many bytes as the kernel's smallest shared access
    EPOCH,  # counts barriers
    RANGES,  # the address of a start and an end for each allocation that an argument points into
    RANGE_COUNT,
    SINK,  # where a faulty access goes instead
    THREAD,  # from here on: of the thread that is running
    BLOCK,
    FRAME,
    SHARED,
    SHADOW,
    FAULT,  # from here on: of the first fault
    FAULT_ADDRESS,
    FAULT_BYTES,
    FAULT_THREAD,
    FAULT_BLOCK,
    CONTEXT_WORDS,
) = range(28)

# A thread's frame. Its copies wait in a ring of (shared address, global address, bytes, group), if it makes
# any, and then come the values that live across a stop.
STOP, COPIES_LANDED, COPIES_STARTED, GROUPS_COMMITTED, MAILBOX = range(5)
MAILBOX_WORDS = 16  # of 32 bits
RING = MAILBOX + MAILBOX_WORDS // 2
RING_ENTRIES = 64

# A stop is its number times KINDS, plus its kind: one of these two, or WARP_KINDS + an index of `TWINS`.
KINDS = 8
BARRIER, DONE, WARP_KINDS = range(3)

OUT_OF_BOUNDS, MISALIGNED, SHARED_OUT_OF_BOUNDS, RACE, BAD_COPY, DIVERGENT_WARP = range(1, 7)

# Added to the host address of emulated memory, so that host code can no more read it than a real GPU's.
DEVICE_BASE = 1 << 60
POISON = 0xFF  # NaN in every float type
