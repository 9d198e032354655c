"""Vectors, and the views through which kernels load and store them."""
