"""Lays arrays out for the kernels and runs them on threads."""
