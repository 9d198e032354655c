"""Compiling kernels, caching them, and passing raw memory to them."""
