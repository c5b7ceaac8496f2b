"""Names and checksums for the entries of Numba's disk cache.

Numba misses edits to other files, two processes that add signatures to one index can corrupt it, and it runs
damaged machine code as it finds it. So each compiled function gets an entry of its own, named after all that its
code depends on, and a checksum beside it.
"""

import contextlib
import hashlib
import os
import sys
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def uniquely_named(function: Any, signature: Any) -> Any:
    """A copy of `function`, whose name no other signature, source, compiler or CPU shares."""
    config = numba.config
    compiler = sys.version_info[:2], numba.__version__, config.OPT, config.BOUNDSCHECK
    cpu = binding.get_host_cpu_name(), config.CPU_NAME, config.CPU_FEATURES
    digest = hashlib.sha256(_SOURCES + f"{signature} {compiler} {cpu}".encode()).hexdigest()
    renamed = FunctionType(function.__code__, function.__globals__, function.__name__)
    renamed.__qualname__ = f"{function.__name__}_{digest[:16]}"
    return renamed


class CacheEntry:
    """The files of one `uniquely_named` function. It raises RuntimeError if Numba has no folder to write in.

    Processes that race can leave a checksum that does not match. That only costs another compilation.
    """

    def __init__(self, function: Any) -> None:
        self.name = function.__qualname__
        self.folder = Path(numba.njit(cache=True)(function).stats.cache_path)
        self.checksum_file = self.folder / f"{self.name}.sha256"

    def _files(self) -> list[Path]:
        names = [name for name in os.listdir(self.folder) if self.name in name and name.endswith((".nbi", ".nbc"))]
        return [self.folder / name for name in sorted(names)]

    def _checksum(self) -> bytes:
        return hashlib.sha256(b"".join(path.read_bytes() for path in self._files())).hexdigest().encode()

    def is_intact(self) -> bool:
        try:
            return self.checksum_file.read_bytes() == self._checksum()
        except OSError:
            return False

    def discard(self) -> None:
        for path in self._files():
            path.unlink(missing_ok=True)

    def write_checksum(self) -> None:
        with contextlib.suppress(OSError):
            self.checksum_file.write_bytes(self._checksum())
