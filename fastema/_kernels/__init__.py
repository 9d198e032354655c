"""Numbers in, numbers out. Nothing here validates its input."""
