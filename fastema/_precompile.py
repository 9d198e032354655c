"""Compiling ahead of time."""

from fastema._jit.compile import BUILDERS


def precompile() -> None:
    """Compile every kernel into the disk cache, so that no later call has to.

    Run it when you build a container image, on the kind of CPU that will run the image, or when a
    service starts. It takes a few minutes, or a few seconds if the cache is already full.
    """
    for build in BUILDERS:
        build()
