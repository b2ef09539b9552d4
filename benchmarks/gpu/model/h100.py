"""The figures of an H100 that the model uses."""

SMS, WARP = 132, 32
SECTOR, BANKS, BANK_WIDTH = 32, 32, 4  # the sizes are in bytes
INSTRUCTIONS_PER_BYTE = 10  # of one thread, that the card can issue while it moves one byte

# What one SM holds.
_THREADS, _BLOCKS, _REGISTERS, _SHARED = 2048, 32, 65536, 228 * 1024
_REGISTER_UNIT, _RESERVED_SHARED = 8, 1024


def resident_blocks(threads: int, registers: int, shared: int) -> int:
    """Return how many blocks of a kernel the card runs at once."""
    threads += -threads % WARP
    registers += -registers % _REGISTER_UNIT
    limits = _THREADS // threads, _REGISTERS // (threads * registers)
    return SMS * min(_BLOCKS, *limits, _SHARED // (shared + _RESERVED_SHARED))
