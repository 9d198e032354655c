"""The numerical methods that operators are built from."""
