"""What the planner and the vector code need to know of the processor."""

import contextlib
from pathlib import Path

from numba.core.registry import cpu_target

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")

# By level, in KiB. A virtual machine may report any size, and a large L2 is shared between cores.
_LEAST, _MOST = {1: 32, 2: 512}, {1: 128, 2: 2048}


def cache_bytes(level: int, folder: Path = _CACHES) -> int:
    """The size of a core's L1 or L2 data cache. Where Linux does not tell, it is a small one's."""
    for cache in sorted(folder.glob("index*")):
        with contextlib.suppress(OSError, ValueError):
            number, kind, size = ((cache / name).read_text() for name in ("level", "type", "size"))
            if int(number) == level and kind.strip() != "Instruction":
                return 1024 * min(max(int(size.rstrip("K\n")), _LEAST[level]), _MOST[level])
    return 1024 * _LEAST[level]


L1, L2 = cache_bytes(1), cache_bytes(2)

# Whether kernels are compiled for registers that hold eight floats, and for masks in their own.
HAS_WIDE_REGISTERS = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
