"""The disk cache of compiled kernels: one file for each, written whole or not at all.

Numba's own cache watches a single source file, writes an index and its data with no lock, and lets
I/O errors through. Here no trouble with a file can fail a call: the kernel is compiled instead.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

import llvmlite
import numba
from numba.core import serialize
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.misc.appdirs import AppDirs

_CHECKSUM_BYTES = 32


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield hashlib.sha256(entry.read_bytes()).digest()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry)


# The sources are read at import, before any kernel's module: by the time of a first call, an
# upgrade may have replaced the files of the code that this process runs.
_PYTHON = f"kernel-{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}-"
_VERSION = _PYTHON + _digest(
    *_sources(resources.files("fastema")), numba.__version__, llvmlite.__version__
)


@functools.cache
def _folders() -> list[Path]:
    """The folders to read, up to the first that can be written. A read-only image is still read."""
    package = Path(__file__).absolute().parents[1]
    own = f"fastema_{_digest(str(package))}"
    chosen = [Path(numba.config.CACHE_DIR, own)] if numba.config.CACHE_DIR else []
    users = Path(AppDirs("numba", appauthor=False).user_cache_dir, own)
    folders = []
    for folder in (*chosen, package / "__pycache__", users):
        folders.append(folder)
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                break
    return folders


def _remove_old_versions(folder: Path) -> None:
    for path in folder.glob(f"{_PYTHON}*"):
        if not path.name.startswith(_VERSION):
            path.unlink(missing_ok=True)


class Entry(NullCache):
    """The cache of one kernel, as a Numba dispatcher uses it."""

    def __init__(self, label: str, context: BaseContext) -> None:
        """`label` tells this kernel from all others."""
        cpu = context.codegen().magic_tuple()
        settings = numba.config.BOUNDSCHECK, str(numba.config.OPT), numba.config.DEBUGINFO_DEFAULT
        self._name = f"{_VERSION}-{_digest(label, cpu, settings)}.nbc"

    def _checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._name.encode() + payload).digest()

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        # Machine code needs only the runtime. Numba's own cache loads all that the compiler knows,
        # SciPy included, which takes as long as importing it.
        rtsys.initialize(context)
        for folder in _folders():
            with contextlib.suppress(OSError):
                data = (folder / self._name).read_bytes()
                checksum, payload = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
                if checksum == self._checksum(payload):  # damaged machine code would crash
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: object, result: CompileResult) -> None:
        payload = serialize.dumps(result._reduce())
        path = _folders()[-1] / self._name
        partial = path.with_suffix(f".{uuid.uuid4().hex}")
        with contextlib.suppress(OSError):
            try:
                partial.write_bytes(self._checksum(payload) + payload)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
            _remove_old_versions(path.parent)
